"""Reading a node of an aten graph as steps of a Fourier chain, however they were spelt."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from complex_tensor._compat.graphs import known_to_be, value_of
from complex_tensor._compile.aliasing import viewed_node
from complex_tensor._ops.fft.steps import (
    Frames,
    Modulus,
    RealPart,
    Resize,
    Roll,
    Step,
    Weigh,
    steps_of_aten_transform,
)

aten = torch.ops.aten

TRANSFORMS = (aten._fft_c2c.default, aten._fft_r2c.default, aten._fft_c2r.default)
_CASTS = (torch.ops.prims.convert_element_type.default, aten._to_copy.default)
_COPIES = (aten.clone.default, aten.alias.default, aten.detach.default)
_PRODUCTS = (aten.mul.Tensor, aten.mul.Scalar)
_ZEROS = (aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default)
_FILLED = {aten.full.default: 1, aten.full_like.default: 1, aten.new_full.default: 2}
_SINGLE = (torch.float32, torch.complex64)


class Link(NamedTuple):
    """``node`` is ``source`` after ``steps``, times ``scale`` and ``factor``."""

    node: Node
    source: Node
    steps: Sequence[Step] = ()
    scale: float = 1.0
    factor: Node | None = None
    axes: Sequence[int | None] | None = None
    """For a rearrangement, the dim of ``source`` that each dim is. None is a new one."""
    inner: Sequence[Node] = ()
    """The nodes between the two."""


_Reader = Callable[..., Iterator[Link]]
_readers: dict[Any, list[_Reader]] = {}


def _reads(*targets: Any) -> Callable[[_Reader], _Reader]:
    def register(reader: _Reader) -> _Reader:
        for target in targets:
            _readers.setdefault(target, []).append(reader)
        return reader

    return register


def links_to(node: Node) -> list[Link]:
    """The ways to read ``node``, which has single precision and literal sizes where it matters."""
    value = value_of(node)
    if not isinstance(value, Tensor) or value.dtype not in _SINGLE or value.is_neg():
        return []
    return [link for reader in _readers.get(node.target, ()) for link in reader(node, *node.args)]


def _are_literal(*numbers: Any) -> bool:
    return all(type(number) is int for number in numbers)


def _from_end(x: Node, dim: int) -> int:
    rank: int = value_of(x).dim()
    return dim % rank - rank


def _same_sizes(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(map(known_to_be, a, b))


def is_zeros(x: Any) -> bool:
    if not isinstance(x, Node):
        return False
    if x.target in _FILLED:
        return bool(x.args[_FILLED[x.target]] == 0)
    if x.target in (*_CASTS, aten.clone.default) or viewed_node(x):
        return is_zeros(x.args[0])
    return x.target in _ZEROS


def _span(
    x: Node, dim: int = 0, start: Any = None, stop: Any = None, step: Any = 1
) -> Resize | None:
    """The step that ``aten.slice`` with these arguments is."""
    size = value_of(x).shape[dim]
    if step != 1 or not _are_literal(size, start or 0, stop or 0):
        return None
    start, stop, _ = slice(start, stop).indices(size)
    return Resize(_from_end(x, dim), size, start, stop) if start < stop else None


def _as_crop(x: Any) -> tuple[Node, Resize] | None:
    found = [link for link in links_to(x) if len(link.steps) == 1] if isinstance(x, Node) else []
    step = found[0].steps[0] if found else None
    return (found[0].source, step) if isinstance(step, Resize) and not step.pads else None


@_reads(*TRANSFORMS)
def _transform(node: Node, x: Node, dims: Sequence[int], *settings: Any) -> Iterator[Link]:
    shape = value_of(x).shape
    if dims and _are_literal(*(shape[dim] for dim in dims)) and not isinstance(settings[-1], Node):
        yield Link(node, x, *steps_of_aten_transform(node.target, shape, dims, *settings))


@_reads(*_COPIES, *_CASTS)
def _copy(node: Node, x: Node, *_: Any) -> Iterator[Link]:
    old, new = value_of((x, node))
    widens = old.dtype in (*_SINGLE, torch.float16, torch.bfloat16)
    if widens and old.device == new.device and old.is_complex() <= new.is_complex():
        yield Link(node, x)


@_reads(aten.copy.default)
def _assignment(node: Node, _target: Node, x: Node, *_: Any) -> Iterator[Link]:
    if _same_sizes(value_of(node).shape, value_of(x).shape):
        yield from _copy(node, x)


@_reads(aten.permute.default)
def _permute(node: Node, x: Node, dims: Sequence[int]) -> Iterator[Link]:
    yield Link(node, x, axes=[_from_end(x, dim) for dim in dims])


@_reads(aten.transpose.int)
def _transpose(node: Node, x: Node, a: int, b: int) -> Iterator[Link]:
    dims = list(range(value_of(x).dim()))
    if dims:
        dims[a], dims[b] = dims[b], dims[a]
        yield from _permute(node, x, dims)


@_reads(aten.view.default, aten._unsafe_view.default, aten.unsqueeze.default)
@_reads(aten.squeeze.dim, aten.squeeze.dims)
def _add_or_drop_ones(node: Node, x: Node, *_: Any) -> Iterator[Link]:
    old, new = value_of(x).shape, value_of(node).shape
    olds, news = ([d for d in range(-len(s), 0) if not known_to_be(s[d], 1)] for s in (old, new))
    if _same_sizes([old[dim] for dim in olds], [new[dim] for dim in news]):
        origins = dict(zip(news, olds, strict=True))
        yield Link(node, x, axes=[origins.get(dim) for dim in range(-len(new), 0)])


@_reads(aten.slice.Tensor)
def _slice(node: Node, x: Node, *where: Any) -> Iterator[Link]:
    if _same_sizes(value_of(node).shape, value_of(x).shape):
        yield Link(node, x)
    elif crop := _span(x, *where):
        yield Link(node, x, [crop])


@_reads(operator.getitem)
def _piece(node: Node, pieces: Node, position: int) -> Iterator[Link]:
    if pieces.target in (aten.split.Tensor, aten.split_with_sizes.default):
        x: Any = pieces.args[0]
        dim: Any = (*pieces.args, 0)[2]
        sizes = [piece.shape[dim] for piece in value_of(pieces)[: position + 1]]
        crop = _are_literal(*sizes) and _span(x, dim, sum(sizes[:-1]), sum(sizes))
        if crop and sum(bool(user.users) for user in pieces.users) == 1:
            yield Link(node, x, [crop], inner=[pieces])


@_reads(aten.constant_pad_nd.default)
def _pad(node: Node, x: Node, widths: Sequence[Any], fill: Any = 0) -> Iterator[Link]:
    shape = value_of(x).shape
    sides = {-1 - k: widths[2 * k : 2 * k + 2] for k in range(len(widths) // 2)}
    changed = {dim: pair for dim, pair in sides.items() if list(pair) != [0, 0]}
    if fill == 0 and _are_literal(*widths, *(shape[dim] for dim in changed)):
        steps = [Resize(d, shape[d], -a, shape[d] + b) for d, (a, b) in changed.items()]
        yield Link(node, x, steps)


@_reads(aten.slice_backward.default)
def _pad_of_gradient(node: Node, x: Node, _sizes: Any, *where: Any) -> Iterator[Link]:
    if crop := _span(node, *where):
        yield Link(node, x, crop.adjoint())


@_reads(aten.slice_scatter.default)
def _scatter(node: Node, base: Node, x: Node, *where: Any) -> Iterator[Link]:
    crop = _span(base, *where)
    if crop and is_zeros(base):
        yield Link(node, x, crop.adjoint())
    elif crop:
        for link in links_to(x) if x.target in _PRODUCTS else ():
            if link.factor is None and _as_crop(link.source) == (base, crop):
                weigh = Weigh(crop.dim, crop.size, crop.start, crop.stop, link.scale)
                if 2**-20 < abs(link.scale) < 2**20:
                    yield Link(node, base, [weigh], inner=[x, link.source])


@_reads(aten.cat.default)
def _cat(node: Node, pieces: Sequence[Node], dim: int = 0) -> Iterator[Link]:
    if any(value_of(x).dim() != value_of(node).dim() for x in pieces):
        return
    sizes = [value_of(x).shape[dim] for x in pieces]
    filled = [at for at, x in enumerate(pieces) if not is_zeros(x)]
    if len(filled) == 1 and _are_literal(*sizes) and value_of(pieces[filled[0]]).dtype in _SINGLE:
        (at,) = filled
        pad = Resize(_from_end(node, dim), sizes[at], -sum(sizes[:at]), sum(sizes[at:]))
        yield Link(node, pieces[at], [pad])
    elif len(pieces) == 2 and (tail := _as_crop(pieces[0])):
        x, crop = tail
        head = Resize(_from_end(node, dim), crop.size, 0, crop.start)
        if crop.stop == crop.size and crop.dim == head.dim and _as_crop(pieces[1]) == (x, head):
            yield Link(node, x, [Roll(crop.dim, crop.size, crop.new_size)], inner=pieces)


@_reads(aten.add.Tensor)
def _gradient_of_swapped_halves(node: Node, *terms: Any) -> Iterator[Link]:
    if node.kwargs or not all(
        getattr(x, "target", None) is aten.slice_backward.default for x in terms
    ):
        return
    moves = []
    for term in terms:
        crop, place = _as_crop(term.args[0]), _span(term, *term.args[2:])
        if not crop or not place or (crop[1].dim, crop[1].size) != (place.dim, place.size):
            return
        moves.append((crop[1].start, crop[1].stop, place.start - crop[1].start, crop[0], place.dim))
    (start, middle, shift, x, dim), second = sorted(moves, key=lambda move: move[0])
    size = value_of(node).shape[dim]
    if (start, shift) == (0, size - middle) and second == (middle, size, -middle, x, dim):
        inner = [*terms, *(term.args[0] for term in terms)]
        yield Link(node, x, [Roll(dim, size, shift)], inner=inner)


@_reads(aten.roll.default)
def _roll(node: Node, x: Node, shifts: Sequence[Any], dims: Sequence[int] = ()) -> Iterator[Link]:
    shape = value_of(x).shape
    if dims and shape and _are_literal(*shifts, *(shape[dim] for dim in dims)):
        pairs = zip(dims, shifts, strict=True)
        yield Link(node, x, [Roll(_from_end(x, dim), shape[dim], shift) for dim, shift in pairs])


@_reads(aten.unfold.default)
def _unfold(node: Node, x: Node, dim: int, size: Any, hop: Any) -> Iterator[Link]:
    if value_of(x).dim() and _from_end(x, dim) == -1 and _are_literal(size, hop):
        yield Link(node, x, [Frames(size, hop)])


@_reads(*_PRODUCTS)
def _product(node: Node, a: Any, b: Any) -> Iterator[Link]:
    for x, other in ((a, b), (b, a)):
        if not isinstance(value_of(x), Tensor) or value_of(x).dtype not in _SINGLE:
            continue
        if isinstance(other, int | float) and other and math.isfinite(other):
            yield Link(node, x, scale=float(other))
        elif isinstance(value_of(other), Tensor) and value_of(other).device == value_of(x).device:
            yield Link(node, x, factor=other)


@_reads(aten.div.Tensor, aten.div.Scalar)
def _quotient(node: Node, x: Any, divisor: Any) -> Iterator[Link]:
    if isinstance(divisor, int | float) and divisor:
        yield from _product(node, x, 1 / divisor)


@_reads(aten.neg.default)
def _negation(node: Node, x: Node) -> Iterator[Link]:
    yield Link(node, x, scale=-1.0)


@_reads(aten.select.int)
def _real_part(node: Node, pairs: Node, dim: int, index: Any) -> Iterator[Link]:
    if pairs.target is aten.view_as_real.default and (_from_end(pairs, dim), index) == (-1, 0):
        yield Link(node, pairs.all_input_nodes[0], [RealPart()], inner=[pairs])


@_reads(aten.abs.default)
def _modulus(node: Node, x: Node) -> Iterator[Link]:
    if value_of(x).is_complex():
        yield Link(node, x, [Modulus()])
