"""A copy behind a run of zeros, in one launch."""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from complex_tensor._core.operands import Form, stacked
from complex_tensor._fused.contract import FusedOp
from complex_tensor._kernels.paths import note_path
from complex_tensor._kernels.pointwise.operands import memory
from complex_tensor._kernels.runtime import Launch, runs_triton
from complex_tensor._parts.layout import Blank, Split

_BLOCK_BYTES = 2048


@dataclass(frozen=True)
class BehindZeros(FusedOp):
    """A vector of ``length`` elements that ends in those of ``tail``."""

    def plain(self, form: Form, tail: Tensor, length: int) -> Tensor:
        return torch.constant_pad_nd(tail.reshape(-1), (length - tail.numel(), 0))

    def fits(self, tail: Any, length: int) -> bool:
        data = memory(tail)
        return runs_triton(data.device) and data.numel() > 0 and Blank.like(tail).describes(tail)

    def fake(self, form: Form, tail: Any, length: int) -> list[Blank]:
        return [Blank.like(tail)._replace(shape=(length,))]

    def forward(self, form: Form, tail: Any, length: int) -> list[Any]:
        note_path("triton")
        out = self.fake(form, tail, length)[0].empty(memory(tail).device)
        source, target = _as_rows(tail), _as_rows(out)
        sizes = (*target.shape, source.shape[1], target.stride(0), source.stride(0))
        _plan(*sizes, source.dtype, source.device)((source, target))
        return [out]

    def stays_whole(self, *operands: Any) -> bool:
        return False


def _as_rows(x: Split | Tensor) -> Tensor:
    """Dense memory as a real row for each plane."""
    if isinstance(x, Tensor):
        return x.view(1, -1)
    return stacked(x.parts, x.planar).view(1 + x.planar, -1)


@functools.lru_cache(maxsize=1024)
def _plan(
    rows: int,
    length: int,
    tail: int,
    target_stride: int,
    source_stride: int,
    dtype: torch.dtype,
    device: torch.device,
) -> Launch:
    from complex_tensor._ops.pad.triton_kernel import pad  # Imports Triton.

    block = _BLOCK_BYTES // dtype.itemsize
    fixed = (length, length - tail, source_stride, target_stride, block)
    return Launch(pad, device, (-(-length // block), rows), fixed)
