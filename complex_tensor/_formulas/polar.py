"""Modulus, angle and direction."""

import torch
from torch import Tensor

from complex_tensor._formulas.pair import Pair
from complex_tensor._formulas.real import SquareRange, is_infinite


def modulus(z: Pair) -> Tensor:
    return torch.hypot(z.re, z.im)


def angle(z: Pair) -> Tensor:
    return torch.atan2(z.im, z.re)


def sgn(z: Pair) -> Pair:
    """z / |z|, and 0 at 0. With one infinite part, the unit along that axis, as in NumPy."""
    largest = torch.maximum(z.re.abs(), z.im.abs())
    scale = SquareRange.of(largest).scale()
    x, y = z.re * scale, z.im * scale
    length = torch.sqrt(x * x + y * y)
    re_infinite, im_infinite = is_infinite(z.re), is_infinite(z.im)
    zero = largest == 0
    re = torch.where(re_infinite & ~im_infinite, z.re.clamp(-1, 1), x / length)
    im = torch.where(im_infinite & ~re_infinite, z.im.clamp(-1, 1), y / length)
    return Pair(
        torch.where(zero | (im_infinite & ~re_infinite), 0.0, re),
        torch.where(zero | (re_infinite & ~im_infinite), 0.0, im),
    )
