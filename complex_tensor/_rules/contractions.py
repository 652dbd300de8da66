"""``matmul``, ``einsum`` and ``tensordot``, before torch turns them into copies and ``bmm``."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload, intercept
from complex_tensor._compat.eager import holds, is_watched
from complex_tensor._core.tensor import part_dtype_of
from complex_tensor._fused.casts import autocast_dtype, with_dtype
from complex_tensor._kernels.nvrtc import runs_cuda_c
from complex_tensor._ops.contraction.op import Contraction
from complex_tensor._ops.contraction.spellings import for_einsum, for_matmul, for_tensordot
from complex_tensor._rules.mixed_products import with_one_dtype

aten = torch.ops.aten
Handler = Callable[..., Tensor]


def _autocast(op: OpOverload, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Autocast switches itself off inside the composite ops that it lists."""
    dtype = autocast_dtype(op, tensors)
    return tensors if dtype is None else with_dtype(tensors, dtype)


def _takes(op: Contraction | None, a: Tensor, b: Tensor) -> bool:
    return op is not None and runs_cuda_c(a.device) and op.takes(a, b)


def _contract(op: Contraction, a: Tensor, b: Tensor) -> Tensor:
    if torch.is_grad_enabled() and not is_watched():
        a, b = (_to_save(a) if b.requires_grad else a), (_to_save(b) if a.requires_grad else b)
    return op(a, b)


def _to_save(x: Tensor) -> Tensor:
    """Torch saves a copy of a slice with gaps, so its base may be freed, or written to."""
    if x.is_contiguous() or 0 in x.stride():
        return x
    reach = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return x.clone() if reach >= x.numel() else x


@intercept(aten.matmul.default)
def _matmul(proceed: Handler, a: Tensor, b: Tensor) -> Tensor:
    a, b = _autocast(aten.matmul.default, (a, b))
    op: Any = for_matmul(a.dim(), b.dim())
    # Unlike a contraction's, the summed dim does not broadcast.
    if _takes(op, a, b) and holds(a.shape[-1] == b.shape[-min(2, b.dim())]):
        return _contract(op, a, b)
    return proceed(a, b)


@intercept(aten.tensordot.default)
def _tensordot(proceed: Handler, a: Tensor, b: Tensor, *dims: Sequence[int]) -> Tensor:
    op: Any = for_tensordot(a.dim(), b.dim(), *dims)
    is_mixed = op is not None and a.dtype != b.dtype  # which torch's own refuses
    return _contract(op, a, b) if is_mixed or _takes(op, a, b) else proceed(a, b, *dims)


@intercept(aten.einsum.default)
def _einsum(
    proceed: Handler, equation: str, tensors: Sequence[Tensor], *, path: Sequence[int] | None = None
) -> Tensor:
    tensors, steps = list(_autocast(aten.einsum.default, tensors)), None
    # Among more than two, whether dtypes may differ depends on which pairs have a sum.
    is_uniform = len(tensors) == 2 or len({part_dtype_of(x) for x in tensors}) == 1
    if is_uniform and runs_cuda_c(tensors[0].device):
        spans = tuple([tuple([not holds(size == 1) for size in x.shape]) for x in tensors])
        steps = for_einsum(equation, spans, None if path is None else tuple(path))
    if not steps or (len(steps) == 1 and not steps[0].op.takes(*tensors)):
        return proceed(equation, tensors, path=path)
    for first, second, op, place in steps:
        right, left = tensors.pop(second), tensors.pop(first)
        tensors.insert(place, _contract(op, left, right))
    return tensors[0]


@intercept(aten.linalg_multi_dot.default)
def _multi_dot(proceed: Handler, tensors: Sequence[Tensor]) -> Tensor:
    return proceed(with_one_dtype(aten.linalg_multi_dot.default, tensors))


@intercept(aten.linalg_vecdot.default)
def _vecdot(proceed: Handler, a: Tensor, b: Tensor, *, dim: int = -1) -> Tensor:
    return proceed(*with_one_dtype(aten.linalg_vecdot.default, (a, b)), dim=dim)
