"""Keeping the two parts apart between ops, so that Inductor can fuse a chain of them.

Each rule packs its result into one tensor, and the next takes it apart again. In a functional
graph nothing is written in between, so a reader can use the values that went into the pack.
"""

import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from complex_tensor._compat.graphs import emit, known_to_be, usual_size, value_of
from complex_tensor._compile.aliasing import (
    is_read_by_address,
    may_be_overwritten,
    reaches_caller,
    viewed_node,
)
from complex_tensor._compile.followers import CONVERT, RESHAPES, Known, Unpacked, follow
from complex_tensor._compile.storing import choose_stored_values
from complex_tensor._compile.strides import (
    emit_complex_view,
    emit_contiguous,
    emit_in_order,
    emit_permuted,
    inverse,
    is_dense,
    memory_order,
)
from complex_tensor._parts.layout import PACK

aten = torch.ops.aten


def cancel_packs(graph: Graph) -> None:
    """Let readers of a part bypass the pack, and leave packs only where memory is needed."""
    for node in graph.find_nodes(op="call_function", target=aten.unbind.int):
        _select_each(node)
    for node in graph.find_nodes(op="call_function", target=aten.view_as_complex.default):
        if (order := memory_order(value_of(node))) != sorted(order):
            node.replace_all_uses_with(emit_complex_view(node, node.all_input_nodes[0], order))
    known: Known = {}
    for node in list(graph.nodes):
        if node.target is PACK:
            parts: Any = node.args[0]
            # The backward pass would read such parts after the write.
            if not any(map(may_be_overwritten, parts)):
                known[node] = Unpacked(node.args[1], [emit_contiguous(node, x) for x in parts])  # type: ignore[arg-type]
        elif any(source in known for source in node.all_input_nodes):
            _bypass_pack(node, known)
            if (result := follow(node, known)) is not None:
                known[_packed_last(node, result, known)] = result
    graph.eliminate_dead_code()
    for node in graph.find_nodes(op="call_function", target=CONVERT):
        _convert_before_packing(node)
    for node in graph.find_nodes(op="call_function", target=aten.clone.default):
        _skip_idle_copy(node)
    graph.eliminate_dead_code()
    choose_stored_values(graph)


def _select_each(unbind: Node) -> None:
    """The partitioner cannot repeat an ``unbind``, and would save copies of its results."""
    source, dim = (*unbind.args, 0)[:2]
    for item in list(unbind.users):
        if item.target is operator.getitem:
            item.replace_all_uses_with(emit(unbind, aten.select.int, source, dim, item.args[1]))


def _bypass_pack(node: Node, known: Known) -> None:
    if node.target is not aten.select.int or reaches_caller(node) or is_read_by_address(node):
        return
    source, (_, dim, index) = known[node.all_input_nodes[0]], node.args
    if isinstance(dim, int) and isinstance(index, int) and dim % source.rank == source.dim:
        node.replace_all_uses_with(_in_order_of(node, source.parts[index]))


def _in_order_of(reader: Node, part: Node) -> Node:
    """``part`` with strides that allow the views that were taken of ``reader``."""
    order = memory_order(value_of(reader))
    return part if order == memory_order(value_of(part)) else emit_in_order(reader, part, order)


def _packed_last(node: Node, result: Unpacked, known: Known) -> Node:
    """Where the result of ``node`` is needed in memory, pack that, and not its operands too.

    A small operand of a large result stays packed: plain stores are faster than those of a pack.
    """
    value = value_of(node)
    if viewed_node(node) or not is_dense(value):
        return node
    saved = sum(usual_size(value_of(x)) for x in node.all_input_nodes if x in known)
    if 8 * saved < usual_size(value):
        return node
    order = memory_order(value)
    part_order = [result.in_part(dim) for dim in order if dim != result.dim]
    parts = [emit_permuted(node, part, part_order) for part in result.parts]
    packed = emit_permuted(node, emit(node, PACK, parts, order.index(result.dim)), inverse(order))
    node.replace_all_uses_with(packed)
    return packed


def _convert_before_packing(node: Node) -> None:
    """Turn ``convert(views(pack(parts)))`` into ``views(pack(convert(parts)))``."""
    views: list[Any] = []
    source = node.all_input_nodes[0]
    while source.target in (*RESHAPES, aten.permute.default) and len(source.users) == 1:
        views.append(source)
        source = source.all_input_nodes[0]
    if source.target is not PACK or len(source.users) > 1:
        return
    parts: Any = source.args[0]
    converted = [emit(node, CONVERT, part, *node.args[1:]) for part in parts]
    result = emit(node, PACK, converted, source.args[1])
    for view in reversed(views):
        result = emit(node, view.target, result, *view.args[1:])
    node.replace_all_uses_with(result)


def _skip_idle_copy(node: Node) -> None:
    """The partitioner would save such a copy beside its source."""
    (source,) = node.all_input_nodes
    copy, original = value_of((node, source))
    is_lazy = original.is_conj() or original.is_neg()
    is_idle = not is_lazy and all(map(known_to_be, copy.stride(), original.stride()))
    matters = may_be_overwritten(source) or reaches_caller(node) or is_read_by_address(node)
    if is_idle and not matters:
        node.replace_all_uses_with(source)
