"""How a block's threads carry each tile through shared memory, as constants for ``tiled.cu``."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from complex_tensor._ops.contraction.dims import (
    BATCH,
    COLUMNS,
    DEPTH,
    LEFT,
    OUT,
    RIGHT,
    ROLES_OF,
    ROWS,
    by_role,
)
from complex_tensor._ops.contraction.tiles import Share

_WARP = 32


class Digit(NamedTuple):
    """``number // step % base``: one coordinate of a thread's or a slot's number."""

    step: int = 1
    base: int = 1

    def of(self, number: int) -> int:
        return number // self.step % self.base


class Walk(NamedTuple):
    """Threads follow the tensor's memory. By dim, a coordinate is ``lane + lanes * repeat``."""

    threads: int
    slots: int
    lanes: tuple[Digit, ...]
    repeats: tuple[Digit, ...]
    places: tuple[int, ...]
    """Strides in shared memory, by dim."""
    role_places: tuple[int, ...]
    size: int


class Staging(NamedTuple):
    threads: int
    workers: int
    """The threads that multiply."""
    groups: tuple[int, ...]
    """By role, how many threads lie along it."""
    pairs: tuple[int, ...]
    """By role, 2 if a thread takes adjacent pairs, which it reads in one load; else 1."""
    low: tuple[Digit, ...]
    high: tuple[Digit, ...]
    """By role, a thread's coordinate is ``low + low.base * high``."""
    left: Walk
    right: Walk
    out: Walk


@functools.lru_cache(maxsize=1024)
def stage(
    roles: tuple[int, ...],
    tile: tuple[int, ...],
    orders: tuple[tuple[int, ...], ...],
    share: Share,
    most_threads: int,
) -> Staging:
    """``orders`` are the memory orders of the left operand, the right one and the result."""
    extents = by_role(roles, tile)
    groups = share.groups(extents)
    workers = math.prod(groups)
    moved = extents[BATCH] * (extents[ROWS] + extents[COLUMNS]) * extents[DEPTH]
    threads = min(most_threads, _WARP * -(-max(workers, moved // 8) // _WARP))
    low, high = _thread_digits(groups, share.pieces > 0)
    warp = [
        [small.of(n) + small.base * big.of(n) for small, big in zip(low, high, strict=True)]
        for n in range(min(workers, _WARP))
    ]
    held = (groups[BATCH], groups[ROWS] * share.rows, groups[COLUMNS] * share.columns)
    # Dims of one role are numbered alike in all three tiles.
    within = [
        math.prod(n for n, r in zip(tile[:at], roles, strict=False) if r == role)
        for at, role in enumerate(roles)
    ]
    pairs, walks = [1, 1, 2 if share.pieces else 1, 1], []
    for tensor, order in zip((LEFT, RIGHT, OUT), orders, strict=True):
        own = [*dict.fromkeys(roles[at] for at in order if tile[at] > 1)]
        own += [role for role in ROLES_OF[tensor] if role not in own]
        sizes, width = (*held, extents[DEPTH]), 1
        if tensor == OUT:
            own, sizes = [*own, DEPTH], (*held, share.slices)
        elif share.rows * share.columns >= 8 and not share.pieces:
            taken = (1, share.rows, share.columns, extents[DEPTH] if share.slices == 1 else 1)
            width = 2 - taken[own[0]] % 2
            if own[0] != DEPTH:
                pairs[own[0]] = width
        lanes, repeats = _cover(tile, order, threads)
        moves = [[0] * 4 for _ in range(min(_WARP, _total(lanes)))]
        for number, spot in enumerate(moves):
            for role, lane, step in zip(roles, lanes, within, strict=True):
                spot[role] += lane.of(number) * step
        uses = [[x * n for x, n in zip(spot, pairs, strict=True)] for spot in warp]
        reuse = 1 if tensor == OUT else groups[COLUMNS if tensor == LEFT else ROWS]
        banks = 16
        if share.pieces and tensor != OUT:
            uses = [[0, n // 4, n // 4, n % 4] for n in range(_WARP)]
            banks, reuse = 32, reuse // 4
        strides, size = _padded(own, sizes, (width, banks), moves, uses, reuse)
        places = tuple(strides[role] * step for role, step in zip(roles, within, strict=True))
        walks.append(Walk(_total(lanes), _total(repeats), lanes, repeats, places, strides, size))
    return Staging(threads, workers, groups, tuple(pairs), low, high, *walks)


def _total(digits: Sequence[Digit]) -> int:
    return math.prod(digit.base for digit in digits)


def _thread_digits(
    groups: Sequence[int], cores: bool
) -> tuple[tuple[Digit, ...], tuple[Digit, ...]]:
    """Four adjacent threads form a square, since shared memory serves equal neighbours at once."""
    low, high, step = [Digit()] * 4, [Digit()] * 4, 1
    if cores:
        low[COLUMNS], low[ROWS], step = Digit(1, 4), Digit(4, 8), _WARP
    elif groups[ROWS] % 2 == groups[COLUMNS] % 2 == 0:
        low[COLUMNS], low[ROWS], step = Digit(1, 2), Digit(2, 2), 4
    for role in (COLUMNS, ROWS, DEPTH, BATCH):
        high[role] = Digit(step, groups[role] // low[role].base)
        step *= high[role].base
    return tuple(low), tuple(high)


def _cover(
    tile: Sequence[int], order: Sequence[int], threads: int
) -> tuple[tuple[Digit, ...], tuple[Digit, ...]]:
    lanes, repeats = [Digit()] * len(tile), [Digit()] * len(tile)
    for at in order:
        used = _total(lanes)
        times = -(-tile[at] // (threads // used))
        repeats[at] = Digit(_total(repeats), times)
        lanes[at] = Digit(used, -(-tile[at] // times))
    return tuple(lanes), tuple(repeats)


def _padded(
    roles: list[int],
    sizes: Sequence[int],
    access: tuple[int, int],
    moves: list[list[int]],
    uses: list[list[int]],
    reuse: int,
) -> tuple[tuple[int, ...], int]:
    """Strides by role, and the size, of the nearly dense layout with the fewest bank conflicts.

    ``access`` is how many elements one of the ``uses`` reads, and how many fill the banks.
    """
    width, banks = access
    roles = [role for role in roles if sizes[role] > 1]
    dense = math.prod(sizes[role] for role in roles)
    options = []
    for pads in itertools.product(range(0, 9, width), repeat=len(roles[1:3])):
        strides, size = [0] * 4, 1
        for role, pad in zip(roles, (0, *pads, 0), strict=False):
            strides[role] = size + pad
            size = strides[role] * sizes[role]
        if size <= dense + max(dense // 4, 256):
            passes = _passes(moves, strides, 1, banks)
            passes += reuse * _passes(uses, strides, width, banks) / width
            options.append((passes, size + size % 2, tuple(strides)))
    _, size, best = min(options)
    return best, size


def _passes(spots: list[list[int]], strides: Sequence[int], width: int, banks: int) -> float:
    """The cycles that a warp needs for these elements. Loads past 4 bytes go by half warps."""
    p, q, r, s = strides
    words = [(p * a + q * b + r * c + s * d) // width for a, b, c, d in spots]
    slots = banks // width
    served = (set(words[at : at + max(slots, 16)]) for at in range(0, len(words), max(slots, 16)))
    return sum(max(Counter(word % slots for word in each).values()) for each in served)
