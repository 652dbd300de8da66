"""Large float32 products on bfloat16 tensor cores, with no loss of accuracy.

A float32 value is exactly three bfloat16 pieces: ``h + m / 2⁸ + l / 2¹⁶``. Of the nine products of
pieces, three lie below float32's last bit. The other six are the "bf16x6" of Henry, Tang and
Heinecke (arXiv 1904.06376). With one operand's pieces side by side as ``h m l`` and the other's as
``l m h``, the products of each scale are one matrix product of two slices.
"""

import torch
from torch import Tensor

from complex_tensor._kernels.paths import note_path
from complex_tensor._kernels.runtime import can_launch, forbid_replay
from complex_tensor._ops.contraction.choice import has_fast_cores
from complex_tensor._ops.matmul.limits import sums_into_float32
from complex_tensor._ops.matmul.real_forms import expand, join_copy
from complex_tensor._parts.layout import Split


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
    note_path("bf16x6")
    rows, columns = a.parts.shape[1], b.parts.shape[2]
    if planar:
        left = expand(a, b.conj, pairs=True, planar=True, pieces=1)
        right = join_copy(b.parts.mT, pairs=True, pieces=-1)
        return _sum_of_pieces(left, right.T).view(2, rows, columns)
    left = join_copy(a.parts, pairs=True, pieces=1)
    right = expand(Split(b.parts.mT, b.planar, b.conj), a.conj, pairs=True, planar=False, pieces=-1)
    return _sum_of_pieces(left, right.T).view(rows, columns, 2).movedim(-1, 0)


def _sum_of_pieces(left: Tensor, right: Tensor) -> Tensor:
    depth = left.shape[1] // 3
    out = left.new_empty((left.shape[0], right.shape[1]), dtype=torch.float32)
    _accumulate(out, 0, left, right, 2.0**-16)
    _accumulate(out, 1, left[:, : 2 * depth], right[depth:], 2.0**-8)
    # The small pieces of an infinity are NaN. The leading ones alone decide such a result.
    out.nan_to_num_(0.0, 0.0, 0.0)
    terms = _terms_at_once(depth)
    chunks = zip(left[:, :depth].split(terms, 1), right[2 * depth :].split(terms), strict=True)
    for left_chunk, right_chunk in chunks:
        _accumulate(out, 1, left_chunk, right_chunk, 1)
    return out


def _terms_at_once(depth: int) -> int:
    """How many leading pieces one product may sum.

    Tensor cores truncate as they sum, so their error grows with this number, while that of float32
    arithmetic grows with the root of ``depth``. Between products, the sum is rounded to nearest.
    """
    return 512 if depth >= 8192 else 256


def _accumulate(out: Tensor, beta: float, left: Tensor, right: Tensor, alpha: float) -> None:
    if out.is_cuda:
        torch.addmm(out, left, right, torch.float32, beta=beta, alpha=alpha, out=out)
    else:  # Triton's interpreter; only CUDA has products of mixed dtypes.
        out.addmm_(left.float(), right.float(), beta=beta, alpha=alpha)
