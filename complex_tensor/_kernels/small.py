"""The product of two small CPU tensors in two real ops, since each op costs more than its work."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from complex_tensor._compat.eager import allocate_on_cpu, reinterpret
from complex_tensor._kernels.pointwise.operands import dense_strides


def plan_product(like: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """``(a + ib)(c + id)`` for contiguous parts that lie as ``like`` does, outside any mode.

    One op gives the rows ``ac ad bc bd ac ad bc bd``. They come twice so that ``(bd, bc)`` is a
    view with a positive stride. The other op is ``(ac, ad) + (−1, 1)·(bd, bc)``.
    """
    shape, strides, dtype = tuple(like.shape), like.stride(), like.dtype
    count, own = math.prod(shape[1:]), dense_strides(shape[1:], range(len(shape) - 1))
    part, step = strides[0], 2 if strides[0] == 1 else 1
    table, rows = (2, 2, 2, count), (4 * count, 2 * count, count, 1)
    left, right = (0, part, 0, step), (0, 0, part, step)
    first, second = (count, *own), (3 * count, *own)
    with torch.inference_mode(False):
        signs = torch.tensor([-1, 1], dtype=dtype, device="cpu").view(2, *[1] * len(own))

    def product(p: Tensor, q: Tensor) -> Tensor:
        terms = allocate_on_cpu(table, rows, dtype)
        torch.mul(reinterpret(p, table, left, 0), reinterpret(q, table, right, 0), out=terms)
        return torch.addcmul(
            reinterpret(terms, shape, first, 0),
            reinterpret(terms, shape, second, 3 * count),
            signs,
            out=allocate_on_cpu(shape, strides, dtype),
        )

    return product
