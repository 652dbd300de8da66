"""Reading and writing elements by index or mask."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload
from complex_tensor._compat.eager import holds
from complex_tensor._core.operands import is_complex, with_parts, wrap_new
from complex_tensor._core.rule_table import implementations
from complex_tensor._core.tensor import is_planar, part_dtype_of, wrap
from complex_tensor._formulas.arithmetic import mul
from complex_tensor._formulas.composite import select
from complex_tensor._rules.like import clone
from complex_tensor._rules.pointwise import apply_formula, streams_into
from complex_tensor._rules.register import composite_rule, register, rule
from complex_tensor._rules.stacking import Stack, number_parts, register_stacked, stacked_rule

aten = torch.ops.aten

Indices = Sequence[Tensor | None]


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _fit(indices: Indices, z: Tensor) -> bool:
    """Whether ``indices`` would leave a trailing part dim alone."""
    return sum(x.dim() if x is not None and _is_mask(x) else 1 for x in indices) <= z.dim()


@stacked_rule(aten.index.Tensor, aten._unsafe_index.Tensor)
def _index(op: OpOverload, stack: Stack, indices: Indices) -> Tensor | None:
    if not _fit(indices, stack.z):
        return None
    given = [position for position, index in enumerate(indices) if index is not None]
    if stack.planar and given and given[-1] - given[0] == len(given) - 1:
        return op(stack.parts(), [None, *indices])
    # Indices with a gap between them put their dims first, so the part dim has to be last.
    pairs = op(stack._replace(planar=False).parts(), indices)
    return wrap_new(pairs.movedim(-1, 0), stack.planar)


def fills_mask(indices: Indices, values: Tensor, accumulate: bool = False) -> bool:
    """Whether ``index_put`` is a ``masked_fill``, and so takes a value of any dtype."""
    given = [index for index in indices if index is not None]
    one_value = all(holds(size == 1) for size in values.shape)
    return not accumulate and one_value and len(given) == 1 and _is_mask(given[0])


def _with_fill_value_cast(
    z: Tensor, indices: Indices, values: Tensor, accumulate: bool = False
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if values.dtype != z.dtype and fills_mask(indices, values, accumulate):
        if z.is_complex():
            values = with_parts(values, part_dtype_of(z))
        else:
            values = z.new_full((), values.item())
    return (z, indices, values, accumulate), {}


def _index_put(
    op: OpOverload, stack: Stack, indices: Indices, values: Tensor, accumulate: bool = False
) -> Tensor | None:
    z = stack.z
    if not _fit(indices, z):
        return None
    mask = indices[0] if len(indices) == 1 and _is_mask(indices[0]) else None
    fills = mask is not None and not accumulate and not values.dim() and mask.device == z.device
    if mask is not None and fills and mask.shape == z.shape[: mask.dim()]:
        # As in native, `z[mask] = number` does not wait for the device to count the mask.
        mask = mask.bool()[(..., *[None] * (z.dim() - mask.dim()))]
        value = values.item() if values.device != z.device else values
        if stack.writing:
            return implementations[aten.masked_fill_.Scalar](z, mask, value)
        return apply_formula(select, _fill_operands(z, mask, value))
    pairs = stack._replace(planar=False)
    source = pairs.source(values)
    if not values.dim():
        source = source.to(z.device)
    result = op(pairs.parts(), indices, source, accumulate)
    return result if stack.writing else wrap_new(result.movedim(-1, 0), stack.planar)


for _op in (aten.index_put.default, aten._unsafe_index_put.default):
    register_stacked(_op, _index_put, _with_fill_value_cast)


@rule("simple", aten._index_put_impl_.default)
def _index_put_impl_(
    z: Tensor, indices: Indices, values: Tensor, accumulate: bool = False, unsafe: bool = False
) -> Tensor:
    return implementations[aten.index_put_.default](z, indices, values, accumulate)


@rule("simple", aten._index_put_impl.default)
def _index_put_impl(
    z: Tensor, indices: Indices, values: Tensor, accumulate: bool = False, unsafe: bool = False
) -> Tensor:
    return implementations[aten.index_put.default](z, indices, values, accumulate)


@stacked_rule(aten.index_select.default)
def _index_select(op: OpOverload, stack: Stack, dim: int, index: Tensor) -> Tensor:
    return op(stack.parts(), stack.dim(dim), index)


@stacked_rule(aten.index_copy.default)
def _index_copy(op: OpOverload, stack: Stack, dim: int, index: Tensor, source: Tensor) -> Any:
    if source.dim() != stack.z.dim():
        return None
    return op(stack.parts(), stack.dim(dim), index, stack.source(source))


def _index_fill(op: OpOverload, stack: Stack, dim: int, index: Tensor, value: Any) -> Any:
    if isinstance(value, Tensor) and value.dim():
        return None
    if not isinstance(value, Tensor) and value.real == value.imag:
        return op(stack.parts(), stack.dim(dim), index, value.real)
    if not stack.writing:
        return None
    parts = stack._replace(planar=True).parts()
    for part, number in zip(parts, number_parts(value, stack.z), strict=True):
        part.index_fill_(dim, index, number)
    return parts


def _with_complex_value(
    z: Tensor, dim: int, index: Tensor, value: Any
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(value, Tensor) and not value.is_complex():
        value = with_parts(value, part_dtype_of(z))
    return (z, dim, index, value), {}


for _op in (aten.index_fill.int_Scalar, aten.index_fill.int_Tensor):
    register_stacked(_op, _index_fill, _with_complex_value)


@stacked_rule(aten.put.default)
def _put(op: OpOverload, stack: Stack, index: Tensor, source: Tensor, *accumulate: bool) -> Any:
    """In place, so that a few elements do not cost a copy of all."""
    if not stack.writing:
        return None
    planes = stack._replace(planar=True)
    parts = planes.parts()
    for part, values in zip(parts, planes.source(source), strict=True):
        op(part, index, values, *accumulate)
    return parts


def _index_add(
    op: OpOverload, stack: Stack, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1
) -> Any:
    if source.dim() != stack.z.dim():
        return None
    return op(stack.parts(), stack.dim(dim), index, stack.source(source), alpha=alpha)


def _with_real_alpha(
    z: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(alpha, complex) and source.is_complex():
        source, alpha = apply_formula(mul, (source, alpha)), 1
    return (z, dim, index, source), {"alpha": alpha}


register_stacked(aten.index_add.default, _index_add, _with_real_alpha)


@stacked_rule(aten.gather.default)
def _gather(op: OpOverload, stack: Stack, dim: int, index: Tensor, **options: Any) -> Any:
    if index.dim() != stack.z.dim():
        return None
    return op(stack.parts(), stack.dim(dim), stack.repeated(index), **options)


@stacked_rule(aten.scatter.src, aten.scatter_add.default)
def _scatter(op: OpOverload, stack: Stack, dim: int, index: Tensor, source: Tensor) -> Any:
    if not index.dim() == source.dim() == stack.z.dim():
        return None
    return op(stack.parts(), stack.dim(dim), stack.repeated(index), stack.source(source))


def repeated_value(value: Any, z: Tensor, index: Tensor) -> Tensor:
    return wrap(number_parts(value, z), False).expand(index.shape)


@stacked_rule(aten.scatter.value)
def _scatter_value(op: OpOverload, stack: Stack, dim: int, index: Tensor, value: Any) -> Any:
    op = aten.scatter_.src if stack.writing else aten.scatter.src
    return _scatter(op, stack, dim, index, repeated_value(value, stack.z, index))


def _fill_operands(z: Tensor, mask: Tensor, value: Any) -> tuple[Tensor, Any, Tensor]:
    if mask.dtype != torch.bool:
        raise RuntimeError(
            f"masked_fill_ only supports boolean masks, but got mask with dtype {mask.dtype}"
        )
    if isinstance(value, Tensor):
        if value.dim():
            raise RuntimeError(
                "masked_fill_ only supports a 0-dimensional value tensor, but got tensor with "
                f"{value.dim()} dimension(s)."
            )
        if z.is_cpu and value.is_cuda:
            raise RuntimeError("masked_fill_: Expected inputs to be on same device")
        parts = number_parts(value, z).clone()
        value = wrap(parts, is_planar(z))
    return mask, value, z


def _masked_fill(z: Tensor, mask: Tensor, value: Any) -> Tensor:
    if not z.is_complex():
        return z.masked_fill(mask, value.item())
    result = apply_formula(select, _fill_operands(z, mask, value))
    if result.is_contiguous():
        return result
    return clone(result, memory_format=torch.contiguous_format)


def _masked_fill_into(target: Tensor, z: Tensor, mask: Tensor, value: Any) -> bool:
    return is_complex(z) and streams_into(target, select, _fill_operands(z, mask, value))


for _op in (aten.masked_fill.Scalar, aten.masked_fill.Tensor):
    register(_op, "pointwise", _masked_fill, _masked_fill_into)


@composite_rule(aten.masked_select.default)
def _masked_select(z: Tensor, mask: Tensor) -> Tensor:
    if mask.dtype != torch.bool:
        raise RuntimeError("masked_select: expected BoolTensor for mask")
    mask, z = torch.broadcast_tensors(torch.atleast_1d(mask), z)
    return aten.index.Tensor(z, [mask])


@composite_rule(aten.native_dropout_backward.default)
def _dropout_backward(grad: Tensor, mask: Tensor, scale: float) -> Tensor:
    return grad * mask * scale


@composite_rule(aten.embedding.default)
def _embedding(weight: Tensor, indices: Tensor, *gradient_options: Any) -> Tensor:
    if weight.dim() != 2:
        raise RuntimeError("'weight' must be 2-D")
    return weight.index_select(0, indices.reshape(-1)).view(*indices.shape, weight.shape[1])


for _op in (
    aten.take.default,
    aten.masked_scatter.default,
    aten.masked_scatter_backward.default,
    aten.embedding_dense_backward.default,
    aten._unsafe_masked_index.default,
    aten._unsafe_masked_index_put_accumulate.default,
):
    register_stacked(_op)
