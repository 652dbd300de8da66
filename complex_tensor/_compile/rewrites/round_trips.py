"""A complex value that goes to real parts and straight back is that value.

Ops of a ``ComplexTensor`` that ``_rules/postponed.py`` traced natively have such a trip between
them.
"""

from typing import Any

import torch
from torch.fx import Graph, Node

from complex_tensor._compat.graphs import value_of

aten = torch.ops.aten

ORDER = 0

_AS_REAL, _AS_COMPLEX = aten.view_as_real.default, aten.view_as_complex.default


def rewrite(graph: Graph) -> None:
    for node in graph.nodes:
        if node.target in (_AS_COMPLEX, aten.select.int) and (pairs := _pairs_behind(node)):
            if node.target is _AS_COMPLEX:
                # Two results must stay two tensors, since only one may have a gradient.
                node.replace_all_uses_with(pairs.all_input_nodes[0], lambda x: x.op != "output")
            else:
                node.update_arg(0, pairs)


def _pairs_behind(reader: Node) -> Node | None:
    """The ``view_as_real`` that the first operand is, after permutations that undo each other."""
    x: Any = reader.args[0]
    unchanged = dims = list(range(value_of(x).dim()))
    while x.target in (aten.permute.default, aten.alias.default, aten.detach.default):
        if x.target is aten.permute.default:
            dims = [x.args[1][dim] % len(dims) for dim in dims]
        x = x.args[0]
    return x if x.target is _AS_REAL and dims == unchanged else None
