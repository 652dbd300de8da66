"""Transforms that keep only the lowest modes, and their inverses. ``complex_tensor.fft`` has them.

Of ``m`` modes along a dim, the first ``(m + 1) // 2`` and the last ``m // 2`` of the whole
transform are kept, in that order. Along the halved dim of a real signal they are the first ``m``.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._core.conversions import repack, to_native
from complex_tensor._core.operands import form_of, wrap_dims
from complex_tensor._core.tensor import ComplexTensor
from complex_tensor._fused.entry import public
from complex_tensor._ops.modes.transform import Axis, partial_transform, with_methods
from complex_tensor._parts.dtypes import widened

Sizes = int | Sequence[int]


@public
def truncated_fft(
    x: Tensor, modes: Sizes, dim: Sizes | None = None, norm: str = "backward"
) -> Tensor:
    """The lowest ``modes`` of ``fftn(x)`` along ``dim``, which by default is the last dims."""
    return _truncated(x, "modes", modes, dim, norm, forward=True, is_real=False)


@public
def truncated_rfft(
    x: Tensor, modes: Sizes, dim: Sizes | None = None, norm: str = "backward"
) -> Tensor:
    """The lowest ``modes`` of ``rfftn(x)`` along ``dim``, which by default is the last dims."""
    return _truncated(x, "modes", modes, dim, norm, forward=True, is_real=True)


@public
def truncated_ifft(
    x: Tensor, size: Sizes, dim: Sizes | None = None, norm: str = "backward"
) -> Tensor:
    """``ifftn`` to ``size``, of the spectrum that is zero but for the lowest modes ``x``."""
    return _truncated(x, "size", size, dim, norm, forward=False, is_real=False)


@public
def truncated_irfft(
    x: Tensor, size: Sizes, dim: Sizes | None = None, norm: str = "backward"
) -> Tensor:
    """``irfftn`` to ``size``, of the spectrum that is zero but for the lowest modes ``x``."""
    return _truncated(x, "size", size, dim, norm, forward=False, is_real=True)


def _truncated(
    x: Tensor, name: str, sizes: Any, dim: Any, norm: str, forward: bool, is_real: bool
) -> Tensor:
    if not isinstance(x, Tensor) or not (x.is_floating_point() or x.is_complex()):
        raise TypeError(
            f"x must be a floating or complex tensor, not {getattr(x, 'dtype', type(x))}"
        )
    if is_real and forward and x.is_complex():
        raise TypeError(f"x must be real, not {x.dtype}; use truncated_fft")
    power = scale_power(norm, forward)
    sizes = as_integers(name, sizes)
    dims = range(-len(sizes), 0) if dim is None else as_integers("dim", dim)
    if not 0 < len(dims) == len(sizes) <= x.dim():
        raise ValueError(f"{name}={sizes} must have an entry for each dim, of x {tuple(x.shape)}")
    axes = []
    for d, other in zip(dims := wrap_dims(dims, x.dim()), sizes, strict=True):
        length, modes = (int(x.shape[d]), other) if forward else (other, int(x.shape[d]))
        is_half = is_real and d == dims[-1]
        if length < 1 or not 0 < modes <= (length // 2 + 1 if is_half else length):
            raise ValueError(
                f"{name}={sizes} asks for {modes} modes of {length} points, for x {tuple(x.shape)}"
            )
        negative = 0 if is_half else modes // 2
        low = tuple(filter(None, (range(modes - negative), range(length - negative, length))))
        whole = (range(length),)
        axis = Axis(d, length, whole, low) if forward else Axis(d, length, low, whole)
        axes.append(axis._replace(half="kept" if forward else "given") if is_half else axis)
    scale, form = math.prod(axis.length for axis in axes) ** -power, form_of((x,))
    if not (forward or x.is_complex()):
        x = torch.complex(*(part.to(widened(x.dtype)) for part in (x, torch.zeros_like(x))))
    if x.is_complex() and not (form.subclass or forward):
        x = ComplexTensor.from_interleaved(x)  # whose rule for `irfft` is right on CUDA
    y = partial_transform(x, with_methods(axes, x.shape), forward, scale)
    if not y.is_complex():
        return y.to(form.dtype)
    if form.planar or form.dtype != widened(form.dtype):
        return repack(y, form.planar, form.dtype)
    return y if form.subclass else to_native(y)


def scale_power(norm: str, forward: bool) -> float:
    """A transform of ``n`` points is divided by ``n`` to this power."""
    if norm not in ("backward", "ortho", "forward"):
        raise ValueError(f'norm must be "backward", "ortho" or "forward", not {norm!r}')
    return 0.5 if norm == "ortho" else float((norm == "forward") == forward)


def as_integers(name: str, given: Any) -> list[int]:
    try:
        return [operator.index(n) for n in (given if isinstance(given, Sequence) else [given])]
    except TypeError:
        raise TypeError(f"{name} must be an integer or a sequence of them, not {given!r}") from None
