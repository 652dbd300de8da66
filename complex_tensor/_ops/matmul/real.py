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


def _tile(is_aligned: bool, is_long_sum: bool) -> tuple[int, int, int]:
    """Its most rows, its depth, and how many are on their way from memory."""
    if is_aligned:
        return TALLEST_TILE, 32, 3
    # Numbers that move one at a time need an address each, and so a smaller tile.
    return (32, 32, 3) if is_long_sum else (TALLEST_TILE, 16, 4)


@functools.lru_cache(maxsize=256)
def _plan(
    batch: int, count: int, depth: int, width: int, strides: Sequence[int], device: Any
) -> Launch:
    from complex_tensor._ops.matmul.triton_kernels import multiply_real  # Imports Triton.

    units = math.gcd(depth, *strides[:2], 4), math.gcd(width, strides[3], 4)
    most_rows, tile_depth, stages = _tile(units[0] > 1, strides[3] == 1 and depth > count)
    tile_rows = min(max(power_of_two(count), 16), most_rows)
    tile_width = min(max(power_of_two(width), 16), WIDEST_TILE)
    tiles = batch * -(-count // tile_rows) * -(-width // tile_width)
    # Few long rows are cut along their depth, to keep the card busy.
    steps = -(-depth // tile_depth)
    busy = min(-(-steps * tiles // _ENOUGH_PROGRAMS), LONGEST_SUM)
    span = tile_depth * max(busy, -(-steps // _ENOUGH_PROGRAMS), 16)
    fixed = (batch, count, depth, width, span, *strides, tile_rows, tile_depth, tile_width, *units)
    grid = (tiles, -(-depth // span))
    return Launch(multiply_real, device, grid, fixed, num_warps=WARPS, num_stages=stages)
