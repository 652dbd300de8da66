"""Quotients by Smith's method (1962), with the scaling of Baudin and Smith (2012)."""

import torch
from torch import Tensor

from complex_tensor._formulas.pair import Pair, Value
from complex_tensor._formulas.real import choose, format_of


def div(z: Value, w: Value) -> Value:
    if not isinstance(w, Pair):
        return Pair(z.re / w, z.im / w) if isinstance(z, Pair) else z / w
    return quotient(z if isinstance(z, Pair) else Pair(z, torch.zeros_like(z)), w)


def reciprocal(z: Pair) -> Pair:
    scale = _scale(z)
    inverse = unscaled_reciprocal(Pair(z.re * scale, z.im * scale))
    return Pair(inverse.re * scale, inverse.im * scale)


def quotient(z: Pair, w: Pair) -> Pair:
    z_scale, w_scale = _scale(z), _scale(w)
    a, b = z.re * z_scale, z.im * z_scale
    p, q, denominator = _smith(Pair(w.re * w_scale, w.im * w_scale))
    # Division by zero divides each part by +0, as in NumPy and torch.
    by_zero = (w.re == 0) & (w.im == 0)
    denominator = torch.where(by_zero, 0.0, denominator)
    re = torch.where(by_zero, a, a * p + b * q) / denominator
    im = torch.where(by_zero, b, b * p - a * q) / denominator
    undo = w_scale / z_scale
    return Pair(re * undo, im * undo)


def unscaled_reciprocal(w: Pair) -> Pair:
    """1 / w, for a ``w`` that is not near either end of the exponent range."""
    by_zero = (w.re == 0) & (w.im == 0)
    p, q, denominator = _smith(w)
    # The zeros of the numerator 1 + 0j decide the sign of a zero part.
    zero = torch.zeros_like(q)
    re = (p + torch.copysign(zero, q)) / denominator
    im = (torch.copysign(zero, p) - q) / denominator
    return Pair(torch.where(by_zero, torch.inf, re), im)


def _smith(w: Pair) -> tuple[Tensor, Tensor, Tensor]:
    """p, q and d with 1 / w = (p - iq) / d, where p + iq is w divided by its larger part."""
    wide = w.re.abs() >= w.im.abs()
    larger, smaller = torch.where(wide, w.re, w.im), torch.where(wide, w.im, w.re)
    ratio = smaller / larger
    return torch.where(wide, 1.0, ratio), torch.where(wide, ratio, 1.0), larger + smaller * ratio


def _scale(z: Pair) -> Tensor:
    """A power of two that keeps Smith's sums from overflowing or being subnormal."""
    size = z.re.abs() + z.im.abs()
    limits, eps = torch.finfo(size.dtype), format_of(size).eps
    raised = choose(size < limits.tiny / eps, eps**-2, 1.0, size)
    return torch.where(size > limits.max / 4, 0.125, raised)
