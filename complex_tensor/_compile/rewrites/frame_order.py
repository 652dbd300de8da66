"""Losses on spectrograms, and their gradients, in the order in which a transform wrote them.

``stft`` returns its frames transposed. Inductor would reduce that view across its memory, and
transpose the gradient in a pass of its own.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from complex_tensor._compat.graphs import emit, value_of
from complex_tensor._compile.rewrites._fourier_links import TRANSFORMS, links_to
from complex_tensor._compile.strides import inverse

aten = torch.ops.aten

ORDER = 55

_ELEMENTWISE = (aten.alias.default, aten.detach.default, aten._conj.default)
_TOTALS = (aten.mean.default, aten.sum.default)
# The strides of their second operand decide nothing.
_COPYING = (aten.copy.default, aten.slice_scatter.default)


class _Twin(NamedTuple):
    """A node whose value is another's, permuted by ``dims``."""

    node: Node
    dims: list[int]


def rewrite(graph: Graph) -> None:
    twins: dict[Node, _Twin] = {}
    for node in list(graph.nodes):
        inputs = node.all_input_nodes
        known = next((twins[x] for x in inputs if x in twins), None)
        dims = _permutation(node)
        if dims and inputs[0].target in TRANSFORMS:
            twins[node] = _Twin(inputs[0], inverse(dims))
        elif known is None:
            continue
        elif node.target in _TOTALS:
            node.replace_input_with(inputs[0], known.node)
        elif dims == known.dims:
            dense = emit(
                node, aten.clone.default, known.node, memory_format=torch.contiguous_format
            )
            for user in list(node.users):
                if user.target in _COPYING and user.args[0] is not node:
                    user.replace_input_with(node, dense)
        elif _is_elementwise(node) and value_of(node).dim() == len(known.dims):
            twins[node] = _twin_of(node, known.dims, twins)


def _permutation(node: Node) -> list[int] | None:
    if node.target not in (aten.permute.default, aten.transpose.int):
        return None
    axes: Sequence[int | None] = next((link.axes or () for link in links_to(node)), ())
    return [axis + len(axes) for axis in axes if axis is not None]


def _is_elementwise(node: Node) -> bool:
    tags = getattr(node.target, "tags", ())
    is_pointwise = torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags
    return (is_pointwise or node.target in _ELEMENTWISE) and isinstance(value_of(node), Tensor)


def _twin_of(node: Node, dims: list[int], twins: dict[Node, _Twin]) -> _Twin:
    def permuted(x: Node) -> Node:
        if x in twins and twins[x].dims == dims:
            return twins[x].node
        if not isinstance(value_of(x), Tensor) or not value_of(x).dim():
            return x
        while value_of(x).dim() < len(dims):
            x = emit(node, aten.unsqueeze.default, x, 0)
        return emit(node, aten.permute.default, x, dims)

    op: Any = node.target
    args, kwargs = map_arg((node.args, node.kwargs), permuted)
    return _Twin(emit(node, op, *args, **kwargs), dims)
