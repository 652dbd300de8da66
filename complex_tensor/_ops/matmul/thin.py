"""The matrix products that go to the contraction kernels."""

import math

import torch
from torch import Tensor

from complex_tensor._kernels.nvrtc import runs_cuda_c
from complex_tensor._kernels.pointwise.operands import memory, shape_of
from complex_tensor._kernels.runtime import can_launch, forbid_replay
from complex_tensor._ops.contraction.choice import count_pieces, is_thin
from complex_tensor._ops.contraction.run import contract
from complex_tensor._ops.matmul import pieces
from complex_tensor._ops.matmul.limits import is_too_large
from complex_tensor._parts.layout import Blank, Split


def thin_product(
    a: Split | Tensor, b: Split | Tensor, planar: bool, bias: Tensor | None, dtype: torch.dtype
) -> Tensor | None:
    """The parts of ``a @ b + bias``, or None where a matrix library is the better."""
    x, y = memory(a), memory(b)
    if not (can_launch(x, y, bias) and runs_cuda_c(x.device) and x.numel() and y.numel()):
        return None
    *batch, rows, depth = shape_of(a)
    columns = y.shape[-1]
    sizes = [batch[0] if batch else 1, rows, columns, depth]
    # One matrix for a whole batch makes that more rows or columns.
    if batch and not (x.stride(-3) and y.stride(-3)):
        side = 1 if x.stride(-3) else 2
        sizes[0], sizes[side] = 1, sizes[0] * sizes[side]
    if not (is_thin(sizes, x.dtype) or is_too_large(x, y) or _gains_by_pieces(a, b, sizes)):
        return None
    labels = [*(each[not batch :] for each in ((0, 1, 3), (0, 3, 2))), (2,), (0, 1, 2)[not batch :]]
    addend = None if bias is None else Split(bias, planar)
    return memory(contract(labels, a, b, addend, Blank((*batch, rows, columns), dtype, planar)))


def _gains_by_pieces(a: Split | Tensor, b: Split | Tensor, sizes: list[int]) -> bool:
    """Whether this is a wide float32 product that the library would not run on tensor cores."""
    if not (isinstance(a, Split) and isinstance(b, Split)) or pieces.pays_off(a.parts, b.parts):
        return False
    if count_pieces(sizes, a.parts.dtype, a.parts.device) != 3:
        return False
    # A smaller one may stay this exact after TF32 is allowed, which costs less than planning anew.
    if math.prod(sizes) >= 2**30:
        forbid_replay()
    return torch.backends.cuda.matmul.fp32_precision != "tf32"
