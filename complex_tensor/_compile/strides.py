"""The order in memory of traced tensors, whose sizes may be symbolic."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from complex_tensor._compat.graphs import emit, known_to_be, usual_strides, value_of
from complex_tensor._compat.ops import is_surely_contiguous
from complex_tensor._parts.layout import dim_order


def is_dense(x: Tensor) -> bool:
    step: Any = 1
    for dim in reversed(memory_order(x)):
        if not known_to_be(x.shape[dim], 1) and not known_to_be(x.stride(dim), step):
            return False
        step = step * x.shape[dim]
    return known_to_be(x.storage_offset(), 0)


def may_overlap_itself(x: Tensor) -> bool:
    """For static sizes. False if each stride steps over all that the smaller ones reach."""
    reach = 0
    for step, size in sorted(zip(x.stride(), x.shape, strict=True)):
        if size > 1 and step <= reach:
            return x.numel() > 0
        reach += (size - 1) * step
    return False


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


def emit_permuted(origin: Node, x: Node, order: list[int]) -> Node:
    return x if order == sorted(order) else emit(origin, torch.ops.aten.permute.default, x, order)


def emit_contiguous(origin: Node, x: Node) -> Node:
    if is_surely_contiguous(value_of(x)):
        return x
    return emit(origin, torch.ops.aten.clone.default, x, memory_format=torch.contiguous_format)


def emit_in_order(origin: Node, x: Node, order: list[int]) -> Node:
    """``in_order`` for a node."""
    dense = emit_contiguous(origin, emit_permuted(origin, x, order))
    return emit_permuted(origin, dense, inverse(order))


def emit_complex_view(origin: Node, pairs: Node, order: list[int]) -> Node:
    """``view_as_complex``, in memory ``order``, since Inductor makes its operand contiguous."""
    dense = emit_permuted(origin, pairs, [*order, len(order)])
    native = emit(origin, torch.ops.aten.view_as_complex.default, dense)
    return emit_permuted(origin, native, inverse(order))
