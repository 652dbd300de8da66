"""The text of a generated kernel: index arithmetic, loads and stores around a program.

A kernel works on tiles of ROWS × COLUMNS elements, and columns run along the result's innermost
dim. Sizes and strides are arguments, so the text depends only on the pattern of strides.

In a *flat* kernel a row is one vector of at most 16 bytes, and rows run through all dims. Each
thread then holds whole rows of every tensor, and nothing passes between threads. In a *tiled*
kernel rows run along the second dim, so that a transposed operand is read in whole sectors too.
A flat kernel may loop over one more dim, and then sums the results that do not move along it.
"""

import functools
import hashlib
import linecache
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from complex_tensor._kernels.pointwise.translate import (
    TRITON_TYPES,
    Program,
    Variable,
    convert,
    held_as,
)


class Number(NamedTuple):
    """An operand that is passed by value."""

    parts: int


class Access(NamedTuple):
    """How a kernel reaches a tensor."""

    dtype: torch.dtype
    negated: tuple[bool, ...]
    """For each part, whether memory holds the negative of the value."""
    moves: tuple[bool, ...]
    """For each dim, innermost first, whether the stride is not zero."""
    adjacent: int | None
    """The dim, if any, along which elements are adjacent."""
    paired: bool
    """Whether the parts of an element are adjacent."""
    unit: int
    """A divisor of all other strides, in which they are passed. It lets Triton use vectors."""


class Tiling(NamedTuple):
    rows: int
    columns: int
    rank: int
    flat: bool
    wide: bool
    """Whether offsets need 64 bits."""
    loops: bool = False
    """Whether the dim after the first ``rank`` is a loop."""
    units: tuple[int, ...] = ()
    """Divisors of a tiled kernel's first two sizes, in which they are passed."""


class Kernel(NamedTuple):
    """All that the text depends on.

    Its parameters are the operands' and then the results' pointers, the numbers' parts, the sizes,
    and for each tensor the strides that ``passed_strides`` lists.
    """

    program: Program
    dtype: torch.dtype
    operands: tuple[Access | Number, ...]
    results: tuple[Access, ...]
    tiling: Tiling


def passed_strides(access: Access) -> list[int]:
    """The dims whose strides are arguments; -1 stands for the step between the parts."""
    dims = [dim for dim, moves in enumerate(access.moves) if moves and dim != access.adjacent]
    return [*dims, -1] if len(access.negated) == 2 and not access.paired else dims


@functools.lru_cache(maxsize=1024)
def build(kernel: Kernel, name: str) -> Any:
    """The Triton function. It is compiled at its first launch."""
    import triton
    import triton.language as tl
    from triton.language.extra import libdevice

    text, integers = write(kernel, name)
    # Triton reads a function's source through `inspect`, which looks in `linecache`.
    filename = f"<{name}-{hashlib.sha256(text.encode()).hexdigest()[:16]}-{id(text)}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    scope: dict[str, Any] = {"__name__": __name__, "tl": tl, "libdevice": libdevice}
    exec(compile(text, filename, "exec"), scope)
    weakref.finalize(scope[name], linecache.cache.pop, filename, None)
    return triton.jit(scope[name], do_not_specialize=integers)


def write(kernel: Kernel, name: str) -> tuple[str, list[str]]:
    """The kernel's text, and the names of its integer parameters."""
    tiling = kernel.tiling
    tensors = {f"x{i}": x for i, x in enumerate(kernel.operands) if isinstance(x, Access)}
    tensors |= {f"y{i}": y for i, y in enumerate(kernel.results)}
    integers = [f"size{dim}" for dim in range(tiling.rank + tiling.loops)]
    integers += [_stride(x, dim) for x, access in tensors.items() for dim in passed_strides(access)]
    numbers: list[str] = []
    inner: list[str] = []
    after: list[str] = []
    before = _flat_indices(tiling) if tiling.flat else _tiled_indices(tiling)
    for position, operand in enumerate(kernel.operands):
        if isinstance(operand, Access):
            (inner if operand.moves[-1] else before).extend(_load(f"x{position}", operand, kernel))
            continue
        for part in range(operand.parts):
            numbers.append(f"n{position}_{part}: tl.float64")
            value = convert(f"n{position}_{part}", torch.float64, kernel.dtype)
            before.append(f"x{position}_{part} = {value}")
    inner += kernel.program.statements
    for position, access in enumerate(kernel.results):
        variables = kernel.program.results[position]
        if access.moves[-1]:
            inner += _store(f"y{position}", access, variables, tiling)
            continue
        sums = [Variable(f"sum{position}_{i}", kernel.dtype) for i in range(len(variables))]
        for total, term in zip(sums, variables, strict=True):
            shape = (tiling.rows, tiling.columns)
            before.append(f"{total.name} = tl.full({shape}, 0, {TRITON_TYPES[total.dtype]})")
            inner.append(f"{total.name} += {convert(term.name, held_as(term.dtype), total.dtype)}")
        after += _store(f"y{position}", access, sums, tiling)
    if tiling.loops:
        index = f"i{tiling.rank} = " + ("tl.cast(step, tl.int64)" if tiling.wide else "step")
        inner = ["    " + line for line in (index, *inner)]
        inner.insert(0, f"for step in range(size{tiling.rank}):")
    header = f"def {name}({', '.join([*tensors, *numbers, *integers])}):"
    return "\n    ".join([header, *before, *inner, *after]) + "\n", integers


def _stride(tensor: str, dim: int) -> str:
    return f"{tensor}_plane" if dim < 0 else f"{tensor}_stride{dim}"


def _block_id(tiling: Tiling) -> str:
    return "block = tl.program_id(0)" + ".to(tl.int64)" * tiling.wide


def _unravel(index: str, dims: range) -> list[str]:
    lines = [f"rest = {index}"]
    for dim in dims[:-1]:
        lines += [f"i{dim} = rest % size{dim}", f"rest = rest // size{dim}"]
    return [*lines, f"i{dims[-1]} = rest"] if dims else []


def _flat_indices(tiling: Tiling) -> list[str]:
    """``size0`` and ``i0`` count vectors."""
    rows, last = tiling.rows, tiling.rank - 1
    return [
        _block_id(tiling),
        *_unravel(f"block * {rows} + tl.arange(0, {rows})[:, None]", range(tiling.rank)),
        f"inside = i{last} < size{last}",
    ]


def _tiled_indices(tiling: Tiling) -> list[str]:
    """Tiles are square. ``size0`` and ``size1`` count in the tiling's units."""
    lines = [_block_id(tiling)]
    for dim, unit in enumerate(tiling.units):
        lines += [
            f"end{dim} = size{dim}{'.to(tl.int64)' * tiling.wide} * {unit}",
            f"tiles = (end{dim} + {tiling.rows - 1}) // {tiling.rows}",
            f"start{dim} = block % tiles * {tiling.rows}",
            "block = block // tiles",
        ]
    return lines + _unravel("block", range(2, tiling.rank))


def _place(name: str, access: Access, tiling: Tiling, part: int) -> tuple[str, str]:
    """Pointers to one part of a tile, or to both if they are paired; and their mask."""
    width = 2 if access.paired else 1
    lanes = f"tl.arange(0, {tiling.columns * width})[None, :]"
    index = {dim: f"i{dim}" for dim in range(len(access.moves))}
    if tiling.flat:
        mask = "inside"
        along = f"(i0 * {tiling.columns * width} + {lanes})"
        index[0] = along if tiling.columns > 1 else "i0"
    else:
        # The dim along which the tensor is adjacent comes last, also if that transposes the tile.
        last = access.adjacent or 0
        along = index[last] = f"(start{last} * {width} + {lanes})"
        index[1 - last] = f"(start{1 - last} + tl.arange(0, {tiling.rows})[:, None])"
        mask = f"({along} < end{last} * {width}) & ({index[1 - last]} < end{1 - last})"
    strided = passed_strides(access)
    terms = [f"{index[dim]} * {_stride(name, dim)}" for dim in strided if dim >= 0]
    if part:
        terms.append(_stride(name, -1) + ".to(tl.int64)" * tiling.wide)
    address = f"{name} + ({' + '.join(terms)}) * {access.unit}" if terms else name
    if access.adjacent is not None:
        address += f" + {along}"
    elif access.paired:
        address += " + tl.arange(0, 2)[None, :]"
    # Triton does not broadcast a single pointer to its mask.
    return address if not any(access.moves) else f"tl.broadcast({address}, {mask})[0]", mask


def _load(name: str, access: Access, kernel: Kernel) -> list[str]:
    tiling = kernel.tiling
    loads = []
    for part in range(1 if access.paired else len(access.negated)):
        address, mask = _place(name, access, tiling, part)
        loads.append(f"tl.load({address}, {mask})" if any(access.moves) else f"tl.load({address})")
    if access.paired:
        shape = (tiling.rows, 1 if access.adjacent is None else tiling.columns, 2)
        lines = [f"{name}_0, {name}_1 = tl.split(tl.reshape({loads[0]}, {shape}))"]
    else:
        lines = [f"{name}_{part} = {load}" for part, load in enumerate(loads)]
    for part, negated in enumerate(access.negated):
        value = f"tl.trans({name}_{part})" if access.adjacent == 1 else f"{name}_{part}"
        value = convert(value, access.dtype, kernel.dtype) + " * -1" * negated
        if not value.isidentifier():
            lines.append(f"{name}_{part} = {value}")
    return lines


def _store(name: str, access: Access, variables: Sequence[Variable], tiling: Tiling) -> list[str]:
    values = []
    for part, negated in enumerate(access.negated):
        value, dtype = variables[part] if part < len(variables) else _ZERO
        value = convert(f"({value} * -1)" if negated else value, held_as(dtype), access.dtype)
        value = f"tl.broadcast_to({value}, {(tiling.rows, tiling.columns)})"
        values.append(f"tl.trans({value})" if access.adjacent == 1 else value)
    if access.paired:
        values = [f"tl.reshape(tl.join({', '.join(values)}), {(tiling.rows, 2 * tiling.columns)})"]
    places = [_place(name, access, tiling, part) for part in range(len(values))]
    return [
        f"tl.store({address}, {value}, {mask})"
        for value, (address, mask) in zip(values, places, strict=True)
    ]


_ZERO = Variable("tl.full((), 0.0, tl.float32)", torch.float32)
