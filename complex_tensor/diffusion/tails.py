"""Vectors and rows that are padded to a fixed length, and their biases."""

import functools

import torch
from torch import Tensor

from complex_tensor._fused.entry import public_with_writes
from complex_tensor._fused.fusion_op import (
    constant_beside,
    run_into,
)
from complex_tensor._ops.diffusion import formulas
from complex_tensor._ops.pad.op import BehindZeros
from complex_tensor._parts.dtypes import COMPLEX_DTYPE, PART_DTYPE
from complex_tensor.diffusion._checks import (
    check_broadcasts,
    check_count,
    check_out,
    check_rank,
    check_tensor,
)


@public_with_writes
def pack_tail(tail: Tensor, flat_dim: int, *, out: Tensor | None = None) -> Tensor:
    """A vector of ``flat_dim`` elements: zeros, and then the elements of ``tail``."""
    check_tensor("tail", tail)
    check_count("flat_dim", flat_dim)
    start = flat_dim - tail.numel()
    if start < 0:
        raise ValueError(f"tail has shape {tuple(tail.shape)}, which does not fit in ({flat_dim},)")
    check_out(out, (flat_dim,), tail)
    if out is None:
        return BehindZeros()(tail, flat_dim)
    run_into(out[start:].view(tail.shape), formulas.COPY, (tail,))
    out[:start].zero_()
    return out


@public_with_writes
def extract_tail(
    flat: Tensor, tail_numel: int, dtype: torch.dtype | None = None, *, out: Tensor | None = None
) -> Tensor:
    """A copy of the last ``tail_numel`` elements, cast. A real ``dtype`` casts complex parts."""
    check_rank("flat", flat, "(N,)")
    check_count("tail_numel", tail_numel)
    if tail_numel > flat.shape[0]:
        raise ValueError(f"flat has shape {tuple(flat.shape)}, which lacks a tail ({tail_numel},)")
    if flat.is_complex() and dtype in PART_DTYPE:
        dtype = PART_DTYPE[dtype]
    if dtype is not None and dtype not in COMPLEX_DTYPE:
        raise TypeError(f"dtype must be a floating-point dtype, not {dtype}")
    check_out(out, (tail_numel,), flat)
    return run_into(out, formulas.COPY, (flat[flat.shape[0] - tail_numel :],), dtype)


@public_with_writes
def add_bias_zero_tail(
    x: Tensor, bias: Tensor, valid_cols: int, *, out: Tensor | None = None
) -> Tensor:
    """``x + bias``, with the columns from ``valid_cols`` on set to zero."""
    check_tensor("x", x)
    check_broadcasts("bias", bias, "x", x)
    check_count("valid_cols", valid_cols)
    if x.ndim == 0 or valid_cols > x.shape[-1]:
        raise ValueError(f"valid_cols is {valid_cols}, but x has shape {tuple(x.shape)}")
    check_out(out, x.shape, x)
    bounds = (-valid_cols, x.shape[-1] - valid_cols)
    make = functools.partial(torch.arange, *bounds, dtype=torch.int32, device=x.device)
    offset = constant_beside(x, ("offsets", *bounds), make)
    return run_into(out, formulas.ADD_BIAS_ZERO_TAIL, (x, bias, offset))


@public_with_writes
def add_bias_pair(
    x: Tensor, bias_a: Tensor, bias_b: Tensor, *, out: Tensor | None = None
) -> Tensor:
    """``(x + bias_a) + bias_b``."""
    check_tensor("x", x)
    check_broadcasts("bias_a", bias_a, "x", x)
    check_broadcasts("bias_b", bias_b, "x", x)
    check_out(out, x.shape, x)
    return run_into(out, formulas.ADD_BIAS_PAIR, (x, bias_a, bias_b))
