"""The kernels that conjugates and large tensors on a GPU meet on their way to autograd."""

from complex_tensor._compat.detours import DETOURS
from complex_tensor._compat.patching import TENSORS


@TENSORS.patch(
    "kernels on the dispatch key `TESTING_ONLY_GenericWrapper`",
    test="tests/rules/test_derivatives.py::test_a_conjugate_reaches_the_rule_as_it_is",
)
def _take_detours() -> None:
    """Torch would copy a conjugate before a product, and differentiate a pointwise op in several
    passes. Only a `ComplexTensor` that is conjugated, or large and on a GPU, carries the key."""
    DETOURS.claim_key()
    DETOURS.install()
