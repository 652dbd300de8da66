"""Ops that ask about a tensor's memory, or hand it to another tensor."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import intercept
from complex_tensor._core.tensor import ComplexTensor, is_planar, split
from complex_tensor._rules.register import rule
from complex_tensor._rules.writes import rebind

aten = torch.ops.aten


@intercept(aten._has_compatible_shallow_copy_type.default)
def _can_take_data(proceed: Any, target: Tensor, source: Tensor) -> bool:
    """Torch asks before ``target.data = source``, which would copy the wrapper but not its parts.

    The ``data`` setter of a ComplexTensor takes both, and does not come here.
    """
    return False


@intercept(aten.set_.source_Tensor_storage_offset)
def _set_strided(
    proceed: Any,
    target: Tensor,
    source: Tensor,
    offset: int,
    shape: Sequence[int],
    strides: Sequence[int] = (),
) -> Tensor:
    """Torch's own definition takes the storage of the source's wrapper."""
    if not source.is_contiguous():
        raise RuntimeError("passed in tensor to be used as storage must be contiguous")
    strides = strides or torch.empty(shape, device="meta").stride()
    view = source.as_strided(shape, strides, source.storage_offset() + offset)
    return aten.set_.source_Tensor(target, view)


@rule("view", aten.set_.default)
def _set_empty(z: ComplexTensor) -> ComplexTensor:
    return rebind(z, aten.new_empty.default(z, [0]))


@rule("memory", aten.is_set_to.default)
def _is_set_to(z: Tensor, other: Tensor) -> bool:
    if not (z.is_complex() and other.is_complex()) or is_planar(z) != is_planar(other):
        return False
    return split(z).parts.is_set_to(split(other).parts)


@rule("memory", aten.is_pinned.default)
def _is_pinned(z: ComplexTensor, *args: Any, **kwargs: Any) -> bool:
    return aten.is_pinned.default(z._parts, *args, **kwargs)


@rule("memory", aten._pin_memory.default)
def _pin_memory(z: ComplexTensor, device: torch.device | None = None) -> ComplexTensor:
    if not z.is_cpu:
        raise RuntimeError(f"cannot pin a tensor on {z.device}; only CPU tensors can be pinned")
    return aten.empty_like.default(z, pin_memory=True).copy_(z.resolve_conj())


@rule("memory", aten.record_stream.default)
def _record_stream(z: ComplexTensor, stream: torch.Stream) -> None:
    z._parts.record_stream(stream)
