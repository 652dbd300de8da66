"""The choice of the tile that a block holds, and of each thread's share of it.

One kernel serves every kind of thin product, and only its tile differs: many whole matrices, a
long run of one operand with all of a tiny one, or a stretch of a long sum.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from complex_tensor._ops.contraction.dims import (
    BATCH,
    COLUMNS,
    DEPTH,
    OUT,
    ROLES_OF,
    ROWS,
    Dim,
    by_role,
    elements,
    memory_order,
)

# Costs count complex64 elements moved to or from the card's memory.
_FROM_CACHE = 0.4  # An element that another block has read.
_PER_RUN = 4  # Starting a run of adjacent elements.
_PER_INSTRUCTION = 0.01  # Of one thread.
_PER_STEP = 512  # A block's wait for one pair of tiles.
_SECOND_PASS = 2**20  # The launch that adds up the parts of a split sum.


class Limits(NamedTuple):
    threads: int
    operands: int
    """Elements in the two operands' tiles together."""
    sums: int
    """Results that one thread keeps in registers."""
    blocks: int
    """As many as keep the card busy."""
    pieces: int = 0
    """On tensor cores, how many 16-bit numbers stand for a part. It is 0 without them."""


class Share(NamedTuple):
    """A thread sums ``rows`` by ``columns`` results, over one of ``slices`` of the tile's depth."""

    rows: int
    columns: int
    slices: int
    pieces: int
    instructions: int = 0
    """About how many a thread runs for one pair of tiles."""

    def groups(self, extents: Sequence[int]) -> tuple[int, ...]:
        """By role, how many threads lie along a tile. A warp on tensor cores is 8 by 4."""
        down, across = (8, 4) if self.pieces else (1, 1)
        rows = down * -(-extents[ROWS] // (down * self.rows))
        columns = across * -(-extents[COLUMNS] // (across * self.columns))
        return extents[BATCH], rows, columns, self.slices


def choose_tile(dims: Sequence[Dim], limits: Limits) -> tuple[int, ...]:
    """An extent for each dim. One doubles, or trades with another, as long as the cost falls."""
    orders = {tensor: memory_order(dims, tensor) for tensor in ROLES_OF}
    ladders = [_extents(dim.size) for dim in dims]

    @functools.cache
    def cost(tile: tuple[int, ...]) -> float:
        return _cost(dims, orders, tile, limits)

    def moved(tile: tuple[int, ...], rungs: int) -> Iterator[tuple[int, ...]]:
        for at, ladder in enumerate(ladders):
            if 0 <= (rung := ladder.index(tile[at]) + rungs) < len(ladder):
                yield (*tile[:at], ladder[rung], *tile[at + 1 :])

    def grown(tile: tuple[int, ...]) -> tuple[int, ...]:
        best = min([tile, *moved(tile, 1)], key=cost)
        return tile if best == tile else grown(best)

    tile = grown((1,) * len(dims))
    while True:
        trades = (grown(x) for less in moved(tile, -1) for x in moved(less, 1))
        if (best := min([tile, *trades], key=cost)) == tile:
            return tile
        tile = best


def counts(dims: Sequence[Dim], tile: Sequence[int]) -> list[int]:
    """How many tiles lie along each dim."""
    return [-(-dim.size // extent) for dim, extent in zip(dims, tile, strict=True)]


def count_splits(blocks: int, steps: int, limits: Limits) -> int:
    """Among how many blocks each sum is shared."""
    if 2 * blocks > limits.blocks or steps < 8:
        return 1
    return -(-steps // max(2, -(-steps // (limits.blocks // blocks))))


def _extents(size: int) -> list[int]:
    """Powers of two, so that a new length needs no new build; but a dim's halves are even."""
    extents = [1 << power for power in range(min(13, (size - 1).bit_length()))]
    if extents and size < 2 * extents[-1]:
        extents[-1] = min(extents[-1], 4 * -(-size // 8))
    return [*dict.fromkeys(extents), size]


def _cost(
    dims: Sequence[Dim], orders: dict[int, list[int]], tile: Sequence[int], limits: Limits
) -> float:
    tiles = by_role(dims, counts(dims, tile))
    blocks, extents = math.prod(tiles[:DEPTH]), by_role(dims, tile)
    held = extents[BATCH] * (extents[ROWS] + extents[COLUMNS]) * extents[DEPTH]
    if held > limits.operands or (share := choose_share(extents, limits)) is None:
        return math.inf
    splits = count_splits(blocks, tiles[DEPTH], limits)
    step = _PER_STEP + _PER_INSTRUCTION * limits.threads * share.instructions
    cost = step * blocks * tiles[DEPTH]
    for tensor, roles in ROLES_OF.items():
        moved = once = elements(dims, tensor)
        if tensor != OUT:
            (other,) = set(range(4)) - set(roles)
            moved *= tiles[other]
        run = _run(dims, orders[tensor], tile, tensor)
        cost += once + _FROM_CACHE * (moved - once) + _PER_RUN * moved / run
    if splits > 1:
        cost += _SECOND_PASS + 2 * splits * blocks * math.prod(extents[:DEPTH])
    return cost * max(1, limits.blocks / (blocks * splits)) ** 0.5


def _run(dims: Sequence[Dim], order: list[int], tile: Sequence[int], tensor: int) -> int:
    """How many elements of a tile follow each other in memory with no more than even gaps."""
    run, reach = 1, dims[order[0]].strides[tensor] if order else 0
    for position in order:
        if dims[position].strides[tensor] != reach:
            break
        run, reach = run * tile[position], reach * tile[position]
    return run


@functools.lru_cache(maxsize=4096)
def choose_share(extents: tuple[int, ...], limits: Limits) -> Share | None:
    """The share that takes the fewest instructions, if the threads can hold the tile's results."""
    sides, at_once = ((2, 4, 6, 8), 8) if limits.pieces else (range(1, 9), 1)
    options = []
    for rows, columns in itertools.product(sides, repeat=2):
        share, sums = Share(rows, columns, 1, limits.pieces), rows * columns
        threads = math.prod(share.groups(extents))
        while sums <= limits.sums and threads * share.slices <= limits.threads:
            rounds = -(-extents[DEPTH] // (share.slices * at_once))
            each = rounds * (4 * sums + 4 * (rows + columns)) * max(1, limits.pieces)
            share = share._replace(instructions=each)
            options.append((each + sums * (4 if share.slices == 1 else 8), -rows, share))
            if rounds == 1 or 2 * share.slices * threads * sums > limits.operands:
                break
            share = share._replace(slices=2 * share.slices)
    return min(options)[-1] if options else None
