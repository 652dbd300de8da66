"""Activations that scale a value by a function of its modulus or its angle, with their gradients.

For ``y = h(r)·u`` with ``r = |z|`` and ``u = z / r``, the gradient is
``(h / r)·g + (h' − h / r)·Re(conj(u) g)·u``. At zero, values and gradients are zero.
"""

import torch
from torch import Tensor

from complex_tensor._formulas.arithmetic import add, mul
from complex_tensor._formulas.composite import padded
from complex_tensor._formulas.pair import Pair, Value
from complex_tensor._fused.fusion import Fusion, Rounding


def _polar(z: Value) -> tuple[Tensor, Pair, Tensor]:
    """``r``, which is 1 at zero so that every derivative is finite; ``u``; and where z is zero."""
    re, im = padded(z)
    is_zero = (re == 0) & (im == 0)
    r = torch.hypot(torch.where(is_zero, 1.0, re), im)
    return r, Pair(re / r, im / r), is_zero


def _along(u: Pair, grad: Value) -> Tensor:
    re, im = padded(grad)
    return u.re * re + u.im * im


def _radial_gradient(grad: Value, u: Pair, scale: Tensor, slope: Tensor) -> Value:
    return add(mul(grad, scale), mul(u, (slope - scale) * _along(u, grad)))


def _mod_relu_scale(z: Value, bias: Tensor) -> tuple[Pair, Tensor, Tensor]:
    r, u, is_zero = _polar(z)
    is_off = is_zero | (r + bias <= 0)
    return u, torch.where(is_off, 0.0, 1 + bias / r), (~is_off).to(r.dtype)


def _mod_relu(_: Rounding, z: Value, bias: Tensor) -> Value:
    r, u, is_zero = _polar(z)
    length = torch.where(is_zero, 0.0, torch.relu(r + bias))
    return mul(u if isinstance(z, Pair) else u.re, length)


def _mod_relu_bias(grad: Value, z: Value, bias: Tensor) -> Tensor:
    u, _, slope = _mod_relu_scale(z, bias)
    return slope * _along(u, grad)


def _clamp_scale(z: Value, low: Tensor, high: Tensor) -> tuple[Pair, Tensor, Tensor]:
    r, u, is_zero = _polar(z)
    is_kept = torch.where(is_zero, low <= 0, (r >= low) & (r <= high))
    scale = torch.where(is_zero, 0.0, torch.minimum(torch.maximum(r, low), high) / r)
    return u, torch.where(is_kept, 1.0, scale), is_kept.to(r.dtype)


def _clamp_modulus(_: Rounding, z: Value, low: Tensor, high: Tensor) -> Value:
    return mul(z, _clamp_scale(z, low, high)[1])


def _cardioid(_: Rounding, z: Value) -> Value:
    return mul(z, 0.5 + 0.5 * _polar(z)[1].re)


def _cardioid_gradient(grad: Value, z: Value) -> Value:
    u = _polar(z)[1]
    turn = Pair(u.im * u.im, -u.re * u.im)  # r times the gradient of cos(arg z)
    return add(mul(grad, 0.5 + 0.5 * u.re), mul(turn, 0.5 * _along(u, grad)))


MOD_RELU = Fusion(
    _mod_relu,
    data=2,
    gradients={
        "z": lambda grad, z, bias: _radial_gradient(grad, *_mod_relu_scale(z, bias)),
        "bias": _mod_relu_bias,
    },
)
CLAMP_MODULUS = Fusion(
    _clamp_modulus,
    data=1,
    gradients={"z": lambda grad, z, low, high: _radial_gradient(grad, *_clamp_scale(z, low, high))},
)
CARDIOID = Fusion(_cardioid, data=1, gradients={"z": _cardioid_gradient})
