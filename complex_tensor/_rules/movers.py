"""Shortcuts that move elements with one generated kernel, in either layout."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload
from complex_tensor._compat.ops import suggested_memory_format
from complex_tensor._compat.wrapper import shares_storage
from complex_tensor._core.operands import result_is_planar
from complex_tensor._core.tensor import ComplexTensor, identity, part_dtype_of, split, wrap
from complex_tensor._formulas.composite import padded
from complex_tensor._kernels.pointwise import evaluate
from complex_tensor._kernels.pointwise import remap as kernel
from complex_tensor._kernels.pointwise.operands import memory
from complex_tensor._kernels.runtime import can_launch
from complex_tensor._parts.layout import Split, dense_strides, empty_parts
from complex_tensor._rules.register import Function
from complex_tensor._rules.shortcuts import shortcut

aten = torch.ops.aten

LARGE = 2**15
"""Elements. Below this a launch costs more than the work, so no kernel is worth building."""
MOST_JOINED = 8
"""Each tensor of a ``cat`` takes a launch."""

Move = tuple[Sequence[int], kernel.Maps] | tuple[Sequence[int], kernel.Maps, Tensor]
"""The arguments of ``remap`` after the source."""


def _mover(*ops: OpOverload) -> Callable[[Function], Function]:
    """Register ``describe(z, *args)``, which gives a ``Move``, or None to decline."""

    def decorate(describe: Function) -> Function:
        @shortcut(*ops)
        def move(z: Tensor, *args: Any, **kwargs: Any) -> Tensor | None:
            if type(z) is not ComplexTensor or not z.dim() or not can_launch(z._parts):
                return None
            described = describe(z, *args, **kwargs)
            if described is None or min(described[0]) < 1 or math.prod(described[0]) < LARGE:
                return None
            result = kernel.remap(split(z), *described)
            return None if result is None else wrap(*result)

        return describe

    return decorate


def _wrapped(dims: Sequence[int], z: Tensor) -> list[int] | None:
    """None if one is out of range or repeated."""
    wrapped = [dim % z.dim() for dim in dims if -z.dim() <= dim < z.dim()]
    return wrapped if len(set(wrapped)) == len(dims) else None


def _has_plain_format(z: Tensor) -> bool:
    return suggested_memory_format(z) == torch.contiguous_format


def _is_row_major(z: Tensor) -> bool:
    """Whether an op that keeps the order of dims in memory gives a contiguous result."""
    strides = z.stride()
    return all(outer >= inner for outer, inner in zip(strides, (*strides[1:], 1), strict=True))


@_mover(aten.roll.default)
def _roll(z: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Move | None:
    wrapped = _wrapped(dims, z)
    if not wrapped or len(shifts) != len(dims) or not z.numel() or not _has_plain_format(z):
        return None
    pairs = zip(wrapped, shifts, strict=True)
    return z.shape, {dim: (kernel.WRAP, -shift % z.shape[dim]) for dim, shift in pairs}


@_mover(aten.repeat.default)
def _repeat(z: Tensor, repeats: Sequence[int]) -> Move | None:
    if len(repeats) != z.dim():
        return None
    shape = [size * count for size, count in zip(z.shape, repeats, strict=True)]
    return shape, {dim: (kernel.WRAP, 0) for dim, count in enumerate(repeats) if count != 1}


@_mover(aten.flip.default)
def _flip(z: Tensor, dims: Sequence[int]) -> Move | None:
    wrapped = _wrapped(dims, z)
    if not wrapped or not _is_row_major(z):
        return None
    return z.shape, dict.fromkeys(wrapped, (kernel.FLIP, 0))


def _register_triangle(op: OpOverload, mapping: kernel.Mapping) -> None:
    @_mover(op)
    def triangle(z: Tensor, diagonal: int = 0) -> Move | None:
        if z.dim() < 2 or abs(diagonal) > max(z.shape[-2:]):
            return None
        return z.shape, {z.dim() - 2: (kernel.KEEP, 0), z.dim() - 1: (mapping, diagonal)}


_register_triangle(aten.tril.default, kernel.LOWER)
_register_triangle(aten.triu.default, kernel.UPPER)


def _padding(z: Tensor, pad: Sequence[int], mapping: kernel.Mapping) -> Move:
    shape, maps = list(z.shape), {}
    for dim, before, after in zip(range(z.dim())[::-1], pad[::2], pad[1::2], strict=False):
        if before or after:
            shape[dim] += before + after
            maps[dim] = (mapping, before)
    return shape, maps


@_mover(aten.constant_pad_nd.default)
def _pad_with_zeros(z: Tensor, pad: Sequence[int], value: Any = 0) -> Move | None:
    if repr(value) not in ("0", "0.0", "0j") or len(pad) % 2 or len(pad) > 2 * z.dim():
        return None
    # With nothing to add, native's result is a clone, which keeps the order of dims.
    crops_only = min(pad, default=0) < 0 and not (max(pad) <= 0 and _is_row_major(z))
    return None if crops_only or not _has_plain_format(z) else _padding(z, pad, kernel.SHIFT)


def _register_edge_pad(op: OpOverload, dims: int, mapping: kernel.Mapping) -> None:
    @_mover(op)
    def pad_with_edges(z: Tensor, pad: Sequence[int]) -> Move | None:
        if z.dim() - dims not in (1, 2) or len(pad) != 2 * dims or not _has_plain_format(z):
            return None
        fits = all(0 <= width < z.shape[-1 - i // 2] for i, width in enumerate(pad))
        return _padding(z, pad, mapping) if fits else None


for _dims in (1, 2, 3):
    _register_edge_pad(getattr(aten, f"reflection_pad{_dims}d").default, _dims, kernel.REFLECT)
    _register_edge_pad(getattr(aten, f"replication_pad{_dims}d").default, _dims, kernel.REPLICATE)


@_mover(aten.slice_backward.default)
def _slice_backward(
    grad: Tensor, shape: Sequence[int], dim: int, start: int, end: int, step: int
) -> Move | None:
    if step != 1 or len(shape) != grad.dim() or not _wrapped([dim], grad):
        return None
    dim %= grad.dim()
    places = range(shape[dim])[start:end]
    if grad.shape != (*shape[:dim], len(places), *shape[dim + 1 :]):
        return None
    return shape, {dim: (kernel.SHIFT, places.start)}


def _is_index(index: Tensor | None, dims: int) -> bool:
    return type(index) is Tensor and index.dtype is torch.int64 and index.dim() == dims


def _selection(z: Tensor, dim: int, index: Tensor, mapping: kernel.Mapping) -> Move:
    shape = (*z.shape[:dim], len(index), *z.shape[dim + 1 :])
    return shape, {dim: (mapping, 0)}, index[(..., *[None] * (z.dim() - dim - 1))]


@_mover(aten.index_select.default)
def _index_select(z: Tensor, dim: int, index: Tensor) -> Move | None:
    if not _is_index(index, 1) or not _wrapped([dim], z):
        return None
    return _selection(z, dim % z.dim(), index, kernel.LOOK_UP)


@_mover(aten.index.Tensor)
def _index(z: Tensor, indices: Sequence[Any]) -> Move | None:
    given = [dim for dim, index in enumerate(indices) if index is not None]
    if len(given) != 1 or len(indices) > z.dim() or not _is_index(indices[given[0]], 1):
        return None
    if not _is_row_major(z):
        return None
    return _selection(z, given[0], indices[given[0]], kernel.LOOK_UP_FROM_EITHER_END)


@_mover(aten.gather.default)
def _gather(z: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Move | None:
    if not _is_index(index, z.dim()) or not _wrapped([dim], z):
        return None
    dim %= z.dim()
    if any(index.shape[each] > z.shape[each] for each in range(z.dim()) if each != dim):
        return None
    return index.shape, {dim: (kernel.LOOK_UP, 0)}, index


def _source(x: Tensor) -> Split | Tensor | None:
    """What a kernel reads of a tensor of any kind."""
    if not (type(x) is ComplexTensor or can_launch(x)):
        return None
    source = split(x) if x.is_complex() else x
    return source if can_launch(memory(source)) else None


def _store(source: Split | Tensor, target: Split) -> None:
    formula = identity if isinstance(source, Split) else padded
    wider = torch.promote_types(memory(source).dtype, target.parts.dtype)
    evaluate(formula, [source], wider, target.planar, [target])


@shortcut(aten.cat.default)
def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor | None:
    first = tensors[0]
    if len(tensors) > MOST_JOINED or not first.dim() or not _wrapped([dim], first):
        return None
    dim, dtype = dim % first.dim(), part_dtype_of(first)
    sources: list[Any] = list(map(_source, tensors))
    forms = {
        (x.dim(), x.shape[:dim], x.shape[dim + 1 :], part_dtype_of(x), x.device) for x in tensors
    }
    if len(forms) > 1 or any(source is None for source in sources):
        return None
    shape = (*first.shape[:dim], sum(x.shape[dim] for x in tensors), *first.shape[dim + 1 :])
    # Each launch has to be long enough to hide the next one's host time.
    if math.prod(shape) < 16 * LARGE * len(tensors) or not any(map(_has_plain_format, tensors)):
        return None
    planar, strides = result_is_planar(tensors), dense_strides(shape, range(len(shape)))
    parts = empty_parts(shape, strides, dtype, first.device, planar)
    pieces = parts.split([x.shape[dim] for x in tensors], dim + 1)
    for source, piece in zip(sources, pieces, strict=True):
        _store(source, Split(piece, planar))
    return wrap(parts, planar)


@shortcut(aten.stack.default)
def _stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor | None:
    """Along a new last dim, a launch for each tensor would write every cache line in part."""
    first = tensors[0]
    if not 0 <= dim + (first.dim() + 1) * (dim < 0) < first.dim() or first.numel() < LARGE:
        return None
    if any(x.shape != first.shape or type(x) is not ComplexTensor for x in tensors):
        return None
    dim %= first.dim() + 1
    return _cat([wrap(x._parts.unsqueeze(dim + 1), *split(x)[1:]) for x in tensors], dim)


def copy_by_kernel(target: Tensor, source: Tensor) -> bool:
    """``target.copy_(source)`` if a generated kernel is the quicker way; whether it was."""
    if type(target) is not ComplexTensor or target.numel() < LARGE or target.is_conj():
        return False
    into, values = split(target), _source(source)
    if values is None or not can_launch(into.parts, memory(values)) or 0 in into.parts.stride():
        return False
    sizes = zip(source.shape[::-1], target.shape[::-1], strict=False)
    if source.dim() > target.dim() or any(own not in (1, full) for own, full in sizes):
        return False
    if shares_storage(memory(values), into.parts):
        return False
    _store(values, into)
    return True
