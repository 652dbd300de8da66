"""The dispatch key of 16-bit parts."""

import torch

from complex_tensor._compat.autocast import NARROW, NARROW_KEY
from complex_tensor._compat.patching import TENSORS

_fallthrough = torch.library.Library("_", "IMPL")


@TENSORS.patch(
    f"kernels on the dispatch key `{NARROW.key}`",
    test="tests/rules/test_autocast.py::test_parts_get_the_dtype_that_real_tensors_get",
)
def _intercept_16_bit_parts() -> None:
    """Autocast passes complex tensors by, and some derivatives fail in 16 bits. Only wrappers of
    16-bit parts carry this key, so other tensors never reach its kernels."""
    if not torch._C._dispatch_has_backend_fallback(NARROW_KEY):
        _fallthrough.fallback(torch.library.fallthrough_kernel, NARROW.key)
    NARROW.install()
