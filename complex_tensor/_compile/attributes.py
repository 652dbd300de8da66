"""``z.re``, ``z.im`` and assignments to either part, inside compiled code."""

from typing import Any

import torch

from complex_tensor._compat.dynamo import trace_view_getter, trace_view_setters
from complex_tensor._compat.tracing import before_tracing
from complex_tensor._core.tensor import ComplexTensor

BACKEND_NAME = "complex_tensor"

_PARTS = {"real": torch.real, "imag": torch.imag, "re": torch.real, "im": torch.imag}


def _is_ours_to_trace(target: Any, name: str, backend_name: str | None) -> bool:
    if isinstance(target, ComplexTensor):
        return True
    # Torch cannot trace a part of a conjugated native input that was written to.
    native = isinstance(target, torch.Tensor) and target.is_complex() and not target.is_conj()
    return native and backend_name == BACKEND_NAME and name in ("real", "imag")


def _teach_dynamo() -> None:
    for name in ("re", "im"):
        trace_view_getter(ComplexTensor, name, _PARTS[name])
    trace_view_setters(_PARTS, _is_ours_to_trace)


before_tracing(_teach_dynamo)
