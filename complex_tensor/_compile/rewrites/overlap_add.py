"""Overlap-add, in ``istft`` and the gradient of ``stft``, as a sum of shifted frames.

Inductor's own form adds each sample to its place atomically, after a pass that writes zeros. This
one fuses with its neighbours, and gives the same bits in every run.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Graph, Node

from complex_tensor._compat.graphs import known_to_be, value_of
from complex_tensor._compile.editing import replace
from complex_tensor._compile.rewrites._fourier_links import is_zeros

aten = torch.ops.aten

_MOST_OVERLAPS = 16
_FLATTENING = (aten.view.default, aten._unsafe_view.default, aten.clone.default)


def rewrite(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=aten.index_put.default):
        arguments: Any = (*node.args, False)
        base, (*leading, index), values, accumulates = arguments[:4]
        result = value_of(node)
        is_last_dim = len(leading) == result.dim() - 1 and not any(leading)
        if not (accumulates and is_last_dim and is_zeros(base) and result.is_floating_point()):
            continue
        frames, shape = _frames_indexed_by(index), value_of(values).shape
        if (
            frames
            and len(shape) == result.dim()
            and known_to_be(shape[-1], value_of(index).numel())
        ):
            replace(node, _overlap_add, values, base, *frames)


def _frames_indexed_by(index: Node) -> tuple[int, int] | None:
    """The size and hop, if ``index`` is ``arange(n).unfold(0, size, hop).flatten()``."""
    if value_of(index).dim() != 1:
        return None
    frames: Any = index
    while frames.target in _FLATTENING:
        frames = frames.args[0]
    if frames.target is not aten.unfold.default:
        return None
    counting, _, size, hop = frames.args
    counts_from_zero = counting.target is torch.ops.prims.iota.default and (
        (counting.kwargs["start"], counting.kwargs["step"]) == (0, 1)
    )
    is_literal = type(size) is int and type(hop) is int
    return (
        (size, hop)
        if counts_from_zero and is_literal and 1 < size <= _MOST_OVERLAPS * hop
        else None
    )


def _overlap_add(values: Tensor, zeros: Tensor, size: int, hop: int) -> Tensor:
    overlaps = -(-size // hop)
    frames = F.pad(values.unflatten(-1, (-1, size)), (0, overlaps * hop - size))
    shifted = (
        F.pad(piece, (0, 0, k, overlaps - 1 - k)) for k, piece in enumerate(frames.split(hop, -1))
    )
    signal = sum(shifted, next(shifted)).flatten(-2)
    return F.pad(signal, (0, zeros.shape[-1] - signal.shape[-1])).expand(zeros.shape)
