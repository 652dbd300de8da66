"""A graph's value as a sum of blocks of earlier values, seen through the ops that only move data.

Where no block lies, the value is zero. A size that is symbolic must stay untouched.
"""

import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from complex_tensor._compat.graphs import value_of
from complex_tensor._compile.rewrites._zeros import is_zeros

aten = torch.ops.aten
_MOST_PIECES, _DEEPEST = 64, 64


class Piece(NamedTuple):
    """``factor`` times the block of ``source`` that lands on ``box``."""

    source: Node
    box: tuple[range | None, ...]
    """None stands for all of a dim of symbolic size."""
    starts: tuple[int, ...]
    """Where the block starts in ``source``."""
    factor: complex = 1

    def taken(self, dim: int) -> range:
        return range(self.starts[dim], self.starts[dim] + len(self.box[dim] or ()))


Pieces = list[Piece]


def whole(node: Node) -> Pieces:
    box = tuple(range(n) if isinstance(n, int) else None for n in value_of(node).shape)
    return [Piece(node, box, (0,) * len(box))]


class _Opaque(Exception):
    """The op is not used in a way that only moves data."""


class Analysis(dict[Node, Pieces]):
    """The pieces of each node that is asked for."""

    depth = 0

    def __missing__(self, node: Node) -> Pieces:
        rule = _zeros if is_zeros(node) else _RULES.get(node.target)
        self.depth += 1
        try:
            follows = rule is not None and self.depth < _DEEPEST
            found = rule(_Use(self, node), *node.args, **node.kwargs) if follows else None  # type: ignore[misc]
        except _Opaque:
            found = None
        self.depth -= 1
        self[node] = whole(node) if found is None or len(found) > _MOST_PIECES else found
        return self[node]

    def sees_through(self, node: Node) -> bool:
        is_tensor = isinstance(value_of(node), Tensor)
        return is_tensor and all(piece.source is not node for piece in self[node])


class _Use(NamedTuple):
    analysis: Analysis
    node: Node

    def of(self, x: Any, resized: Iterable[int] = ()) -> Pieces:
        """The pieces of an operand that has the result's dtype and sizes, but in ``resized``."""
        own, result = value_of(x), value_of(self.node)
        if not isinstance(own, Tensor) or (own.dtype, own.dim()) != (result.dtype, result.dim()):
            raise _Opaque
        others = set(range(own.dim())) - {dim % own.dim() for dim in resized}
        if own.device != result.device or any(
            str(own.shape[d]) != str(result.shape[d]) for d in others
        ):
            raise _Opaque
        return self.analysis[x]

    def size(self, dim: int, x: Node | None = None) -> int:
        return _known(value_of(x or self.node).shape[dim])


def _known(number: Any) -> Any:
    if isinstance(number, Node | torch.SymInt):
        raise _Opaque
    return number


def _moved(pieces: Pieces, dim: int, window: range, to: int) -> Pieces:
    """What lies in ``window`` along ``dim``, with the window's start put at ``to``."""
    moved = []
    for piece in pieces:
        box, starts, own = list(piece.box), list(piece.starts), piece.box[dim]
        if own is None:
            raise _Opaque
        first, last = max(own.start, window.start), min(own.stop, window.stop)
        box[dim] = range(first - window.start + to, last - window.start + to)
        starts[dim] += first - own.start
        moved += [piece._replace(box=tuple(box), starts=tuple(starts))] if first < last else []
    return moved


def _is_whole(start: Any, end: Any, step: Any) -> bool:
    return start in (0, None) and end in (sys.maxsize, None) and step == 1


def _window(size: int, start: Any, end: Any, step: Any) -> range:
    if step != 1:
        raise _Opaque
    return range(size)[_known(start) : _known(end)]


def _slice(
    use: _Use, x: Node, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Pieces:
    if _is_whole(start, end, step):
        return use.of(x)
    return _moved(use.of(x, [dim]), dim, _window(use.size(dim, x), start, end, step), 0)


def _piece_of_split(use: _Use, split: Node, position: int) -> Pieces | None:
    if split.target not in (aten.split.Tensor, aten.split_with_sizes.default):
        return None
    args: Any = (*split.args, 0)
    *before, size = (_known(x.shape[args[2]]) for x in value_of(split)[: position + 1])
    return _slice(use, args[0], args[2], sum(before), sum(before) + size)


def _slice_backward(use: _Use, x: Node, sizes: Any, dim: int, *bounds: Any) -> Pieces:
    if _is_whole(*bounds):
        return use.of(x)
    window = _window(use.size(dim), *bounds)
    return _moved(use.of(x, [dim]), dim, range(use.size(dim, x)), window.start)


def _slice_scatter(
    use: _Use, base: Node, x: Node, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Pieces:
    if _is_whole(start, end, step):
        return use.of(x)
    size = use.size(dim)
    window = _window(size, start, end, step)
    around = (range(window.start), range(window.start + len(window), size))
    kept = [piece for each in around for piece in _moved(use.of(base), dim, each, each.start)]
    return kept + _slice_backward(use, x, None, dim, start, end, step)


def _roll(use: _Use, x: Node, shifts: Sequence[Any], dims: Sequence[int] = ()) -> Pieces | None:
    pieces = use.of(x)
    for shift, dim in zip(shifts, dims, strict=False):
        size = use.size(dim)
        cut = -_known(shift) % max(size, 1)
        pieces = _moved(pieces, dim, range(cut, size), 0) + _moved(
            pieces, dim, range(cut), size - cut
        )
    return pieces if dims else None


def _cat(use: _Use, tensors: Sequence[Node], dim: int = 0) -> Pieces:
    pieces, end = [], 0
    for x in tensors:
        pieces += _moved(use.of(x, [dim]), dim, range(use.size(dim, x)), end)
        end += use.size(dim, x)
    return pieces


def _pad(use: _Use, x: Node, amounts: Sequence[Any], value: Any = 0) -> Pieces | None:
    dims = [-1 - i for i in range(len(amounts) // 2)]
    pieces = use.of(x, dims)
    for dim, before in zip(dims, map(_known, amounts[::2]), strict=True):
        pieces = _moved(pieces, dim, range(-before, use.size(dim) - before), 0)
    return pieces if value == 0 else None


def _scaled(pieces: Pieces, factor: Any) -> Pieces:
    if not isinstance(factor, int | float | complex):
        raise _Opaque
    return [piece._replace(factor=piece.factor * factor) for piece in pieces]


def _zeros(use: _Use, *args: Any, **options: Any) -> Pieces:
    return []


def _same(use: _Use, x: Node, **options: Any) -> Pieces:
    return use.of(x)


_RULES: dict[Any, Callable[..., Pieces | None]] = {
    # Zeros will do for memory that was never written.
    **dict.fromkeys((aten.empty.memory_format, aten.empty_like.default), _zeros),
    **dict.fromkeys((aten.new_empty.default, aten.new_empty_strided.default), _zeros),
    **dict.fromkeys((aten.alias.default, aten.clone.default, aten._to_copy.default), _same),
    aten.copy.default: lambda use, target, x, non_blocking=False: use.of(x),
    aten.slice.Tensor: _slice,
    operator.getitem: _piece_of_split,
    aten.slice_backward.default: _slice_backward,
    aten.slice_scatter.default: _slice_scatter,
    aten.roll.default: _roll,
    aten.cat.default: _cat,
    aten.constant_pad_nd.default: _pad,
    aten.add.Tensor: lambda use, x, y, alpha=1: use.of(x) + _scaled(use.of(y), alpha),
    aten.mul.Scalar: lambda use, x, factor: _scaled(use.of(x), factor),
    aten.mul.Tensor: lambda use, x, factor: _scaled(use.of(x), factor),
}
