"""The like family: new tensors shaped after another, and copies."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload
from complex_tensor._compat.eager import holds
from complex_tensor._compat.tracing import inductor_is_tracing
from complex_tensor._core.operands import (
    copy_parts,
    is_complex,
    requested_part_dtype,
    storage_length,
    wrap_new,
)
from complex_tensor._core.tensor import is_planar, part_dtype_of, split, wrap
from complex_tensor._parts.layout import empty_parts
from complex_tensor._rules.copies import copy_by_kernel, fill_by_kernel
from complex_tensor._rules.register import register, rule
from complex_tensor._rules.writes import write

aten = torch.ops.aten


@rule("like", aten.new_empty_strided.default)
def new_empty_strided(
    z: Tensor,
    shape: Sequence[int],
    strides: Sequence[int],
    *,
    dtype: torch.dtype | None = None,
    layout: torch.layout | None = None,
    device: torch.device | None = None,
    pin_memory: bool | None = None,
) -> Tensor:
    """A complex ``dtype`` maps to parts in the layout of ``z``; a real one gives a plain tensor."""
    if layout not in (None, torch.strided):
        raise NotImplementedError(f"a ComplexTensor is dense, so layout cannot be {layout}")
    device = device or z.device
    part_dtype = requested_part_dtype(dtype, z)
    if part_dtype is None:
        return torch.empty_strided(
            shape, strides, dtype=dtype or z.dtype, device=device, pin_memory=bool(pin_memory)
        )
    planar = is_planar(z)
    return wrap(empty_parts(shape, strides, part_dtype, device, planar, bool(pin_memory)), planar)


@rule("like", aten.new_empty.default)
def new_empty(z: Tensor, shape: Sequence[int], **options: Any) -> Tensor:
    return new_empty_strided(z, shape, torch.empty(shape, device="meta").stride(), **options)


@rule("like", aten.empty_like.default)
def empty_like(z: Tensor, *, memory_format: Any = None, **options: Any) -> Tensor:
    re = split(z).parts[0] if z.is_complex() else z
    strides = torch.empty_like(re, device="meta", memory_format=memory_format).stride()
    return new_empty_strided(z, z.shape, strides, **options)


@rule("like", aten.fill_.Scalar, aten.fill_.Tensor)
def fill_(target: Tensor, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        if value.dim():
            raise RuntimeError(
                "fill_ only supports 0-dimension value tensor but got tensor with "
                f"{value.dim()} dimensions."
            )
        if not target.is_complex():
            return target.fill_(value.item())
        _copy_(_distinct_elements(target), value)
        return target
    if not is_complex(target):
        return target.fill_(value)
    parts, _, conj = split(target)
    re, im = (value.real, value.imag) if isinstance(value, complex) else (value, 0)
    if isinstance(value, int) and value == 0 and not conj:
        return zero_(target)
    if isinstance(value, int | float | complex) and fill_by_kernel(target, complex(value)):
        return target
    options: Any = {"dtype": parts.dtype, "device": parts.device}
    pair = torch.stack([torch.full((), x, **options) for x in (re, im)])
    write(_distinct_elements(target), wrap(pair, is_planar(target)))
    return target


def _distinct_elements(z: Tensor) -> Tensor:
    """Native fills an expanded tensor, although it refuses to copy into one."""
    for dim, stride in enumerate(z.stride()):
        if stride == 0 and z.shape[dim] > 1:
            z = aten.slice.Tensor(z, dim, 0, 1)
    return z


@rule("like", aten.zero_.default)
def zero_(z: Tensor) -> Tensor:
    if not holds(z.numel() == 0):  # traced, the write would give the parts other strides
        parts = split(z).parts  # a traced write has to be a `copy_`, which keeps their strides
        parts.zero_() if type(parts) is Tensor else parts.copy_(torch.zeros_like(parts))
    return z


@rule("like", aten.full_like.default, aten.fill.Scalar, aten.fill.Tensor)
def _full_like(z: Tensor, value: Any, **options: Any) -> Tensor:
    return fill_(empty_like(z, **options), value)


@rule("like", aten.new_full.default)
def _new_full(z: Tensor, shape: Sequence[int], value: Any, **options: Any) -> Tensor:
    return fill_(new_empty(z, shape, **options), value)


def _register_constant(like: OpOverload, new: OpOverload, value: int) -> None:
    register(like, "like", lambda z, **options: _full_like(z, value, **options))
    register(new, "like", lambda z, shape, **options: _new_full(z, shape, value, **options))


_register_constant(aten.zeros_like.default, aten.new_zeros.default, 0)
_register_constant(aten.ones_like.default, aten.new_ones.default, 1)


@rule("like", aten.copy_.default)
def _copy_(target: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return target if copy_by_kernel(target, source) else write(target, source, non_blocking)


@rule("like", aten.copy.default)
def _copy(like: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return write(empty_like(like), source, non_blocking)


@rule("like", aten._to_copy.default)
def _to_copy(z: Tensor, *, non_blocking: bool = False, **options: Any) -> Tensor:
    device = options.get("device")
    if non_blocking and z.is_cuda and device is not None and device.type == "cpu":
        options["pin_memory"] = True
    return _copy_(empty_like(z, **options), z, non_blocking)


@rule("like", aten.clone.default)
def clone(z: Tensor, *, memory_format: Any = None) -> Tensor:
    parts, planar, conj = split(z)
    if memory_format is None and inductor_is_tracing() and not parts.is_neg():
        # Inductor would drop a plain clone, even autograd's of an input that is about to change.
        return wrap(copy_parts(split(z), planar), planar)
    if memory_format in (None, torch.preserve_format) and not conj and z.is_contiguous():
        return wrap_new(parts.clone(), planar)
    return _copy_(empty_like(z, memory_format=memory_format), z)


@rule("like", aten._has_same_storage_numel.default)
def _can_be_tangent(x: Tensor, other: Tensor) -> bool:
    """Forward mode keeps a tangent only if every view of the primal is also a view of it."""
    same_kind = x.dtype == other.dtype and part_dtype_of(x) == part_dtype_of(other)
    same_layout = is_planar(x) == is_planar(other)
    return same_kind and same_layout and storage_length(x) == storage_length(other)


@rule("like", aten._new_zeros_with_same_feature_meta.default)
def _new_tangent(tangent: Tensor, primal: Tensor, *, self_num_batch_dims: int = 0) -> Tensor:
    """Zeros laid out in their storage as ``primal`` is in its own, once per batch entry."""
    batch, length = tangent.shape[:self_num_batch_dims], storage_length(primal)
    memory = _new_full(primal, (*batch, length), 0)
    strides = (*memory.stride()[:-1], *primal.stride())
    return memory.as_strided((*batch, *primal.shape), strides, primal.storage_offset())
