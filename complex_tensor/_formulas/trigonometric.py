"""Hyperbolic functions, and the circular ones as their rotations."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from complex_tensor._formulas.division import quotient
from complex_tensor._formulas.exponential import effective_angle
from complex_tensor._formulas.pair import Pair
from complex_tensor._formulas.real import PI, choose, format_of, is_finite, times_constant


def sinh(z: Pair) -> Pair:
    """sinh x cos y + i cosh x sin y."""
    y = effective_angle(z)
    x = _Hyperbolic.of(z.re)
    re = x.boosted(torch.cos(y)) * x.sinh
    im = x.boosted(torch.sin(y)) * x.cosh
    # With no angle, only 0 and infinity survive. Annex G leaves their signs open: as NumPy.
    re = torch.where(is_finite(z.im), re, torch.where(z.re == 0, z.re, re.abs()))
    return Pair(re, torch.where(z.im == 0, z.im, im))


def cosh(z: Pair) -> Pair:
    """cosh x cos y + i sinh x sin y."""
    y = effective_angle(z)
    x = _Hyperbolic.of(z.re)
    re = x.boosted(torch.cos(y)) * x.cosh
    im = x.boosted(torch.sin(y)) * x.sinh
    # On both axes the result is real, even where the other factor is infinite or NaN.
    im = torch.where((z.im == 0) & ~is_finite(im), torch.where(z.re < 0, -z.im, z.im), im)
    return Pair(re, torch.where((z.re == 0) & ~is_finite(z.im), 0.0, im))


def tanh(z: Pair) -> Pair:
    """(T (1 + t²) + i t sech² x) / (1 + T² t²), with T = tanh x and t = tan y.

    As in Kahan's form (1987), no term cancels, even at the poles. This one cannot overflow either.
    """
    tanh_x, tan_y = torch.tanh(z.re), torch.tan(effective_angle(z))
    both = tanh_x * tan_y
    denominator = 1 + both * both
    # sech² x = 1 - T² = 4q / (1 + q)², where q = exp(-2|x|).
    size = z.re.abs()
    q = torch.exp(-2 * size)
    small = size < 0.7
    above = torch.where(small, 1 - tanh_x * tanh_x, 4 * q)
    below = torch.where(small, 1.0, 1 + q * (2 + q))
    re = (tanh_x + both * tan_y) / denominator
    im = tan_y * above / (denominator * below)
    return Pair(torch.where(z.re == 0, z.re, re), torch.where(z.im == 0, z.im, im))


def sin(z: Pair) -> Pair:
    return swap(sinh(swap(z)))


def cos(z: Pair) -> Pair:
    return cosh(Pair(-z.im, z.re))


def tan(z: Pair) -> Pair:
    return swap(tanh(swap(z)))


def sinc(z: Pair) -> Pair:
    """sin(πz) / πz, and 1 at 0. Neither part of πz is rounded before it enters the sine."""
    # Exact steps bring x into [-1/2, 1/2]: whole turns, then a reflection about ±1/2.
    turn = z.re - 2 * torch.round(0.5 * z.re)
    back = turn.abs() > 0.5
    r = torch.where(back, torch.copysign(1 - turn.abs(), turn), turn) * math.pi
    sin_x, cos_x = torch.sin(r), torch.where(back, -torch.cos(r), torch.cos(r))

    # From this height on the result overflows whatever x is, but the factors below do not.
    ceiling = 0.75 * format_of(r).exp_limit
    height = torch.where(is_finite(z.im), z.im.clamp(-ceiling, ceiling), math.nan)
    head, tail = times_constant(height, PI)
    y = _Hyperbolic.of(head)
    sine = Pair(sin_x * (y.cosh + tail * y.sinh), cos_x * (y.sinh + tail * y.cosh))

    # The quarters keep πz finite.
    ratio = quotient(
        Pair(0.25 * sine.re, 0.25 * sine.im), Pair(z.re * (math.pi / 4), z.im * (math.pi / 4))
    )
    # Near 0 the quotient would lose its imaginary part, or be 0 / 0: sinc z = 1 - (πz)² / 6 + ...
    near = z.re.abs() + z.im.abs() < format_of(r).eps ** 0.25 / 4
    c = math.pi**2 / 6
    re = torch.where(near, 1 - c * (z.re * z.re - z.im * z.im), y.boosted(ratio.re))
    return Pair(re, torch.where(near, 0 - 2 * c * z.re * z.im, y.boosted(ratio.im)))


def swap(z: Pair) -> Pair:
    """i conj(z). For an odd f that is real on the real axis, -i f(iz) = swap(f(swap(z)))."""
    return Pair(z.im, z.re)


class _Hyperbolic(NamedTuple):
    """sinh x and cosh x, less two factors that are taken out where they would overflow."""

    sinh: Tensor
    cosh: Tensor
    first_boost: Tensor
    second_boost: Tensor

    @classmethod
    def of(cls, x: Tensor) -> "_Hyperbolic":
        limit = format_of(x).exp_limit
        # What remains after a step is at least 20, where both functions are e^x / 2.
        step = limit - 20
        size = x.abs()
        once, twice = size > limit, size > limit + step
        rest = size - torch.where(twice, 2 * step, choose(once, step, 0.0, x))
        boosts = (choose(taken, math.exp(step), 1.0, x) for taken in (once, twice))
        return cls(torch.copysign(torch.sinh(rest), x), torch.cosh(rest), *boosts)

    def boosted(self, x: Tensor) -> Tensor:
        return x * self.first_boost * self.second_boost
