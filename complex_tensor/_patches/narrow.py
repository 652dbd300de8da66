"""The dispatch key of 16-bit parts."""

from complex_tensor._compat.autocast import NARROW
from complex_tensor._compat.patching import TENSORS


@TENSORS.patch(
    f"kernels on the dispatch key `{NARROW.key}`",
    test="tests/rules/test_autocast.py::test_parts_get_the_dtype_that_real_tensors_get",
)
def _intercept_16_bit_parts() -> None:
    """Autocast passes complex tensors by, and some derivatives fail in 16 bits. Only wrappers of
    16-bit parts carry this key, so other tensors never reach its kernels."""
    NARROW.claim_key()
    NARROW.install()
