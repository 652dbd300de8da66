"""The terms of norms and moments, and how partial results combine."""

import torch
from torch import Tensor

from complex_tensor._formulas.arithmetic import abs_squared, add, mul, sub
from complex_tensor._formulas.composite import is_nan, is_nonzero, select
from complex_tensor._formulas.pair import Pair, Value
from complex_tensor._formulas.polar import modulus

Moments = tuple[Tensor, Value, Tensor]
"""A count, a mean, and the sum of squared distances from that mean."""


def zero_for_nan(z: Pair) -> Pair:
    return select(is_nan(z), torch.zeros_like(z.re), z)


def one_unless_zero(z: Pair) -> Tensor:
    return is_nonzero(z).to(z.re.dtype)


def modulus_to_the(z: Pair, power: Tensor) -> Tensor:
    return modulus(z) ** power


def moments_of_one(z: Pair) -> Moments:
    # The distance of z from itself is NaN, and not zero, if z is not finite.
    return torch.ones_like(z.re), z, abs_squared(sub(z, z))


def merged_moments(
    count: Tensor, mean: Value, spread: Tensor, other_count: Tensor, other: Value, more: Tensor
) -> Moments:
    """The update of Chan, Golub and LeVeque (1979), which subtracts no large sums."""
    total = count + other_count
    share = other_count / total.clamp(min=1)
    gap = sub(other, mean)
    # The weight goes in first: it is zero if a side is empty, when the gap may overflow a square.
    weighted = mul(gap, count * share)
    assert isinstance(gap, Pair) and isinstance(weighted, Pair)
    between = weighted.re * gap.re + weighted.im * gap.im
    return total, add(mean, mul(gap, share)), spread + more + between


def variance(count: Tensor, mean: Value, spread: Tensor, divisor: Tensor) -> tuple[Tensor, Value]:
    return spread / divisor, mean


def deviation(count: Tensor, mean: Value, spread: Tensor, divisor: Tensor) -> tuple[Tensor, Value]:
    return (spread / divisor).sqrt(), mean
