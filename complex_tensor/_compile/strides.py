"""The order in memory of traced tensors, whose sizes may be symbolic."""

from typing import Any

from torch import Tensor

from complex_tensor._compat.graphs import known_to_be, usual_strides
from complex_tensor._parts.layout import dim_order


def is_dense(x: Tensor) -> bool:
    step: Any = 1
    for dim in reversed(memory_order(x)):
        if not known_to_be(x.shape[dim], 1) and not known_to_be(x.stride(dim), step):
            return False
        step = step * x.shape[dim]
    return known_to_be(x.storage_offset(), 0)


def memory_order(x: Tensor) -> list[int]:
    """The dims from the outermost to the innermost, where those of size one keep their places."""
    dims = [dim for dim, size in enumerate(x.shape) if not known_to_be(size, 1)]
    strides = usual_strides(x)
    ordered = iter(dim_order([strides[dim] for dim in dims]))
    return [dims[next(ordered)] if dim in dims else dim for dim in range(x.dim())]


def inverse(order: list[int]) -> list[int]:
    return [order.index(dim) for dim in range(len(order))]


def in_order(x: Tensor, order: list[int]) -> Tensor:
    """``x``, copied unless it is dense with its dims in that order."""
    dense = x.permute(order)
    return x if dense.is_contiguous() else dense.contiguous().permute(inverse(order))
