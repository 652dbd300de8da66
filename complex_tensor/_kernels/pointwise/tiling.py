"""Choose a kernel's tiles and memory accesses from sizes and strides."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch

from complex_tensor._kernels.pointwise.source import Access, Tiling, passed_strides

VECTOR_BYTES = 16
WARPS = 4
TILE_BYTES = 128
"""The side of a square tile, in bytes of its widest tensor."""
INT32_LIMIT = 2**31 - 2**16
"""The largest 32-bit offset, with room for the masked end of the last block."""


class View(NamedTuple):
    """A tensor expanded to the result's shape. Strides count real elements."""

    dtype: torch.dtype
    negated: tuple[bool, ...]
    plane: int
    strides: tuple[int, ...]

    @property
    def width(self) -> int:
        """How many adjacent real numbers an element is."""
        return 2 if len(self.negated) == 2 and self.plane == 1 else 1

    def select(self, dims: Sequence[int]) -> "View":
        return self._replace(strides=tuple(self.strides[dim] for dim in dims))


class Schedule(NamedTuple):
    tiling: Tiling
    accesses: list[Access]
    integers: list[int]
    """The kernel's integer arguments."""
    blocks: int


def schedule(shape: Sequence[int], order: Sequence[int], views: Sequence[View]) -> Schedule:
    wide = needs_64_bits(shape, views)
    sizes, dims = collapse(shape, order, views)
    if not dims:
        sizes, dims = [1], [0]
        views = [view._replace(strides=(2,)) for view in views]
    crossing = crossing_dim(sizes, [view.select(dims) for view in views])
    if crossing is not None:
        sizes.insert(1, sizes.pop(crossing))
        dims.insert(1, dims.pop(crossing))
    views = [view.select(dims) for view in views]
    if crossing is None:
        tiling = flat_tiling(sizes, views, wide)
        integers = [sizes[0] // tiling.columns, *sizes[1:]]
        blocks = -(-math.prod(integers) // tiling.rows)
    else:
        side = max(TILE_BYTES // max(view.width * view.dtype.itemsize for view in views), 32)
        units = (math.gcd(sizes[0], 8), math.gcd(sizes[1], 8))
        tiling = Tiling(side, side, len(sizes), False, wide, units=units)
        integers = [sizes[0] // units[0], sizes[1] // units[1], *sizes[2:]]
        blocks = -(-sizes[0] // side) * -(-sizes[1] // side) * math.prod(sizes[2:])
    accesses = [access_to(view, tiling) for view in views]
    return Schedule(tiling, accesses, integers + stride_arguments(views, accesses), blocks)


def needs_64_bits(shape: Sequence[int], views: Sequence[View]) -> bool:
    reach = max(
        view.plane + sum((n - 1) * s for n, s in zip(shape, view.strides, strict=True))
        for view in views
    )
    return max(reach, 2 * math.prod(shape)) >= INT32_LIMIT


def stride_arguments(views: Sequence[View], accesses: Sequence[Access]) -> list[int]:
    return [
        (*view.strides, view.plane)[dim] // access.unit
        for view, access in zip(views, accesses, strict=True)
        for dim in passed_strides(access)
    ]


def collapse(
    shape: Sequence[int], order: Sequence[int], views: Sequence[View], apart: Collection[int] = ()
) -> tuple[list[int], list[int]]:
    """The fewest sizes that cover ``shape``, innermost first, and the dims that they step by.

    The dims in ``apart`` are neither merged nor dropped.
    """
    sizes: list[int] = []
    dims: list[int] = []
    for dim in reversed(order):
        if shape[dim] == 1 and dim not in apart:
            continue
        may_merge = dims and dim not in apart and dims[-1] not in apart
        if may_merge and all(v.strides[dim] == v.strides[dims[-1]] * sizes[-1] for v in views):
            sizes[-1] *= shape[dim]
        else:
            sizes.append(shape[dim])
            dims.append(dim)
    return sizes, dims


def crossing_dim(sizes: Sequence[int], views: Sequence[View]) -> int | None:
    """The dim along which a transposed tensor is adjacent, if both dims are worth a tile."""
    for view in views:
        if view.strides[0] > view.width and view.width in view.strides:
            dim = view.strides.index(view.width)
            if min(sizes[0], sizes[dim]) >= 16:
                return dim
    return None


def flat_tiling(sizes: Sequence[int], views: Sequence[View], wide: bool) -> Tiling:
    streamed = [view for view in views if view.strides[0] == view.width]
    widest = max((view.width * view.dtype.itemsize for view in streamed), default=VECTOR_BYTES)
    columns = math.gcd(VECTOR_BYTES // widest, sizes[0])
    # Narrow vectors need more of them in flight to fill the bus. Broadcast tensors stay in cache.
    bulk = max((v.width * v.dtype.itemsize for v in streamed if all(v.strides)), default=widest)
    vectors = min(VECTOR_BYTES // (bulk * columns), 4)
    return Tiling(32 * WARPS * vectors, columns, len(sizes), True, wide)


def access_to(view: View, tiling: Tiling) -> Access:
    moves = tuple(stride != 0 for stride in view.strides)
    adjacent: int | None
    if tiling.flat:
        adjacent = 0 if view.strides[0] == view.width and tiling.columns > 1 else None
        run = 1 if adjacent is None else tiling.columns
        is_one_pair = any(moves) and (not moves[0] or tiling.columns == 1)
    else:
        adjacent = next((dim for dim in (0, 1) if view.strides[dim] == view.width), None)
        run = 1 if adjacent is None else tiling.units[adjacent]
        is_one_pair = False
    paired = view.width == 2 and (adjacent is not None or is_one_pair)
    access = Access(view.dtype, view.negated, moves, adjacent, paired, 1)
    strides = (*view.strides, view.plane)
    unit = math.gcd(run * (1 + paired), *(strides[dim] for dim in passed_strides(access)))
    return access._replace(unit=unit)
