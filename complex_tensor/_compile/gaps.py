"""Operands of fused ops that were slices of a tensor which a rewrite has removed.

Inductor gives a custom op the strides that it was traced with. For a slice of a spectrum that is
no longer computed, it would allocate the whole spectrum and copy the slice into it.
"""

from typing import Any

from torch import Tensor
from torch.fx import Graph, Node

from complex_tensor._compat.graphs import (
    evaluate_again,
    recorded_arguments,
    set_recorded_arguments,
    usual,
    value_of,
)
from complex_tensor._compile.aliasing import viewed_node
from complex_tensor._compile.strides import is_dense


def close_gaps(graph: Graph) -> None:
    for node in graph.nodes:
        is_ours = getattr(node.target, "namespace", None) == "complex_tensor"
        if is_ours and (recorded := recorded_arguments(node)) and isinstance(recorded[0], list):
            operands: Any = node.args[0]
            set_recorded_arguments(node, [*map(_tighter, recorded[0], operands)], *recorded[1:])


def _tighter(recorded: Tensor, operand: Node) -> Tensor:
    """A fused op may need an operand to be dense, but one that takes gaps takes any strides."""
    if is_dense(recorded):
        return recorded
    _evaluate_views(operand)
    return min(recorded, value_of(operand), key=_extent)


def _evaluate_views(node: Node) -> None:
    if (viewed := viewed_node(node)) is not None and not node.meta.get("unbacked_bindings"):
        _evaluate_views(viewed)
        evaluate_again(node)


def _extent(x: Tensor) -> float:
    return sum((usual(n) - 1) * usual(step) for n, step in zip(x.shape, x.stride(), strict=True))
