"""Logarithms, with the cut along the negative real axis."""

import math

import torch
from torch import Tensor

from complex_tensor._formulas.pair import Pair
from complex_tensor._formulas.polar import angle
from complex_tensor._formulas.real import SquareRange, format_of, is_infinite


def log(z: Pair) -> Pair:
    x, y = z.re.abs(), z.im.abs()
    larger, smaller = torch.maximum(x, y), torch.minimum(x, y)
    excess = (larger - 1) * (larger + 1) + smaller * smaller
    return Pair(_log_modulus(z, excess), angle(z))


def log1p(z: Pair) -> Pair:
    shifted = Pair(1 + z.re, z.im)
    excess = z.re * (2 + z.re) + z.im * z.im
    return Pair(_log_modulus(shifted, excess), angle(shifted))


def log2(z: Pair) -> Pair:
    return _in_base(log(z), 1.4426950408889634)


def log10(z: Pair) -> Pair:
    return _in_base(log(z), 0.4342944819032518)


def _in_base(natural: Pair, log_of_e: float) -> Pair:
    return Pair(natural.re * log_of_e, natural.im * log_of_e)


def _log_modulus(z: Pair, excess: Tensor) -> Tensor:
    """log |z|, given ``excess`` = |z|² - 1 in a form that does not cancel near z = 1."""
    bounds = SquareRange.of(torch.maximum(z.re.abs(), z.im.abs()))
    scale = bounds.scale()
    x, y = z.re * scale, z.im * scale
    square = x * x + y * y
    # Near the unit circle, add back what rounding took from the square (Kahan, 1987, uses log1p
    # there; this needs no second logarithm): log(s + d) = log s + d / s. Since d is a few eps, a
    # rough 1 / s will do.
    lost = (excess - (square - 1)) * (2 - square).clamp(min=0.5)
    log_square = torch.log(square) + torch.where((excess > -0.6) & (excess < 2), lost, 0.0)
    shift = format_of(square).square_shift * math.log(2)
    result = 0.5 * log_square + bounds.select(shift, -shift, 0.0)
    return torch.where(is_infinite(z.re) | is_infinite(z.im), math.inf, result)
