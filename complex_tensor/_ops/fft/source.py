"""The CUDA C of one pass: load, transform along one dim, and store."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from complex_tensor._kernels.nvrtc import NUMBERS
from complex_tensor._ops.fft.block import Block, Move, moves_back, moves_of
from complex_tensor._ops.fft.butterflies import butterfly, roots, twiddle_powers
from complex_tensor._ops.fft.chirps import chirp_table
from complex_tensor._ops.fft.memory import ACCESS, Memory
from complex_tensor._ops.fft.schedule import transforms_in
from complex_tensor._ops.fft.steps import (
    Add,
    Chirp,
    Mask,
    Modulus,
    Multiply,
    RealEnds,
    RealPart,
    Shape,
    Step,
    ToReal,
    Transform,
    Weigh,
)
from complex_tensor._ops.fft.tiling import choose_padding

KERNEL_NAME = "fourier_pass"

_BARRIER = "__syncthreads();"


class Kernel(NamedTuple):
    """Its parameters are the source, the factors, the result, the scale and ``integers``."""

    source: str
    blocks: int
    threads: int
    integers: tuple[int, ...]
    shared: int


@functools.lru_cache(maxsize=64)
def _twiddle_table(name: str, span: int, radix: int) -> str:
    values = roots((r * j for r in twiddle_powers(radix) for j in range(span)), span * radix)
    return f"__device__ const C {name}[] = {values};"


@functools.lru_cache(maxsize=64)
def _root_table(name: str, count: int, step: int, order: int) -> str:
    return f"__device__ const C {name}[] = {roots(range(0, count * step, step), order)};"


class _Pass(Block):
    def __init__(
        self, steps: Sequence[Step], tensors: Sequence[Memory], shape: Shape, shared_memory: int
    ) -> None:
        super().__init__(steps, tensors, shape, shared_memory)
        self.radices = self.tiling.radices
        self.definitions: dict[str, None] = {}
        self.shared = 0

    def _apply(self, step: Step, moves: Sequence[Move], factors: Iterator[int]) -> None:
        if isinstance(step, Mask):
            self.mask(next(factors), moves)
        elif isinstance(step, Add):
            self.add(next(factors), step, moves)
        elif isinstance(step, Multiply):
            self.multiply(next(factors), step.conj, moves)
        elif isinstance(step, Weigh):
            self.weigh(step, moves)
        elif isinstance(step, Chirp):
            self._chirp(step, moves)
        elif isinstance(step, RealEnds) and not self.in_pairs:
            self._clear_ends(self._index(step.dim), step.length, moves)
        elif isinstance(step, RealPart) and not self.in_pairs:
            self.each_value((), "z.im = 0.f;")

    def _clear_ends(self, i: str, length: int, moves: Sequence[Move]) -> None:
        self.each_value(moves, f"if ({i} == 0 || 2 * {i} == {length}) z.im = 0.f;")

    def _chirp(self, step: Chirp, moves: Sequence[Move]) -> None:
        name = f"{'response' if step.is_response else 'chirp'}_{step.length}"
        values = chirp_table(step.length, step.size, step.is_response)
        self.definitions[f"__device__ const C {name}[] = {values};"] = None
        i, count = self._index(step.dim), step.size if step.is_response else step.length
        factor = f"{'' if step.forward else 'conj'}({name}[{i}])"
        self.each_value(moves, f"if (ok && {i} < {count}) z = z * {factor};")

    def _start_exchange(self, pitch: int) -> None:
        if self.shared:
            self.body.append(_BARRIER)
        self.shared = max(self.shared, 8 * pitch * self.tiling.lines)

    def _exchange(self, span: int, next_radix: int) -> None:
        radix, points = self.radix, self.points
        across = (self.across, self.stores_across)
        period, gap, pitch = choose_padding(self.tiling, span, radix, across)
        self._start_exchange(pitch)
        self.each_butterfly(
            f"C* to = shared + line * {pitch} + b / {span} * {period + gap} + b % {span};",
            f"UNROLL for (int r = 0; r < {radix}; r++) if (used) to[r * {span}] = u[r];",
        )
        self.body.append(_BARRIER)
        if self.across != self.stores_across:
            self.across = self.stores_across
            self.take_places()
        self.radix = next_radix
        step = points // next_radix // period * (period + gap)
        self.each_butterfly(
            f"C* from = shared + line * {pitch} + b + b / {period} * {gap};",
            f"UNROLL for (int r = 0; r < {next_radix}; r++)",
            f"  u[r] = used ? from[r * {step}] : C{{}};",
        )

    def _stages(self, forward: bool) -> None:
        span = 1
        for stage, radix in enumerate(self.radices):
            arguments = "u"
            if stage:
                self._exchange(span, radix)
                span *= self.radices[stage - 1]
                # With one table, the compiler would keep a transform's twiddles for the next.
                table = f"{'forward' if forward else 'inverse'}_twiddles_{span}_{radix}"
                self.definitions[_twiddle_table(table, span, radix)] = None
                arguments += f", {table} + b % {span}"
            self.definitions[butterfly(radix, span)] = None
            self.each_butterfly(f"dft{radix}_{span}({arguments});")
        # The next transform then starts with the places at which this one ended.
        self.radices = self.radices[::-1]

    def _combine_with_mirror(self, sign: int, top: str, statement: str) -> None:
        """Give ``statement`` the conjugate ``m`` of bin ``points - p``, and the root ``w^±p``."""
        radix, points = self.radix, self.points
        count = points // radix
        low, high = f"roots_{'from' if sign > 0 else 'to'}_real", "steps"
        self.definitions[_root_table(low, count, sign, self.length)] = None
        high_roots = roots(range(0, sign * points, sign * count), self.length)
        pitch = points + 1 + (points + 1 + (not self.across) * self.tiling.threads) % 2
        self._start_exchange(pitch)
        row = f"shared + line * {pitch}"
        self.each_element(f"if (ok) ({row})[p] = z;")
        self.body += [f"if (t == 0) ({row})[{points}] = {top};", _BARRIER]
        self.each_element(
            f"const C {high}[] = {high_roots};",
            f"C m = conj(ok ? ({row})[{points} - p] : C{{}});",
            f"C w = r ? {low}[b % {count}] * {high}[r] : {low}[b % {count}];",
            statement,
        )

    def _transform(self, step: Transform) -> None:
        if isinstance(step, ToReal):
            self._clear_ends("p", self.length, ())
            if self.halved:
                self._combine_with_mirror(-1, "top", "z = z + m - times_minus_i((z - m) * w);")
            else:
                self.each_element(f"z = 2 * p > {self.length} ? C{{}} : p ? z + z : z;")
        # The inverse is the forward transform with the parts swapped before and after.
        if not step.forward:
            self.each_element("z = swapped(z);")
        self._stages(step.forward)
        if not step.forward:
            self.each_element("z = swapped(z);")
        if self.halved and step.forward:
            self.body.append("top = {v[0].re - v[0].im, 0.f};")
            self._combine_with_mirror(1, "v[0]", "z = (z + m + times_minus_i((z - m) * w)) * .5f;")
        elif isinstance(step, ToReal) and not self.halved:
            self.each_element("z.im = 0.f;")
        self.in_pairs = self.halved and not step.forward

    def _bounds(self, size: int) -> list[Move]:
        """A real transform of odd length has more places than its half spectrum has bins."""
        return [Move(self.dim, 0, size, False)] if size < self.points else []

    def write(self) -> Kernel:
        steps = self.steps
        factors = iter(range(1, len(self.tensors)))
        first = transforms_in(steps)[0]
        start = steps.index(first)
        self.take_places()
        self.read_source(self._bounds(first.size) + moves_back(steps[:start]))
        for at, step in enumerate(steps[:start]):
            self._apply(step, self._bounds(first.size) + moves_back(steps[at:start]), factors)
        moves: list[Move] = []
        for step in steps[start:]:
            if isinstance(step, Transform):
                if any(not move.wraps for move in moves):
                    self.each_value(moves, "if (!ok) VALUE = {};")
                self._transform(step)
                moves = [m for m in moves if m.dim != self.dim] + self._bounds(step.new_size)
            else:
                self._apply(step, moves, factors)
                moves += moves_of([step])
        self.write_result(moves, isinstance(steps[-1], Modulus))
        return self._kernel()

    def _kernel(self) -> Kernel:
        tiling, last = self.tiling, len(self.tensors) - 1
        parameters = [
            f"{'' if k == last else 'const '}{x.c_type}* __restrict__ x{k}"
            for k, x in enumerate(self.tensors)
        ]
        parameters.append("float scale")
        for name, value in self.integers.items():
            is_wide = name.startswith("plane") or value >= 2**31
            parameters.append(f"{'long long' if is_wide else 'int'} {name}")
        bounds = f"__launch_bounds__({tiling.block}, {tiling.resident_blocks})"
        lines = [
            NUMBERS,
            ACCESS,
            *self.definitions,
            f'extern "C" __global__ void {bounds}',
            f"{KERNEL_NAME}({', '.join(parameters)}) {{",
            "extern __shared__ C shared[];",
            f"C v[{tiling.elements}], top;",
            "unsigned t, line, rest;",
            "bool live;",
            *(f"int c{k};" for k in range(len(self.batch))),
            *self.body,
            "}",
        ]
        blocks = -(-self.integers["lines"] // tiling.lines)
        integers = tuple(self.integers.values())
        return Kernel("\n".join(lines), blocks, tiling.block, integers, self.shared)


def write_kernel(
    steps: Sequence[Step], tensors: Sequence[Memory], shape: Shape, shared_memory: int
) -> Kernel:
    """``tensors`` are the source, a factor for each product, and the result, all of one rank.

    ``shape`` is what enters the first transform, once every product has broadcast it.
    """
    return _Pass(steps, tensors, shape, shared_memory).write()
