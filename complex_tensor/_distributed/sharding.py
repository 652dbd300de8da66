"""``ComplexTensor`` as the shard of a DTensor, and as a parameter under FSDP2."""

from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.distributed import (
    keep_placements_in_view_as_real,
    reduce_fsdp_gradients_as_real,
)
from complex_tensor._core.operands import parts_of
from complex_tensor._core.tensor import ComplexTensor, is_planar, join_values, part_dtype_of, wrap

# FSDP2 wants one tensor of the shard's shape, so each element of this dtype carries a pair.
_PAIR_CARRIER = {2: torch.int32, 4: torch.int64, 8: torch.complex128}


def _before_all_gather(
    shard: ComplexTensor, mesh: Any, shape: torch.Size, strides: Any, module: Any, policy: Any
) -> tuple[tuple[Tensor], None]:
    pairs = parts_of(shard).movedim(0, -1)
    rows = -(-shape[0] // mesh.size()) if shard.shape[1:] == shape[1:] else shard.shape[0]
    padded = pairs.new_zeros((rows, *pairs.shape[1:]))
    padded[: len(pairs)] = pairs
    return (padded.view(_PAIR_CARRIER[padded.element_size()]).squeeze(-1),), None


def _after_all_gather(
    shard: ComplexTensor, gathered: tuple[Tensor], metadata: None, dtype: Any, *, out: Any = None
) -> tuple[ComplexTensor, tuple[()]] | None:
    """The whole parameter is a view of the buffer, which FSDP2 frees and fills again in place."""
    if out is not None:
        return None
    pairs = gathered[0].unsqueeze(-1).view(shard.part_dtype)
    return wrap(pairs.movedim(-1, 0), planar=False), ()


def _gradient_to_real(gradient: Tensor) -> Tensor:
    return parts_of(gradient).movedim(0, -1) if gradient.is_complex() else gradient


def _gradient_from_real(gradient: Tensor, shard: Tensor) -> Tensor:
    gradient = gradient.to(part_dtype_of(shard))
    if not shard.is_complex():
        return gradient
    re, im = gradient.unbind(-1)
    if isinstance(shard, ComplexTensor):
        return join_values(re, im, is_planar(shard))
    return torch.complex(re, im)


ComplexTensor.fsdp_pre_all_gather = _before_all_gather  # type: ignore[attr-defined]
ComplexTensor.fsdp_post_all_gather = _after_all_gather  # type: ignore[attr-defined]
reduce_fsdp_gradients_as_real(
    lambda shard: isinstance(shard, ComplexTensor), _gradient_to_real, _gradient_from_real
)
keep_placements_in_view_as_real()
