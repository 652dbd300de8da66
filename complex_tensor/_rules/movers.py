"""Shortcuts that move elements with one generated kernel, in either layout."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload
from complex_tensor._compat.ops import suggested_memory_format
from complex_tensor._core.rule_table import implementations
from complex_tensor._core.tensor import ComplexTensor, part_dtype_of, split, wrap
from complex_tensor._kernels.pointwise import remap as kernel
from complex_tensor._kernels.runtime import can_launch
from complex_tensor._rules.register import Function
from complex_tensor._rules.shortcuts import shortcut

aten = torch.ops.aten

LARGE = 2**15
"""Elements. Below this a launch costs more than the work, so no kernel is worth building."""

Move = tuple[Sequence[int], kernel.Maps] | tuple[Sequence[int], kernel.Maps, Tensor | complex]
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


def distinct_dims(dims: Sequence[int], z: Tensor) -> list[int] | None:
    """None if one is out of range or repeated."""
    wrapped = [dim % z.dim() for dim in dims if -z.dim() <= dim < z.dim()]
    return wrapped if len(set(wrapped)) == len(dims) else None


def has_plain_format(z: Tensor) -> bool:
    return suggested_memory_format(z) == torch.contiguous_format


def overflows(value: complex, z: Tensor) -> bool:
    """Torch refuses to fill with a finite number that the dtype cannot hold."""
    largest = torch.finfo(part_dtype_of(z)).max
    return any(largest < abs(part) < math.inf for part in (value.real, value.imag))


def _is_row_major(z: Tensor) -> bool:
    """Whether an op that keeps the order of dims in memory gives a contiguous result."""
    strides = z.stride()
    return all(outer >= inner for outer, inner in zip(strides, (*strides[1:], 1), strict=True))


@_mover(aten.roll.default)
def _roll(z: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Move | None:
    wrapped = distinct_dims(dims, z)
    if not wrapped or len(shifts) != len(dims) or not z.numel() or not has_plain_format(z):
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
    wrapped = distinct_dims(dims, z)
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


def _padding(
    z: Tensor, pad: Sequence[int], mapping: kernel.Mapping
) -> tuple[list[int], kernel.Maps]:
    shape, maps = list(z.shape), {}
    for dim, before, after in zip(range(z.dim())[::-1], pad[::2], pad[1::2], strict=False):
        if before or after:
            shape[dim] += before + after
            maps[dim] = (mapping, before)
    return shape, maps


@_mover(aten.constant_pad_nd.default)
def _pad_with_a_number(z: Tensor, pad: Sequence[int], value: Any = 0) -> Move | None:
    if overflows(value, z) or len(pad) % 2 or len(pad) > 2 * z.dim():
        return None
    # With nothing to add, native's result is a clone, which keeps the order of dims.
    crops = min(pad, default=0) < 0 and not (max(pad) <= 0 and _is_row_major(z))
    if crops or not has_plain_format(z):
        return None
    return *_padding(z, pad, kernel.SHIFT), complex(value)


def _register_edge_pad(op: OpOverload, dims: int, mapping: kernel.Mapping) -> None:
    @_mover(op)
    def pad_with_edges(z: Tensor, pad: Sequence[int]) -> Move | None:
        if z.dim() - dims not in (1, 2) or len(pad) != 2 * dims or not has_plain_format(z):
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
    if step != 1 or len(shape) != grad.dim() or not distinct_dims([dim], grad):
        return None
    dim %= grad.dim()
    places = range(shape[dim])[start:end]
    if grad.shape != (*shape[:dim], len(places), *shape[dim + 1 :]):
        return None
    return shape, {dim: (kernel.SHIFT, places.start)}


def _is_index(index: Tensor | None, dims: int) -> bool:
    return type(index) is Tensor and index.dtype is torch.int64 and index.dim() == dims


def _along(index: Tensor, dim: int, z: Tensor) -> Tensor:
    return index[(..., *[None] * (z.dim() - dim % z.dim() - 1))]


def _selection(z: Tensor, dim: int, index: Tensor, mapping: kernel.Mapping) -> Move:
    shape = (*z.shape[:dim], len(index), *z.shape[dim + 1 :])
    return shape, {dim: (mapping, 0)}, _along(index, dim, z)


@_mover(aten.index_select.default)
def _index_select(z: Tensor, dim: int, index: Tensor) -> Move | None:
    if not _is_index(index, 1) or not distinct_dims([dim], z):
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
    if not _is_index(index, z.dim()) or not distinct_dims([dim], z):
        return None
    dim %= z.dim()
    if any(index.shape[each] > z.shape[each] for each in range(z.dim()) if each != dim):
        return None
    return index.shape, {dim: (kernel.LOOK_UP, 0)}, index


def _scatters_rows(z: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any) -> bool:
    tensors = (z, source)
    if not all(type(x) is ComplexTensor and can_launch(x._parts) for x in tensors):
        return False
    if alpha != 1 or not _is_index(index, 1) or not z.dim() or not distinct_dims([dim], z):
        return False
    dim %= z.dim()
    fits = source.shape == (*z.shape[:dim], len(index), *z.shape[dim + 1 :])
    return fits and source.dtype == z.dtype and source.numel() >= LARGE and z.is_contiguous()


def _register_index_add(op: OpOverload, scatter: OpOverload) -> None:
    @shortcut(op)
    def index_add(z: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Any:
        """Torch's scatter kernel visits memory in order, and its ``index_add`` may not."""
        if not _scatters_rows(z, dim, index, source, alpha):
            return None
        places = _along(index, dim, z).expand(source.shape)
        return implementations[scatter](z, dim, places, source)


_register_index_add(aten.index_add.default, aten.scatter_add.default)
_register_index_add(aten.index_add_.default, aten.scatter_add_.default)
