"""A discrete Fourier transform between chosen entries of its input and of its output."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from complex_tensor._compat.eager import holds
from complex_tensor._compat.products import autocast_off
from complex_tensor._core.operands import form_of
from complex_tensor._core.tensor import ComplexTensor
from complex_tensor._fused.channels import as_channels, from_channels, pairs_of
from complex_tensor._kernels.constants import constant
from complex_tensor._ops.modes.op import TableProduct
from complex_tensor._parts.dtypes import widened

MOST_MODES = 64
"""Beyond this many, a product with a table does more arithmetic than memory has time for."""
_SMALL_TABLE = 2**16

Entries = tuple[range, ...]
"""The entries along a dim that a tensor holds, side by side."""


class Axis(NamedTuple):
    """``y[k] = Σ_j x[j] · exp(∓2πi·jk / length)``, for the ``given`` j and the ``kept`` k."""

    dim: int
    length: int
    given: Entries
    kept: Entries
    half: Literal["", "kept", "given"] = ""
    """Which side is half of a Hermitian spectrum, so that the other side is real."""
    is_product: bool = False
    """Whether the sum is a product with a table, and not a whole FFT."""

    @property
    def fewest(self) -> int:
        return min(count(self.given), count(self.kept))


def count(entries: Entries) -> int:
    return sum(map(len, entries))


def with_methods(axes: Sequence[Axis], shape: Sequence[int]) -> list[Axis]:
    """Choose the products: few modes, and enough rows to repay making the table."""
    fewest = {axis.dim: axis.fewest for axis in axes}
    elements = math.prod(fewest.get(dim, size) for dim, size in enumerate(shape))
    return [
        axis._replace(
            is_product=axis.fewest <= min(MOST_MODES, axis.length // 2)
            and not (axis.fewest * axis.length > _SMALL_TABLE and holds(elements < axis.fewest**2))
        )
        for axis in axes
    ]


def partial_transform(
    x: Tensor, axes: Sequence[Axis], forward: bool, scale: float, real_part: bool = False
) -> Tensor:
    """``scale`` times the transform, in at least float32. Differentiable.

    A complex result is a ``ComplexTensor`` if ``x`` is one. ``real_part`` asks for that part alone.
    """
    dtype = widened(form_of((x,)).dtype)
    ordered = sorted(axes, key=_turn)
    scaled = next((axis for axis in ordered if axis.is_product), None)
    with autocast_off():
        x = x if x.is_complex() else x.to(dtype)
        for axis in ordered:
            is_real = axis.half == "given" or (real_part and axis is ordered[-1])
            if axis.is_product:
                x = _by_product(x, axis, dtype, forward, scale if axis is scaled else 1.0, is_real)
            else:
                x = _by_fft(x, axis, dtype, forward)
                x = x.real if is_real else x
        return x * scale if scaled is None else x


def _turn(axis: Axis) -> tuple[int, int]:
    """Dims shrink first and grow last. The innermost one meets the largest tensors."""
    growth = count(axis.kept) - count(axis.given) if axis.is_product else 0
    if axis.half:
        return (-2 if axis.half == "kept" else 2), 0
    return (1, axis.dim) if growth > 0 else (-1 if growth else 0, -axis.dim)


def _by_product(
    x: Tensor, axis: Axis, dtype: torch.dtype, forward: bool, scale: float, is_real: bool
) -> Tensor:
    moved = x.movedim(axis.dim, -1)
    rows = as_channels(moved, -1, dtype) if x.is_complex() else moved
    settings = (axis._replace(dim=0), dtype, forward, scale, x.is_complex(), is_real)
    table = constant(settings, lambda: _table(*settings, rows.device), rows)
    out = TableProduct()(rows, table)
    if isinstance(x, ComplexTensor) and not is_real:
        out = from_channels(out, -1, False, dtype)
    elif not is_real:
        out = torch.view_as_complex(pairs_of(out, -1))
    return out.movedim(-1, axis.dim)


def _table(
    axis: Axis,
    dtype: torch.dtype,
    forward: bool,
    scale: float,
    takes_pairs: bool,
    is_real: bool,
    device: torch.device,
) -> Tensor:
    """The real matrix that does the axis's sum on a row of numbers, or of their parts in pairs."""
    j, k = (
        torch.cat([torch.arange(each.start, each.stop, device=device) for each in entries])
        for entries in (axis.given, axis.kept)
    )
    turns = j[:, None] * k % axis.length
    angle = turns.double() * ((-2 if forward else 2) * math.pi / axis.length)
    # Exact zeros, so that the parts that a real signal cannot have are ignored.
    cos, sin = (
        angle.cos() * scale,
        torch.where(2 * turns % axis.length == 0, 0, angle.sin() * scale),
    )
    if axis.half == "given":
        copies = torch.where(2 * j % axis.length == 0, 1, 2)[:, None]
        cos, sin = cos * copies, sin * copies
    by_part = [[cos, sin], [-sin, cos]][: 1 + takes_pairs]
    rows = [row[0] if is_real else torch.stack(row, -1).flatten(1) for row in by_part]
    return torch.stack(rows, 1).flatten(0, 1).to(dtype)


def _by_fft(x: Tensor, axis: Axis, dtype: torch.dtype, forward: bool) -> Tensor:
    dim, length = axis.dim, axis.length
    if isinstance(x, ComplexTensor):
        x = x.cast_parts(dtype)
    pieces, end = [], 0
    for entries, piece in zip(axis.given, x.split(list(map(len, axis.given)), dim), strict=True):
        if entries.start > end:
            shape = [entries.start - end if d == dim else n for d, n in enumerate(x.shape)]
            pieces.append(x.new_zeros(shape))
        pieces.append(piece)
        end = entries.stop
    x = torch.cat(pieces, dim) if len(pieces) > 1 else x
    if axis.half == "given":
        x = torch.fft.irfft(x, length, dim, "forward")
    elif forward:
        x = (torch.fft.rfft if axis.half else torch.fft.fft)(x, length, dim)
    else:
        x = torch.fft.ifft(x, length, dim, "forward")
    pieces = [x.narrow(dim, entries.start, len(entries)) for entries in axis.kept]
    # A tracer may be wrong about the strides of a transform, so no view may depend on them.
    kept = torch.cat(pieces, dim) if len(pieces) > 1 else pieces[0]
    return kept.clone(memory_format=torch.contiguous_format)
