"""The gradients that enter a compiled backward pass.

The pass is traced before they exist, for one layout and one set of strides. Any complex gradient
is brought into that form here.
"""

from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.wrapper import make_wrapper
from complex_tensor._core.conversions import to_native
from complex_tensor._core.operands import copy_parts, stacked, unstacked
from complex_tensor._core.tensor import ComplexTensor, split, wrap
from complex_tensor._parts.layout import Split

Form = tuple[bool, torch.dtype]
"""Whether a gradient is planar, and the dtype of its parts."""


class Tangent(ComplexTensor):
    """A gradient on its way into a compiled graph.

    AOTAutograd restrides the inner tensor of a gradient and stores the result on the wrapper. So
    the wrapper must not be the caller's, and the inner tensor must keep its layout when made
    contiguous, which interleaved ``parts`` would not.
    """

    _stacked: Tensor

    def __tensor_flatten__(self) -> tuple[list[str], Form]:  # type: ignore[override]
        return ["_stacked"], (self._planar, self._stacked.dtype)

    @staticmethod
    def __tensor_unflatten__(  # type: ignore[override]
        inner: dict[str, Tensor], form: Form, shape: Any, strides: Any
    ) -> ComplexTensor:
        return _unstacked(inner["_stacked"], planar=form[0])

    def is_contiguous(self, *args: Any, **kwargs: Any) -> bool:
        """True, since restriding the inner tensor is enough."""
        return True


def _unstacked(memory: Tensor, planar: bool) -> ComplexTensor:
    return wrap(unstacked(memory, planar), planar)


def _as_tangent(gradient: Tensor, planar: bool, dtype: torch.dtype) -> Tangent:
    source: Split = split(gradient.resolve_neg())
    parts = source.parts
    if source.conj or source.planar != planar or parts.dtype != dtype:
        parts = copy_parts(source, planar, dtype)
    z = wrap(parts, planar)
    offset: Any = z.storage_offset()
    tangent = make_wrapper(Tangent, parts, z.stride(), offset, z.dtype, False)
    tangent._parts, tangent._planar, tangent._stacked = parts, planar, stacked(parts, planar)
    return tangent


def _traced_form(z: ComplexTensor) -> Tangent:
    memory = stacked(z._parts, z._planar).clone(memory_format=torch.contiguous_format)
    return _as_tangent(_unstacked(memory, z._planar), z._planar, z.part_dtype)


def coerce_tangent(gradient: Tensor, form: Any, expected: type | None = None) -> Tensor | None:
    if not gradient.is_complex():
        return None
    if expected is Tangent:
        return _as_tangent(gradient, *form)
    if expected is Tensor and isinstance(gradient, ComplexTensor):
        return to_native(gradient).resolve_conj()
    return None


ComplexTensor.__coerce_tangent_metadata__ = _traced_form  # type: ignore[attr-defined]
ComplexTensor.__coerce_same_metadata_as_tangent__ = coerce_tangent  # type: ignore[attr-defined]
