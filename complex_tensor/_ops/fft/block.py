"""The CUDA C by which a block's threads find their elements, and load and store them.

A thread holds its elements in ``v``, each for a fixed place ``p`` in the transform. Resizes and
rolls never move them: they only change the address at which a tensor is read or written.

A real signal of even length is transformed as half as many complex numbers, each a pair of
samples. Its spectrum has one more bin than that, which a line's first thread holds in ``top``.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from complex_tensor._ops.fft.butterflies import literal
from complex_tensor._ops.fft.memory import Memory
from complex_tensor._ops.fft.schedule import transforms_in
from complex_tensor._ops.fft.steps import Add, Along, FromReal, Resize, Roll, Shape, Step, Weigh
from complex_tensor._ops.fft.tiling import choose_tiling, points_of


class Move(NamedTuple):
    """An index grows by ``offset``, and then wraps around ``size`` or must lie within it."""

    dim: int
    offset: int
    size: int
    wraps: bool


def moves_of(steps: Sequence[Step]) -> list[Move]:
    """From an element's index before ``steps`` to its index after them."""
    return [
        Move(step.dim, step.shift % step.size, step.size, True)
        if isinstance(step, Roll)
        else Move(step.dim, -step.start, step.new_size, False)
        for step in steps
        if isinstance(step, Roll | Resize)
    ]


def moves_back(steps: Sequence[Step]) -> list[Move]:
    remaps = [step for step in reversed(steps) if isinstance(step, Roll | Resize)]
    return moves_of([step.adjoint()[0] for step in remaps])


class Block:
    """Its methods add statements to ``body``. Tensors are numbered as the kernel takes them."""

    def __init__(
        self, steps: Sequence[Step], tensors: Sequence[Memory], shape: Shape, shared_memory: int
    ) -> None:
        self.steps, self.tensors = steps, tensors
        first = transforms_in(steps)[0]
        self.dim, self.length = first.dim, first.length
        self.points = points_of(first)
        self.halved = self.points < self.length
        ends = (tensors[0], tensors[-1])
        loads, stores = (x.innermost() not in (self.dim, None) for x in ends)
        self.across, self.stores_across = loads, stores
        self.batch = self._merge_batch(shape, tensors[0] if loads else tensors[-1])
        is_busy = len(transforms_in(steps)) > 1 and all(x.dtype.itemsize == 2 for x in ends)
        self.tiling = choose_tiling(self.points, loads or stores, shared_memory, is_busy)
        self.radix = self.tiling.radices[0]
        """That of the stage whose places ``v`` has."""
        self.in_pairs = self.halved and isinstance(first, FromReal)
        self.integers: dict[str, int] = {}
        self.body: list[str] = []

    def _merge_batch(self, shape: Shape, leader: Memory) -> dict[int, int]:
        """The sizes of the dims that number the lines, innermost first, joined where possible."""
        named = {step.dim for step in self.steps if isinstance(step, Along)}
        dims = [d for d in range(-len(shape), 0) if d != self.dim and (shape[d] > 1 or d in named)]
        batch: dict[int, int] = {}
        inner = None
        for dim in sorted(reversed(dims), key=lambda d: leader.strides[d] or math.inf):
            if (
                inner is not None
                and named.isdisjoint((dim, inner))
                and all(x.strides[dim] == x.strides[inner] * batch[inner] for x in self.tensors)
            ):
                batch[inner] *= shape[dim]
            else:
                batch[dim], inner = shape[dim], dim
        return batch

    def _integer(self, name: str, value: int) -> str:
        """A number that is given at launch, so that another batch needs no other kernel."""
        self.integers[name] = value
        return name

    def _index(self, dim: int) -> str:
        return "i" if dim == self.dim else f"i{list(self.batch).index(dim)}"

    def take_places(self) -> None:
        threads, lines = self.tiling.threads, self.tiling.lines
        total = self._integer("lines", math.prod(self.batch.values()))
        slow, fast = ("t", "line") if self.across else ("line", "t")
        counts = {"t": threads, "line": lines}
        self.body += [
            f"{fast} = threadIdx.x % {counts[fast]};",
            f"{slow} = threadIdx.x / {counts[fast]} % {counts[slow]};",
            f"rest = blockIdx.x * {lines} + line;",
            f"live = rest < unsigned({total});",
            "rest = live ? rest : 0;",
        ]
        for k, size in enumerate(self.batch.values()):
            if k == len(self.batch) - 1:
                self.body.append(f"c{k} = rest;")
            else:
                name = f"unsigned({self._integer(f'size{k}', size)})"
                self.body.append(f"c{k} = rest % {name}; rest /= {name};")

    def each_butterfly(self, *statements: str) -> None:
        """Run ``statements`` for butterfly ``b``, whose elements are ``u``, if it is ``used``."""
        radix, tiling = self.radix, self.tiling
        self.body += [
            f"UNROLL for (int k = 0; k < {tiling.rounds(radix)}; k++) {{",
            f"  C* u = v + k * {radix};",
            f"  int b = t + k * {tiling.threads};",
            f"  bool used = b < {self.points // radix};",
            *(f"  {statement}" for statement in statements),
            "}",
        ]

    def each_element(self, *statements: str, with_top: bool = False) -> None:
        """Run ``statements`` for the element ``z`` at place ``p``, which exists if ``ok``."""
        self.each_butterfly(
            f"UNROLL for (int r = 0; r < {self.radix}; r++) {{",
            f"  C& z = u[r]; int p = b + r * {self.points // self.radix}; bool ok = used;",
            *(f"  {statement}" for statement in statements),
            "}",
        )
        if with_top:
            self.body += [
                f"{{ C& z = top; int p = {self.points}; bool ok = t == 0;",
                *statements,
                "}",
            ]

    def each_value(self, moves: Sequence[Move], statement: str, whole_pairs: bool = False) -> None:
        """Run ``statement`` on each value ``VALUE``, with the indices that ``moves`` give it."""
        indices = [f"int i{k} = c{k};" for k in range(len(self.batch))]
        for dim, offset, size, wraps in moves:
            i = self._index(dim)
            if wraps:
                indices.append(f"{i} = wrapped({i} + {offset}, {size});")
            else:
                indices.append(f"{i} += {offset}; ok = ok && unsigned({i}) < {size};")
        if not self.in_pairs:
            values = {"z": "p"}
        else:
            values = {"z": "2 * p"} if whole_pairs else {"z.re": "2 * p", "z.im": "2 * p + 1"}
        for value, place in values.items():
            statements = (f"int i = {place};", *indices, statement.replace("VALUE", value))
            self.each_element(*statements, with_top=self.halved and not self.in_pairs)

    def _address(self, number: int) -> str:
        strides = self.tensors[number].strides
        terms = [f"x{number}"]
        for dim in (*self.batch, self.dim):
            i = self._index(dim)
            if dim == self.dim and strides[dim] <= 2:
                terms.append(f"i * {strides[dim]}")
            elif strides[dim]:
                stride = self._integer(f"x{number}_{i}", strides[dim])
                terms.append(f"(long long){i} * {stride}")
        return " + ".join(terms)

    def _moves_pairs(self, number: int, moves: Sequence[Move]) -> bool:
        """Whether the two samples in an element are also neighbours in this tensor."""
        own = [move for move in moves if move.dim == self.dim]
        even = all(move.offset % 2 == 0 and move.size % 2 == 0 for move in own)
        return self.in_pairs and even and self.tensors[number].holds_pairs(self.dim)

    def _load(self, number: int, pairs: bool, conj: bool = False) -> str:
        x, address = self.tensors[number], self._address(number)
        if x.plane is None and not pairs:
            return f"(ok ? float(*({address})) : 0.f)"
        if x.plane is None or x.holds_pairs(self.dim):
            load = f"load_pair({address})"
        else:
            load = f"load_apart({address}, {self._plane(number)})"
        return f"{'conj' if conj != x.conj and x.is_complex else ''}(ok ? {load} : C{{}})"

    def _plane(self, number: int) -> str:
        return self._integer(f"plane{number}", self.tensors[number].plane or 0)

    def read_source(self, moves: Sequence[Move]) -> None:
        pairs = self._moves_pairs(0, moves)
        value = self._load(0, pairs)
        if not (self.in_pairs or self.tensors[0].is_complex):
            value = f"C{{{value}, 0.f}}"
        self.each_value(moves, f"VALUE = {value};", pairs)

    def write_result(self, moves: Sequence[Move], modulus: bool) -> None:
        number = len(self.tensors) - 1
        x, address = self.tensors[number], self._address(number)
        pairs = not modulus and self._moves_pairs(number, moves)
        value = "VALUE * scale"
        if pairs or (x.is_complex and x.holds_pairs(self.dim)):
            store = f"store_pair({address}, {value})"
        elif x.is_complex:
            store = f"store_apart({address}, {self._plane(number)}, {value})"
        else:
            if not self.in_pairs:
                value = "hypotf(z.re * scale, z.im * scale)" if modulus else "z.re * scale"
            elif modulus:
                value = f"fabsf({value})"
            store = f"*({address}) = {x.c_type}({value})"
        self.each_value(moves, f"if (ok && live) {store};", pairs)

    def multiply(self, number: int, conj: bool, moves: Sequence[Move]) -> None:
        pairs = self._moves_pairs(number, moves)
        factor = self._load(number, pairs, conj)
        if pairs:
            self.each_value(moves, f"C h = {factor}; z = {{z.re * h.re, z.im * h.im}};", True)
        else:
            self.each_value(moves, f"VALUE = VALUE * {factor};")

    def mask(self, number: int, moves: Sequence[Move]) -> None:
        self.each_value(moves, f"if ({self._load(number, False)} == 0.f) VALUE = {{}};")

    def add(self, number: int, step: Add, moves: Sequence[Move]) -> None:
        term = self._load(number, False, step.conj)
        if not (self.in_pairs or self.tensors[number].is_complex):
            term = f"C{{{term}, 0.f}}"
        sign = "-" if step.subtracts else "+"
        self.each_value(moves, f"VALUE = VALUE * {literal(step.weight)} {sign} {term};")

    def weigh(self, step: Weigh, moves: Sequence[Move]) -> None:
        within = f"unsigned({self._index(step.dim)} - {step.start}) < {step.stop - step.start}"
        self.each_value(moves, f"VALUE = VALUE * ({within} ? {literal(step.weight)} : 1.f);")
