"""Which nodes of a functional graph share memory, and where that can be seen."""

import operator

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from complex_tensor._compat.dispatch import OpOverload
from complex_tensor._compat.graphs import emit, returns_input_updates, value_of

aten = torch.ops.aten

_READ_BY_ADDRESS = (
    aten.as_strided.default,
    aten.as_strided_scatter.default,
    aten.view_as_complex.default,
)


def viewed_node(node: Node) -> Node | None:
    """The node that ``node`` is a view of, if any."""
    if node.op != "call_function" or not node.args or not isinstance(node.args[0], Node):
        return None
    source = node.args[0]
    if node.target is operator.getitem:
        return source if viewed_node(source) else None
    is_view = isinstance(node.target, OpOverload) and node.target.is_view
    return source if is_view or node.target is aten._unsafe_view.default else None


def base_node(node: Node) -> Node:
    while source := viewed_node(node):
        node = source
    return node


def is_write_to(user: Node, node: Node) -> bool:
    return user.target is aten.copy_.default and user.args[0] is node


def is_overwritten(node: Node) -> bool:
    """Whether ``node`` is, or is a view of, an input that the graph writes to at its end."""
    base = base_node(node)
    return any(is_write_to(user, base) for user in base.users)


def may_be_overwritten(node: Node) -> bool:
    """Like ``is_overwritten``, but counting writes that are made after the graph has run."""
    is_input = base_node(node).op == "placeholder"
    return is_input and (is_overwritten(node) or returns_input_updates(node.graph))


def reaches_caller(node: Node) -> bool:
    """Whether ``node``, or a view of it, is an output."""
    return any(
        user.op == "output" or (viewed_node(user) is node and reaches_caller(user))
        for user in node.users
    )


def is_read_by_address(node: Node) -> bool:
    """Whether an op depends on where the elements of ``node``, or of a view of it, lie."""
    for user in node.users:
        regroups_bytes = (
            user.target is aten.view.dtype
            and value_of(user).element_size() != value_of(node).element_size()
        )
        if regroups_bytes or user.target in _READ_BY_ADDRESS:
            return True
        if viewed_node(user) is node and is_read_by_address(user):
            return True
    return False


def hide_bases(graph: Graph) -> None:
    """Return lowered results as tensors in their own right, and not as views of their pairs.

    Autograd refuses a later write to such a view, and Dynamo cannot take one as an input.
    """
    for node in graph.find_nodes(op="call_function", target=aten._unsafe_view.default):
        if value_of(node).is_complex():  # Inductor would take it for a copy, and reuse the memory
            node.target = aten.view.default
    output = graph.output_node()
    detached = {}
    for node in output.all_input_nodes:
        if viewed_node(node) and base_node(node).op == "call_function":
            detached[node] = emit(node.next, aten.detach.default, node)
            detached[node].meta = {**node.meta, "val": value_of(detached[node])}
    output.args = map_arg(output.args, lambda node: detached.get(node, node))
