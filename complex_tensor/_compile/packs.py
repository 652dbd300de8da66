"""Keeping the two parts apart between ops, so that Inductor can fuse a chain of them.

Each rule packs its result into one tensor, and the next takes it apart again. In a functional
graph nothing is written in between, so a reader can use the values that went into the pack.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from complex_tensor._compat.dispatch import OpOverload, schema_of
from complex_tensor._compat.graphs import emit, known_to_be, value_of
from complex_tensor._compat.ops import is_surely_contiguous
from complex_tensor._compile.aliasing import is_read_by_address, may_be_overwritten, reaches_caller
from complex_tensor._parts.layout import PACK

aten = torch.ops.aten
_CONVERT = torch.ops.prims.convert_element_type.default
_RESHAPES = (aten.view.default, aten._unsafe_view.default)


class Unpacked(NamedTuple):
    """Nodes for the two entries of a tensor along ``dim``."""

    dim: int
    parts: list[Node]


def cancel_packs(graph: Graph) -> None:
    """Let readers of a part bypass the pack, and leave packs only where memory is needed."""
    unpacked: dict[Node, Unpacked] = {}
    for node in list(graph.nodes):
        if node.target is PACK:
            result = _packed_parts(node)
        elif any(source in unpacked for source in node.all_input_nodes):
            result = _follow(node, unpacked)
        else:
            continue
        if result is not None:
            unpacked[_packed_last(node, result)] = result
    graph.eliminate_dead_code()
    for node in graph.find_nodes(op="call_function", target=_CONVERT):
        _convert_before_packing(node)
    graph.eliminate_dead_code()


def _dense(origin: Node, part: Node) -> Node:
    """Later ops then lay out their results as they did when traced."""
    if is_surely_contiguous(value_of(part)):
        return part
    return emit(origin, aten.clone.default, part, memory_format=torch.contiguous_format)


def _packed_parts(node: Node) -> Unpacked | None:
    parts: Any
    dim: Any
    parts, dim = node.args
    if any(map(may_be_overwritten, parts)):  # the backward pass would read them after the write
        return None
    return Unpacked(dim, [_dense(node, part) for part in parts])


def _packed_last(node: Node, result: Unpacked) -> Node:
    """Pack the sums of the parts, and not the much larger terms."""
    if node.target is not aten.sum.dim_IntList:
        return node
    packed = emit(node, PACK, result.parts, result.dim)
    node.replace_all_uses_with(packed)
    return packed


def _convert_before_packing(node: Node) -> None:
    """Turn ``convert(views(pack(parts)))`` into ``views(pack(convert(parts)))``."""
    views, source = [], node.all_input_nodes[0]
    while source.target in (*_RESHAPES, aten.permute.default) and len(source.users) == 1:
        views.append(source)
        source = source.all_input_nodes[0]
    if source.target is not PACK or len(source.users) > 1:
        return
    parts: Any = source.args[0]
    converted = [emit(node, _CONVERT, part, *node.args[1:]) for part in parts]
    result = emit(node, PACK, converted, source.args[1])
    for view in reversed(views):
        result = _like(view, result, *view.args[1:], at=node)
    node.replace_all_uses_with(result)


def _like(node: Node, *args: Any, at: Node | None = None) -> Node:
    op: Any = node.target
    return emit(at or node, op, *args, **node.kwargs)


def _follow(node: Node, unpacked: dict[Node, Unpacked]) -> Unpacked | None:
    op = node.target
    if not isinstance(op, OpOverload) or schema_of(op).is_mutable:
        return None
    if op is aten.cat.default:
        return _cat(node, unpacked)
    if op is _CONVERT or torch.Tag.pointwise in op.tags:
        return _pointwise(node, unpacked)
    source = unpacked.get(node.all_input_nodes[0])
    if source is None or op not in _FOLLOWERS:
        return None
    return _FOLLOWERS[op](node, source, *node.args[1:])


def _each(node: Node, source: Unpacked, dim: int, *args: Any) -> Unpacked:
    return Unpacked(dim, [_like(node, part, *args) for part in source.parts])


def _rank(source: Unpacked) -> int:
    return int(value_of(source.parts[0]).dim()) + 1


def _in_part(dim: int, part_dim: int) -> int:
    """The index that ``dim`` has once ``part_dim`` is gone."""
    return dim - (dim > part_dim)


def _bypass(reader: Node, part: Node) -> None:
    if not reaches_caller(reader) and not is_read_by_address(reader):
        reader.replace_all_uses_with(part)


def _select(node: Node, source: Unpacked, dim: int, index: Any) -> Unpacked | None:
    dim %= _rank(source)
    if dim != source.dim:
        return _each(node, source, _in_part(source.dim, dim), _in_part(dim, source.dim), index)
    if isinstance(index, int):
        _bypass(node, source.parts[index])
    return None


def _unbind(node: Node, source: Unpacked, dim: int = 0) -> None:
    if dim % _rank(source) == source.dim:
        for user in list(node.users):
            if user.target is operator.getitem and isinstance(user.args[1], int):
                _bypass(user, source.parts[user.args[1]])


def _permute(node: Node, source: Unpacked, dims: list[int]) -> Unpacked:
    dims = [dim % len(dims) for dim in dims]
    order = [_in_part(dim, source.dim) for dim in dims if dim != source.dim]
    if order == sorted(order):
        return Unpacked(dims.index(source.dim), source.parts)
    return _each(node, source, dims.index(source.dim), order)


def _expand(node: Node, source: Unpacked, shape: list[Any], *_: Any) -> Unpacked:
    dim = source.dim + len(shape) - _rank(source)
    return _each(node, source, dim, [*shape[:dim], *shape[dim + 1 :]])


def _reshape(node: Node, source: Unpacked, shape: list[Any]) -> Unpacked | None:
    sizes = value_of(node).shape
    if source.dim == 0 and known_to_be(sizes[0], 2):
        dim, part_shape = 0, shape[1:]
    elif source.dim == _rank(source) - 1 and known_to_be(sizes[-1], 2):
        dim, part_shape = len(shape) - 1, shape[:-1]
    else:
        return None
    return Unpacked(dim, [_like(node, _dense(node, part), part_shape) for part in source.parts])


def _unsqueeze(node: Node, source: Unpacked, dim: int) -> Unpacked:
    dim %= _rank(source) + 1
    return _each(node, source, source.dim + (dim <= source.dim), _in_part(dim, source.dim))


def _squeeze(node: Node, source: Unpacked, dims: int | list[int]) -> Unpacked:
    shape = value_of(node.args[0]).shape
    listed = [dim % len(shape) for dim in ([dims] if isinstance(dims, int) else dims)]
    gone = [dim for dim in listed if known_to_be(shape[dim], 1)]
    shifted = [_in_part(dim, source.dim) for dim in gone]
    parts = [emit(node, aten.squeeze.dims, part, shifted) for part in source.parts]
    return Unpacked(source.dim - sum(dim < source.dim for dim in gone), parts)


def _slice(node: Node, source: Unpacked, dim: int = 0, *bounds: Any) -> Unpacked | None:
    dim %= _rank(source)
    if dim == source.dim or node.meta.get("unbacked_bindings"):
        return None
    return _each(node, source, source.dim, _in_part(dim, source.dim), *bounds)


def _sum(node: Node, source: Unpacked, dims: Any, keepdim: bool = False) -> Unpacked | None:
    dims = [dim % _rank(source) for dim in dims or ()]
    if not dims or source.dim in dims:
        return None
    part_dim = source.dim - (0 if keepdim else sum(dim < source.dim for dim in dims))
    return _each(node, source, part_dim, [_in_part(dim, source.dim) for dim in dims], keepdim)


def _entries(origin: Node, node: Node, dim: int, unpacked: dict[Node, Unpacked]) -> list[Node]:
    """The two entries of ``node`` along ``dim``, to which it may be broadcast."""
    if node in unpacked and unpacked[node].dim == dim:
        return unpacked[node].parts
    if dim < 0:
        return [node, node]
    return [emit(origin, aten.select.int, node, dim, index) for index in (0, -1)]


def _pointwise(node: Node, unpacked: dict[Node, Unpacked]) -> Unpacked | None:
    result, formats = value_of(node), (None, torch.contiguous_format, torch.preserve_format)
    if not isinstance(result, Tensor) or node.kwargs.get("memory_format") not in formats:
        return None
    if result.is_complex() or torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
        return None
    ranks = {x: value_of(x).dim() for x in node.all_input_nodes if isinstance(value_of(x), Tensor)}
    first = next(x for x in ranks if x in unpacked)
    from_end = unpacked[first].dim - ranks[first]
    # An operand left with no dims would count for less in type promotion.
    if 1 in ranks.values() and len({value_of(x).dtype for x in ranks}) > 1:
        return None
    entries = {x: _entries(node, x, rank + from_end, unpacked) for x, rank in ranks.items()}

    def part(index: int) -> Node:
        op: Any = node.target
        args, kwargs = map_arg((node.args, node.kwargs), lambda x: entries.get(x, (x, x))[index])
        return emit(node, op, *args, **kwargs)

    return Unpacked(result.dim() + from_end, [part(0), part(1)])


def _cat(node: Node, unpacked: dict[Node, Unpacked]) -> Unpacked | None:
    tensors: Any = node.args[0]
    rank = value_of(node).dim()
    dim: Any = node.args[1] if len(node.args) > 1 else 0
    part_dim = next(unpacked[x].dim for x in tensors if x in unpacked)
    if dim % rank == part_dim or any(value_of(x).dim() != rank for x in tensors):
        return None
    entries = zip(*(_entries(node, x, part_dim, unpacked) for x in tensors), strict=True)
    shifted = _in_part(dim % rank, part_dim)
    return Unpacked(part_dim, [_like(node, list(parts), shifted) for parts in entries])


_FOLLOWERS: dict[OpOverload, Callable[..., Unpacked | None]] = {
    aten.alias.default: lambda node, source: source,
    aten.detach.default: lambda node, source: source,
    aten.select.int: _select,
    aten.unbind.int: _unbind,
    aten.permute.default: _permute,
    aten.expand.default: _expand,
    aten.unsqueeze.default: _unsqueeze,
    aten.squeeze.dim: _squeeze,
    aten.squeeze.dims: _squeeze,
    aten.slice.Tensor: _slice,
    aten.sum.dim_IntList: _sum,
    **dict.fromkeys(_RESHAPES, _reshape),
}
