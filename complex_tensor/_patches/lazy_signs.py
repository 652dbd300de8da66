"""Changes of shape in place, on a tensor with a lazy conjugate or negative bit."""

import torch

from complex_tensor._compat.patching import TENSORS

_library = torch.library.Library("aten", "IMPL")


@TENSORS.patch(
    "`squeeze_(dim)`, `swapaxes_` and `swapdims_` pass the keys `Conjugate` and `Negative`",
    test="tests/core/test_reshaping.py::test_reshaping_a_lazy_view_leaves_the_values",
)
def _reshape_without_a_copy() -> None:
    """Torch would reshape a copy of `z.conj()` or `z.conj().imag` and write it back densely, over
    other elements of `z`. Its other changes of shape pass these keys already."""
    for name in ("squeeze_.dim", "squeeze_.dims", "swapaxes_", "swapdims_"):
        for key in ("Conjugate", "Negative"):
            if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", key):
                _library.impl(name, torch.library.fallthrough_kernel, key)
