"""Outputs of compiled code that are views of a ComplexTensor."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from complex_tensor._compat.autograd import allow_writes, in_transform
from complex_tensor._compat.dispatch import intercept
from complex_tensor._compat.dynamo import rebuild_views_with
from complex_tensor._compat.eager import without_neg_bit
from complex_tensor._compat.tracing import before_tracing, is_functionalised
from complex_tensor._core.tensor import ComplexTensor, to_native

aten = torch.ops.aten


def _rebuild(base: Tensor, traced: Tensor) -> Tensor | None:
    """The view of ``base`` that has the strides, class and lazy bits of ``traced``."""
    if not isinstance(base, ComplexTensor) and not isinstance(traced, ComplexTensor):
        return None
    view = base.conj() if base.is_conj() else base
    if not view.is_complex():
        view = torch.view_as_complex(view)
    if not traced.is_complex():
        view = torch.view_as_real(view)
    elif not isinstance(traced, ComplexTensor):
        view = to_native(view)
    elif not isinstance(view, ComplexTensor):
        view = ComplexTensor.from_interleaved(view, copy=False)
    if view.dtype != traced.dtype:
        view = view.view(traced.dtype)
    view = view.as_strided(traced.shape, traced.stride(), traced.storage_offset())
    if view.is_neg() != traced.is_neg():
        view = without_neg_bit(view)  # which flips the bit
    return view.conj() if traced.is_conj() else view


def _part(index: int, proceed: Callable[..., Tensor], z: Tensor) -> Tensor:
    """``z.real`` or ``z.imag``.

    With a subclass about, AOTAutograd returns two views of one intermediate, as in
    ``z.real, z.imag``, only if they come from an op with several results.
    """
    traced = isinstance(z, ComplexTensor) and is_functionalised(z._parts)
    if not traced or not z.requires_grad or z.is_conj() or in_transform():
        return proceed(z)
    pairs = torch.view_as_real(z)
    part = pairs.unbind(-1)[index]
    allow_writes(part, pairs)
    return part


def _install() -> None:
    rebuild_views_with(_rebuild)
    for index, op in enumerate((aten.real.default, aten.imag.default)):
        intercept(op)(partial(_part, index))


before_tracing(_install)
