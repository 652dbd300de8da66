"""Gradients of pointwise functions: for a holomorphic f, ``grad`` times the conjugate of f'."""

import torch
from torch import Tensor

from complex_tensor._formulas import polar, power, trigonometric
from complex_tensor._formulas.arithmetic import add, conj, mul, neg
from complex_tensor._formulas.composite import is_zero, select
from complex_tensor._formulas.division import div, reciprocal
from complex_tensor._formulas.pair import Pair, Value


def of_factor(grad: Value, other: Value) -> Value:
    return mul(grad, conj(other))


def of_dividend(grad: Value, w: Value) -> Value:
    return div(grad, conj(w))


def of_divisor(grad: Value, z: Value, w: Value) -> Value:
    """Of z / w. Dividing twice does not overflow where the square of w would."""
    return of_factor(neg(grad), div(div(z, w), w))


def of_modulus(grad: Tensor, z: Pair) -> Value:
    return mul(grad, polar.sgn(z))


def of_angle(grad: Tensor, z: Pair) -> Value:
    """iz / |z|², which is i times the conjugate of 1 / z."""
    inverse = reciprocal(z)
    return _zero_at_zero(z, mul(grad, Pair(inverse.im, inverse.re)))


def of_sgn(grad: Pair, z: Pair) -> Value:
    """Only the part of ``grad`` at right angles to z turns it."""
    unit = polar.sgn(z)
    turn = (grad.im * unit.re - grad.re * unit.im) / polar.modulus(z)
    return _zero_at_zero(z, mul(turn, Pair(-unit.im, unit.re)))


def of_square(grad: Value, z: Pair) -> Value:
    return of_factor(grad, add(z, z))


def of_cube(grad: Value, z: Pair) -> Value:
    square = power.integer_power(z, 2)
    return of_factor(grad, Pair(3 * square.re, 3 * square.im))


def of_sin(grad: Value, z: Pair) -> Value:
    return of_factor(grad, trigonometric.cos(z))


def of_cos(grad: Value, z: Pair) -> Value:
    return of_factor(grad, neg(trigonometric.sin(z)))


def of_sinh(grad: Value, z: Pair) -> Value:
    return of_factor(grad, trigonometric.cosh(z))


def of_cosh(grad: Value, z: Pair) -> Value:
    return of_factor(grad, trigonometric.sinh(z))


def _zero_at_zero(z: Pair, value: Value) -> Pair:
    return select(is_zero(z), torch.zeros_like(z.re), value)
