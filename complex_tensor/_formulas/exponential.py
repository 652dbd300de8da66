"""The exponential, and functions that are built on it."""

import math

import torch
from torch import Tensor

from complex_tensor._formulas.logarithm import log1p
from complex_tensor._formulas.pair import Pair
from complex_tensor._formulas.real import (
    LN2,
    choose,
    expm1_given_exp,
    format_of,
    is_finite,
    is_infinite,
    one_minus_cos,
    times_constant,
)


def exp(z: Pair) -> Pair:
    y = effective_angle(z)
    return _from_polar(*_exp_factors(z.re), torch.cos(y), torch.sin(y), z.im)


def exp2(z: Pair) -> Pair:
    # Rounding y ln 2 would cost |y| eps, so the angle is the sum of two words.
    head, tail = times_constant(effective_angle(z), LN2)
    cos_head, sin_head = torch.cos(head), torch.sin(head)
    cos_tail, sin_tail = torch.cos(tail), torch.sin(tail)
    cos = cos_head * cos_tail - sin_head * sin_tail
    sin = sin_head * cos_tail + cos_head * sin_tail
    limit = math.frexp(torch.finfo(z.re.dtype).max)[1] - 1
    large = z.re > limit
    growth = torch.exp2(torch.where(large, z.re - limit, z.re))
    return _from_polar(growth, choose(large, 2.0**limit, 1.0, z.re), cos, sin, z.im)


def expm1(z: Pair) -> Pair:
    """Near the imaginary axis, e^x cos y - 1 = (e^x - 1) cos y - (1 - cos y)."""
    y = effective_angle(z)
    cos, sin = torch.cos(y), torch.sin(y)
    growth, boost = _exp_factors(z.re)
    plain = _from_polar(growth, boost, cos, sin, z.im)
    careful = expm1_given_exp(z.re, growth) * cos - one_minus_cos(cos, sin)
    return Pair(torch.where(z.re.abs() < 0.7, careful, plain.re - 1), plain.im)


def sigmoid(z: Pair) -> Pair:
    """1 / (1 + e^-z), in terms that neither overflow nor cancel at the poles.

    With q = e^-|x|, m = 1 - q and h = 1 + cos y, the denominator |1 + q e^iy|² is m² + 2qh. The
    numerator is m + qh + iq sin y for x >= 0, and q (h - m) + iq sin y otherwise.
    """
    y = effective_angle(z)
    cos, sin = torch.cos(y), torch.sin(y)
    decay = -z.re.abs()
    q = torch.exp(decay)
    m = expm1_given_exp(decay, q).abs()
    h = one_minus_cos(-cos, sin)
    # Far from the poles the plain forms have fewer roundings.
    far = q < 0.25
    denominator = torch.where(far, 1 + q * (2 * cos + q), m * m + 2 * q * h)
    right = torch.where(far, 1 + q * cos, m + q * h)
    left = q * torch.where(far, q + cos, h - m)
    return Pair(torch.where(z.re < 0, left, right) / denominator, q * sin / denominator)


def logaddexp(z: Pair, w: Pair) -> Pair:
    """log(e^z + e^w), on the branch nearest to the operand with the larger real part."""
    first = z.re >= w.re
    high = Pair(torch.where(first, z.re, w.re), torch.where(first, z.im, w.im))
    low = Pair(torch.where(first, w.re, z.re), torch.where(first, w.im, z.im))
    # Equal infinities are no distance apart.
    gap = torch.where(low.re == high.re, 0.0, low.re - high.re)
    turn = low.im - high.im
    # Angles whose difference overflows have no digit left that a sine could use.
    turn = torch.where(is_infinite(turn) & is_finite(low.im) & is_finite(high.im), 0.0, turn)
    rest = log1p(exp(Pair(gap, turn)))
    both_zero = high.re == -math.inf
    re = torch.where(both_zero, low.re, high.re + rest.re)
    im = torch.where(both_zero, low.im, high.im + rest.im)
    invalid = torch.isnan(gap) | torch.isnan(z.im) | torch.isnan(w.im)
    return Pair(torch.where(invalid, math.nan, re), torch.where(invalid, math.nan, im))


def effective_angle(z: Pair) -> Tensor:
    """The imaginary part, or 0 where it is no number and the real part is infinite.

    That gives Annex G's limits, such as exp(-inf + NaN i) = 0 and exp(inf + NaN i) = inf + NaN i.
    """
    zero = torch.copysign(torch.zeros_like(z.im), z.im)
    return torch.where(is_infinite(z.re) & ~is_finite(z.im), zero, z.im)


def _exp_factors(x: Tensor) -> tuple[Tensor, Tensor]:
    """Two factors of e^x, which may overflow though e^x cos y does not."""
    limit = format_of(x).exp_limit
    large = x > limit
    return torch.exp(torch.where(large, x - limit, x)), choose(large, math.exp(limit), 1.0, x)


def _from_polar(growth: Tensor, boost: Tensor, cos: Tensor, sin: Tensor, y: Tensor) -> Pair:
    # A real argument has a real result, even an infinite or NaN one.
    return Pair(cos * boost * growth, torch.where(y == 0, y, sin * boost * growth))
