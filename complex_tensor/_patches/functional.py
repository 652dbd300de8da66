"""Functions of ``torch.nn.functional`` that no dispatch key can see whole."""

import functools
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from complex_tensor._compat.patching import TENSORS
from complex_tensor._compat.transforms import holds_ours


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
        if isinstance(input, Tensor) and input.is_complex():
            return input.sgn() * real(input.abs(), size, alpha, beta, k)
        return real(input, size, alpha, beta, k)

    local_response_norm.__prepare_scriptable__ = lambda: real  # type: ignore[attr-defined]
    F.local_response_norm = local_response_norm


@TENSORS.patch(
    "`torch.nn.functional.mse_loss`",
    test="tests/rules/test_ambiguous.py::test_weighted_mse_loss_takes_the_modulus",
)
def _weigh_the_modulus() -> None:
    """With `weight=` it squares the complex difference, where the squared modulus is meant."""
    real = F.mse_loss

    @functools.wraps(real)
    def mse_loss(input: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> Any:
        weight = args[3] if len(args) > 3 else kwargs.get("weight")
        if weight is not None and holds_ours((input, target)):
            input = (input - target).abs()
            target = input.new_zeros(input.shape)
        return real(input, target, *args, **kwargs)

    mse_loss.__prepare_scriptable__ = lambda: real  # type: ignore[attr-defined]
    F.mse_loss = mse_loss
