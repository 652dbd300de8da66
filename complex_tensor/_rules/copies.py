"""Large joins, copies and fills by the pointwise kernel, which moves both parts at once."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.wrapper import shares_storage
from complex_tensor._core.operands import as_operand, result_is_planar
from complex_tensor._core.tensor import ComplexTensor, identity, part_dtype_of, split, wrap
from complex_tensor._formulas.composite import padded, select
from complex_tensor._formulas.pair import Value
from complex_tensor._kernels.constants import constant
from complex_tensor._kernels.pointwise import evaluate
from complex_tensor._kernels.pointwise.operands import memory
from complex_tensor._kernels.runtime import can_launch
from complex_tensor._parts.layout import Split, dense_strides, empty_parts
from complex_tensor._rules import movers
from complex_tensor._rules.shortcuts import shortcut

aten = torch.ops.aten

SHORTEST_RUN = 8
"""Of adjacent elements from one tensor. Shorter ones would be stores to half a sector."""
MOST_JOINED = 8
"""Each tensor of a ``cat`` takes a launch, or a part of a kernel's text."""


def _source(x: Tensor) -> Split | Tensor | None:
    """What a kernel reads of a tensor of any kind."""
    if not (type(x) is ComplexTensor or can_launch(x)):
        return None
    source = split(x) if x.is_complex() else x
    return source if can_launch(memory(source)) else None


def _store(source: Any, target: Split) -> None:
    formula = identity if isinstance(source, Split) else padded
    evaluate(formula, [source], target.parts.dtype, target.planar, [target])


def _joined(tensors: Sequence[Tensor], shape: Sequence[int], least: int) -> Split | None:
    """Memory for the result, if it has ``least`` elements and kernels can read the tensors."""
    kinds = {(part_dtype_of(x), x.device) for x in tensors}
    if len(tensors) > MOST_JOINED or len(kinds) > 1 or math.prod(shape) < least:
        return None
    if any(_source(x) is None for x in tensors) or not any(map(movers.has_plain_format, tensors)):
        return None
    planar, strides = result_is_planar(tensors), dense_strides(shape, range(len(shape)))
    return Split(empty_parts(shape, strides, *kinds.pop(), planar), planar)


@shortcut(aten.cat.default)
def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor | None:
    first = tensors[0]
    if _source(first) is None or not first.dim() or not movers.distinct_dims([dim], first):
        return None
    dim %= first.dim()
    if len({(x.dim(), x.shape[:dim], x.shape[dim + 1 :]) for x in tensors}) > 1:
        return None
    lengths = [x.shape[dim] for x in tensors]
    shape = (*first.shape[:dim], sum(lengths), *first.shape[dim + 1 :])
    if len(set(lengths)) == 1 and (result := _joined(tensors, shape, movers.LARGE)):
        return _store_all(tensors, result, result.parts.split(lengths, dim + 1))
    # Each launch has to be long enough to hide the next one's host time.
    if (result := _joined(tensors, shape, 16 * movers.LARGE * len(tensors))) is None:
        return None
    for x, piece in zip(tensors, result.parts.split(lengths, dim + 1), strict=True):
        _store(as_operand(x), Split(piece, result.planar))
    return wrap(*result)


@shortcut(aten.stack.default)
def _stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor | None:
    first = tensors[0]
    if any(_source(x) is None or x.shape != first.shape for x in tensors):
        return None
    if not -first.dim() - 1 <= dim <= first.dim():
        return None
    dim %= first.dim() + 1
    values = [_unsqueezed(x, dim) for x in tensors]
    one_part = (x.parts[0] if isinstance(x, Split) else x for x in values)
    result = _joined(tensors, (*first.shape[:dim], len(tensors), *first.shape[dim:]), movers.LARGE)
    if result is None or not any(map(movers.has_plain_format, one_part)):
        return None
    if math.prod(first.shape[dim:]) >= SHORTEST_RUN:
        return _store_all(tensors, result, result.parts.unbind(dim + 1))
    count, device = len(tensors), first.device
    turns = constant(("turns", count), lambda: torch.arange(count, device=device), result.parts)
    turns = turns.view(count, *[1] * (first.dim() - dim))
    evaluate(_taking_turns, [turns, *values], result.parts.dtype, result.planar, [result])
    return wrap(*result)


def _unsqueezed(x: Tensor, dim: int) -> Split | Tensor:
    if not x.is_complex():
        return x.unsqueeze(dim)
    return split(x)._replace(parts=split(x).parts.unsqueeze(dim + 1))


def _taking_turns(turn: Tensor, chosen: Value, *others: Value) -> Value:
    for position, other in enumerate(others, 1):
        chosen = select(turn == position, other, chosen)
    return chosen


def _all_padded(*values: Value) -> tuple[Value, ...]:
    return tuple(map(padded, values))


def _store_all(tensors: Sequence[Tensor], result: Split, pieces: Sequence[Tensor]) -> Tensor:
    targets = [Split(piece, result.planar) for piece in pieces]
    evaluate(_all_padded, [*map(as_operand, tensors)], result.parts.dtype, result.planar, targets)
    return wrap(*result)


def fill_by_kernel(target: Tensor, value: complex) -> bool:
    """``target.fill_(value)`` if a generated kernel is the quicker way; whether it was."""
    if not _takes_stores(target) or movers.overflows(value, target):
        return False
    into = split(target)
    evaluate(identity, [value], into.parts.dtype, into.planar, [into])
    return True


def _takes_stores(target: Tensor) -> bool:
    if type(target) is not ComplexTensor or not can_launch(target._parts) or target.is_conj():
        return False
    return target.numel() >= movers.LARGE and 0 not in target._parts.stride()


def copy_by_kernel(target: Tensor, source: Tensor) -> bool:
    """``target.copy_(source)`` if a generated kernel is the quicker way; whether it was."""
    if not _takes_stores(target):
        return False
    into, values = split(target), _source(source)
    if values is None or not can_launch(into.parts, memory(values)):
        return False
    sizes = zip(source.shape[::-1], target.shape[::-1], strict=False)
    if source.dim() > target.dim() or any(own not in (1, full) for own, full in sizes):
        return False
    if shares_storage(memory(values), into.parts):
        return False
    _store(values, into)
    return True
