"""Roots and powers, with the cut along the negative real axis."""

import math

import torch

from complex_tensor._formulas.arithmetic import product
from complex_tensor._formulas.division import reciprocal, unscaled_reciprocal
from complex_tensor._formulas.exponential import exp
from complex_tensor._formulas.logarithm import log
from complex_tensor._formulas.pair import Pair, Value
from complex_tensor._formulas.real import SquareRange


def sqrt(z: Pair) -> Pair:
    """Kahan's method (1987): the larger part is t = sqrt((|z| + |x|) / 2), the other |y| / 2t."""
    x, y = z.re.abs(), z.im.abs()
    bounds = SquareRange.of(torch.maximum(x, y))
    scale = bounds.scale()
    a, b = x * scale, y * scale
    larger = torch.sqrt(0.5 * (torch.sqrt(a * a + b * b) + a)) * bounds.scale(-0.5)
    larger = torch.where((x == math.inf) | (y == math.inf), math.inf, larger)
    smaller = torch.where((y == math.inf) | (larger == 0), y, y / (larger + larger))
    left = z.re < 0
    im = torch.copysign(torch.where(left, larger, smaller), z.im)
    return Pair(torch.where(left, smaller, larger), im)


def rsqrt(z: Pair) -> Pair:
    return unscaled_reciprocal(sqrt(z))


def pow(z: Pair, w: Value) -> Pair:
    """exp(w log z), and 1 wherever w is 0.

    So 0 ** w is 0 if w has a positive real part, and inf + NaN i if a negative one.
    """
    log_z = log(z)
    if isinstance(w, Pair):
        exponent, zero = product(log_z, w), (w.re == 0) & (w.im == 0)
    else:
        exponent, zero = Pair(log_z.re * w, log_z.im * w), w == 0
    power = exp(exponent)
    return Pair(torch.where(zero, 1.0, power.re), torch.where(zero, 0.0, power.im))


def integer_power(z: Pair, n: int) -> Pair:
    """z ** n by repeated squaring, which is exact where the products are."""
    if n == 0:
        return Pair(torch.ones_like(z.re), torch.zeros_like(z.im))
    if n == 1:
        return z
    if n == -1:
        return reciprocal(z)
    if n < 0:
        # Inverting last would turn an overflow of z ** -n into NaN where the answer is tiny.
        power = integer_power(reciprocal(z), -n)
        at_pole = (z.re == 0) & (z.im == 0)
        return Pair(torch.where(at_pole, math.inf, power.re), power.im)
    root = integer_power(z, n // 2)
    square = product(root, root)
    return product(square, z) if n % 2 else square
