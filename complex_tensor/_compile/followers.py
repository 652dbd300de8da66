"""Ops on a tensor of two parts, as the same op on each part.

A follower gets a node, the ``Unpacked`` forms known so far, and the node's arguments. It emits the
op for each part, or returns None if the op mixes the parts.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from complex_tensor._compat.dispatch import OpOverload, schema_of
from complex_tensor._compat.graphs import emit, known_to_be, value_of
from complex_tensor._compile.strides import emit_contiguous

aten = torch.ops.aten
prims = torch.ops.prims
CONVERT = prims.convert_element_type.default
RESHAPES = (aten.view.default, aten._unsafe_view.default)


class Unpacked(NamedTuple):
    """Nodes for the two entries of a tensor along ``dim``."""

    dim: int
    parts: list[Node]

    @property
    def rank(self) -> int:
        return int(value_of(self.parts[0]).dim()) + 1

    def in_part(self, dim: int) -> int:
        """The index in a part of the tensor's ``dim``."""
        dim %= self.rank
        return dim - (dim > self.dim)


Known = dict[Node, Unpacked]


def follow(node: Node, known: Known) -> Unpacked | None:
    op = node.target
    if not isinstance(op, OpOverload) or schema_of(op).is_mutable:
        return None
    if node.meta.get("unbacked_bindings"):
        return None
    if op is CONVERT or torch.Tag.pointwise in op.tags:
        return _pointwise(node, known)
    if op in _OF_SEVERAL:
        return _OF_SEVERAL[op](node, known, *node.args)
    source = known.get(node.all_input_nodes[0])
    if source is None or op not in _OF_ONE:
        return None
    return _OF_ONE[op](node, source, *node.args[1:])


def _like(node: Node, *args: Any) -> Node:
    op: Any = node.target
    return emit(node, op, *args, **node.kwargs)


def _each(node: Node, source: Unpacked, dim: int, *args: Any) -> Unpacked:
    return Unpacked(dim, [_like(node, part, *args) for part in source.parts])


def _along(node: Node, source: Unpacked, dims: Any = 0, *others: Any) -> Unpacked | None:
    """An op that works along one dim or several, and keeps the rank."""
    listed = [dims] if isinstance(dims, int) else dims
    if any(dim % source.rank == source.dim for dim in listed):
        return None
    shifted = source.in_part(dims) if isinstance(dims, int) else list(map(source.in_part, dims))
    return _each(node, source, source.dim, shifted, *others)


def _select(node: Node, source: Unpacked, dim: int, index: Any) -> Unpacked | None:
    dim %= source.rank
    if dim == source.dim:
        return None
    return _each(node, source, source.dim - (dim < source.dim), source.in_part(dim), index)


def _permute(node: Node, source: Unpacked, dims: list[int]) -> Unpacked:
    dims = [dim % len(dims) for dim in dims]
    order = [source.in_part(dim) for dim in dims if dim != source.dim]
    if order == sorted(order):
        return Unpacked(dims.index(source.dim), source.parts)
    return _each(node, source, dims.index(source.dim), order)


def _by_size(node: Node, source: Unpacked, sizes: list[Any], *_: Any) -> Unpacked | None:
    """``expand`` or ``repeat``."""
    dim = source.dim + len(sizes) - source.rank
    if not known_to_be(value_of(node).shape[dim], 2):
        return None
    return _each(node, source, dim, [*sizes[:dim], *sizes[dim + 1 :]])


def _reshape(node: Node, source: Unpacked, shape: list[Any]) -> Unpacked | None:
    sizes = value_of(node).shape
    if source.dim == 0 and known_to_be(sizes[0], 2):
        dim, part_shape = 0, shape[1:]
    elif source.dim == source.rank - 1 and known_to_be(sizes[-1], 2):
        dim, part_shape = len(shape) - 1, shape[:-1]
    else:
        return None
    return Unpacked(
        dim, [_like(node, emit_contiguous(node, part), part_shape) for part in source.parts]
    )


def _unsqueeze(node: Node, source: Unpacked, dim: int) -> Unpacked:
    dim %= source.rank + 1
    return _each(node, source, source.dim + (dim <= source.dim), dim - (dim > source.dim))


def _squeeze(node: Node, source: Unpacked, dims: int | list[int]) -> Unpacked:
    shape = value_of(node.args[0]).shape
    listed = [dim % len(shape) for dim in ([dims] if isinstance(dims, int) else dims)]
    gone = [dim for dim in listed if known_to_be(shape[dim], 1)]
    shifted = list(map(source.in_part, gone))
    parts = [emit(node, aten.squeeze.dims, part, shifted) for part in source.parts]
    return Unpacked(source.dim - sum(dim < source.dim for dim in gone), parts)


def _reduce(node: Node, source: Unpacked, dims: Any, keepdim: bool = False) -> Unpacked | None:
    dims = [dim % source.rank for dim in dims or ()]
    if not dims or source.dim in dims:
        return None
    part_dim = source.dim - (0 if keepdim else sum(dim < source.dim for dim in dims))
    return _each(node, source, part_dim, list(map(source.in_part, dims)), keepdim)


def _pad(node: Node, source: Unpacked, pad: list[Any], *value: Any) -> Unpacked | None:
    at = 2 * (source.rank - 1 - source.dim)
    if not all(known_to_be(width, 0) for width in pad[at : at + 2]):
        return None
    return _each(node, source, source.dim, [*pad[:at], *pad[at + 2 :]], *value)


def _index(node: Node, source: Unpacked, indices: list[Any]) -> Unpacked | None:
    indexed = [dim for dim, index in enumerate(indices) if index is not None]
    if any(value_of(indices[dim]).dtype not in (torch.int32, torch.int64) for dim in indexed):
        return None
    if source.dim > indexed[-1]:
        dim = source.dim + value_of(node).dim() - source.rank
        return _each(node, source, dim, indices[: indexed[-1] + 1])
    if source.dim < indexed[0] and len(indexed) == indexed[-1] - indexed[0] + 1:
        return _each(node, source, source.dim, indices[1:])
    return None


def _entries(origin: Node, node: Node, dim: int, known: Known) -> list[Node]:
    """The two entries of ``node`` along ``dim``, to which it may be broadcast."""
    if node in known and known[node].dim == dim:
        return known[node].parts
    if dim < 0:
        return [node, node]
    return [emit(origin, aten.select.int, node, dim, index) for index in (0, -1)]


def _pointwise(node: Node, known: Known) -> Unpacked | None:
    result, formats = value_of(node), (None, torch.contiguous_format, torch.preserve_format)
    if not isinstance(result, Tensor) or node.kwargs.get("memory_format") not in formats:
        return None
    if result.is_complex() or torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
        return None
    ranks = {x: value_of(x).dim() for x in node.all_input_nodes if isinstance(value_of(x), Tensor)}
    first = next(x for x in ranks if x in known)
    from_end = known[first].dim - ranks[first]
    # An operand left with no dims would count for less in type promotion.
    if 1 in ranks.values() and len({value_of(x).dtype for x in ranks}) > 1:
        return None
    entries = {x: _entries(node, x, rank + from_end, known) for x, rank in ranks.items()}

    def part(index: int) -> Node:
        op: Any = node.target
        args, kwargs = map_arg((node.args, node.kwargs), lambda x: entries.get(x, (x, x))[index])
        return emit(node, op, *args, **kwargs)

    return Unpacked(result.dim() + from_end, [part(0), part(1)])


def _cat(node: Node, known: Known, tensors: list[Node], dim: int = 0) -> Unpacked | None:
    first = next(known[x] for x in tensors if x in known)
    if dim % first.rank == first.dim or any(value_of(x).dim() != first.rank for x in tensors):
        return None
    entries = zip(*(_entries(node, x, first.dim, known) for x in tensors), strict=True)
    return Unpacked(first.dim, [_like(node, list(parts), first.in_part(dim)) for parts in entries])


def _scatter(
    node: Node, known: Known, base: Node, source: Node, dim: int = 0, *where: Any
) -> Unpacked | None:
    """``slice_scatter``, or ``select_scatter``, whose source lacks ``dim``."""
    rank = value_of(base).dim()
    dim, lacks_dim = dim % rank, value_of(source).dim() < rank
    if base in known:
        part_dim = known[base].dim
    else:
        part_dim = known[source].dim + (lacks_dim and dim <= known[source].dim)
    if dim == part_dim:
        return None
    bases = _entries(node, base, part_dim, known)
    sources = _entries(node, source, part_dim - (lacks_dim and dim < part_dim), known)
    pairs = zip(bases, sources, strict=True)
    return Unpacked(
        part_dim, [_like(node, *pair, dim - (dim > part_dim), *where) for pair in pairs]
    )


def _copy(node: Node, known: Known, target: Node, source: Node, *_: Any) -> Unpacked | None:
    new, old = value_of((node, source))
    alike = (new.dtype, new.device, new.dim()) == (old.dtype, old.device, old.dim())
    return known.get(source) if alike and all(map(known_to_be, new.shape, old.shape)) else None


_OF_SEVERAL: dict[OpOverload, Callable[..., Unpacked | None]] = {
    aten.cat.default: _cat,
    aten.copy.default: _copy,
    aten.select_scatter.default: _scatter,
    aten.slice_scatter.default: _scatter,
}
_OF_ONE: dict[OpOverload, Callable[..., Unpacked | None]] = {
    aten.alias.default: lambda node, source: source,
    aten.detach.default: lambda node, source: source,
    aten.constant_pad_nd.default: _pad,
    aten.permute.default: _permute,
    aten.select.int: _select,
    aten.unsqueeze.default: _unsqueeze,
    **dict.fromkeys((aten.expand.default, aten.repeat.default), _by_size),
    **dict.fromkeys((aten.index.Tensor, aten._unsafe_index.Tensor), _index),
    **dict.fromkeys((aten.mean.dim, aten.sum.dim_IntList), _reduce),
    **dict.fromkeys((aten.slice.Tensor, aten.flip.default, prims.rev.default), _along),
    **dict.fromkeys((aten.squeeze.dim, aten.squeeze.dims), _squeeze),
    **dict.fromkeys(RESHAPES, _reshape),
}
