"""The view family: the same view of ``parts``, with dims shifted past the part dim."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload
from complex_tensor._compat.state import inference_mode
from complex_tensor._compat.wrapper import mark_as_alias
from complex_tensor._core.operands import raise_native_error, storage_length, wrap_dim, wrap_dims
from complex_tensor._core.rule_table import Rule, add_rule
from complex_tensor._core.tensor import ComplexTensor, is_planar, split, wrap
from complex_tensor._rules.register import Function, register, rule
from complex_tensor._rules.variants import in_place_overloads
from complex_tensor._rules.writes import rebind, resize

aten = torch.ops.aten


def view_of(base: ComplexTensor, parts: Tensor, conj: bool) -> ComplexTensor:
    # A view shares its base's version counter, so both are inference tensors or neither is.
    if base.is_inference() == torch.is_inference_mode_enabled():
        view = wrap(parts, base._planar, conj)
    else:
        with inference_mode(base.is_inference()):
            view = wrap(parts, base._planar, conj)
    mark_as_alias(view, base)
    return view


def view_rule(*ops: OpOverload) -> Callable[[Function], Function]:
    """Register ``view_parts(z, *args)``, which returns one view of the parts of z, or a list."""

    def decorate(view_parts: Function) -> Function:
        for op in ops:
            _register_view(op, view_parts)
        return view_parts

    return decorate


def _register_view(op: OpOverload, view_parts: Callable[..., Any]) -> None:
    def view(z: ComplexTensor, *args: Any, **kwargs: Any) -> Any:
        try:
            parts = view_parts(z, *args, **kwargs)
        except (RuntimeError, IndexError) as error:
            raise_native_error(error, lambda: op(z._parts[0], *args, **kwargs))
        if isinstance(parts, Tensor):
            return view_of(z, parts, z.is_conj())
        return [view_of(z, each, z.is_conj()) for each in parts]

    def in_place(z: ComplexTensor, *args: Any, **kwargs: Any) -> ComplexTensor:
        return rebind(z, view(z, *args, **kwargs))

    add_rule(Rule(op, "view", view))
    for variant in in_place_overloads(op):
        add_rule(Rule(variant, "view", in_place, op))


def _part_dim(z: ComplexTensor, dim: int) -> int:
    return wrap_dim(dim, z.dim()) + 1


register(aten.lift_fresh.default, "view", lambda z: z)


@view_rule(aten.alias.default)
def _alias(z: ComplexTensor) -> Tensor:
    return aten.alias.default(z._parts)


@view_rule(aten.detach.default)
def _detach(z: ComplexTensor) -> Tensor:
    return z._parts.detach()


# Where a new dim of size one takes its stride from the dim after it, pairs go last, so that
# interleaved strides stay even.
@view_rule(aten.view.default, aten._unsafe_view.default)
def _view(z: ComplexTensor, shape: Sequence[int]) -> Tensor:
    if z._planar:
        return z._parts.view(2, *shape)
    return z._parts.movedim(0, -1).view(*shape, 2).movedim(-1, 0)


@view_rule(aten._reshape_alias.default)
def _reshape_alias(z: ComplexTensor, shape: Sequence[int], strides: Sequence[int]) -> Tensor:
    return _view(z, shape)


@view_rule(aten.unsqueeze.default)
def _unsqueeze(z: ComplexTensor, dim: int) -> Tensor:
    dim = wrap_dim(dim, z.dim() + 1)
    if z._planar or dim < z.dim():
        return z._parts.unsqueeze(dim + 1)
    return z._parts.movedim(0, -1).unsqueeze(dim).movedim(-1, 0)


@view_rule(aten.expand.default)
def _expand(z: ComplexTensor, shape: Sequence[int], *, implicit: bool = False) -> Tensor:
    return z._parts.movedim(0, -1).expand(*shape, 2).movedim(-1, 0)


@view_rule(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
def _squeeze(z: ComplexTensor, dims: int | Sequence[int] | None = None) -> Tensor:
    if dims is None:
        return z._parts.squeeze()
    wrapped = wrap_dims([dims] if isinstance(dims, int) else dims, z.dim())
    return z._parts.squeeze([dim + 1 for dim in wrapped]) if z.dim() else _alias(z)


@view_rule(aten.permute.default)
def _permute(z: ComplexTensor, dims: Sequence[int]) -> Tensor:
    return z._parts.permute(0, *(_part_dim(z, dim) for dim in dims))


@view_rule(aten.transpose.int)
def _transpose(z: ComplexTensor, first: int, second: int) -> Tensor:
    first, second = _part_dim(z, first), _part_dim(z, second)
    return z._parts.transpose(first, second) if z.dim() else _alias(z)


@view_rule(aten.t.default)
def _t(z: ComplexTensor) -> Tensor:
    if z.dim() > 2:
        raise RuntimeError(f"t() expects a tensor with <= 2 dimensions, but self is {z.dim()}D")
    return _transpose(z, 0, -1)


@view_rule(aten.select.int)
def _select(z: ComplexTensor, dim: int, index: int) -> Tensor:
    return z._parts.select(_part_dim(z, dim), index)


@view_rule(aten.slice.Tensor)
def _slice(
    z: ComplexTensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    return aten.slice.Tensor(z._parts, _part_dim(z, dim), start, end, step)


@view_rule(aten.diagonal.default)
def _diagonal(z: ComplexTensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return z._parts.diagonal(offset, _part_dim(z, dim1), _part_dim(z, dim2))


@view_rule(aten.unfold.default)
def _unfold(z: ComplexTensor, dim: int, size: int, step: int) -> Tensor:
    if z.dim():
        return z._parts.unfold(_part_dim(z, dim), size, step)
    return _unsqueeze(z, dim).unfold(1, size, step)[:, 0]


@view_rule(aten.split.Tensor, aten.unsafe_split.Tensor)
def _split(z: ComplexTensor, size: int, dim: int = 0) -> Sequence[Tensor]:
    return aten.split.Tensor(z._parts, size, _part_dim(z, dim))


@view_rule(aten.split_with_sizes.default, aten.unsafe_split_with_sizes.default)
def _split_with_sizes(z: ComplexTensor, sizes: Sequence[int], dim: int = 0) -> Sequence[Tensor]:
    return z._parts.split_with_sizes(sizes, _part_dim(z, dim))


@view_rule(aten.unbind.int)
def _unbind(z: ComplexTensor, dim: int = 0) -> Sequence[Tensor]:
    return z._parts.unbind(_part_dim(z, dim))


def strided_parts(
    z: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int | None = None
) -> tuple[Sequence[int], Sequence[int], int | None]:
    """The arguments of ``as_strided`` on the parts, from those on ``z``."""
    if not is_planar(z):
        doubled = None if offset is None else 2 * offset
        return (2, *shape), (1, *(2 * step for step in strides)), doubled
    # `view` gives an empty tensor arbitrary strides.
    plane = storage_length(z) if z.numel() == 0 else split(z).parts.stride(0)
    return (2, *shape), (plane, *strides), offset


@view_rule(aten.as_strided.default)
def _as_strided(z: ComplexTensor, *geometry: Any) -> Tensor:
    return z._parts.as_strided(*strided_parts(z, *geometry))


@view_rule(aten._neg_view.default)
def _neg_view(z: ComplexTensor) -> Tensor:
    return aten._neg_view.default(z._parts)


@rule("view", aten._conj.default)
def _conj(z: ComplexTensor) -> ComplexTensor:
    return view_of(z, _alias(z), not z.is_conj())


@rule("view", aten.view.dtype)
def _view_dtype(z: ComplexTensor, dtype: torch.dtype) -> Tensor:
    if dtype == z.dtype:
        return aten.alias.default(z)
    if z._planar or z.dtype.itemsize != 2 * z._parts.element_size():
        raise RuntimeError(
            f"view({dtype}) needs memory laid out as a native {z.dtype} tensor's; "
            "call as_interleaved() first"
        )
    pairs = z._parts.movedim(0, -1)
    # Pairs of bfloat16 would be wrapped again, and only their width matters.
    native = torch.view_as_complex(pairs.view(torch.half) if pairs.itemsize == 2 else pairs)
    viewed = (native.conj() if z.is_conj() else native).view(dtype)
    return view_of(z, split(viewed).parts, False) if viewed.is_complex() else viewed


register(aten.resize_.default, "view", resize)


@rule("view", aten.resize_as_.default)
def _resize_as(z: Tensor, other: Tensor, *, memory_format: Any = None) -> Tensor:
    return resize(z, other.shape, memory_format=memory_format)


@rule("view", aten.set_.source_Tensor)
def _set(z: Tensor, source: Tensor) -> Tensor:
    if not isinstance(z, ComplexTensor):
        raise RuntimeError(
            "a plain tensor cannot take the memory of a ComplexTensor; pass source.as_interleaved()"
        )
    if source.dtype != z.dtype:
        raise RuntimeError(
            f"Could not set tensor of type {source.dtype} to a tensor of type {z.dtype}"
        )
    return rebind(z, source if isinstance(source, ComplexTensor) else wrap(*split(source)))
