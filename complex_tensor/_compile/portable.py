"""Stand-ins, in exported graphs, for the real ops of our formulas that ONNX lacks or gets wrong."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.graphs import Decompositions

aten = torch.ops.aten


def _signbit(x: Tensor) -> Tensor:
    return (x < 0) | (x.reciprocal() < 0)  # the reciprocal finds -0


def _copysign(magnitude: Tensor, sign: Tensor) -> Tensor:
    return magnitude.abs() * (1 - 2 * _signbit(sign).to(magnitude.dtype))


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    """ONNX's own gives -π on the negative real axis."""
    height, width = y.abs(), x.abs()
    slope = torch.where(height == width, height.sign(), height / width)  # 0/0 and ∞/∞ too
    angle = slope.atan()
    return _copysign(torch.where(_signbit(x), math.pi - angle, angle), y)


def _log1p(x: Tensor) -> Tensor:
    """Kahan's formula, in which the rounding error of 1 + x cancels."""
    total = 1 + x
    return torch.where((total == 1) | (x == math.inf), x, total.log() * (x / (total - 1)))


def _hypot(x: Tensor, y: Tensor) -> Tensor:
    x, y = x.abs(), y.abs()
    large, small = torch.maximum(x, y), torch.minimum(x, y)
    ratio = small / large
    scaled = torch.where(large == 0, large, large * (1 + ratio * ratio).sqrt())
    return torch.where(x.isinf() | y.isinf(), math.inf, scaled)


def _overlap_add(frames: Tensor, shape: list[Any], dim: int, size: int, step: int) -> Any:
    """``unfold_backward``, which ``istft`` calls. Torch's has int32 indices, which ONNX refuses."""
    if not shape or frames.is_complex():
        return NotImplemented
    dim %= len(shape)
    starts = torch.arange(frames.shape[dim], device=frames.device) * step
    places = (starts[:, None] + torch.arange(size, device=frames.device)).flatten()
    values = frames.movedim(dim, -2).flatten(-2)
    blank = frames.new_zeros((*values.shape[:-1], shape[dim]))
    return blank.scatter_add(-1, places.expand(values.shape), values).movedim(-1, dim).contiguous()


def _roll(x: Tensor, shifts: Sequence[Any], dims: Sequence[int] = ()) -> Any:
    """ONNX's exporter takes only fixed shifts, which ``fftshift`` of a dynamic length lacks."""
    if not dims or all(isinstance(shift, int) for shift in shifts):
        return NotImplemented
    for shift, dim in zip(shifts, dims, strict=True):
        places = torch.arange(x.shape[dim], device=x.device) - shift
        x = x.index_select(dim, places % places.new_ones(()).mul(x.shape[dim]))
    return x


def _half_turn(sign: int, x: Tensor, dim: Sequence[int] | None = None) -> Tensor:
    """``fftshift`` or its inverse, which export would keep whole, with the roll unseen."""
    dims = list(range(x.dim()) if dim is None else dim)
    return x.roll([sign * (x.shape[d] // 2) for d in dims], dims)


def _for_floats(function: Callable[..., Tensor]) -> Callable[..., Any]:
    """A module's own calls, which may promote their operands, stay as they are."""

    def decompose(*operands: Any) -> Any:
        dtypes = {getattr(x, "dtype", None) for x in operands}
        return (
            function(*operands) if dtypes in ({torch.float32}, {torch.float64}) else NotImplemented
        )

    return decompose


PORTABLE: Decompositions = {
    aten.atan2.default: _for_floats(_atan2),
    aten.copysign.Tensor: _for_floats(_copysign),
    aten.fft_fftshift.default: partial(_half_turn, 1),
    aten.fft_ifftshift.default: partial(_half_turn, -1),
    aten.hypot.default: _for_floats(_hypot),
    aten.log1p.default: _for_floats(_log1p),
    aten.roll.default: _roll,
    aten.unfold_backward.default: _overlap_add,
}
