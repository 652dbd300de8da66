"""Fourier transforms with the work around them, in as few passes over memory as it allows.

Each function takes real tensors, native complex ones and ``ComplexTensor``s, of any floating
dtype. Arithmetic is in float32 at least, and the result is rounded once.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Literal

from torch import Tensor

from complex_tensor._core.operands import Form, form_of, wrap_dims
from complex_tensor._fused.entry import public
from complex_tensor._ops.fft.op import FourierChain
from complex_tensor._ops.fft.steps import FromReal, Multiply, Resize, Roll, Step, Transform, to_real
from complex_tensor._ops.fft.tiling import is_smooth
from complex_tensor._ops.modes.truncated import (
    as_integers,
    scale_power,
    truncated_fft,
    truncated_ifft,
    truncated_irfft,
    truncated_rfft,
)
from complex_tensor._parts.dtypes import widened
from complex_tensor.diffusion._checks import check_tensor, shape_error

__all__ = [
    "apply_filter",
    "centered_fft",
    "centered_ifft",
    "convolve",
    "truncated_fft",
    "truncated_ifft",
    "truncated_irfft",
    "truncated_rfft",
]

Dims = int | Sequence[int]
Norm = Literal["backward", "ortho", "forward"]


@public
def convolve(
    x: Tensor,
    kernel: Tensor,
    dim: Dims = -1,
    mode: Literal["full", "same", "valid", "causal"] = "full",
) -> Tensor:
    """The linear convolution ``y[t] = Σ_s kernel[s] · x[t − s]`` along each of ``dim``.

    ``dim`` names dims of ``x``. The tensors are aligned at their last dims, and broadcast in the
    others. For lengths ``n`` of ``x`` and ``k`` of ``kernel``, "full" keeps all ``n + k − 1``
    values, "same" the middle ``n``, "causal" the first ``n``, and "valid" the ``n − k + 1`` that
    read no padding.
    """
    dims = _dims_of(x, dim)
    check_tensor("kernel", kernel, x)
    if kernel.dim() < -min(dims) or not kernel.numel():
        raise shape_error("kernel", kernel, f"have elements along dim={dim}", "x", x)
    _check_broadcasts("kernel", kernel, x, dict.fromkeys(dims))
    if mode not in ("full", "same", "valid", "causal"):
        raise ValueError(f'mode must be "full", "same", "valid" or "causal", not {mode!r}')
    lengths, crops = {}, []
    for d in dims:
        n, k = int(x.shape[d]), int(kernel.shape[d])
        if mode == "valid" and k > n:
            raise shape_error("kernel", kernel, 'be no longer than x in mode "valid"', "x", x)
        start = {"same": (k - 1) // 2, "valid": k - 1}.get(mode, 0)
        stop = start + {"full": n + k - 1, "valid": n - k + 1}.get(mode, n)
        # What wraps around lands before `start`.
        lengths[d] = _quick_length(max(n + k - 1 - start, stop, k))
        crops.append(Resize(d, lengths[d], start, stop))
    form, is_real = form_of((x, kernel)), not (x.is_complex() or kernel.is_complex())
    there, back = _there_and_back(lengths, is_real)
    wide = form._replace(dtype=widened(form.dtype))
    response = FourierChain((*_pads(kernel, lengths), *there), result=wide)(kernel)
    steps = (*_pads(x, lengths), *there, Multiply(0), *back, *crops)
    return FourierChain(steps, 1 / math.prod(lengths.values()), result=form)(x, response)


@public
def apply_filter(
    x: Tensor, response: Tensor, dim: Dims = -1, *, size: Dims | None = None, onesided: bool = False
) -> Tensor:
    """``ifftn(fftn(x, size, dim) * response, size, dim)``, cropped to the lengths of ``x``.

    ``size`` pads ``x`` with zeros. ``onesided=True`` uses ``rfftn`` and ``irfftn``: ``x`` and the
    result are real, and ``response`` has ``size // 2 + 1`` bins along the last of ``dim``. The
    result has the (part) dtype of ``x``.
    """
    dims = _dims_of(x, dim)
    check_tensor("response", response, x, integers=True)
    if onesided and x.is_complex():
        raise TypeError(f"x must be real when onesided is true, not {x.dtype}")
    own = [int(x.shape[d]) for d in dims]
    sizes = own if size is None else as_integers("size", size)
    if len(sizes) != len(dims) or any(map(operator.lt, sizes, own)):
        raise ValueError(f"size must give a length for each dim, at least {own}, not {size}")
    lengths = dict(zip(dims, sizes, strict=True))
    there, back = _there_and_back(lengths, onesided)
    _check_broadcasts("response", response, x, {step.dim: step.new_size for step in there})
    pads = _pads(x, lengths)
    steps = (*pads, *there, Multiply(0), *back, *(pad.adjoint()[0] for pad in pads))
    form = form_of((x, response), form_of((x,)).dtype)
    if not (response.is_floating_point() or response.is_complex()):
        response = response.to(widened(form.dtype))
    return FourierChain(steps, 1 / math.prod(sizes), result=_holding(form, onesided))(x, response)


@public
def centered_fft(x: Tensor, dim: Dims = -1, norm: Norm = "ortho") -> Tensor:
    """``fftshift(fftn(ifftshift(x)))`` along ``dim``: the origin is at ``n // 2`` on both sides."""
    return _centered(x, dim, norm, True)


@public
def centered_ifft(x: Tensor, dim: Dims = -1, norm: Norm = "ortho") -> Tensor:
    """``fftshift(ifftn(ifftshift(x)))`` along ``dim``, which undoes ``centered_fft``."""
    return _centered(x, dim, norm, False)


def _centered(x: Tensor, dim: Dims, norm: str, forward: bool) -> Tensor:
    lengths = {d: int(x.shape[d]) for d in _dims_of(x, dim)}
    power = scale_power(norm, forward)
    steps = (
        *(Roll(d, n, -(n // 2)) for d, n in lengths.items()),
        *(Transform(d, n, forward) for d, n in lengths.items()),
        *(Roll(d, n, n // 2) for d, n in lengths.items()),
    )
    form = _holding(form_of((x,)), False)
    return FourierChain(steps, math.prod(lengths.values()) ** -power, result=form)(x)


def _holding(form: Form, is_real: bool) -> Form:
    """Only a ``ComplexTensor`` can hold 16-bit parts on every device."""
    return form if is_real or form.dtype == widened(form.dtype) else form._replace(subclass=True)


def _dims_of(x: Tensor, dim: Dims) -> list[int]:
    """The dims, counted from the end."""
    check_tensor("x", x)
    dims = [d - x.dim() for d in wrap_dims(as_integers("dim", dim), x.dim())]
    if not (dims and x.dim() and x.numel()):
        raise ValueError(
            f"dim={dim} must name dims of a tensor with elements, but x has shape {tuple(x.shape)}"
        )
    return dims


def _check_broadcasts(name: str, other: Tensor, x: Tensor, bins: dict[int, int | None]) -> None:
    """``bins`` has the spectrum's size in each transformed dim, or None where any size will do."""
    for d in range(-min(x.dim(), other.dim()), 0):
        size = bins.get(d, None if x.shape[d] == 1 else x.shape[d])
        if size is not None and other.shape[d] != 1 and other.shape[d] != size:
            raise shape_error(name, other, f"have size 1 or {size} in dim {d}", "x", x)


def _quick_length(least: int) -> int:
    """Lengths with many factors of two are the quickest, so it adds as much as a quarter."""
    step = max(2 ** (least.bit_length() - 3), 2) if least > 4 else 2
    return next(filter(is_smooth, itertools.count(-(-least // step) * step, step)))


def _pads(x: Tensor, lengths: dict[int, int]) -> list[Step]:
    return [Resize(d, int(x.shape[d]), 0, n) for d, n in lengths.items() if n != x.shape[d]]


def _there_and_back(lengths: dict[int, int], is_real: bool) -> tuple[list[Transform], ...]:
    there = [Transform(d, n, True) for d, n in reversed(lengths.items())]
    back = [Transform(d, n, False) for d, n in lengths.items()]
    if is_real:
        dim, length = there[0].dim, there[0].size
        there[0], back[-1] = FromReal(dim, length), to_real(dim, length)
    return there, back
