"""The text of a generated kernel: index arithmetic, loads and stores around a program.

A kernel works on tiles of ROWS × COLUMNS elements, and columns run along the result's innermost
dim. Sizes and strides are arguments, so the text depends only on the pattern of strides.

In a *flat* kernel a row is one vector of at most 16 bytes, and rows run through all dims. Each
thread then holds whole rows of every tensor, and nothing passes between threads. In a *tiled*
kernel rows run along the second dim, so that a transposed operand is read in whole sectors too.
Reductions and remapped copies are flat kernels too, built from the pieces here.
"""

import functools
import hashlib
import linecache
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from complex_tensor._kernels.pointwise.translate import Program, Variable, convert, held_as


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


class Text(NamedTuple):
    """Source code that defines a kernel, after any functions that it calls."""

    code: str
    name: str
    integers: tuple[str, ...]
    """The kernel's integer parameters."""


@functools.lru_cache(maxsize=1024)
def build(text: Text) -> Any:
    """The Triton function. It is compiled at its first launch."""
    import triton
    import triton.language as tl
    from triton.language.extra import libdevice

    code, name, integers = text
    # Triton reads a function's source through `inspect`, which looks in `linecache`.
    filename = f"<{name}-{hashlib.sha256(code.encode()).hexdigest()[:16]}-{id(code)}>"
    linecache.cache[filename] = (len(code), None, code.splitlines(keepends=True), filename)
    scope: dict[str, Any] = {"__name__": __name__, "tl": tl, "libdevice": libdevice}
    scope["triton"] = triton
    exec(compile(code, filename, "exec"), scope)
    weakref.finalize(scope[name], linecache.cache.pop, filename, None)
    return triton.jit(scope[name], do_not_specialize=list(integers))


def write(kernel: Kernel, name: str) -> Text:
    """The kernel that stores each result of the program."""
    tiling = kernel.tiling
    lines = flat_indices(tiling) if tiling.flat else _tiled_indices(tiling)
    for position, operand in enumerate(kernel.operands):
        lines += load(f"x{position}", operand, tiling, kernel.dtype)
    lines += kernel.program.statements
    for position, access in enumerate(kernel.results):
        lines += store(f"y{position}", access, kernel.program.results[position], tiling)
    return define(name, kernel.operands, kernel.results, tiling, lines)


def define(
    name: str,
    operands: Sequence[Access | Number],
    results: Sequence[Access],
    tiling: Tiling,
    lines: Sequence[str],
    more_integers: Sequence[str] = (),
) -> Text:
    """``lines`` under the parameters that ``Kernel`` lists, and then ``more_integers``."""
    tensors = {f"x{i}": x for i, x in enumerate(operands) if isinstance(x, Access)}
    tensors |= {f"y{i}": y for i, y in enumerate(results)}
    numbers = [
        f"x{position}_number{part}: tl.float64"
        for position, operand in enumerate(operands)
        if isinstance(operand, Number)
        for part in range(operand.parts)
    ]
    integers = [f"size{dim}" for dim in range(tiling.rank)]
    integers += [_stride(x, dim) for x, access in tensors.items() for dim in passed_strides(access)]
    integers += more_integers
    header = f"def {name}({', '.join([*tensors, *numbers, *integers])}):"
    return Text("\n    ".join([header, *lines]) + "\n", name, tuple(integers))


def _stride(tensor: str, dim: int) -> str:
    return f"{tensor}_plane" if dim < 0 else f"{tensor}_stride{dim}"


def block_id(tiling: Tiling) -> str:
    return "block = tl.program_id(0)" + ".to(tl.int64)" * tiling.wide


def unravel(index: str, dims: Sequence[int]) -> list[str]:
    lines = [f"rest = {index}"]
    for dim in dims[:-1]:
        lines += [f"i{dim} = rest % size{dim}", f"rest = rest // size{dim}"]
    return [*lines, f"i{dims[-1]} = rest"] if dims else []


def flat_indices(tiling: Tiling) -> list[str]:
    """``size0`` and ``i0`` count vectors."""
    rows, last = tiling.rows, tiling.rank - 1
    return [
        block_id(tiling),
        *unravel(f"block * {rows} + tl.arange(0, {rows})[:, None]", range(tiling.rank)),
        f"inside = i{last} < size{last}",
    ]


def _tiled_indices(tiling: Tiling) -> list[str]:
    """Tiles are square. ``size0`` and ``size1`` count in the tiling's units."""
    lines = [block_id(tiling)]
    for dim, unit in enumerate(tiling.units):
        lines += [
            f"end{dim} = size{dim}{'.to(tl.int64)' * tiling.wide} * {unit}",
            f"tiles = (end{dim} + {tiling.rows - 1}) // {tiling.rows}",
            f"start{dim} = block % tiles * {tiling.rows}",
            "block = block // tiles",
        ]
    return lines + unravel("block", range(2, tiling.rank))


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


def load(name: str, access: Access | Number, tiling: Tiling, dtype: torch.dtype) -> list[str]:
    """Lines that set ``{name}_{part}``. They read the indices ``i{dim}`` and the mask."""
    if isinstance(access, Number):
        return [
            f"{name}_{part} = {convert(f'{name}_number{part}', torch.float64, dtype)}"
            for part in range(access.parts)
        ]
    loads = []
    for part in range(1 if access.paired else len(access.negated)):
        address, mask = _place(name, access, tiling, part)
        loads.append(f"tl.load({address}, {mask})" if any(access.moves) else f"tl.load({address})")
    if access.paired:
        shape = (tiling.rows, 1 if access.adjacent is None else tiling.columns, 2)
        lines = [f"{name}_0, {name}_1 = tl.split(tl.reshape({loads[0]}, {shape}))"]
    else:
        lines = [f"{name}_{part} = {text}" for part, text in enumerate(loads)]
    for part, negated in enumerate(access.negated):
        value = f"tl.trans({name}_{part})" if access.adjacent == 1 else f"{name}_{part}"
        value = convert(value, access.dtype, dtype) + " * -1" * negated
        if not value.isidentifier():
            lines.append(f"{name}_{part} = {value}")
    return lines


def store(name: str, access: Access, variables: Sequence[Variable], tiling: Tiling) -> list[str]:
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
