"""Changing a tensor that exists: its values, or its shape."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.wrapper import (
    adopt_geometry,
    has_views,
    is_lazy_zero,
    mark_as_alias,
    shares_storage,
)
from complex_tensor._core.operands import copy_parts, parts_of
from complex_tensor._core.reshaping import plane_and_room
from complex_tensor._core.rule_table import implementations
from complex_tensor._core.tensor import ComplexTensor, identity, parts_or_self, split, wrap
from complex_tensor._formulas.composite import padded
from complex_tensor._kernels.pointwise import evaluate
from complex_tensor._kernels.runtime import forbid_replay
from complex_tensor._parts.layout import Split, empty_parts


def write(target: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    """``target.copy_(source)`` for tensors of any kind. The source is read whole first."""
    if not isinstance(source, Tensor):
        return implementations[torch.ops.aten.fill_.Scalar](target, source)
    if not target.is_complex():
        return target.copy_(real_values(source, target.dtype), non_blocking)
    into = split(target)
    if is_lazy_zero(source):
        into.parts.zero_()
        return target
    if source.is_complex():
        values = split(source)
    else:
        re = source.resolve_neg()
        (pairs,) = evaluate(padded, (re,), into.parts.dtype, into.planar)
        assert isinstance(pairs, Split)
        values = pairs
    values = Split(values.parts.resolve_neg(), values.planar, values.conj != into.conj)
    if values.parts.shape != into.parts.shape:
        values = values._replace(parts=_broadcast(values.parts, into.parts))
    reorders = values.conj or values.planar != into.planar
    if shares_storage(values.parts, into.parts):
        values = Split(copy_parts(values, into.planar), into.planar)
    elif reorders and values.parts.device == target.device and takes_direct_writes(into.parts):
        evaluate(identity, (values,), into.parts.dtype, into.planar, [into._replace(conj=False)])
        return target
    elif reorders:
        values = Split(copy_parts(values, into.planar), into.planar)
    into.parts.copy_(values.parts, non_blocking)
    return target


def show_writes(targets: Sequence[Tensor]) -> None:
    """Call after writing inside ``as_rule``, which turns gradients off.

    The compiler takes an input that was only written without gradients for one that the user
    wrote so, and leaves the write out of the backward pass.
    """
    for target in targets if torch.is_grad_enabled() else ():
        memory = parts_or_self(target)
        if type(memory) not in (Tensor, torch.nn.Parameter):
            memory.copy_(memory.clone())


def takes_direct_writes(parts: Tensor) -> bool:
    """Whether a kernel may store into ``parts``; otherwise ``copy_`` does it or raises."""
    return 0 not in parts.stride() and not parts.is_neg()


def _broadcast(parts: Tensor, like: Tensor) -> Tensor:
    try:
        return parts.movedim(0, -1).expand(*like.shape[1:], 2).movedim(-1, 0)
    except RuntimeError:
        torch.empty_like(like[0]).copy_(parts[0])  # raises native's error
        raise


def real_values(source: Tensor, dtype: torch.dtype | None) -> Tensor:
    """What a cast of ``source`` to the real ``dtype`` starts from."""
    if not source.is_complex():
        return source
    if dtype == torch.bool:
        return parts_of(source).ne(0).any(0)
    forbid_replay()
    warnings.warn("Casting complex values to real discards the imaginary part", stacklevel=1)
    return split(source).parts[0].clone()


def rebind(z: ComplexTensor, source: ComplexTensor) -> ComplexTensor:
    """Make ``z`` a tensor of the same memory and geometry as ``source``."""
    adopt_geometry(z, source)
    z._parts, z._planar, z._signature, z._as_native = source._parts, source._planar, None, None
    return z


def resize(z: Tensor, shape: Sequence[int], *, memory_format: Any = None) -> Tensor:
    """``z.resize_(shape)`` for a tensor of any kind."""
    if not isinstance(z, ComplexTensor):
        return z.resize_(shape, memory_format=memory_format)
    if tuple(shape) == z.shape and memory_format is None:
        return z
    geometry = torch.empty(0, device="meta").resize_(shape, memory_format=memory_format)
    parts, count = z._parts, math.prod(shape)
    if not z._planar:
        parts = parts.as_strided((0,), (1,)).resize_(2 * count)
        parts = parts.as_strided((2, *shape), (1, *(2 * step for step in geometry.stride())))
        return rebind(z, _aliasing(wrap(parts, False), z))
    forbid_replay()
    plane, room = plane_and_room(z)
    if count <= room:
        parts = parts.as_strided((2, *shape), (plane, *geometry.stride()))
        return rebind(z, _aliasing(wrap(parts, True), z))
    if type(parts) is Tensor and room and has_views(z):
        raise RuntimeError(
            f"growing a planar ComplexTensor to shape {list(shape)} would move its imaginary "
            "parts, which its views or its base could not follow; give out= a tensor of that shape"
        )
    kept = parts.as_strided((2, room), (plane, 1))
    grown = empty_parts(shape, geometry.stride(), parts.dtype, parts.device, planar=True)
    grown.as_strided(kept.shape, (count, 1)).copy_(kept)
    return rebind(z, wrap(grown, True))


def _aliasing(view: ComplexTensor, base: ComplexTensor) -> ComplexTensor:
    mark_as_alias(view, base)
    return view
