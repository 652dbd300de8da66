"""Transforms whose input is mostly zeros, or whose result is mostly dropped, as small products.

Where the modes are too many for that but lie in several blocks, the blocks are gathered in one
tensor. What remains is a pad or a crop, which the Fourier kernels take in.
"""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from complex_tensor._compat.graphs import emit_traced, value_of
from complex_tensor._compile.aliasing import may_be_overwritten
from complex_tensor._compile.editing import decompositions, replace
from complex_tensor._compile.rewrites._fourier_links import links_to
from complex_tensor._compile.rewrites._pieces import Analysis, Piece, Pieces, whole
from complex_tensor._compile.rewrites._zeros import reads_values
from complex_tensor._ops.fft.chirps import has_kernels
from complex_tensor._ops.fft.schedule import transforms_in
from complex_tensor._ops.fft.steps import Resize, Roll
from complex_tensor._ops.modes.transform import (
    Axis,
    Entries,
    count,
    partial_transform,
    with_methods,
)

ORDER = 40

aten = torch.ops.aten
_R2C, _C2R, _C2C = aten._fft_r2c.default, aten._fft_c2r.default, aten._fft_c2c.default
Held = dict[int, Entries]
"""For the transformed dims, the entries that a compact tensor holds."""


def rewrite(graph: Graph) -> None:
    for node in [node for node in graph.nodes if node.target in (_R2C, _C2R, _C2C)]:
        if node.users and _prune(node):
            graph.eliminate_dead_code()


def _prune(node: Node) -> bool:
    x: Any = node.args[0]
    dims: Any = node.args[1]
    shapes = value_of(x).shape, value_of(node).shape
    if not all(isinstance(shape[dim], int) for shape in shapes for dim in dims):
        return False
    analysis, real_parts = Analysis(), _real_parts(node)
    pieces = analysis[x]
    readers = {each: analysis[each] for each in real_parts or _readers(node, analysis)}
    taken = [p for each in readers.values() for p in each if real_parts or p.source is node]
    if not (pieces and taken and dims) or any(may_be_overwritten(p.source) for p in pieces):
        return False
    given = {dim: _union(piece.box[dim] for piece in pieces) for dim in dims}
    kept = {dim: _union(piece.taken(dim) for piece in taken) for dim in dims}
    axes, forward, scale = _axes(node, given, kept)
    if not any(axis.is_product and 4 * axis.fewest <= axis.length for axis in axes):
        gathers = len(_sources(pieces)) > 1 and _is_partial(given, _join(x))
        scatters = len(readers) > 1 and not real_parts and _is_partial(kept, _fork(node))
        if not ((gathers or scatters) and _has_kernels(node)):
            return False
        # The kernels do better with a side's own shifts and crops than with their pieces.
        if not gathers:
            pieces, given = whole(x), {dim: (range(shapes[0][dim]),) for dim in dims}
        if not (scatters or real_parts):
            readers, kept = {node: whole(node)}, {dim: (range(shapes[1][dim]),) for dim in dims}
        axes = [axis._replace(is_product=False) for axis in _axes(node, given, kept)[0]]
    if any(axis.half == "given" and axis.given[-1].stop > axis.length // 2 + 1 for axis in axes):
        return False

    def transform(*values: Tensor) -> list[Tensor]:
        compact = _assemble(pieces, dict(zip(sources, values, strict=True)), shapes[0], given)
        return [partial_transform(compact, axes, forward, scale, bool(real_parts))]

    sources = _sources(pieces)
    (result,) = emit_traced(node, transform, sources, decompositions.get())
    for reader, own in readers.items():
        is_ours = [bool(real_parts) or piece.source is node for piece in own]
        own = [
            _compacted(p, result, kept) if mine else p for p, mine in zip(own, is_ours, strict=True)
        ]
        _rebuild(reader, own)
    return True


def _is_partial(held: Held, node: Node) -> bool:
    return any(count(entries) < value_of(node).shape[dim] for dim, entries in held.items())


def _moved_from(node: Node) -> Node | None:
    """The value that ``node`` is a copy, a pad, a crop or a shift of."""
    for link in links_to(node):
        moves = all(isinstance(step, Resize | Roll) for step in link.steps)
        if moves and link.factor is None and link.axes is None:
            return link.source
    return None


def _join(node: Node) -> Node:
    """Where the blocks of ``node`` come together, before any padding that they share."""
    source = _moved_from(node)
    return node if source is None else _join(source)


def _fork(node: Node) -> Node:
    """Where the readers of ``node`` part ways, after any crop that they share."""
    users = [user for user in node.users if reads_values(user, node)]
    return _fork(users[0]) if len(users) == 1 and _moved_from(users[0]) is node else node


def _has_kernels(node: Node) -> bool:
    steps = [step for link in links_to(node) for step in transforms_in(link.steps)]
    return bool(steps) and has_kernels(steps, value_of(node).device)


def _real_parts(node: Node) -> list[Node]:
    """The nodes that take the real part of ``node``, if nothing else reads it."""
    if node.target is not _C2C or any(
        x.target is not aten.view_as_real.default for x in node.users
    ):
        return []
    parts = [part for pairs in node.users for part in pairs.users]
    wanted = [(-1, 0), (value_of(node).dim(), 0)]
    return parts if all(x.target is aten.select.int and x.args[1:] in wanted for x in parts) else []


def _readers(node: Node, analysis: Analysis) -> list[Node]:
    """The last nodes, on each path from ``node``, that are only pieces of it and of others."""
    reached, last = {node}, []
    while reached:
        reached.remove(first := min(reached))
        if not all(map(analysis.sees_through, first.users)):
            last.append(first)
        reached.update(filter(analysis.sees_through, first.users))
    return [each for each in last if any(piece.source is node for piece in analysis[each])]


def _union(ranges: Iterable[Any]) -> Entries:
    merged: list[range] = []
    for each in sorted(ranges, key=lambda each: each.start):
        if merged and each.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, each.stop))
        else:
            merged.append(each)
    return tuple(merged)


def _axes(node: Node, given: Held, kept: Held) -> tuple[list[Axis], bool, float]:
    """Also the direction and the scale."""
    dims: Any
    power: Any
    x, dims, power, last = node.args
    shape = value_of(node if node.target is _C2R else x).shape
    axes = [Axis(dim, shape[dim], given[dim], kept[dim]) for dim in dims]
    if node.target is _C2R or (node.target is _R2C and last):
        axes[-1] = axes[-1]._replace(half="given" if node.target is _C2R else "kept")
    forward = node.target is _R2C or (node.target is _C2C and bool(last))
    return (
        with_methods(axes, shape),
        forward,
        math.prod(axis.length for axis in axes) ** (-power / 2),
    )


def _sources(pieces: Pieces) -> list[Node]:
    return list(dict.fromkeys(piece.source for piece in pieces))


def _place(entries: Entries, position: int) -> int:
    """Where a compact tensor holds that entry."""
    return sum(len(range(each.start, min(each.stop, position))) for each in entries)


def _compacted(piece: Piece, source: Node, held: Held) -> Piece:
    starts = (_place(held[d], at) if d in held else at for d, at in enumerate(piece.starts))
    return piece._replace(source=source, starts=tuple(starts))


def _rebuild(node: Node, pieces: Pieces) -> None:
    sources, shape = _sources(pieces), value_of(node).shape
    replace(
        node, lambda *x: _assemble(pieces, dict(zip(sources, x, strict=True)), shape, {}), *sources
    )


def _assemble(
    pieces: Pieces, values: dict[Node, Tensor], shape: Sequence[int], held: Held
) -> Tensor:
    """The sum of ``pieces``, with only the ``held`` entries of a tensor of ``shape``."""
    terms = []
    for piece in pieces:
        block, margins = values[piece.source], list[int]()
        for dim, (box, start) in enumerate(zip(piece.box, piece.starts, strict=True)):
            before = after = 0
            if box is not None:
                entries = held.get(dim, (range(shape[dim]),))
                block, before = block.narrow(dim, start, len(box)), _place(entries, box.start)
                after = count(entries) - before - len(box)
            margins = [before, after, *margins]
        block = block if piece.factor == 1 else block * piece.factor
        terms.append(torch.constant_pad_nd(block, margins) if any(margins) else block)
    return reduce(torch.add, terms)
