"""Ops that move, repeat, pad or drop elements."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload, tree_map
from complex_tensor._compat.ops import suggested_memory_format
from complex_tensor._core.operands import (
    copy_parts,
    parts_of,
    raise_native_error,
    wrap_dim,
    wrap_new,
)
from complex_tensor._core.tensor import is_planar, part_dtype_of, split, wrap
from complex_tensor._kernels.runtime import can_launch
from complex_tensor._parts.layout import Split
from complex_tensor._rules.register import composite_rule, register, rule
from complex_tensor._rules.stacking import Stack, each_part, register_stacked, stacked_rule
from complex_tensor._rules.views import strided_parts
from complex_tensor._rules.writes import real_values

aten = torch.ops.aten


@stacked_rule(aten.flip.default)
def _flip(op: OpOverload, stack: Stack, dims: Sequence[int]) -> Tensor:
    return op(stack.parts(), [stack.dim(dim) for dim in dims])


@stacked_rule(aten.rot90.default)
def _rot90(op: OpOverload, stack: Stack, turns: int = 1, dims: Sequence[int] = (0, 1)) -> Any:
    return op(stack.parts(), turns, [stack.dim(dim) for dim in dims])


@stacked_rule(aten.nan_to_num.default)
def _nan_to_num(op: OpOverload, stack: Stack, *numbers: Any) -> Tensor:
    return op(stack.parts(), *numbers)


@stacked_rule(aten.roll.default)
def _roll(op: OpOverload, stack: Stack, shifts: Sequence[int], dims: Sequence[int] = ()) -> Any:
    if not _has_plain_format(stack):
        return None
    if dims:
        return op(stack.parts(), shifts, [stack.dim(dim) for dim in dims])
    flat = stack.parts().reshape(stack.shape([stack.z.numel()]))
    return op(flat, shifts, [int(stack.planar)]).view(stack.shape(stack.z.shape))


@stacked_rule(aten.repeat.default)
def _repeat(op: OpOverload, stack: Stack, repeats: Sequence[int]) -> Any:
    added = len(repeats) - stack.z.dim()
    if added < 0:
        return None
    parts = stack.parts()[(slice(None),) * stack.planar + (None,) * added]
    return op(parts, stack.shape(repeats, 1))


@stacked_rule(aten.tril.default, aten.triu.default)
def _triangle(op: OpOverload, stack: Stack, diagonal: int = 0) -> Any:
    if stack.z.dim() < 2:
        return None
    parts = op(parts_of(stack.z), diagonal)
    return parts if stack.writing else wrap_new(parts, stack.planar)


def _has_plain_format(stack: Stack) -> bool:
    """Whether an op that keeps memory formats sees none, either with the part dim or without."""
    formats = map(suggested_memory_format, (stack.z, stack.parts()))
    return all(each == torch.contiguous_format for each in formats)


@stacked_rule(aten.constant_pad_nd.default)
def _constant_pad(op: OpOverload, stack: Stack, pad: Sequence[int], value: Any = 0) -> Any:
    if len(pad) > 2 * stack.z.dim() or value.real != value.imag or not _has_plain_format(stack):
        return None
    return op(stack.parts(), pad if stack.planar else [0, 0, *pad], value.real)


def _register_edge_pad(op: OpOverload, dims: int, one_more_dim: OpOverload | None) -> None:
    def pad_both(op: OpOverload, stack: Stack, padding: Sequence[int]) -> Any:
        z = stack.z
        if z.dim() - dims not in (1, 2) or not z.is_contiguous() or not _has_plain_format(stack):
            return None
        if stack.planar:
            return op(stack.parts().flatten(0, 1), padding).unflatten(0, (2, z.shape[0]))
        return None if one_more_dim is None else one_more_dim(stack.parts(), [0, 0, *padding])

    register_stacked(op, pad_both)


def _fold_edges(
    reflects: bool, dims: int, op: OpOverload, stack: Stack, z: Tensor, padding: Sequence[int]
) -> Any:
    """The gradient of padding: that of the middle, with those of the edges added where they came
    from. Torch's real kernel makes an atomic addition of every element."""
    grad, parts = stack.z, split(stack.z).parts
    if not can_launch(parts) or parts.itemsize < 4 or grad.is_conj() or grad.dim() != z.dim():
        return None
    if len(padding) != 2 * dims or z.dim() - dims not in (1, 2) or not grad.is_contiguous():
        return None
    edges = list(zip(range(-1, -dims - 1, -1), padding[::2], padding[1::2], strict=True))
    fits = all(
        0 <= min(left, right) <= max(left, right) < z.shape[dim] == grad.shape[dim] - left - right
        for dim, left, right in edges
    )
    if not fits or z.shape[:-dims] != grad.shape[:-dims] or z.dtype != grad.dtype:
        return None
    for dim, left, right in edges:
        length = z.shape[dim]
        first, middle, last = parts.split([left, length, right], dim)
        parts = copy_parts(Split(middle, stack.planar), stack.planar)
        for edge, start in ((first, 1), (last, length - 1 - right)):
            if not edge.shape[dim]:
                continue
            if reflects:
                parts.narrow(dim, start, edge.shape[dim]).add_(edge.flip(dim))
            else:
                parts.select(dim, -(edge is last)).add_(edge.sum(dim))
    return wrap(parts, stack.planar)


for _kind in ("reflection", "replication"):
    _pads = [getattr(aten, f"{_kind}_pad{dims}d").default for dims in (1, 2, 3)]
    for _dims, (_op, _next) in enumerate(zip(_pads, [*_pads[1:], None], strict=True), 1):
        _register_edge_pad(_op, _dims, _next)
        _backward = getattr(aten, f"{_kind}_pad{_dims}d_backward").default
        register_stacked(_backward, partial(_fold_edges, _kind == "reflection", _dims))


@stacked_rule(aten.select_backward.default, aten.slice_backward.default)
def _slice_backward(
    op: OpOverload, stack: Stack, shape: Sequence[int], dim: int, *where: Any
) -> Tensor:
    return op(stack.parts(), stack.shape(shape), stack.dim(dim, len(shape)), *where)


@stacked_rule(aten.unfold_backward.default)
def _unfold_backward(
    op: OpOverload, stack: Stack, shape: Sequence[int], dim: int, size: int, step: int
) -> Any:
    if not shape:
        return None
    # The dim of the windows has to stay last.
    parts = stack.parts() if stack.planar else stack.parts().transpose(-1, -2)
    return op(parts, stack.shape(shape), stack.dim(dim, len(shape)), size, step)


@stacked_rule(aten.diag_embed.default)
def _diag_embed(
    op: OpOverload, stack: Stack, offset: int = 0, dim1: int = -2, dim2: int = -1
) -> Tensor:
    dims = [wrap_dim(dim, stack.z.dim() + 1) + 1 for dim in (dim1, dim2)]
    return wrap_new(op(parts_of(stack.z), offset, *dims), stack.planar)


for _op in (
    aten.diagonal_backward.default,
    aten.narrow_copy.default,
    aten.im2col.default,
    aten.col2im.default,
    aten.pixel_shuffle.default,
    aten.pixel_unshuffle.default,
    aten.channel_shuffle.default,
):
    register_stacked(_op)
register(aten.block_diag.default, "simple", each_part(aten.block_diag.default, indexes=False))


@composite_rule(aten._chunk_cat.default)
def _chunk_cat(tensors: Sequence[Tensor], dim: int, chunks: int) -> Tensor:
    if any(x.dtype != tensors[0].dtype for x in tensors):
        raise RuntimeError("_chunk_cat expects all input tensors with the same dtype")
    return each_part(aten._chunk_cat.default)(tensors, dim, chunks)


def _register_scatter(op: OpOverload, shift: Any) -> None:
    """``op`` writes to a view of a copy. ``shift`` turns the view's arguments into the parts'."""

    @rule("simple", op)
    def scatter(z: Tensor, source: Tensor, *args: Any) -> Tensor:
        if not z.is_complex():
            return op(z, real_values(source, z.dtype), *args)
        parts, values = parts_of(z), parts_of(source, part_dtype_of(z))
        try:
            result = op(parts, values, *shift(z, *args))
        except (RuntimeError, IndexError) as error:
            raise_native_error(error, lambda: op(parts[0], values[0], *args))
        # Unless elements of z overlap, the copy has its strides, which later views rely on.
        if result.stride() == parts.stride():
            return wrap(result, is_planar(z))
        return wrap_new(result, is_planar(z))


def _shift_dim(z: Tensor, dim: int = 0, *others: Any) -> tuple[Any, ...]:
    return wrap_dim(dim, z.dim()) + 1, *others


def _shift_diagonal(z: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> tuple[int, ...]:
    return offset, wrap_dim(dim1, z.dim()) + 1, wrap_dim(dim2, z.dim()) + 1


_register_scatter(aten.select_scatter.default, _shift_dim)
_register_scatter(aten.slice_scatter.default, _shift_dim)
_register_scatter(aten.diagonal_scatter.default, _shift_diagonal)
_register_scatter(aten.as_strided_scatter.default, strided_parts)


def _register_view_copy(op: OpOverload, view: OpOverload) -> None:
    @composite_rule(op)
    def view_copy(z: Tensor, *args: Any, **kwargs: Any) -> Any:
        views = view(z, *args, **kwargs)
        return tree_map(lambda x: x.clone(memory_format=torch.contiguous_format), views)


_register_view_copy(aten.view_copy.default, aten.reshape.default)
for _view in (
    aten.alias.default,
    aten.as_strided.default,
    aten.detach.default,
    aten.diagonal.default,
    aten.expand.default,
    aten.lift_fresh.default,
    aten.permute.default,
    aten.select.int,
    aten.slice.Tensor,
    aten.split.Tensor,
    aten.split_with_sizes.default,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
    aten.t.default,
    aten.transpose.int,
    aten.unbind.int,
    aten.unfold.default,
    aten.unsqueeze.default,
    aten.view_as_real.default,
    aten._conj.default,
    aten._neg_view.default,
):
    _, _name, _overload = str(_view).split(".")
    _register_view_copy(getattr(getattr(aten, f"{_name}_copy"), _overload), _view)
