"""Overlap-add, in ``istft``, ``fold`` and the gradient of ``stft``, as a sum of shifted frames.

Inductor's own form adds each sample to its place atomically, after a pass that writes zeros. This
one fuses with its neighbours, and gives the same bits in every run.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from complex_tensor._compat.graphs import known_to_be
from complex_tensor._ops.fft.steps import is_one

aten = torch.ops.aten

_MOST_OVERLAPS = 16


def _suits(frames: Tensor, size: Any, hop: Any) -> bool:
    is_literal = type(size) is int and type(hop) is int
    return frames.is_floating_point() and is_literal and 1 < size <= _MOST_OVERLAPS * hop


def _overlap_add(frames: Tensor, hop: int, length: int) -> Tensor:
    size = frames.shape[-1]
    overlaps = -(-size // hop)
    frames = F.pad(frames, (0, overlaps * hop - size))
    shifted = (
        F.pad(piece, (0, 0, k, overlaps - 1 - k)) for k, piece in enumerate(frames.split(hop, -1))
    )
    signal = sum(shifted, next(shifted)).flatten(-2)
    return F.pad(signal, (0, length - signal.shape[-1])).contiguous()


def _unfold_backward(frames: Tensor, shape: Sequence[int], dim: int, size: int, hop: int) -> Any:
    if not shape or frames.dim() != len(shape) + 1 or dim not in (-1, len(shape) - 1):
        return NotImplemented
    own = (*frames.shape[:-2], shape[-1])
    # The windows of `istft` are broadcast, for which torch 2.14 makes a scatter per sample.
    if any(is_one(ours) and not is_one(theirs) for ours, theirs in zip(own, shape, strict=True)):
        return aten.unfold_backward.default(frames, own, dim, size, hop).expand(shape).contiguous()
    if not (_suits(frames, size, hop) and known_to_be(frames.shape[-1], size)):
        return NotImplemented
    return _overlap_add(frames, hop, shape[-1])


def _fold(
    columns: Tensor,
    shape: Sequence[int],
    kernel: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Any:
    """For an image of one row or one column."""
    dim = int(is_one(shape[0]))
    is_line = is_one(shape[1 - dim]) and is_one(kernel[1 - dim])
    is_plain = all(map(is_one, dilation)) and all(known_to_be(x, 0) for x in padding)
    if not (is_line and is_plain and _suits(columns, kernel[dim], stride[dim])):
        return NotImplemented
    frames = columns.unflatten(-2, (-1, kernel[dim])).mT
    return _overlap_add(frames, stride[dim], shape[dim]).unsqueeze(-1 - dim)


DECOMPOSITIONS = {aten.unfold_backward.default: _unfold_backward, aten.col2im.default: _fold}
