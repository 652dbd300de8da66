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
    memory_order,
)

# Costs count complex64 elements moved to or from the card's memory.
_FROM_CACHE = 0.4  # An element that another block has read.
_PER_INSTRUCTION = 0.012  # Of one thread.
_PER_STEP = 192  # A block's wait for one pair of tiles.
_SECOND_PASS = 3e6  # The launch that adds up the parts of a split sum.

USUAL_OPERANDS = 2048
"""Beyond this many elements, registers limit the blocks at work, and a last few hold up the end."""

_SHORT = 128
"""A tile may fit a dim up to this size exactly."""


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


class _Outline(NamedTuple):
    """What the choice of a tile depends on. Shapes that differ only a little have the same."""

    sizes: tuple[int, ...]
    roles: tuple[int, ...]
    runs: tuple[tuple[int, ...], ...]
    """For each tensor, its innermost dims, as far as each goes on where the last ends."""
    width: float
    """The bytes of an element that lie together, over those of complex64."""


def choose_tile(
    dims: Sequence[Dim], width: int, options: Sequence[Limits]
) -> tuple[tuple[int, ...], Limits]:
    """An extent for each dim, within the best of the limits. An element has ``width`` bytes."""
    sizes, roles = tuple(_rounded(dim.size) for dim in dims), tuple(dim.role for dim in dims)
    outline = _Outline(sizes, roles, tuple(tuple(_run(dims, x)) for x in ROLES_OF), width / 8)
    return min((*_search(outline, limits), limits) for limits in options)[1:]


def _rounded(size: int) -> int:
    """A long dim's size, rounded up after its four leading bits but not to the next power of 2."""
    unit = 1 << size.bit_length() - 4 if size > _SHORT else 1
    return min(unit * -(-size // unit), (1 << size.bit_length()) - 1)


def _run(dims: Sequence[Dim], tensor: int) -> Iterator[int]:
    reach = None
    for position in memory_order(dims, tensor):
        size, strides = dims[position]
        if reach not in (None, strides[tensor]):
            return
        yield position
        reach = size * strides[tensor]


@functools.lru_cache(maxsize=1024)
def _search(outline: _Outline, limits: Limits) -> tuple[float, tuple[int, ...]]:
    """One extent grows, or trades with another, as long as the cost falls."""
    ladders = list(map(_extents, outline.sizes))
    cost = functools.cache(functools.partial(_cost, outline, limits))

    def moved(tile: tuple[int, ...], least: float, most: float) -> Iterator[tuple[int, ...]]:
        for at, ladder in enumerate(ladders):
            for extent in ladder:
                if extent != tile[at] and least <= extent / tile[at] <= most:
                    yield (*tile[:at], extent, *tile[at + 1 :])

    @functools.cache
    def grown(tile: tuple[int, ...]) -> tuple[int, ...]:
        best = min([tile, *moved(tile, 1, 2)], key=cost)
        return tile if best == tile else grown(best)

    @functools.cache
    def traded(tile: tuple[int, ...]) -> tuple[int, ...]:
        trades = (grown(x) for less in moved(tile, 0.5, 1) for x in [less, *moved(less, 1, 2)])
        best = min([tile, *trades], key=cost)
        return tile if best == tile else traded(best)

    tile = min((traded(grown(x)) for x in _starts(outline) if cost(x) < math.inf), key=cost)
    return cost(tile), tile


def _starts(outline: _Outline) -> Iterator[tuple[int, ...]]:
    """The least tile, and those that hold the tensors' short innermost dims whole.

    Small steps do not lead there, since most extents on the way divide such a dim badly.
    """
    inner = {at for run in outline.runs for at in run[:1] if outline.sizes[at] <= _SHORT}
    options = ((1, size) if at in inner else (1,) for at, size in enumerate(outline.sizes))
    return itertools.product(*options)


def count_tiles(roles: Sequence[int], sizes: Sequence[int], tile: Sequence[int]) -> tuple[int, int]:
    """The number of tiles in the result, and of steps in each one's sum."""
    *kept, steps = _counts(roles, sizes, tile)
    return math.prod(kept), steps


def _counts(roles: Sequence[int], sizes: Sequence[int], tile: Sequence[int]) -> tuple[int, ...]:
    return by_role(roles, (-(-size // extent) for size, extent in zip(sizes, tile, strict=True)))


def count_splits(blocks: int, steps: int, limits: Limits) -> int:
    """Among how many blocks each sum is shared."""
    if 2 * blocks > limits.blocks or steps < 8:
        return 1
    return -(-steps // max(2, -(-steps // (limits.blocks // blocks))))


def _extents(size: int) -> list[int]:
    """Powers of two, so that a new length needs no new build; and even shares of a short dim."""
    extents = {1 << power for power in range(min(13, size.bit_length()))}
    if size <= _SHORT:
        extents |= {min(size, 4 * -(-size // (4 * count))) for count in range(1, 6)}
    return sorted(extents)


def _operand_elements(batch: int, height: int, width: int, depth: int) -> int:
    return batch * (height + width) * depth


def _cost(outline: _Outline, limits: Limits, tile: tuple[int, ...]) -> float:
    sizes, roles, runs, width = outline
    extents, tiles = by_role(roles, tile), _counts(roles, sizes, tile)
    if (share := choose_share(extents, limits)) is None:
        return math.inf
    blocks = math.prod(tiles[:DEPTH])
    splits = count_splits(blocks, tiles[DEPTH], limits)
    arithmetic = _PER_INSTRUCTION * limits.threads * share.instructions * blocks * tiles[DEPTH]
    cost: float = _PER_STEP * blocks * tiles[DEPTH]
    for (tensor, own), inner in zip(ROLES_OF.items(), runs, strict=True):
        (other,) = set(range(4)) - set(own)
        once = math.prod(tiles[role] * extents[role] for role in own)
        moved, run = once if tensor == OUT else once * tiles[other], width
        for position in inner:
            extent = tile[position]
            if extent < sizes[position]:
                run *= min(extent, 4 * (extent & -extent))  # Odd ones start in mid-sector.
                break
            run *= extent
        # Memory moves in sectors of 32 bytes, and a little faster in longer runs.
        cost += once + _FROM_CACHE * (moved - once) + moved * (4 / run**2 + 0.3 / run)
    cost = math.hypot(cost, arithmetic)  # They overlap, but not wholly.
    if splits > 1:
        cost += _SECOND_PASS + 2 * splits * blocks * math.prod(extents[:DEPTH])
    is_large = _operand_elements(*extents) > USUAL_OPERANDS
    waves = -(-blocks * splits // limits.blocks) if is_large else 1
    return cost * max(1, 0.9 * waves * limits.blocks / (blocks * splits)) ** 0.5


@functools.lru_cache(maxsize=4096)
def choose_share(extents: tuple[int, ...], limits: Limits) -> Share | None:
    """The share that takes the fewest instructions, if a block can hold the tile."""
    batch, height, width, depth = extents
    if limits.pieces:
        height, width = max(height, 16), max(width, 8)
    if _operand_elements(batch, height, width, depth) > limits.operands:
        return None
    sides, at_once = ((2, 4, 6, 8), 8) if limits.pieces else (range(1, 9), 1)
    per_sum, per_load = (40, 8) if limits.pieces == 3 else (4, 4)
    options = []
    for rows, columns in itertools.product(sides, repeat=2):
        share, sums = Share(rows, columns, 1, limits.pieces), rows * columns
        threads = math.prod(share.groups(extents))
        while sums <= limits.sums and threads * share.slices <= limits.threads:
            rounds = -(-depth // (share.slices * at_once))
            each = rounds * (per_sum * sums + per_load * (rows + columns))
            share = share._replace(instructions=each)
            options.append((each + sums * (4 if share.slices == 1 else 8), -rows, share))
            if rounds == 1 or 2 * share.slices * threads * sums > limits.operands:
                break
            share = share._replace(slices=2 * share.slices)
    return min(options)[-1] if options else None
