"""The aten ops that a generated kernel can do, by the name of their overload packet.

An op is either a Triton expression, or is rewritten into ops that are.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_LIBDEVICE_UNARY = (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "erf", "erfc", "erfinv"),
    *("exp", "exp2", "expm1", "lgamma", "log", "log10", "log1p", "log2", "sin", "sinh", "tan"),
    *("tanh", "ceil", "floor", "trunc"),
)
_LIBDEVICE_BINARY = ("atan2", "copysign", "fmod", "hypot", "nextafter", "pow")

_ANY_NUMBER = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "abs": "tl.abs({0})",
    # Triton's unary minus is 0 - x, which loses -0.0.
    "neg": "{0} * -1",
}
FLOAT_EXPRESSIONS = {
    **_ANY_NUMBER,
    **{name: f"libdevice.{name}({{0}})" for name in _LIBDEVICE_UNARY},
    **{name: f"libdevice.{name}({{0}}, {{1}})" for name in _LIBDEVICE_BINARY},
    # Triton's own division and square root are approximate in float32.
    "div": "libdevice.div_rn({0}, {1})",
    "sqrt": "libdevice.sqrt_rn({0})",
    "round": "libdevice.rint({0})",
    "maximum": "tl.maximum({0}, {1}, tl.PropagateNan.ALL)",
    "minimum": "tl.minimum({0}, {1}, tl.PropagateNan.ALL)",
}
BOOL_EXPRESSIONS = {
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "bitwise_not": "{0} ^ tl.full((), 1, tl.int1)",
    "add": "{0} | {1}",
    "maximum": "{0} | {1}",
    "mul": "{0} & {1}",
    "minimum": "{0} & {1}",
}
INT_EXPRESSIONS = {
    **BOOL_EXPRESSIONS,
    **_ANY_NUMBER,
    "neg": "-{0}",
    "bitwise_not": "~{0}",
    "maximum": "tl.maximum({0}, {1})",
    "minimum": "tl.minimum({0}, {1})",
}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
SHIFTS = {
    "bitwise_left_shift": "<<",
    "__lshift__": "<<",
    "bitwise_right_shift": ">>",
    "__rshift__": ">>",
}
COPIES = {"_to_copy", "alias", "clone", "detach", "expand", "lift_fresh", "lift_fresh_copy"}
"""Ops whose result is their first argument, in the result's dtype."""
FILLS = {
    *("full", "full_like", "new_full", "scalar_tensor", "ones", "ones_like", "new_ones"),
    *("zeros", "zeros_like", "new_zeros"),
}

_INTEGER_OF_SIZE = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def _like(x: Any, other: Tensor) -> Tensor:
    return x if isinstance(x, Tensor) else torch.full_like(other, x)


def _truth(x: Tensor) -> Tensor:
    return x.to(torch.bool)


def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    # Selections keep a NaN in x and the sign of its zero, as torch's kernels do.
    if min is not None:
        x = torch.where((x < min) | _like(min, x).isnan(), min, x)
    if max is not None:
        x = torch.where((x > max) | _like(max, x).isnan(), max, x)
    return x


def _pow(x: Any, exponent: Any) -> Any:
    if isinstance(exponent, Tensor):
        return NotImplemented
    if exponent in (1, 2, 3):
        return math.prod([x] * (int(exponent) - 1), start=x)
    if exponent in (-1, -2):
        return 1 / _pow(x, -exponent)
    return x.sqrt() if exponent == 0.5 else x.rsqrt() if exponent == -0.5 else NotImplemented


def _div(x: Tensor, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None or not x.is_floating_point():
        return NotImplemented
    if rounding_mode == "trunc":
        return (x / y).trunc()
    # As Python's float division: x - fmod(x, y) is a multiple of y, so the quotient is near whole.
    y = _like(y, x)
    rest = torch.fmod(x, y)
    quotient = (x - rest) / y
    quotient = torch.where((rest != 0) & ((y < 0) != (rest < 0)), quotient - 1, quotient)
    whole = quotient.floor()
    whole = torch.where(quotient - whole > 0.5, whole + 1, whole)
    return torch.where(y == 0, x / y, torch.where(quotient == 0, quotient.copysign(x / y), whole))


def _remainder(x: Any, y: Any) -> Tensor:
    x, y = _like(x, y), _like(y, x)
    rest = torch.fmod(x, y)
    return torch.where((rest != 0) & ((y < 0) != (rest < 0)), rest + y, rest)


def _nan_to_num(x: Tensor, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Any:
    if not x.is_floating_point():
        return x
    largest = torch.finfo(x.dtype).max
    result = torch.where(x == math.inf, largest if posinf is None else posinf, x)
    result = torch.where(x == -math.inf, -largest if neginf is None else neginf, result)
    return torch.where(x.isnan(), 0.0 if nan is None else nan, result)


def _frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    info = torch.finfo(x.dtype)
    digits, bias = -round(math.log2(info.eps)), 1 - round(math.log2(info.tiny))
    subnormal = x.abs() < info.tiny
    bits = torch.where(subnormal, x * 2.0**digits, x).view(_INTEGER_OF_SIZE[x.element_size()])
    field = (bits >> digits) & (2 * bias + 1)
    mantissa = (bits ^ ((field ^ (bias - 1)) << digits)).view(x.dtype)
    exponent = torch.where(subnormal, field - digits, field) - (bias - 1)
    ordinary = x.isfinite() & (x != 0)
    return torch.where(ordinary, mantissa, x), torch.where(ordinary, exponent, 0)


def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))).tanh())
    return x * 0.5 * (1 + (x * math.sqrt(0.5)).erf())


def _lerp(start: Tensor, end: Tensor, weight: Any) -> Tensor:
    weight, span = _like(weight, start), end - start
    return torch.where(weight.abs() < 0.5, start + weight * span, end - span * (1 - weight))


def _logaddexp(x: Tensor, y: Tensor) -> Tensor:
    total = torch.maximum(x, y) + (-(x - y).abs()).exp().log1p()
    return torch.where(x.isinf() & (x == y), x, total)


def _xlogy(x: Any, y: Any) -> Tensor:
    x, y = _like(x, y), _like(y, x)
    return torch.where((x == 0) & ~y.isnan(), 0.0, x * y.log())


def _sign(x: Tensor) -> Tensor:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _signbit(x: Tensor) -> Tensor:
    return (x.view(_INTEGER_OF_SIZE[x.element_size()]) if x.is_floating_point() else x) < 0


REWRITES: dict[str, Callable[..., Any]] = {
    "add": lambda x, y, alpha=1: NotImplemented if alpha == 1 else x + y * alpha,
    "sub": lambda x, y, alpha=1: NotImplemented if alpha == 1 else x - y * alpha,
    "rsub": lambda x, y, alpha=1: torch.sub(_like(y, x), x, alpha=alpha),
    "addcmul": lambda x, y, z, value=1: x + value * y * z,
    "addcdiv": lambda x, y, z, value=1: x + value * (y / z),
    "div": _div,
    "floor_divide": lambda x, y: _div(x, y, "floor"),
    "remainder": _remainder,
    "reciprocal": lambda x: torch.ones_like(x) / x,
    "rsqrt": lambda x: 1 / x.sqrt(),
    "pow": _pow,
    "frac": lambda x: x - x.trunc(),
    "frexp": _frexp,
    "lerp": _lerp,
    "logaddexp": _logaddexp,
    "xlogy": _xlogy,
    "sinc": lambda x: torch.where(x == 0, 1.0, (math.pi * x).sin() / (math.pi * x)),
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "angle": lambda x: torch.where(x < 0, math.pi, torch.where(x.isnan(), x, 0.0)),
    "sign": _sign,
    "sgn": _sign,
    "signbit": _signbit,
    "isnan": lambda x: x != x,
    "isinf": lambda x: x.abs() == math.inf,
    "isposinf": lambda x: x == math.inf,
    "isneginf": lambda x: x == -math.inf,
    "nan_to_num": _nan_to_num,
    "clamp": _clamp,
    "clamp_min": lambda x, min: _clamp(x, min=min),
    "clamp_max": lambda x, max: _clamp(x, max=max),
    "fmax": lambda x, y: torch.where(x.isnan() | (y > x), y, x),
    "fmin": lambda x, y: torch.where(x.isnan() | (y < x), y, x),
    "masked_fill": lambda x, mask, value: torch.where(mask, value, x),
    "logical_and": lambda x, y: _truth(x) & _truth(y),
    "logical_or": lambda x, y: _truth(x) | _truth(y),
    "logical_xor": lambda x, y: _truth(x) ^ _truth(y),
    "logical_not": lambda x: ~_truth(x),
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
    "silu": lambda x: x / (1 + (-x).exp()),
    "mish": lambda x: x * x.exp().log1p().tanh(),
    "gelu": _gelu,
    "relu": lambda x: _clamp(x, min=0),
    "hardtanh": lambda x, min_val=-1, max_val=1: _clamp(x, min_val, max_val),
    "leaky_relu": lambda x, negative_slope=0.01: torch.where(x > 0, x, x * negative_slope),
    "elu": lambda x, alpha=1, scale=1, input_scale=1: torch.where(
        x > 0, x * scale, (x * input_scale).expm1() * (alpha * scale)
    ),
    "softplus": lambda x, beta=1, threshold=20: torch.where(
        x * beta > threshold, x, (x * beta).exp().log1p() / beta
    ),
}
"""Each gets the op's arguments, and may return ``NotImplemented`` to leave it to an expression."""
