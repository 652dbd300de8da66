"""A function of ``torch.nn.functional`` that no dispatch key can see whole."""

import functools
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from complex_tensor._compat.patching import TENSORS


@TENSORS.patch(
    "`torch.nn.functional.local_response_norm`",
    test="tests/rules/test_functional.py::test_local_response_norm_takes_the_modulus",
)
def _take_the_modulus() -> None:
    """It averages `z * z`, which a ComplexTensor can do, where the squared modulus is meant."""
    real = F.local_response_norm

    @functools.wraps(real)
    def local_response_norm(
        input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
    ) -> Any:
        if input.is_complex():
            return input.sgn() * real(input.abs(), size, alpha, beta, k)
        return real(input, size, alpha, beta, k)

    local_response_norm.__prepare_scriptable__ = lambda: real  # type: ignore[attr-defined]
    F.local_response_norm = local_response_norm
