"""Thin real products on tensor cores, with float32's accuracy whatever torch's TF32 flags say."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from complex_tensor._kernels.paths import note_path
from complex_tensor._kernels.runtime import Launch, power_of_two

TALLEST_TILE, WIDEST_TILE, WARPS = 128, 64, 4
_ENOUGH_PROGRAMS = 512
LONGEST_SUM = 64
"""The error of more terms, added one after the other, would be well above an FFT's."""


def summed_products(left: Tensor, right: Tensor, shape: Sequence[int]) -> Tensor:
    """``(left @ right).sum(0)`` as a tensor of ``shape``, for two batches of float32 matrices.

    A matrix of ``right`` spans fewer than 2³¹ elements.
    """
    note_path("triton")
    left = left if left.stride(2) == 1 else left.contiguous()
    launch = _plan(*left.shape, right.shape[2], (*left.stride()[:2], *right.stride()), left.device)
    terms = len(left) * launch.grid[1]
    sums = left.new_empty(shape if terms == 1 else (terms, *shape))
    launch((left, right, sums), (1.0,))
    return sums if terms == 1 else sums.sum(0)


def _tile(count: int, width: int, is_aligned: bool) -> tuple[int, int, int, int]:
    """Its rows, depth and width, and how many are on their way from memory."""
    # Rows that move one number at a time need an address for each, and so a shallower tile.
    depth, stages = (32, 3) if is_aligned else (16, 4)
    rows = min(max(power_of_two(count), 16), TALLEST_TILE)
    return rows, depth, min(max(power_of_two(width), 16), WIDEST_TILE), stages


@functools.lru_cache(maxsize=256)
def _plan(
    batch: int, count: int, depth: int, width: int, strides: Sequence[int], device: Any
) -> Launch:
    from complex_tensor._ops.matmul.triton_kernels import multiply_real  # Imports Triton.

    units = math.gcd(depth, *strides[:2], 4), math.gcd(width, strides[3], 4)
    tile_rows, tile_depth, tile_width, stages = _tile(count, width, units[0] > 1)
    tiles = batch * -(-count // tile_rows) * -(-width // tile_width)
    # Few long rows are cut along their depth, to keep the card busy.
    steps = -(-depth // tile_depth)
    busy = min(-(-steps * tiles // _ENOUGH_PROGRAMS), LONGEST_SUM)
    span = tile_depth * max(busy, -(-steps // _ENOUGH_PROGRAMS), 16)
    fixed = (batch, count, depth, width, span, *strides, tile_rows, tile_depth, tile_width, *units)
    grid = (tiles, -(-depth // span))
    return Launch(multiply_real, device, grid, fixed, num_warps=WARPS, num_stages=stages)
