"""Reading a node of an aten graph as steps of a Fourier chain, however they were spelt."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, cast

import torch
from torch import Tensor
from torch.fx import Node

from complex_tensor._compat.graphs import known_to_be, value_of
from complex_tensor._compile.rewrites._zeros import CASTS, is_zeros, lone_part
from complex_tensor._ops.fft.steps import (
    Along,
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
_COPIES = (aten.clone.default, aten.alias.default, aten.detach.default)
_PRODUCTS = (aten.mul.Tensor, aten.mul.Scalar)
_PADS = (aten.slice_backward.default, aten.slice_scatter.default, aten.constant_pad_nd.default)
_SINGLE = (torch.float32, torch.complex64)


Role = Literal["factor", "divisor", "keeps", "clears", "addend", "subtrahend"]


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
    role: Role = "factor"
    """What ``factor`` does to the value."""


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


def upstream(node: Node, depth: int = 8) -> Iterator[Node]:
    """``node``, and the values that a few links lead from to it."""
    yield node
    for link in links_to(node) if depth else ():
        yield from upstream(link.source, depth - 1)


def _are_literal(*numbers: Any) -> bool:
    return all(type(number) is int for number in numbers)


def _from_end(x: Node, dim: int) -> int:
    rank: int = value_of(x).dim()
    return dim % rank - rank


def same_sizes(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(map(known_to_be, a, b))


def _span(
    x: Node, dim: int = 0, start: Any = None, stop: Any = None, step: Any = 1
) -> Resize | None:
    """The step that ``aten.slice`` with these arguments is."""
    size = value_of(x).shape[dim]
    if step != 1 or not _are_literal(size, start or 0, stop or 0):
        return None
    start, stop, _ = slice(start, stop).indices(size)
    return Resize(_from_end(x, dim), size, start, stop) if start < stop else None


def _as_resize(x: Any) -> tuple[Link, Resize] | None:
    found = [link for link in links_to(x) if len(link.steps) == 1] if isinstance(x, Node) else []
    step = found[0].steps[0] if found else None
    return (found[0], step) if isinstance(step, Resize) else None


def _as_crop(x: Any) -> tuple[Node, Resize] | None:
    found = _as_resize(x)
    return (found[0].source, found[1]) if found and not found[1].pads else None


def _moved_run(dim: int, size: int, start: int, count: int, new_size: int, at: int) -> list[Step]:
    """Put ``count`` elements from ``start`` among zeros, from ``at``. Both lines wrap around."""
    if size == count == new_size:
        return [Roll(dim, size, at - start)]
    steps: list[Along] = []
    if start + count > size:
        steps, start = [Roll(dim, size, -start)], 0
    if count < size:
        steps.append(Resize(dim, size, start, start + count))
    before = at if at + count <= new_size else 0
    if count < new_size:
        steps.append(Resize(dim, count, -before, new_size - before))
    return [*steps, Roll(dim, new_size, at)] if before != at else [*steps]


def _joined(node: Node, dim: int, places: dict[int, Node], inner: Sequence[Node]) -> Iterator[Link]:
    """Two slices at ``places`` among zeros, if they meet in both lines, perhaps around the ends."""
    found = {at: each for at, x in places.items() if (each := _as_resize(x)) and not each[1].pads}
    new_size = value_of(node).shape[dim]
    if len(found) != 2 or len(places) != 2 or not _are_literal(new_size):
        return
    for (at, (link, first)), (then, (other, second)) in itertools.permutations(found.items()):
        count = first.new_size + second.new_size
        if (
            (link.source, first.dim, second.dim) == (other.source, dim, dim)
            and (first.stop % first.size, (at + first.new_size) % new_size) == (second.start, then)
            and count <= min(first.size, new_size)
        ):
            steps = _moved_run(dim, first.size, first.start, count, new_size, at)
            between = [*inner, *places.values(), *link.inner, *other.inner]
            yield Link(node, link.source, steps, inner=between)
            return


@_reads(*TRANSFORMS)
def _transform(node: Node, x: Node, dims: Sequence[int], *settings: Any) -> Iterator[Link]:
    shape = value_of(x).shape
    if dims and _are_literal(*(shape[dim] for dim in dims)) and not isinstance(settings[-1], Node):
        yield Link(node, x, *steps_of_aten_transform(node.target, shape, dims, *settings))


@_reads(*_COPIES, *CASTS)
def _copy(node: Node, x: Node, *_: Any) -> Iterator[Link]:
    old, new = value_of((x, node))
    widens = old.dtype in (*_SINGLE, torch.float16, torch.bfloat16)
    if widens and old.device == new.device and old.is_complex() <= new.is_complex():
        yield Link(node, x)


@_reads(aten.copy.default)
def _assignment(node: Node, _target: Node, x: Node, *_: Any) -> Iterator[Link]:
    if same_sizes(value_of(node).shape, value_of(x).shape):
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
    if same_sizes([old[dim] for dim in olds], [new[dim] for dim in news]):
        origins = dict(zip(news, olds, strict=True))
        yield Link(node, x, axes=[origins.get(dim) for dim in range(-len(new), 0)])


@_reads(aten.slice.Tensor)
def _slice(node: Node, x: Node, *where: Any) -> Iterator[Link]:
    if same_sizes(value_of(node).shape, value_of(x).shape):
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
        if crop:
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
    elif crop and is_zeros(x) and (count := crop.size - crop.new_size):
        start = crop.stop % crop.size
        yield Link(node, base, _moved_run(crop.dim, crop.size, start, count, crop.size, start))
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
    if not _are_literal(*sizes) or any(value_of(pieces[at]).dtype not in _SINGLE for at in filled):
        return
    if len(filled) == 1:
        (at,) = filled
        pad = Resize(_from_end(node, dim), sizes[at], -sum(sizes[:at]), sum(sizes[at:]))
        yield Link(node, pieces[at], [pad])
    elif len(filled) == 2:
        places = {sum(sizes[:at]): pieces[at] for at in filled}
        yield from _joined(node, _from_end(node, dim), places, ())


@_reads(aten.add.Tensor)
def _sum(node: Node, a: Any, b: Any) -> Iterator[Link]:
    if isinstance(a, Node) and not isinstance(b, Node) and b == 0:
        yield from _copy(node, a)
    placed = [
        each for x in (a, b) if getattr(x, "target", None) in _PADS and (each := _as_resize(x))
    ]
    if node.kwargs or len(placed) != 2 or not same_sizes(value_of(a).shape, value_of(b).shape):
        return
    dim = placed[0][1].dim
    if all(pad.dim == dim and pad.start <= 0 <= pad.stop - pad.size for _, pad in placed):
        yield from _joined(node, dim, {-pad.start: link.source for link, pad in placed}, (a, b))


def sums_to(node: Node) -> Iterator[Link]:
    """The ways to read ``node`` as a complex value, plus or minus another tensor."""
    if node.target not in (aten.add.Tensor, aten.sub.Tensor) or node.kwargs:
        return
    a, b = terms = cast(Sequence[Node], node.args)
    result, subtracts = value_of(node), node.target is aten.sub.Tensor
    if result.dtype != torch.complex64 or a is b:
        return
    if all(isinstance(x, Tensor) and x.device == result.device for x in value_of(terms)):
        if _has_form_of(node, a):
            yield Link(node, a, factor=b, role="subtrahend" if subtracts else "addend")
        if _has_form_of(node, b):
            yield Link(node, b, scale=-1.0 if subtracts else 1.0, factor=a, role="addend")


def as_roll(node: Node) -> tuple[Sequence[Any], Sequence[int]] | None:
    """The shifts and dims. Inductor indexes a real tensor by ``(arange(n) + start) % n``."""
    args: Any = node.args
    if node.target is aten.roll.default:
        return args[1:] if len(args) == 3 and args[2] and value_of(node).dim() else None
    if node.target is not aten.index.Tensor or not args[1] or any(args[1][:-1]):
        return None
    index, dim = args[1][-1], len(args[1]) - 1
    if getattr(index, "target", None) is not aten.fmod.Scalar:
        return None
    (moved, period), size = index.args, value_of(args[0]).shape[dim]
    if moved.target is not aten.add.Tensor or moved.kwargs:
        return None
    counting, start = moved.args
    if getattr(counting, "target", None) is not torch.ops.prims.iota.default:
        return None
    numbers = (*counting.args, counting.kwargs["start"], counting.kwargs["step"], period)
    is_roll = _are_literal(start, size, *numbers) and numbers == (size, 0, 1, size) and start >= 0
    return ([-start], [dim]) if is_roll else None


@_reads(aten.roll.default, aten.index.Tensor)
def _roll(node: Node, x: Node, *_: Any) -> Iterator[Link]:
    shape, (shifts, dims) = value_of(x).shape, as_roll(node) or ((), ())
    if dims and _are_literal(*shifts, *(shape[dim] for dim in dims)):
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
    elif isinstance(divisor, Node) and value_of(node).is_complex():
        # Native complex division too multiplies by a reciprocal.
        yield from _in_role("divisor", node, x, divisor)


def _in_role(role: Role, node: Node, x: Any, factor: Node) -> Iterator[Link]:
    links = (link for link in _product(node, x, factor) if link.source is x)
    return (link._replace(role=role) for link in itertools.islice(links, 1))


@_reads(aten.where.self)
def _choice(node: Node, mask: Node, a: Any, b: Any) -> Iterator[Link]:
    choices: tuple[tuple[Role, Any, Any], ...] = (("keeps", a, b), ("clears", b, a))
    for role, x, other in choices:
        if is_zeros(other) and _has_form_of(node, x):
            yield from _in_role(role, node, x, mask)


@_reads(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def _masked(node: Node, x: Node, mask: Node, fill: Any) -> Iterator[Link]:
    return _choice(node, mask, fill, x)


def _has_form_of(node: Node, x: Any) -> bool:
    old, new = value_of((x, node))
    return isinstance(old, Tensor) and old.dtype == new.dtype and same_sizes(old.shape, new.shape)


@_reads(aten.neg.default)
def _negation(node: Node, x: Node) -> Iterator[Link]:
    yield Link(node, x, scale=-1.0)


@_reads(aten.select.int)
def _real_part(node: Node, pairs: Node, dim: int, index: Any) -> Iterator[Link]:
    if pairs.target is aten.view_as_real.default and (_from_end(pairs, dim), index) == (-1, 0):
        yield Link(node, pairs.all_input_nodes[0], [RealPart()], inner=[pairs])


@_reads(aten.view_as_complex.default)
def _gradient_of_real_part(node: Node, pairs: Node) -> Iterator[Link]:
    if (found := lone_part(pairs)) and found[1] == 0:
        yield from (link._replace(inner=[pairs]) for link in _assignment(node, pairs, found[0]))


@_reads(aten.complex.default)
def _from_real_part(node: Node, re: Node, im: Node) -> Iterator[Link]:
    if is_zeros(im):
        yield from _assignment(node, im, re)


@_reads(aten.abs.default)
def _modulus(node: Node, x: Node) -> Iterator[Link]:
    if value_of(x).is_complex():
        yield Link(node, x, [Modulus()])
