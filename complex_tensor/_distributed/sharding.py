"""FSDP2's hooks for gathering a ``ComplexTensor`` parameter."""

from types import MethodType
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.patching import FSDP
from complex_tensor._core.operands import parts_of
from complex_tensor._core.tensor import ComplexTensor, wrap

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


class _OnceFSDPIsPatched:
    """The method ``_before_all_gather``, which FSDP2 looks for as soon as it shards a parameter."""

    def __get__(self, shard: ComplexTensor | None, owner: type) -> Any:
        if shard is None:
            return _before_all_gather
        FSDP.require()
        return MethodType(_before_all_gather, shard)


ComplexTensor.fsdp_pre_all_gather = _OnceFSDPIsPatched()  # type: ignore[attr-defined]
ComplexTensor.fsdp_post_all_gather = _after_all_gather  # type: ignore[attr-defined]
