"""A copy behind a run of zeros, in one launch."""

import functools

import torch
from torch import Tensor

from complex_tensor._kernels.paths import note_path
from complex_tensor._kernels.runtime import Launch

_BLOCK_BYTES = 2048


def copy_behind_zeros(source: Tensor, target: Tensor) -> None:
    """Fill each dense row of the matrix ``target`` with zeros and then that row of ``source``."""
    note_path("triton")
    sizes = (*target.shape, source.shape[1], target.stride(0), source.stride(0))
    _plan(*sizes, source.dtype, source.device)((source, target))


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
