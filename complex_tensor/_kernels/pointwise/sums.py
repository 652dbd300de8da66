"""Run a formula and sum its results to smaller shapes, as the gradients of a broadcast need."""

from collections.abc import Sequence
from typing import Any

import torch

from complex_tensor._compat.eager import holds
from complex_tensor._kernels.pointwise.dispatch import evaluate
from complex_tensor._kernels.pointwise.operands import (
    Formula,
    Operand,
    Result,
    broadcast_shape,
    memory,
    shape_of,
)
from complex_tensor._kernels.pointwise.reduction import Reduction, reduce, unchanged
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import Split

Shape = tuple[int, ...]


def evaluate_sums(
    formula: Formula,
    operands: Sequence[Operand],
    dtype: torch.dtype,
    planar: bool,
    shapes: Sequence[Shape],
    dtypes: tuple[torch.dtype, ...],
) -> list[Result]:
    """``evaluate``, with each result summed to its shape before it is rounded to its dtype."""
    full: Shape = ()
    for operand in operands:
        if isinstance(operand, Split | torch.Tensor):
            full = broadcast_shape(full, shape_of(operand))
    summed = [_summed_dims(full, shape) for shape in shapes]
    results = None
    if any(summed) and all(type(size) is int for shape in (full, *shapes) for size in shape):
        results = _by_reductions(formula, operands, dtype, planar, shapes, dtypes, summed)
    if results is None:
        wide = widened(dtype)
        stored = tuple(wide if dims else own for dims, own in zip(summed, dtypes, strict=True))
        terms = evaluate(formula, operands, dtype, planar, result_dtypes=stored)
        results = list(map(_sum, terms, summed, shapes, dtypes))
    return list(map(_reshaped, results, shapes))


def _by_reductions(
    formula: Formula,
    operands: Sequence[Operand],
    dtype: torch.dtype,
    planar: bool,
    shapes: Sequence[Shape],
    dtypes: tuple[torch.dtype, ...],
    summed: Sequence[list[int]],
) -> list[Result] | None:
    """One kernel for each shape. The first also stores the results that need no sum."""
    results: list[Any] = [None] * len(shapes)
    whole = tuple(i for i, dims in enumerate(summed) if not dims)
    for shape in dict.fromkeys(tuple(x) for x, dims in zip(shapes, summed, strict=True) if dims):
        picked = tuple(i for i, own in enumerate(shapes) if tuple(own) == shape)
        reduction, dims = Reduction(formula, picked=picked, whole=whole), summed[picked[0]]
        own = tuple(dtypes[i] for i in whole + picked)
        values = reduce(reduction, operands, dims, shape, dtype, planar, result_dtypes=own)
        if values is None:
            return None
        for position, value in zip(whole + picked, values, strict=True):
            results[position] = value
        whole = ()
    return results


def _summed_dims(full: Sequence[int], shape: Sequence[int]) -> list[int]:
    """Counted from the end, so that they hold for parts too."""
    return [
        dim
        for dim in range(-len(full), 0)
        if not holds(full[dim] == 1) and (-dim > len(shape) or holds(shape[dim] == 1))
    ]


def _sum(terms: Result, dims: list[int], shape: Shape, dtype: torch.dtype) -> Result:
    if not dims:
        return terms
    wide, planar = memory(terms).dtype, isinstance(terms, Split) and terms.planar
    totals = reduce(Reduction(), [terms], dims, shape, wide, planar, result_dtypes=(dtype,))
    if totals is not None:
        return totals[0]
    total = memory(terms).sum(dims, keepdim=True)
    if not isinstance(terms, Split):
        return total.to(dtype)
    source = Split(total.reshape(2, *shape), True)
    return evaluate(unchanged, [source], wide, planar, result_dtypes=(dtype,))[0]


def _reshaped(result: Result, shape: Shape) -> Result:
    """Without the leading dims of size one that a broadcast added."""
    extra = len(shape_of(result)) - len(shape)
    if not extra:
        return result
    if isinstance(result, Split):
        return result._replace(parts=result.parts.squeeze(list(range(1, extra + 1))))
    return result.squeeze(list(range(extra)))
