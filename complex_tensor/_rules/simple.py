"""The simple family: linear ops, which are the same real op on each part."""

from collections.abc import Sequence

import torch
from torch import Tensor

from complex_tensor._compat.eager import holds
from complex_tensor._compat.ops import suggested_memory_format
from complex_tensor._core.operands import (
    parts_of,
    raise_native_error,
    result_is_planar,
    stacked,
    wrap_dim,
    wrap_stacked,
)
from complex_tensor._core.rule_table import Implementation
from complex_tensor._core.tensor import part_dtype_of
from complex_tensor._fused.replay import replayed
from complex_tensor._parts.dtypes import promote
from complex_tensor._parts.layout import channels_last_order
from complex_tensor._rules.differentiable import differentiate_linear
from complex_tensor._rules.register import Op, free_overloads, register, rule
from complex_tensor._rules.stacking import each_part

aten = torch.ops.aten


def register_simple(op: Op) -> Implementation:
    """Register a linear op: ``op(x + iy) = op(x) + i op(y)``. Returns the rule.

    Floating tensors and complex numbers are split into parts, and a complex ``dtype=`` becomes
    the part dtype. Integer tensors and all other arguments go unchanged to both calls.
    """
    for each in free_overloads(op):
        implementation = each_part(each)
        register(each, "simple", implementation)
        differentiate_linear(each)
    return implementation


def _is_skipped(x: Tensor) -> bool:
    """``cat`` skips tensors of shape (0,), whatever the shape of the others."""
    return x.dim() == 1 and holds(x.shape[0] == 0)


@rule("simple", aten.cat.default)
@replayed
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    planar, dtype = result_is_planar(tensors), promote(map(part_dtype_of, tensors))
    kept = [x for x in tensors if not _is_skipped(x)] or tensors[:1]
    channels_last = all(suggested_memory_format(x) != torch.contiguous_format for x in tensors)
    try:
        if any(x.dim() == 0 for x in kept):
            raise RuntimeError("zero-dimensional tensors cannot be concatenated")
        parts = [parts_of(x, dtype) for x in kept]
        dim = 0 if _is_skipped(kept[0]) else wrap_dim(dim, kept[0].dim())
        position = dim
        if channels_last:
            parts = [x.movedim(2, -1) for x in parts]
            position = channels_last_order(kept[0].dim()).index(dim)
        # With the part dim, `cat` may take a permuted tensor for a channels-last one.
        joined = torch.cat([stacked(x, planar) for x in parts], position + planar).contiguous()
    except RuntimeError as error:
        raise_native_error(error, lambda: torch.cat([parts_of(x, dtype)[0] for x in tensors], dim))
    if channels_last:
        joined = joined.movedim(-1 if planar else -2, 1 + planar)
    return wrap_stacked(joined, planar)


@rule("simple", aten.stack.default)
def _stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    for position, x in enumerate(tensors):
        if x.shape != tensors[0].shape:
            raise RuntimeError(
                f"stack expects each tensor to be equal size, but got {list(tensors[0].shape)} "
                f"at entry 0 and {list(x.shape)} at entry {position}"
            )
    return cat([x.unsqueeze(dim) for x in tensors], dim)
