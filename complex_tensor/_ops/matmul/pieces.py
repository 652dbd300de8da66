"""Large float32 products on bfloat16 tensor cores, with less error than float32 arithmetic has.

A float32 value is three bfloat16 pieces, ``h + m + l``. Of the nine products of pieces, six reach
float32's last bit: the "bf16x6" of Henry, Tang and Heinecke (arXiv 1904.06376). Five do here. The
other operand is cut as ``H + M + T``, where T is a 32nd of ``M + T``, so that ``32 m T`` stands for
``m (M + T)``:

    h H  +  (h M + m H)  +  (l H + (h + 32 m) T)

That leaves each term a relative error of 2e-7, of either sign, which a long sum does not increase.
With the pieces side by side as ``h, m, l, h + 32 m`` and ``M, H, T``, each bracket is one matrix
product of two slices. The small pieces are scaled up, to keep them from underflowing.
"""

import functools

import torch
from torch import Tensor

from complex_tensor._kernels.paths import note_path
from complex_tensor._kernels.runtime import Launch, can_launch, forbid_replay, shared_memory
from complex_tensor._ops.contraction.choice import has_fast_cores
from complex_tensor._ops.matmul.limits import sums_into_float32
from complex_tensor._ops.matmul.real_forms import expand, join_copy
from complex_tensor._parts.layout import Split

_TILE, _TILE_DEPTH = 128, 64
MOST_ROWS = 16384
"""Pieces take twice the memory of their values, so a tall operand is cut a block at a time."""


def pays_off(a: Tensor, b: Tensor) -> bool:
    """Whether pieces beat float32 arithmetic for the complex operands with these parts."""
    if a.dtype != torch.float32 or not a.is_cuda or a.dim() != 3 or not can_launch(a, b):
        return False
    (_, rows, depth), columns = a.shape, b.shape[2]
    is_large = (
        min(rows, columns) >= 512
        # In a shallower product, float32 arithmetic has the smaller error.
        and depth >= 512
        and rows * columns >= 2**21
        and rows * depth * columns >= 2**32
        # Rows that are not whole 16-byte words would get slow matrix kernels.
        and depth % 4 == columns % 4 == 0
    )
    if not (is_large and has_fast_cores(a.device)):
        return False
    forbid_replay()
    is_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
    return not is_tf32 and sums_into_float32(torch.bfloat16, a.device)


def product_by_pieces(a: Split, b: Split, planar: bool) -> Tensor:
    """The parts of ``a @ b``, for float32 matrices."""
    note_path("pieces")
    (_, rows, depth), columns = a.parts.shape, b.parts.shape[2]
    shape = (2 * rows, columns) if planar else (rows, 2 * columns)
    out = a.parts.new_empty(shape)
    if planar:
        left = expand(a, b.conj, pairs=True, planar=True, in_pieces=True)
        _multiply(out, left, join_copy(b.parts.mT, pairs=True, in_pieces=True), 2 * depth, planar)
        return out.view(2, rows, columns)
    right = expand(b._replace(parts=b.parts.mT), a.conj, pairs=True, planar=False, in_pieces=True)
    for block, target in zip(a.parts.split(MOST_ROWS, 1), out.split(MOST_ROWS), strict=True):
        _multiply(target, join_copy(block, pairs=True, in_pieces=True), right, 2 * depth, planar)
    return out.view(rows, columns, 2).movedim(-1, 0)


def _multiply(out: Tensor, left: Tensor, right: Tensor, depth: int, planar: bool) -> None:
    """For a ``planar`` result the right operand has the four pieces, and otherwise the left."""

    def slices(joined: int, expanded: int, count: int) -> list[Tensor]:
        firsts = (expanded, joined) if planar else (joined, expanded)
        pairs = zip((left, right), firsts, strict=True)
        return [x.narrow(1, first * depth, count * depth) for x, first in pairs]

    _accumulate(out, 0, 2.0**-11, *slices(2, 1, 2))
    _accumulate(out, 1, 2.0**-8, *slices(0, 0, 2))
    leading = slices(0, 1, 1)
    strides = (left.stride(0), right.stride(0))
    _leading_launch(out.shape, depth, strides, out.device)((*leading, out))


def _accumulate(out: Tensor, beta: float, alpha: float, left: Tensor, right: Tensor) -> None:
    if out.is_cuda:
        torch.addmm(out, left, right.T, torch.float32, beta=beta, alpha=alpha, out=out)
    else:  # Triton's interpreter; only CUDA has products of mixed dtypes.
        out.addmm_(left.float(), right.T.float(), beta=beta, alpha=alpha)


@functools.lru_cache(maxsize=1024)
def _leading_launch(
    shape: tuple[int, int], depth: int, strides: tuple[int, int], device: torch.device
) -> Launch:
    from complex_tensor._ops.matmul.triton_kernels import add_leading  # Imports Triton.

    tiles = -(-shape[0] // _TILE) * -(-shape[1] // _TILE)
    stages = min(4, shared_memory(device) // (4 * _TILE * _TILE_DEPTH))
    words = [length // 8 for length in (depth, *strides)]
    fixed = (*shape, *words, _TILE, _TILE_DEPTH, depth % _TILE_DEPTH == 0)
    return Launch(add_leading, device, (tiles,), fixed, num_warps=8, num_stages=stages)
