"""Complex operands written as real matrices, so that one real product gives the complex one.

With ``x = a + ib`` and ``y = c + id``, the row ``(a, b)`` times the rows ``(c, -d)`` and ``(d, c)``
gives both parts of ``xy``. So one operand is *joined*: its parts share the contracted dim, which is
often a view. The other is *expanded* to twice the rows. Conjugates only change signs in the
expanded one. Along the contracted dim, the parts come in ``pairs``, or as two halves.

Operands here are parts of shape ``(2, [batch,] rows, depth)``, contracted over ``depth``.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from complex_tensor._kernels.runtime import Launch, can_launch
from complex_tensor._parts.layout import Split

_TILE = 64


def join_view(parts: Tensor, pairs: bool) -> Tensor:
    """``(..., rows, 2 * depth)``: a view if the strides allow it, else a copy."""
    return parts.movedim(0, -1 if pairs else -2).flatten(-2)


def join_copy(parts: Tensor, pairs: bool, in_pieces: bool = False) -> Tensor:
    """``(..., rows, 2 * depth)`` in new memory. For ``in_pieces`` see ``pieces``."""
    if can_launch(parts):
        return _arrange(parts, pairs, 4 * in_pieces, False, False, False, False)
    re, im = parts.unbind()
    return _join(re, im, pairs)


def expand(
    y: Split, other_conj: bool, pairs: bool, planar: bool, in_pieces: bool = False
) -> Tensor:
    """``(..., 2 * rows, 2 * depth)``, whose rows give the product's parts in the given layout.

    ``other_conj`` says whether the joined operand stands for its conjugate.
    """
    if can_launch(y.parts):
        return _arrange(y.parts, pairs, 3 * in_pieces, True, planar, y.conj, other_conj)
    c, d = y.parts.unbind()
    minus_d = -d if y.conj or not other_conj else d
    for_re = _join(c, minus_d if y.conj == other_conj else d, pairs)
    for_im = _join(minus_d if y.conj else d, -c if other_conj else c, pairs)
    if planar:
        return torch.cat((for_re, for_im), -2)
    return torch.stack((for_re, for_im), -2).flatten(-3, -2)


def _join(first: Tensor, second: Tensor, pairs: bool) -> Tensor:
    if pairs:
        return torch.stack((first, second), -1).flatten(-2)
    return torch.cat((first, second), -1)


def _arrange(parts: Tensor, *options: Any) -> Tensor:
    launch, shape, dtype = _plan(parts.shape, parts.stride(), parts.dtype, parts.device, *options)
    out = parts.new_empty(shape, dtype=dtype)
    if launch.grid[0]:
        launch((parts, out))
    return out


@functools.lru_cache(maxsize=1024)
def _plan(
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device,
    pairs: bool,
    pieces: int,
    expanded: bool,
    planar: bool,
    conj: bool,
    other_conj: bool,
) -> tuple[Launch, tuple[int, ...], torch.dtype]:
    from complex_tensor._ops.matmul.triton_kernels import arrange  # Imports Triton.

    _, *batch, rows, depth = shape
    s_part, *s_batch, s_row, s_k = strides
    height, width = 2 * rows if expanded else rows, 2 * depth * max(pieces, 1)
    d_row, d_side = (2 * width, width) if expanded and not planar else (width, rows * width)
    paired = "" if s_part != 1 else "depth" if s_k == 2 else "rows" if s_row == 2 else ""
    tiles = (batch[0] if batch else 1) * -(-rows // _TILE) * -(-depth // _TILE)
    fixed = (
        *(rows, depth, s_part, s_batch[0] if batch else 0, s_row, s_k),
        *(height * width, d_row, d_side, paired, pairs, expanded, conj, other_conj, pieces),
    )
    launch = Launch(arrange, device, (tiles,), fixed, num_warps=8)
    return launch, (*batch, height, width), torch.bfloat16 if pieces else dtype
