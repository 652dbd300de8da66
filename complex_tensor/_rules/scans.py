"""Cumulative sums and products."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import needs_autograd
from complex_tensor._compat.dispatch import intercept
from complex_tensor._compat.eager import MODES, is_watched
from complex_tensor._compat.state import without_grad
from complex_tensor._core.operands import (
    lifted,
    parts_of,
    requested_part_dtype,
    stacked,
    with_parts,
    wrap_dim,
    wrap_new,
    wrap_stacked,
)
from complex_tensor._core.tensor import is_planar, join_values, part_dtype_of
from complex_tensor._fused.casts import with_dtype
from complex_tensor._ops.scan.op import Recurrence, cumulative_product
from complex_tensor._parts.dtypes import widened
from complex_tensor._rules.register import composite_rule, rule
from complex_tensor._rules.writes import real_values

aten = torch.ops.aten


def _suits_kernel(z: Tensor, part_dtype: torch.dtype | None) -> bool:
    """A compiler gets real sums, which it can fuse with their neighbours."""
    is_plain = z.is_complex() and z.dim() > 0 and part_dtype == part_dtype_of(z)
    return is_plain and not is_watched(MODES)


@intercept(aten.cumsum.default)
def _sum_with_gradient(proceed: Callable[..., Tensor], z: Tensor, dim: int, **kwargs: Any) -> Any:
    """Torch's derivative flips, sums and flips again, where ours is one pass."""
    if z.requires_grad and _suits_kernel(z, requested_part_dtype(kwargs.get("dtype"), z)):
        op = Recurrence(wrap_dim(dim, z.dim()) - z.dim())
        if op.takes(None, z, None):
            return op(None, z, None)
    return proceed(z, dim, **kwargs)


@rule("simple", aten.cumsum.default)
def _cumsum(z: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    part_dtype = requested_part_dtype(dtype, z)
    if part_dtype is None:
        return real_values(z, dtype).cumsum(dim, dtype=dtype)
    planar, dim = is_planar(z), wrap_dim(dim, z.dim())
    if _suits_kernel(z, part_dtype) and (op := Recurrence(dim - z.dim())).takes(None, z, None):
        return op.below_autograd(None, lifted(z), None)
    parts = parts_of(z, part_dtype)
    if not z.dim():
        return wrap_stacked(parts.clone(), planar)
    if dim == z.dim() - 1:
        # With the part dim after it, CUDA would scan the last dim in one thread.
        return wrap_new(parts.cumsum(-1), planar)
    return wrap_stacked(stacked(parts, planar).cumsum(dim + planar), planar)


def _scan(combine: Callable[[Tensor, Tensor], Tensor], rows: Tensor) -> Tensor:
    """All prefixes along dim 0, in log2(n) steps that each double their reach (Hillis, Steele)."""
    reach = 1
    while reach < len(rows):
        rows = torch.cat((rows[:reach], combine(rows[:-reach], rows[reach:])))
        reach *= 2
    return rows


def _as_rows(z: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return torch.atleast_1d(with_parts(z, dtype)).movedim(wrap_dim(dim, z.dim()), 0)


def _from_rows(rows: Tensor, like: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    result = with_parts(rows, dtype).movedim(0, dim).view(like.shape)
    return result.clone(memory_format=torch.contiguous_format)


@composite_rule(aten.cumprod.default)
def _cumprod(z: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    part_dtype = requested_part_dtype(dtype, z)
    if part_dtype is None:
        return real_values(z, dtype).cumprod(dim, dtype=dtype)
    return without_grad(cumulative_product, with_parts(z, part_dtype), wrap_dim(dim, z.dim()))


@intercept(aten.cumprod.default)
def _product_with_gradient(
    proceed: Callable[..., Tensor], z: Tensor, dim: int, **kwargs: Any
) -> Any:
    """Torch's derivative divides by ``z``, or for a subclass takes time that is quadratic."""
    part_dtype = requested_part_dtype(kwargs.get("dtype"), z)
    if not needs_autograd(z):
        return proceed(z, dim, **kwargs)
    if part_dtype is None:  # Torch's derivative would still read both parts.
        return z.to(kwargs["dtype"]).cumprod(dim, **kwargs)
    return cumulative_product(with_dtype([z], part_dtype)[0], wrap_dim(dim, z.dim()))


def _on_branches_of_a_loop(sums: Tensor, terms: Tensor) -> Tensor:
    """Move logarithms by whole turns, to where adding one term at a time would leave them.

    ``logaddexp`` stays within a quarter turn of its larger operand. So the branch starts anew at a
    term larger than the sum before it, and is otherwise carried over from that sum.
    """
    re, im = parts_of(sums)
    stepped = parts_of(torch.cat((terms[:1], torch.logaddexp(sums[:-1], terms[1:]))))[1]
    jumps = ((stepped - im) / math.tau).round().nan_to_num(0, 0, 0)
    steps = torch.arange(len(re), device=re.device).view(-1, *[1] * (re.dim() - 1))
    starts = torch.where(parts_of(terms)[0] >= re.roll(1, 0), steps, 0).cummax(0).values
    total = jumps.cumsum(0)
    turns = total - (total - jumps).gather(0, starts)
    return join_values(re, im + math.tau * turns, is_planar(sums))


@composite_rule(aten.logcumsumexp.default, aten._logcumsumexp.default)
def _logcumsumexp(z: Tensor, dim: int) -> Tensor:
    dtype = part_dtype_of(z)
    terms = _as_rows(z, dim, widened(dtype))
    sums = _scan(torch.logaddexp, terms)
    return _from_rows(_on_branches_of_a_loop(sums, terms) if z.numel() else sums, z, dim, dtype)
