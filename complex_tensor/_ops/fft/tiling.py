"""How the threads of a block share its lines, and where they meet in shared memory.

A transform of ``n`` points is a stage for each radix R. Butterfly ``b`` of a stage takes the
elements ``b + r·n/R``. With ``span`` the product of the earlier radices, it puts its results at
``b // span · span · R + b % span + r · span``, so the last stage leaves them in order.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from complex_tensor._ops.fft.butterflies import PRIMES, SMALL_PRIMES
from complex_tensor._ops.fft.steps import Transform

_LONGEST = 16384
_ROUGH_POINTS = range(128, 4097)
"""With a prime above 7. In a shorter line too few threads read side by side, and a longer one's
block leaves a thread too few registers for the butterfly."""
_LARGEST_RADIX = 32
_MOST_ELEMENTS = 42
"""For a thread. More would not fit its registers."""
_REGISTERS = 65536
_BANKS = 16
"""Of eight bytes each, which half a warp reaches at once."""


def points_of(step: Transform) -> int:
    """A real transform of even length is a complex one of half that."""
    halved = type(step) is not Transform and step.length % 2 == 0
    return step.length // 2 if halved else step.length


def rough_part(length: int, primes: Sequence[int] = SMALL_PRIMES) -> int:
    for prime in primes:
        while length > 1 and length % prime == 0:
            length //= prime
    return length


def is_smooth(length: int) -> bool:
    return rough_part(length) == 1


def has_tiling(step: Transform, shared_memory: int) -> bool:
    points = points_of(step)
    has_radices = is_smooth(points) or (rough_part(points) in PRIMES and points in _ROUGH_POINTS)
    return step.length > 1 and has_radices and points <= _room(shared_memory)


def _room(shared_memory: int) -> int:
    """How many elements a block can hold, in its registers and, with padding, in shared memory."""
    return min(_LONGEST, shared_memory // 10)


class Tiling(NamedTuple):
    radices: tuple[int, ...]
    threads: int
    """For each line."""
    lines: int = 1
    """For each block."""

    @property
    def points(self) -> int:
        return math.prod(self.radices)

    @property
    def block(self) -> int:
        return self.threads * self.lines

    def rounds(self, radix: int) -> int:
        """How many butterflies of a stage each thread computes."""
        return -(-self.points // (radix * self.threads))

    @property
    def elements(self) -> int:
        return max(self.rounds(radix) * radix for radix in self.radices)

    @property
    def resident_blocks(self) -> int:
        """How many blocks the compiler should leave registers for."""
        registers = -(-self.block // 32) * 32 * max(64, 3 * self.elements + 32)
        return min(max(_REGISTERS // registers, 1), 16)

    def place(self, thread: int, across: bool) -> tuple[int, int]:
        """A thread's line, and its rank there. ``across`` gives neighbours neighbouring lines."""
        if across:
            return thread % self.lines, thread // self.lines
        return thread // self.threads, thread % self.threads


def _factorings(points: int, largest: int, stages: int) -> Iterator[tuple[int, ...]]:
    if points == 1:
        yield ()
    elif stages:
        for radix in range(min(largest, points), 1, -1):
            if points % radix == 0:
                yield from (
                    (radix, *rest) for rest in _factorings(points // radix, radix, stages - 1)
                )


def _cost(tiling: Tiling) -> float:
    """Roughly the instructions for each point, idle threads included."""
    work = sum(
        tiling.rounds(radix) * radix * (10 + 2.5 * math.log2(radix)) for radix in tiling.radices
    )
    crowding = 1 + max(tiling.elements - 20, 0) / 100 + max(8 - tiling.elements, 0) / 20
    # Few threads read few bytes in a row.
    scatter = 1 + 2 / tiling.threads
    return work * tiling.threads / tiling.points * crowding * scatter


@functools.cache
def _line_tiling(points: int) -> Tiling:
    if points in (1, *PRIMES):
        return Tiling((points,), 1)
    candidates = (
        Tiling(radices, -(-points // (radix * rounds)))
        for radices in _factorings(points, _LARGEST_RADIX, 5 if points % 7**4 == 0 else 4)
        if len(radices) > 1
        for radix in radices
        for rounds in (1, 2, 3)
    )
    fitting = (t for t in candidates if t.elements <= _MOST_ELEMENTS and t.block <= 1024)
    # At one cost, even radices round less: a large one derives more twiddles from others.
    return min(fitting, key=lambda t: (_cost(t), sum(t.radices)))


@functools.cache
def quickest_length(least: int) -> int:
    """A smooth length from ``least`` on, which takes few instructions in all."""
    lengths = (odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5, 7, 9, 15, 25))
    return min(lengths, key=lambda length: length * _cost(_line_tiling(length)))


def choose_tiling(points: int, across: bool, shared_memory: int, is_busy: bool = False) -> Tiling:
    """``across`` says that neighbours in memory belong to different lines, and ``is_busy`` that
    the arithmetic takes longer than the memory."""
    tiling = _line_tiling(points)
    if across:
        lines = 16 if points <= 512 else 8
        while lines * tiling.threads < 128:
            lines *= 2
        room = _room(shared_memory)
        while lines > 1 and (lines * points > room or lines * tiling.threads > 1024):
            lines //= 2
        return tiling._replace(lines=lines)
    if is_busy and tiling.threads == 256 and 2 * tiling.elements <= _LARGEST_RADIX:
        # A thread's butterflies share twiddles, and fewer warps wait at each barrier.
        tiling = tiling._replace(threads=tiling.threads // 2)
    least = max(96 // tiling.threads, 1)
    choices = [tiling._replace(lines=n) for n in range(least, max(256 // tiling.threads, 1) + 1)]
    return min(choices, key=lambda t: -t.block % 32 / t.block)


class Padding(NamedTuple):
    """Element ``i`` of a line lies at ``line · pitch + i + i // period · gap``."""

    period: int
    gap: int
    pitch: int


@functools.lru_cache(maxsize=256)
def choose_padding(tiling: Tiling, span: int, radix: int, across: tuple[bool, bool]) -> Padding:
    """For the exchange after a stage, with few bank conflicts among its writers and its readers."""
    period = span * radix
    threads = range(min(tiling.block, 8 * _BANKS))
    writers = [tiling.place(thread, across[0]) for thread in threads]
    accesses = [
        [(line, b // span * period + b % span) for line, b in writers],
        [tiling.place(thread, across[1]) for thread in threads],
    ]

    def conflicts(padding: Padding) -> int:
        total = 0
        for access, first in itertools.product(accesses, threads[::_BANKS]):
            banks = Counter(
                (line * padding.pitch + i + i // period * padding.gap) % _BANKS
                for line, i in access[first : first + _BANKS]
            )
            total += max(banks.values()) - 1
        return total

    best: tuple[int, Padding] | None = None
    for gap in range(min(_BANKS, period // 8 + 2)):
        for extra in range(_BANKS if tiling.lines > 1 else 1):
            padding = Padding(period, gap, tiling.points // period * (period + gap) + extra)
            count = conflicts(padding)
            if count == 0:
                return padding
            if best is None or count < best[0]:
                best = count, padding
    assert best is not None
    return best[1]
