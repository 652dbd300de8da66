"""Which products the contraction kernels take, and which are left to a matrix library."""

import functools
import math
from collections.abc import Sequence

import torch

SMALL_WORK, SMALL_DEPTH = 2**20, 2048
"""Up to so many terms, in all and in one sum, the launch takes longer than the work."""


def is_thin(sizes: Sequence[int], dtype: torch.dtype) -> bool:
    """Whether the kernels are the quicker for the ``sizes`` batch, rows, columns and depth."""
    if is_small(sizes):
        return True
    batch, *sides = _known(sizes)
    if dtype.itemsize == 2 and batch == 1:
        # The library is at its best on a few rows times a large matrix.
        shortest, middle, _ = sorted(sides)
        return is_bound_by_memory(sizes) and (shortest < 4 or middle < 1024)
    return is_bound_by_memory(sizes) or (dtype != torch.float64 and _reuse(sizes) <= 48)


def is_small(sizes: Sequence[int]) -> bool:
    *_, depth = known = _known(sizes)
    return depth <= SMALL_DEPTH and math.prod(known) <= SMALL_WORK


def count_pieces(sizes: Sequence[int], dtype: torch.dtype, device: torch.device) -> int:
    """How many 16-bit numbers stand for a part on tensor cores, or 0 where those do not pay."""
    if dtype.itemsize == 2:
        return int(min(sizes[1:]) >= 8)
    has_depth = sizes[-1] >= 24 and _reuse(sizes) > 14
    return 3 if dtype == torch.float32 and has_depth and has_fast_cores(device) else 0


@functools.lru_cache(maxsize=64)
def has_fast_cores(device: torch.device) -> bool:
    """Whether six bfloat16 products beat one in float32. That was measured on Hopper alone."""
    return device.type != "cuda" or torch.cuda.get_device_capability(device)[0] == 9


def is_bound_by_memory(sizes: Sequence[int]) -> bool:
    return _reuse(sizes) <= 12


def _reuse(sizes: Sequence[int]) -> float:
    """How many terms there are for each element of the operands and the result."""
    return 1 / sum(1 / size for size in _known(sizes)[1:])


def _known(sizes: Sequence[int]) -> list[int]:
    """A symbolic size counts as large, so that the choice needs no guard."""
    return [size if isinstance(size, int) else 2**16 for size in sizes]
