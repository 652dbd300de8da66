"""Pointwise ops that combine the elementary formulas, comparisons and selection."""

import torch
from torch import Tensor

from complex_tensor._formulas.arithmetic import add, conj, mul, neg, sub
from complex_tensor._formulas.division import div
from complex_tensor._formulas.exponential import exp2, sigmoid
from complex_tensor._formulas.pair import Pair, Value


def padded(z: Value) -> Pair:
    return z if isinstance(z, Pair) else Pair(z, torch.zeros_like(z))


def add_scaled(z: Value, w: Value, alpha: Value) -> Value:
    return add(z, mul(w, alpha))


def sub_scaled(z: Value, w: Value, alpha: Value) -> Value:
    return sub(z, mul(w, alpha))


def add_product(z: Value, u: Value, v: Value, scale: Value) -> Value:
    return add(z, mul(mul(scale, u), v))


def add_quotient(z: Value, u: Value, v: Value, scale: Value) -> Value:
    return add(z, div(mul(scale, u), v))


def select(condition: Tensor, z: Value, w: Value) -> Pair:
    """``z`` where the real ``condition`` is not zero, and ``w`` elsewhere."""
    chosen, z, w = condition != 0, padded(z), padded(w)
    return Pair(torch.where(chosen, z.re, w.re), torch.where(chosen, z.im, w.im))


def lerp(start: Value, end: Value, weight: Value) -> Pair:
    """Measured from the nearer end, so that weights 0 and 1 give the ends exactly."""
    step, (re, im) = sub(end, start), padded(weight)
    from_start = add(start, mul(weight, step))
    from_end = sub(end, mul(step, _one_minus(weight)))
    return select(re * re + im * im < 0.25, from_start, from_end)


def ldexp(z: Value, exponent: Value) -> Value:
    return mul(z, exp2(exponent) if isinstance(exponent, Pair) else torch.exp2(exponent))


def silu(z: Pair) -> Value:
    return mul(z, sigmoid(z))


def sigmoid_backward(grad: Value, output: Value) -> Value:
    return mul(grad, conj(mul(_one_minus(output), output)))


def tanh_backward(grad: Value, output: Value) -> Value:
    return mul(grad, conj(_one_minus(mul(output, output))))


def _one_minus(z: Value) -> Value:
    z = neg(z)
    return Pair(z.re + 1, z.im) if isinstance(z, Pair) else z + 1


def equal(z: Value, w: Value) -> Tensor:
    z, w = padded(z), padded(w)
    return (z.re == w.re) & (z.im == w.im)


def not_equal(z: Value, w: Value) -> Tensor:
    return ~equal(z, w)


def is_nonzero(z: Value) -> Tensor:
    return (z.re != 0) | (z.im != 0) if isinstance(z, Pair) else z != 0


def is_zero(z: Value) -> Tensor:
    return ~is_nonzero(z)


def is_nan(z: Pair) -> Tensor:
    return torch.isnan(z.re) | torch.isnan(z.im)


def is_infinite(z: Pair) -> Tensor:
    return torch.isinf(z.re) | torch.isinf(z.im)


def logical_and(z: Value, w: Value) -> Tensor:
    return is_nonzero(z) & is_nonzero(w)


def logical_or(z: Value, w: Value) -> Tensor:
    return is_nonzero(z) | is_nonzero(w)


def logical_xor(z: Value, w: Value) -> Tensor:
    return is_nonzero(z) ^ is_nonzero(w)
