"""Values that Inductor should write to memory, and not compute again for each reader.

It decides by counting an expression's loads and ops. Complex arithmetic has several times as many
of both, so left alone it stores values at places where nothing fuses.
"""

import torch
from torch import Tensor
from torch.fx import Graph, Node

from complex_tensor._compat.graphs import ask_to_store, usual_size, value_of
from complex_tensor._compile.aliasing import base_node, viewed_node

aten = torch.ops.aten

_LONG_FORMULA = 12
"""More ops than this are not worth repeating for each element that a value is broadcast to."""
_LARGE = 2**18
"""The elements of a loop that takes longer than launching another."""


def choose_stored_values(graph: Graph) -> None:
    work: dict[Node, int] = {}
    for node in graph.nodes:
        if not isinstance(value_of(node), Tensor) or node.op != "call_function":
            continue
        is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
        if not (is_pointwise or node.target in (aten.cat.default, aten.slice_scatter.default)):
            continue
        work[node] = 1 + sum(work.get(base_node(x), 0) for x in node.all_input_nodes)
        size, readers = _size(node), _readers(node)
        # As in a stencil or a scan.
        is_reread = any(user.target is aten.slice.Tensor for user in node.users) and (
            sum(_size(view) for view, _ in readers) >= 1.5 * size
        )
        is_broadcast = any(_size(user) >= max(4 * size, _LARGE) for _, user in readers)
        if is_reread or (is_broadcast and work[node] > _LONG_FORMULA):
            ask_to_store(node)
            del work[node]


def _size(node: Node) -> float:
    return usual_size(value_of(node)) if isinstance(value_of(node), Tensor) else 0


def _readers(node: Node) -> list[tuple[Node, Node]]:
    """Each op that reads ``node``, after the view through which it does."""
    return [
        pair
        for user in node.users
        for pair in (_readers(user) if viewed_node(user) is node else [(node, user)])
    ]
