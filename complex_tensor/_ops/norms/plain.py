"""The norms as differentiable torch ops on real parts: for CPU, tracers and higher derivatives."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._core.operands import Form
from complex_tensor._formulas.arithmetic import add, mul
from complex_tensor._formulas.pair import Pair, Value
from complex_tensor._fused.values import from_value, to_value

Covariance = tuple[Tensor, Tensor, Tensor]
"""The means of re², re·im and im²."""


def centred(part: Tensor, dims: list[int]) -> Tensor:
    # A mean far above the spread is rounded by a good share of the spread, so take it out twice.
    # The result does not depend on what is taken out first, which so needs no gradient.
    part = part - part.detach().mean(dims, keepdim=True)
    return part - part.mean(dims, keepdim=True)


def covariance(z: Pair, dims: list[int]) -> Covariance:
    rr, ri, ii = (p.mean(dims, keepdim=True) for p in (z.re * z.re, z.re * z.im, z.im * z.im))
    return rr, ri, ii


def inverse_root(moments: Sequence[Tensor], eps: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The entries of the inverse square root of V = moments + eps·I, row by row.

    With s = sqrt(det V), Cayley–Hamilton gives sqrt(V) = (V + s·I) / sqrt(trace V + 2s).
    """
    rr, ri, ii = moments
    # Rounding can make the determinant of nearly collinear data negative.
    s = ((rr * ii - ri * ri).clamp(min=0) + eps * (rr + ii + eps)).sqrt()
    factor = (rr + ii + 2 * (eps + s)).rsqrt() / s
    to_re, cross, to_im = (ii + eps + s) * factor, ri * factor, (rr + eps + s) * factor
    return to_re, -cross, -cross, to_im


def _normalised(z: Value, dims: list[int], centre: bool, eps: float, whiten: bool) -> Value:
    if not isinstance(z, Pair):
        z = centred(z, dims) if centre else z
        return z * ((z * z).mean(dims, keepdim=True) + eps).rsqrt()
    if centre:
        z = Pair(centred(z.re, dims), centred(z.im, dims))
    if whiten:
        a, b, c, d = inverse_root(covariance(z, dims), eps)
        return Pair(a * z.re + b * z.im, c * z.re + d * z.im)
    return mul(z, ((z.re * z.re + z.im * z.im).mean(dims, keepdim=True) + eps).rsqrt())


def _reshaped(z: Value, shape: Sequence[int]) -> Value:
    if isinstance(z, Pair):
        return Pair(z.re.reshape(shape), z.im.reshape(shape))
    return z.reshape(shape)


def _by_frame(
    z: Value, modulation: Tensor, shape: Sequence[int], form: Form
) -> tuple[Value, Value]:
    """``z``, of ``shape`` (B, L, D), as (B, F, L/F, D), and a modulation that broadcasts to it."""
    batch, tokens, width = shape
    frames = modulation.shape[1] if modulation.dim() > 2 else 1
    return (
        _reshaped(z, (batch, frames, tokens // frames if frames else 1, width)),
        _reshaped(to_value(modulation, form.dtype), (modulation.shape[0], frames, 1, width)),
    )


def row_norm(
    operands: Sequence[Tensor | None], dims: int, centre: bool, eps: float, whiten: bool, form: Form
) -> Tensor:
    """The norm over the last ``dims`` dims. The operands are ``x, weight, bias, scale, shift``."""
    x, weight, bias, scale, shift = operands
    assert x is not None
    z = _normalised(to_value(x, form.dtype), list(range(-dims, 0)), centre, eps, whiten)
    if weight is not None:
        z = mul(z, to_value(weight, form.dtype))
    if bias is not None:
        z = add(z, to_value(bias, form.dtype))
    if scale is not None and shift is not None:
        z, by = _by_frame(z, scale, x.shape, form)
        z = mul(z, Pair(1 + by.re, by.im) if isinstance(by, Pair) else 1 + by)
        z = _reshaped(add(*_by_frame(z, shift, x.shape, form)), x.shape)
    return from_value(z, form)


def gated_sum(residual: Tensor, gate: Tensor, x: Tensor, form: Form) -> Tensor:
    """``residual + gate * x`` for a gate shaped as a modulation, rounded once."""
    update = _reshaped(mul(*_by_frame(to_value(x, form.dtype), gate, x.shape, form)), x.shape)
    return from_value(add(to_value(residual, form.dtype), update), form)


def per_token(index: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """(B, L, D): ``first`` where ``index`` is zero and ``second`` elsewhere; both are (B, D)."""
    return torch.where(index.unsqueeze(-1) != 0, second.unsqueeze(1), first.unsqueeze(1))


def group_norm(operands: Sequence[Tensor | None], groups: int, eps: float, form: Form) -> Tensor:
    """The operands are ``x, weight, bias``."""
    x, weight, bias = operands
    assert x is not None
    samples, channels, *space = x.shape
    # Splitting one dim is a view in any memory order, which the result then keeps.
    z = _reshaped(to_value(x, form.dtype), (samples, groups, channels // groups, *space))
    z = _reshaped(_normalised(z, list(range(2, x.dim() + 1)), True, eps, False), x.shape)
    per_channel = (channels, *[1] * len(space))
    if weight is not None:
        z = mul(z, _reshaped(to_value(weight, form.dtype), per_channel))
    if bias is not None:
        z = add(z, _reshaped(to_value(bias, form.dtype), per_channel))
    return from_value(z, form)
