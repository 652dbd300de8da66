"""Contractions by opt_einsum and TensorLy in compiled code, as S4 and neuraloperator have."""

import torch

from complex_tensor._compat.imports import when_imported
from complex_tensor._compat.patching import TRACING


@TRACING.patch(
    "Dynamo's treatment of `opt_einsum.contract` and `tensorly.einsum`",
    test="tests/compiler/rewrites/test_pruning.py::test_neuraloperator_is_one_pruned_graph",
)
def _keep_contractions_in_the_graph() -> None:
    """The search for a path would break the graph, between a transform and the modes it keeps."""
    when_imported("opt_einsum", lambda module: torch.compiler.allow_in_graph(module.contract))
    when_imported("tensorly", lambda module: torch.compiler.allow_in_graph(module.einsum))
