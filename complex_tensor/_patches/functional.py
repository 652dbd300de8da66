"""Functions of ``torch.nn.functional`` that no dispatch key can see whole."""

import functools
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from complex_tensor._compat.patching import TENSORS
from complex_tensor._compat.transforms import holds_ours
from complex_tensor._fused.linear_maps import like_parts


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


@TENSORS.patch(
    "`torch.nn.functional.affine_grid`",
    test="tests/rules/test_functional.py::test_affine_grid_and_channel_shuffle_act_on_each_part",
)
def _map_each_part() -> None:
    """It is linear, but refuses a complex dtype before it calls an op."""
    real = F.affine_grid

    @functools.wraps(real)
    def affine_grid(theta: Tensor, size: list[int], align_corners: bool | None = None) -> Any:
        if holds_ours((theta,)):
            re, im = (real(part, size, align_corners) for part in (theta.real, theta.imag))
            return like_parts(re, im, theta)
        return real(theta, size, align_corners)

    affine_grid.__prepare_scriptable__ = lambda: real  # type: ignore[attr-defined]
    F.affine_grid = affine_grid
