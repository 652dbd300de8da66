"""Inverse circular and hyperbolic functions, with Kahan's cuts (1987)."""

import math

import torch
from torch import Tensor

from complex_tensor._formulas.pair import Pair
from complex_tensor._formulas.real import format_of
from complex_tensor._formulas.trigonometric import swap


def asin(z: Pair) -> Pair:
    adjacent, height = _elliptic_coordinates(z)
    return Pair(torch.atan2(z.re, adjacent), torch.copysign(height, z.im))


def acos(z: Pair) -> Pair:
    adjacent, height = _elliptic_coordinates(z)
    # Not copysign(height, -im): a GPU does not flip the sign of a NaN that it negates.
    is_below = torch.copysign(torch.ones_like(height), z.im) < 0
    return Pair(torch.atan2(adjacent, z.re), torch.where(is_below, height, height * -1))


def acosh(z: Pair) -> Pair:
    adjacent, height = _elliptic_coordinates(z)
    return Pair(height, torch.copysign(torch.atan2(adjacent, z.re), z.im))


def asinh(z: Pair) -> Pair:
    return swap(asin(swap(z)))


def atan(z: Pair) -> Pair:
    return swap(atanh(swap(z)))


def atanh(z: Pair) -> Pair:
    """log1p(4x / ((1 - x)² + y²)) / 4 + i atan2(2y, (1 - x)(1 + x) - y²) / 2, for x, y >= 0."""
    x, y = z.re.abs(), z.im.abs()
    eps = format_of(x).eps
    gap = 1 - x
    re = 0.25 * torch.log1p(4 * x / (gap * gap + y * y))
    im = 0.5 * torch.atan2(y + y, gap * (1 + x) - y * y)
    # Straight above the branch point, y² may underflow.
    re = torch.where((x == 1) & (y < eps), 0.5 * (math.log(2) - torch.log(y)), re)

    # Far out, the squares may overflow, and atanh z = 1 / z + iπ/2.
    infinite = (x == math.inf) | (y == math.inf)
    far = infinite | (x + y > 1 / eps)
    half_modulus = torch.hypot(0.5 * x, 0.5 * y)
    re = torch.where(far, 0.25 * x / half_modulus / half_modulus, re)
    im = torch.where(far & ~torch.isnan(y), math.pi / 2, im)
    re = torch.where(infinite | (x == 0), 0.0, re)
    return Pair(torch.copysign(re, z.re), torch.copysign(im, z.im))


def _elliptic_coordinates(z: Pair) -> tuple[Tensor, Tensor]:
    """sqrt(A² - x²) and acosh A, where A = (|z + 1| + |z - 1|) / 2.

    Then asin z = atan2(x, sqrt(A² - x²)) ± i acosh A. Hull, Fairgrieve and Tang (1997) write the
    two differences that cancel, A - x and A - 1, as sums of positive terms. With x, y >= 0,
    P = |z + 1| + (x + 1) and Q = |z - 1| + |x - 1|, they are

        2 (A - max(x, 1)) = y² (1/P + 1/Q)        2 (A - min(x, 1)) = y² / P + Q

    Only their roots are formed here, so y² cannot underflow where it matters.
    """
    x, y = z.re.abs(), z.im.abs()
    gap = (x - 1).abs()
    to_left, to_right = torch.hypot(x + 1, y), torch.hypot(gap, y)
    a = 0.5 * (to_left + to_right)
    p, q = to_left + (x + 1), to_right + gap
    larger_root = torch.sqrt(y * y / p + q)
    # At x = 1 the two are equal, and 1/Q may overflow.
    smaller_root = torch.where(x == 1, larger_root, y * torch.sqrt(1 / p + 1 / q))
    inside = x < 1
    root_x = torch.where(inside, larger_root, smaller_root)
    root_1 = torch.where(inside, smaller_root, larger_root)
    adjacent = root_x * torch.sqrt(0.5 * (a + x))
    # acosh A = log1p((A - 1) + sqrt((A - 1)(A + 1))).
    growth = root_1 * (0.5 * root_1 + torch.sqrt(0.5 * (a + 1)))

    # Far out, A = |z| and acosh A = log(|z| / 2) + log 4. Halving keeps |z| finite.
    limit = 1 / format_of(x).eps
    far = (x > limit) | (y > limit)
    height = torch.log1p(torch.where(far, torch.hypot(0.5 * x, 0.5 * y), growth))
    adjacent = torch.where(far, y, adjacent)
    # On the imaginary axis the angle is known even if y is NaN.
    return torch.where(x == 0, 1.0, adjacent), torch.where(far, height + math.log(4), height)
