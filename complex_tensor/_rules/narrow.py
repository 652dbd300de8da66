"""What 16-bit parts need above autograd. Wider ones never come here."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autocast import NARROW, autocast_ops, autocast_policy, call_past_narrow
from complex_tensor._compat.dispatch import (
    OpOverload,
    overloads_of,
    schema_of,
    tensors_in,
    tree_map,
)
from complex_tensor._compat.eager import has_memory, holds
from complex_tensor._compat.products import is_any_autocast_enabled
from complex_tensor._compat.wrapper import BCOMPLEX32
from complex_tensor._core.conversions import repack
from complex_tensor._core.tensor import ComplexTensor, is_planar, part_dtype_of
from complex_tensor._parts.dtypes import promote
from complex_tensor._rules.composites import Proceed, in_float32

aten = torch.ops.aten

# Each refuses 16 bits before it reaches a rule, or has a derivative that does, or would round
# between steps that magnify the error.
_NEED_FLOAT32 = (
    *("_linalg_det", "_linalg_slogdet", "logdet", "linalg_cond", "linalg_householder_product"),
    *("linalg_lstsq", "linalg_matrix_power", "linalg_matrix_rank", "linalg_pinv", "linalg_vander"),
    *("linalg_matrix_norm", "linalg_norm", "nuclear_norm", "ormqr", "renorm"),
    *("prod", "logaddexp", "logcumsumexp"),
)
_PROMOTE_ANYWAY = (aten.cat, aten.stack, aten.addcmul, aten.addcdiv, aten.dot, aten.vdot)
# These, or their derivatives, compute on one operand alone.
_COMPUTE_ON_EACH = (
    *("addcmul", "addcdiv", "lerp", "ldexp", "isclose", "allclose"),
    *("mm", "bmm", "mv", "dot", "vdot", "addmm", "baddbmm", "addbmm", "addmv", "addr", "linear"),
    *("matmul", "einsum", "tensordot", "linalg_vecdot", "linalg_cross", "linalg_multi_dot"),
    *("convolution", "conv1d", "conv2d", "conv3d", "scaled_dot_product_attention"),
    *("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
    *("layer_norm", "rms_norm", "group_norm", "linalg_solve", "linalg_solve_triangular"),
    *("cholesky_solve", "linalg_lu_solve", "linalg_lstsq"),
)
_ARITHMETIC = (
    *(aten.mul.Tensor, aten.div.Tensor, aten.pow.Tensor_Tensor, aten.mul_.Tensor, aten.div_.Tensor),
    *(aten.pow_.Tensor, aten.addcmul_.default, aten.addcdiv_.default),
)


def _add(op: OpOverload, handler: Callable[..., Any]) -> None:
    """Put ``handler`` above any that ``op`` already has."""
    if op not in NARROW.handlers:
        return NARROW.add(op, handler)
    inner = NARROW.handlers.pop(op)
    NARROW.add(op, lambda proceed, *args, **kw: handler(partial(inner, proceed), *args, **kw))


def _functional(*names: str) -> list[OpOverload]:
    overloads = (op for name in names for op in overloads_of(getattr(aten, name)))
    return [op for op in overloads if not schema_of(op).is_mutable]


def _vector_norm(proceed: Proceed, *args: Any, **kwargs: Any) -> Any:
    """The derivative of the 2-norm takes no powers, which could overflow."""
    if args[1:2] in ((), (2,)):
        return proceed(*args, **kwargs)
    return in_float32(proceed, *args, **kwargs)


def _dropout(proceed: Proceed, z: Tensor, probability: float, train: bool) -> Tensor:
    """To drop everything, torch multiplies by a native zero, for which bfloat16 lacks kernels."""
    return z * 0 if probability == 1 and train and z.numel() else proceed(z, probability, train)


def _widened(x: Any) -> Any:
    is_narrow = isinstance(x, Tensor) and x.is_complex() and part_dtype_of(x).itemsize == 2
    return repack(x, is_planar(x), torch.float32) if is_narrow else x


def _autocast(op: OpOverload, proceed: Proceed, /, *args: Any, **kwargs: Any) -> Any:
    """Widen complex operands where autocast widens real ones. It does those itself."""
    if is_any_autocast_enabled() and kwargs.get("dtype") is None:
        tensors = tensors_in(args, kwargs)
        device = max(tensors, key=lambda x: not x.is_cpu).device.type
        policy = autocast_policy(op, device)
        is_mixed = policy == "promote" and torch.float32 in map(part_dtype_of, tensors)
        if (policy == "float32" or is_mixed) and torch.is_autocast_enabled(device):
            args, kwargs = tree_map(_widened, (args, kwargs))
    return proceed(*args, **kwargs)


def _with_empty_ones_widened(proceed: Proceed, operands: Any, *args: Any) -> Tensor:
    """The derivative makes native zeros for an empty operand, which fails in complex bfloat16."""
    tensors = [operands] if isinstance(operands, Tensor) else operands
    empty = [
        x for x in tensors if x.requires_grad and x.dtype == BCOMPLEX32 and holds(x.numel() == 0)
    ]
    if not empty:
        return proceed(operands, *args)
    wide = {id(x): _widened(x) for x in empty}
    result = proceed(tree_map(lambda x: wide.get(id(x), x), operands), *args)
    return repack(result, is_planar(result), promote(map(part_dtype_of, tensors)))


def _as_ours(x: Any) -> Any:
    if type(x) is list:
        return list(map(_as_ours, x))
    if type(x) is ComplexTensor or not isinstance(x, Tensor) or x.dtype is not BCOMPLEX32:
        return x
    return ComplexTensor.from_interleaved(x, copy=not has_memory(x))


def _wrap_native_ones(op: OpOverload, proceed: Proceed, /, *args: Any, **kwargs: Any) -> Any:
    """Torch has a complex bfloat16 dtype, but hardly a kernel for it: not even a conjugate."""
    if op in _ARITHMETIC and not all(map(torch.is_tensor, args[:2])):
        return call_past_narrow(op, *args, **kwargs)
    first = args[0] if schema_of(op).is_mutable else _as_ours(args[0])
    return proceed(first, *map(_as_ours, args[1:]), **kwargs)


for _op in _functional(*_NEED_FLOAT32):
    _add(_op, in_float32)
_add(aten.linalg_vector_norm.default, _vector_norm)
for _op in _functional("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"):
    _add(_op, _dropout)
for _op in dict.fromkeys(op for op, kind in autocast_ops() if autocast_policy(op, kind) != "lower"):
    if _op.overloadpacket not in _PROMOTE_ANYWAY:
        _add(_op, partial(_autocast, _op))
if BCOMPLEX32 is not None:
    for _op in (aten.cat.default, aten.repeat.default):
        _add(_op, _with_empty_ones_widened)
    for _op in (*_functional(*_COMPUTE_ON_EACH), *_ARITHMETIC):
        _add(_op, partial(_wrap_native_ones, _op))
