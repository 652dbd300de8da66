"""The text of a kernel that reduces the results of a program over some dims.

It is a flat kernel whose rows are shared out between kept and reduced elements. A block takes one
tile of kept elements and one chunk of the reduced ones. Each lane gathers its own state in a loop,
and lanes meet only once, after it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from complex_tensor._kernels.pointwise.source import (
    Access,
    Kernel,
    Text,
    Tiling,
    block_id,
    define,
    load,
    store,
    unravel,
)
from complex_tensor._kernels.pointwise.translate import (
    Program,
    Variable,
    convert,
    held_as,
    literal,
)


class Lanes(NamedTuple):
    """The rows of a tile as a box. Threads follow each other along its last side."""

    outer: int
    """Reduced."""
    kept: int
    inner: int
    """Reduced. It is 1 unless the innermost dim is."""


class Folding(NamedTuple):
    """What a reduction's text depends on besides its ``Kernel``.

    The program's first ``whole`` results are stored as they are, and the others are a state. The
    kernel's results are those whole ones, and then the results of ``finish``. These have one more
    dim than the tiling, for the chunk.
    """

    reduced: tuple[bool, ...]
    """For each dim, innermost first."""
    lanes: Lanes
    whole: int
    identity: tuple[float, ...]
    combine: Program | None
    """Of two states; None adds them."""
    finish: Program
    """Of the state, and then of the kernel's last ``constants`` operands."""
    constants: int


def final_tiling(tiling: Tiling, reduced: Sequence[bool], lanes: Lanes) -> Tiling:
    """What is left of a tile when it has been reduced."""
    return tiling._replace(rows=lanes.kept, columns=1 if reduced[0] else tiling.columns)


def write_reduction(kernel: Kernel, folding: Folding, name: str) -> Text:
    """The last integer parameters are the count of kept tiles, and the steps in a chunk."""
    tiling, whole = kernel.tiling, folding.whole
    terms = kernel.program.results[whole:]
    widths = [len(variables) for variables in terms]
    state = [f"state{i}" for i in range(sum(widths))]
    lines = [block_id(tiling), "chunk = block // tiles", "tile = block % tiles"]
    lines += _loop(kernel, folding, state)
    lines += _meeting(tiling, folding, state)

    operands = range(len(kernel.operands) - folding.constants, len(kernel.operands))
    arguments = ", ".join([*state, *(f"x{position}_0" for position in operands)])
    results = [
        [Variable(f"result{i}_{part}", variable.dtype) for part, variable in enumerate(variables)]
        for i, variables in enumerate(folding.finish.results)
    ]
    lines.append(f"{_tuple([x.name for each in results for x in each])} = finish({arguments})")
    final = final_tiling(tiling, folding.reduced, folding.lanes)
    lines += _kept_indices(folding, f"tl.arange(0, {final.rows})[:, None]")
    lines.append(f"i{tiling.rank} = chunk")
    for position, variables in enumerate(results, whole):
        lines += store(f"y{position}", kernel.results[position], variables, final)

    text = define(name, kernel.operands, kernel.results, tiling, lines, ("tiles", "steps"))
    helpers = _helper("finish", folding.finish, widths + [1] * folding.constants)
    if folding.combine is not None:
        helpers += _helper("combine", folding.combine, widths * 2)
    return text._replace(code=helpers + text.code)


def _loop(kernel: Kernel, folding: Folding, state: Sequence[str]) -> list[str]:
    tiling, dtype, (outer, kept, inner) = kernel.tiling, kernel.dtype, folding.lanes
    shape = (tiling.rows, tiling.columns)
    dims = [dim for dim, is_reduced in enumerate(folding.reduced) if is_reduced]
    identity = [literal(value, dtype) for value in folding.identity]
    before = [
        f"row = tl.arange(0, {tiling.rows})[:, None]",
        *_kept_indices(folding, f"row // {inner} % {kept}"),
        "is_kept = inside",
        f"lane = row // {kept * inner} * {inner} + row % {inner}",
        *(f"{x} = tl.broadcast_to({y}, {shape})" for x, y in zip(state, identity, strict=True)),
    ]
    body = [
        *unravel(f"(chunk * steps + step) * {outer * inner} + lane", dims),
        f"inside = is_kept & (i{dims[-1]} < size{dims[-1]})",
    ]
    for position, operand in enumerate(kernel.operands):
        moves = isinstance(operand, Access) and any(operand.moves[dim] for dim in dims)
        (body if moves else before).extend(load(f"x{position}", operand, tiling, dtype))
    body += kernel.program.statements
    for position in range(folding.whole):
        variables = kernel.program.results[position]
        body += store(f"y{position}", kernel.results[position], variables, tiling)
    variables = tuple(x for each in kernel.program.results[folding.whole :] for x in each)
    terms = [
        f"tl.broadcast_to(tl.where(inside, {_read(variable, dtype)}, {neutral}), {shape})"
        for variable, neutral in zip(variables, identity, strict=True)
    ]
    if folding.combine is None:
        body += [f"{total} += {term}" for total, term in zip(state, terms, strict=True)]
    else:
        body.append(f"{_tuple(state)} = combine({', '.join([*state, *terms])})")
    return [*before, "for step in range(steps):", *("    " + line for line in body)]


def _meeting(tiling: Tiling, folding: Folding, state: Sequence[str]) -> list[str]:
    """Reduce the state over the lanes, first along the side whose values share a thread."""
    outer, kept, inner = folding.lanes
    box = (outer, kept, inner * tiling.columns)
    lines = [f"{x} = tl.reshape({x}, {box})" for x in state]
    for axis in (0, 1) if folding.reduced[0] else (0,):
        if folding.combine is None:
            lines += [f"{x} = tl.sum({x}, {axis})" for x in state]
        else:
            lines.append(f"{_tuple(state)} = tl.reduce({_tuple(state)}, {axis}, combine)")
    return lines + [f"{x} = {x}[:, None]" for x in state if folding.reduced[0]]


def _kept_indices(folding: Folding, lane: str) -> list[str]:
    dims = [dim for dim, is_reduced in enumerate(folding.reduced) if not is_reduced]
    lines = unravel(f"tile * {folding.lanes.kept} + {lane}", dims)
    return [*lines, f"inside = i{dims[-1]} < size{dims[-1]}"]


def _helper(name: str, program: Program, widths: Sequence[int]) -> str:
    parameters = [f"x{i}_{part}" for i, width in enumerate(widths) for part in range(width)]
    results = [variable.name for variables in program.results for variable in variables]
    lines = [f"def {name}({', '.join(parameters)}):", *program.statements]
    return "@triton.jit\n" + "\n    ".join([*lines, f"return {_tuple(results)}"]) + "\n\n"


def _read(variable: Variable, dtype: torch.dtype) -> str:
    return convert(variable.name, held_as(variable.dtype), dtype)


def _tuple(names: Sequence[str]) -> str:
    """Triton takes a single value for itself, and not for a tuple."""
    return names[0] if len(names) == 1 else f"({', '.join(names)})"
