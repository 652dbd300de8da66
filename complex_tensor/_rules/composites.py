"""Ops that torch builds from others in a way that does not suit a ``ComplexTensor``."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import in_transform, is_transformed
from complex_tensor._compat.dispatch import (
    OpOverload,
    backend_free_kernel,
    intercept,
    overloads_of,
    schema_of,
    tree_map,
)
from complex_tensor._compat.eager import holds
from complex_tensor._compat.wrapper import BCOMPLEX32
from complex_tensor._core.operands import is_complex, result_is_planar
from complex_tensor._core.tensor import ComplexTensor, is_planar, part_dtype_of, repack
from complex_tensor._parts.dtypes import promote, widened
from complex_tensor._rules.register import register
from complex_tensor._rules.variants import check_cast, out_names, resize_out

aten = torch.ops.aten

Proceed = Callable[..., Any]


def _as_ours(z: Tensor, planar: bool, dtype: torch.dtype) -> Tensor:
    """Differentiable, and a copy only if the layout or the part dtype has to change."""
    if is_planar(z) != planar or part_dtype_of(z) != dtype:
        return repack(z, planar, dtype)
    return z if isinstance(z, ComplexTensor) else ComplexTensor.from_interleaved(z, copy=False)


def _with_our_gradient(z: Tensor) -> Tensor:
    """For an op with a real result, whose derivative makes a native tensor out of real ones."""
    if not (z.requires_grad and torch.is_grad_enabled()) or in_transform():
        return z
    planar, dtype = is_planar(z), part_dtype_of(z)

    def adopt(grad: Tensor | None) -> Tensor | None:
        return grad if grad is None or is_transformed(grad) else _as_ours(grad, planar, dtype)

    alias = aten.alias.default(z)
    alias.register_hook(adopt)
    return alias


@intercept(aten._to_copy.default)
def _cast(proceed: Proceed, z: Tensor, **options: Any) -> Tensor:
    dtype = options.get("dtype")
    to_real = dtype is not None and dtype.is_floating_point
    return proceed(_with_our_gradient(z) if to_real else z, **options)


@intercept(aten._fft_c2r.default)
def _to_real_signal(proceed: Proceed, z: Tensor, *args: Any) -> Tensor:
    dtype = part_dtype_of(z)
    if dtype == widened(dtype):
        return proceed(_with_our_gradient(z), *args)
    # The derivative transforms the real gradient, for which there is no 16-bit kernel either.
    return proceed(repack(z, False, torch.float32), *args).to(dtype)


@intercept(aten.view_as_complex.default)
def _already_complex(proceed: Proceed, z: Tensor) -> Tensor:
    return torch.view_as_complex(torch.empty(0, dtype=z.dtype))  # raises native's error


def _dropout(proceed: Proceed, z: Tensor, probability: float, train: bool) -> Tensor:
    """To drop everything, torch multiplies by a native zero, for which bfloat16 lacks kernels."""
    return z * 0 if probability == 1 and train and z.numel() else proceed(z, probability, train)


for _packet in (aten.dropout, aten.feature_dropout, aten.alpha_dropout, aten.feature_alpha_dropout):
    intercept(_packet.default)(_dropout)


def _widening(proceed: Proceed, *args: Any, joins_parts: bool = False, **kwargs: Any) -> Any:
    """Run an op, and so its derivative, on float32 parts in the place of 16-bit ones.

    An op that ``joins_parts`` builds its result from real tensors, which makes it a native one.
    """
    tensors = list(filter(is_complex, (*args, *kwargs.values())))
    planar, dtype = result_is_planar(tensors), promote(map(part_dtype_of, tensors))
    assert dtype is not None
    wide = widened(dtype)
    if dtype == wide and not joins_parts:
        return proceed(*args, **kwargs)
    if kwargs.get("dtype") == tensors[0].dtype:
        del kwargs["dtype"]

    def widen(x: Any) -> Any:
        if not isinstance(x, Tensor) or part_dtype_of(x) != dtype or dtype == wide:
            return x
        return repack(x, is_planar(x), wide) if x.is_complex() else x.to(wide)

    def restore(x: Any) -> Any:
        if not isinstance(x, Tensor) or part_dtype_of(x) != wide or kwargs.get("dtype"):
            return x
        return _as_ours(x, planar, dtype) if x.is_complex() else x.to(dtype)

    args, kwargs = tree_map(widen, (args, kwargs))
    return tree_map(restore, proceed(*args, **kwargs))


def _product(proceed: Proceed, z: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Torch's derivative for an empty subclass forgets ``z``, and so has no second one."""
    if z.requires_grad and holds(z.numel() == 0):
        return (z * z).sum(*args, **kwargs) + 1
    return _widening(proceed, z, *args, **kwargs)


def _vector_norm(proceed: Proceed, *args: Any, **kwargs: Any) -> Any:
    """The derivative of the 2-norm takes no powers, which could overflow."""
    if args[1:2] in ((), (2,)):
        return proceed(*args, **kwargs)
    return _widening(proceed, *args, **kwargs)


_JOIN_PARTS = ("_trilinear", "corrcoef", "cov", "istft")
# Each refuses 16 bits before it reaches a rule, or has a derivative that does, or would round
# between steps that magnify the error.
_NEED_FLOAT32 = (
    "_linalg_det",
    "_linalg_slogdet",
    "cumprod",
    "linalg_cond",
    "linalg_householder_product",
    "linalg_lstsq",
    "linalg_matrix_norm",
    "linalg_matrix_power",
    "linalg_matrix_rank",
    "linalg_norm",
    "linalg_pinv",
    "linalg_vander",
    "logaddexp",
    "logcumsumexp",
    "logdet",
    "nuclear_norm",
    "ormqr",
    "renorm",
)
_HANDLERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_JOIN_PARTS, partial(_widening, joins_parts=True)),
    **dict.fromkeys(_NEED_FLOAT32, _widening),
    "prod": _product,
    "linalg_vector_norm": _vector_norm,
}
for _name, _handler in _HANDLERS.items():
    for _op in overloads_of(getattr(aten, _name)):
        if not schema_of(_op).is_mutable:
            intercept(_op)(_handler)


def _with_empty_ones_widened(proceed: Proceed, operands: Any, *args: Any) -> Tensor:
    """The derivative makes native zeros for an empty operand, which fails in complex bfloat16."""
    tensors = [operands] if isinstance(operands, Tensor) else operands
    empty = [
        x for x in tensors if x.requires_grad and x.dtype == BCOMPLEX32 and holds(x.numel() == 0)
    ]
    if not empty:
        return proceed(operands, *args)
    wide = {id(x): repack(x, is_planar(x), torch.float32) for x in empty}
    result = proceed(tree_map(lambda x: wide.get(id(x), x), operands), *args)
    return repack(result, is_planar(result), promote(map(part_dtype_of, tensors)))


if BCOMPLEX32 is not None:
    for _op in (aten.cat.default, aten.repeat.default):
        intercept(_op)(_with_empty_ones_widened)


def _write_result(op: OpOverload) -> None:
    """Given a subclass, torch's ``out=`` overload computes the result and does not store it."""
    (name,) = out_names(op)

    @intercept(op)
    def run(proceed: Proceed, *args: Any, **kwargs: Any) -> Tensor:
        out = kwargs.pop(name)
        result = op.overloadpacket(*args, **kwargs)
        check_cast(result, out)
        return resize_out(out, result).copy_(result)


for _op in overloads_of(aten.linalg_matrix_rank):
    if out_names(_op):
        _write_result(_op)

# These have derivatives of their own, but compute by calling other ops.
for _op in (
    aten._trilinear.default,
    aten.linear.out,
    aten.log_softmax.int_out,
    aten.softmax.int_out,
):
    register(_op, "composite", backend_free_kernel(_op))
