"""Real building blocks that keep the complex formulas in range and free of cancellation.

Nothing here depends on whether the compiler contracts ``a * b + c`` into a fused multiply-add.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import torch
from torch import Tensor


class Format(NamedTuple):
    """The limits of a floating-point type that the formulas are tuned to."""

    digits: int
    """Bits in the significand."""
    eps: float
    square_limit: float
    """Numbers between this and its reciprocal have normal squares, with room to add them."""
    square_shift: int
    """An even power of two that brings any other number into that range."""
    exp_limit: float
    """The largest integer whose exponential is finite."""


FORMATS = {
    torch.float32: Format(24, 2.0**-23, 2.0**60, 90, 88.0),
    torch.float64: Format(53, 2.0**-52, 2.0**500, 600, 709.0),
}


Pieces = dict[torch.dtype, tuple[float, float, float]]
"""A constant as a sum of three, of which the first two have half of each type's digits."""


def _pieces(decimal: str) -> Pieces:
    constant = Fraction(decimal)
    pieces = {}
    for dtype, form in FORMATS.items():
        unit = Fraction(2) ** (math.frexp(constant)[1] - form.digits // 2)
        upper = round(constant / unit) * unit
        unit /= 2 ** (form.digits // 2)
        middle = round((constant - upper) / unit) * unit
        pieces[dtype] = float(upper), float(middle), float(constant - upper - middle)
    return pieces


PI = _pieces("3.141592653589793238462643383279502884197")
LN2 = _pieces("0.693147180559945309417232121458176568076")


def format_of(x: Tensor) -> Format:
    if x.dtype not in FORMATS:
        raise TypeError(f"formulas compute in float32 or float64, but x has dtype {x.dtype}")
    return FORMATS[x.dtype]


def choose(condition: Tensor, yes: float, no: float, like: Tensor) -> Tensor:
    """One of two constants in the dtype of ``like``; ``torch.where`` would use the default."""
    return torch.where(condition, yes, torch.full_like(like, no))


def is_infinite(x: Tensor) -> Tensor:
    return x.abs() == math.inf


def is_finite(x: Tensor) -> Tensor:
    return x.abs() < math.inf


class SquareRange(NamedTuple):
    """Tells which values need a power-of-two scale before they are squared."""

    huge: Tensor
    tiny: Tensor
    largest: Tensor

    @classmethod
    def of(cls, largest: Tensor) -> "SquareRange":
        limit = format_of(largest).square_limit
        return cls(largest > limit, largest < 1 / limit, largest)

    def select(self, huge: float, tiny: float, otherwise: float) -> Tensor:
        return torch.where(self.huge, huge, choose(self.tiny, tiny, otherwise, self.largest))

    def scale(self, power: float = 1) -> Tensor:
        """The factor that brings the values into range, raised to ``power``."""
        shift = format_of(self.largest).square_shift * power
        return self.select(2.0**-shift, 2.0**shift, 1.0)


def expm1_given_exp(x: Tensor, exp_x: Tensor) -> Tensor:
    """e^x - 1 = tanh(x/2) (e^x + 1).

    ``torch.expm1`` is avoided because the ONNX exporter, and Inductor's CPU backend in torch 2.13
    and older, turn it into ``exp(x) - 1``.
    """
    size = x.abs()
    small = torch.where(size < format_of(x).eps / 2, x, torch.tanh(0.5 * x) * (exp_x + 1))
    return torch.where(size < 0.7, small, exp_x - 1)


def one_minus_cos(cos: Tensor, sin: Tensor) -> Tensor:
    """1 - cos, as sin² / (1 + cos) where the difference would cancel."""
    return torch.where(cos > 0.5, sin * sin / (1 + cos), 1 - cos)


def times_constant(x: Tensor, constant: Pieces) -> tuple[Tensor, Tensor]:
    """``x * constant`` to about twice the working precision, as a head and a tail.

    This is Dekker's product (1971), with both factors cut in halves whose products are exact. The
    tail is zero beyond 1/eps², where it would not even settle the head's units.
    """
    digits, eps = format_of(x).digits, format_of(x).eps
    upper, middle, lower = constant[x.dtype]
    # Veltkamp's split, arranged so that its only product is exact and may be contracted.
    shifted = x * 2.0 ** ((digits + 1) // 2)
    high = (shifted + x) - shifted
    low = x - high
    leading = high * upper
    cross = high * middle
    other_cross = low * upper
    head = leading + (cross + other_cross)
    tail = ((leading - head) + cross) + other_cross + (low * middle + x * lower)
    splittable = x.abs() < eps**-2
    rounded = x * (upper + middle + lower)
    return torch.where(splittable, head, rounded), torch.where(splittable, tail, 0.0)
