"""Ops that torch builds from others in a way that does not suit a ``ComplexTensor``."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import in_transform, is_transformed, needs_autograd
from complex_tensor._compat.dispatch import (
    OpOverload,
    backend_free_kernel,
    intercept,
    overloads_of,
    tree_map,
)
from complex_tensor._compat.eager import holds
from complex_tensor._core.conversions import repack
from complex_tensor._core.operands import is_complex, result_is_planar
from complex_tensor._core.tensor import ComplexTensor, is_planar, part_dtype_of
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
    if dtype == widened(dtype) or not needs_autograd(z):
        return proceed(_with_our_gradient(z), *args)
    # The derivative transforms the real gradient, for which there is no 16-bit kernel either.
    return proceed(repack(z, False, torch.float32), *args).to(dtype)


@intercept(aten.view_as_complex.default)
def _already_complex(proceed: Proceed, z: Tensor) -> Tensor:
    return torch.view_as_complex(torch.empty(0, dtype=z.dtype))  # raises native's error


@intercept(aten.fill_diagonal_.default)
def _fill_diagonal(proceed: Proceed, z: Tensor, value: Any, wrap: bool = False) -> Tensor:
    """Torch writes through ``as_strided``, which its compiler refuses on a view, as parts are."""
    if z.dim() != 2 or wrap:
        return proceed(z, value, wrap)
    z.diagonal().fill_(value)
    return z


def in_float32(proceed: Proceed, *args: Any, joins_parts: bool = False, **kwargs: Any) -> Any:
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
    return proceed(z, *args, **kwargs)


for _op in (aten.prod.default, aten.prod.dim_int):
    intercept(_op)(_product)
for _packet in (aten._trilinear, aten.corrcoef, aten.cov, aten.istft):
    intercept(_packet.default)(partial(in_float32, joins_parts=True))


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
