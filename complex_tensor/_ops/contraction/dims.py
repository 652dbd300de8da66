"""A contraction as a list of dims, each with a size and a stride in every tensor."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

LEFT, RIGHT, ADDEND, OUT = range(4)
"""The tensors of ``out = addend + sum(left * right)``."""

BATCH, ROWS, COLUMNS, DEPTH = range(4)
"""The roles of dims, named as in a batch of matrix products."""

ROLES_OF = {
    LEFT: (BATCH, ROWS, DEPTH),
    RIGHT: (BATCH, COLUMNS, DEPTH),
    OUT: (BATCH, ROWS, COLUMNS),
}


class Dim(NamedTuple):
    size: int
    strides: tuple[int, ...]
    """By tensor, in its elements. It is 0 where the tensor lacks the dim or is broadcast."""

    @property
    def role(self) -> int:
        if not self.strides[OUT]:
            return DEPTH
        if not self.strides[RIGHT]:
            return ROWS
        return BATCH if self.strides[LEFT] else COLUMNS


def merged(dims: Iterable[Dim]) -> tuple[Dim, ...]:
    """As few dims as reach the same elements, from the innermost in memory outwards."""
    kept: list[Dim] = []
    for dim in sorted((dim for dim in dims if dim.size > 1), key=lambda dim: sum(dim.strides)):
        for position, inner in enumerate(kept):
            if dim.strides == tuple(inner.size * stride for stride in inner.strides):
                kept[position] = Dim(inner.size * dim.size, inner.strides)
                break
        else:
            kept.append(dim)
    return tuple(kept)


def by_role(roles: Sequence[int], sizes: Iterable[int]) -> tuple[int, ...]:
    """For each role, the product of the ``sizes`` of the dims that have it."""
    totals = [1] * 4
    for role, size in zip(roles, sizes, strict=True):
        totals[role] *= size
    return tuple(totals)


def matrix_sizes(dims: Sequence[Dim]) -> tuple[int, ...]:
    return by_role([dim.role for dim in dims], [dim.size for dim in dims])


def elements(dims: Sequence[Dim], tensor: int) -> int:
    return math.prod(dim.size for dim in dims if dim.strides[tensor])


def memory_order(dims: Sequence[Dim], tensor: int) -> list[int]:
    """The positions of the dims in a tile of ``tensor``, from the innermost outwards."""
    own = [position for position, dim in enumerate(dims) if dim.role in ROLES_OF[tensor]]
    return sorted(own, key=lambda position: dims[position].strides[tensor] or math.inf)
