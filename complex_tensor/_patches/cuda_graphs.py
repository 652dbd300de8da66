"""Calls that must stay out of the CUDA graphs of compiled complex code."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from complex_tensor._compat.dispatch import OpOverload, tree_leaves
from complex_tensor._compat.graphs import value_of
from complex_tensor._compat.patching import TRACING
from complex_tensor._core.operands import is_complex
from complex_tensor._parts.layout import PACK

_SOLVERS = ("linalg_", "cholesky", "geqrf", "ormqr", "lu_unpack", "triangular_solve")


def _calls_solver(node: Node) -> bool:
    op = node.args[1] if node.target is torch.ops.higher_order.with_effects else node.target
    is_aten = isinstance(op, OpOverload) and op.namespace == "aten"
    return is_aten and any(name in str(op) for name in _SOLVERS)


def cannot_be_captured(node: Node) -> bool:
    if _calls_solver(node):
        return any(x.target is PACK or is_complex(value_of(x)) for x in node.graph.nodes)
    values = tree_leaves(value_of([node, *node.all_input_nodes]))
    return any(isinstance(x, Tensor) and (x.is_conj() or x.is_neg()) for x in values)


@TRACING.patch(
    "torch._inductor.utils.is_cudagraph_unsafe_fx_node",
    test="tests/compiler/test_cuda_graphs.py::test_solvers_and_lazy_conjugates_are_left_out",
)
def _leave_out_of_cuda_graphs() -> None:
    """Linear algebra libraries wait for the card or allocate, which ends a capture with an error,
    and a replay returns tensors without their conjugate bits."""
    from torch._inductor import utils

    plain = utils.is_cudagraph_unsafe_fx_node

    def is_unsafe(node: Any, *args: Any, **kwargs: Any) -> bool:
        return plain(node, *args, **kwargs) or (
            node.op == "call_function" and cannot_be_captured(node)
        )

    utils.is_cudagraph_unsafe_fx_node = is_unsafe  # type: ignore[assignment]
