"""The form in which ``pickle``, ``torch.save`` and ``multiprocessing`` store a ``ComplexTensor``.

A file holds the call ``complex_tensor.from_saved(version, fields)``. Files live for ever, so that
name, its first argument and the meaning of a released version never change. See docs/saving.md.
"""

import copyreg
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import warn_if_has_hooks

from complex_tensor._core.protocols import OWN_ATTRIBUTES, user_attributes
from complex_tensor._core.tensor import ComplexTensor, split, wrap
from complex_tensor._parts.dtypes import COMPLEX_DTYPE
from complex_tensor._parts.layout import pack

VERSION = 1
_FIELD_TYPES = {
    "parts": Tensor,
    "layout": str,
    "conj": bool,
    "requires_grad": bool,
    "parameter": bool,
    "attributes": dict,
}


def from_saved(version: int | None = None, *payload: Any) -> Tensor:
    """Rebuild a saved ``ComplexTensor``. Files name this function, and loading calls it."""
    if type(version) is not int or version < 1:
        raise _damaged(f"its format version is {version!r}")
    if version > VERSION:
        raise ValueError(
            f"this ComplexTensor was saved in format version {version}, and this release reads "
            f"up to version {VERSION}; upgrade complex-tensor"
        )
    if len(payload) != 1 or type(payload[0]) is not dict:
        raise _damaged("it holds no table of fields")
    fields = payload[0]
    _check_fields(fields)
    _check_parts(fields["parts"], fields["layout"])
    z: Tensor = wrap(fields["parts"].detach(), fields["layout"] == "planar", fields["conj"])
    z.requires_grad_(fields["requires_grad"])
    if fields["parameter"]:
        z = nn.Parameter(z, fields["requires_grad"])
    vars(z).update(fields["attributes"])
    return z


def _reduce(z: ComplexTensor) -> tuple[Any, tuple[int, dict[str, Any]]]:
    warn_if_has_hooks(z)
    parts, planar, conj = split(z)
    layout = "planar" if planar else "interleaved"
    if not _lie_in_layout(parts, layout):  # never write what loading would refuse
        parts = pack(parts[0], parts[1], planar)
    fields = {
        "parts": parts,
        "layout": layout,
        "conj": conj,
        "requires_grad": z.requires_grad,
        "parameter": isinstance(z, nn.Parameter),
        "attributes": user_attributes(z),
    }
    return from_saved, (VERSION, fields)


def _damaged(reason: str) -> ValueError:
    return ValueError(f"the saved ComplexTensor is damaged: {reason}")


def _check_fields(fields: dict[Any, Any]) -> None:
    for name, kind in _FIELD_TYPES.items():
        if name not in fields:
            raise _damaged(f"the field {name!r} is missing")
        if not isinstance(fields[name], kind):
            found = type(fields[name]).__name__
            raise _damaged(f"the field {name!r} must be a {kind.__name__}, not {found}")
    for name in fields:
        if name not in _FIELD_TYPES:
            raise _damaged(f"it has an unknown field {name!r}")
    for name in fields["attributes"]:
        if not isinstance(name, str) or name in OWN_ATTRIBUTES:
            raise _damaged(f"it cannot have an attribute {name!r}")


def _check_parts(parts: Tensor, layout: str) -> None:
    if layout not in ("planar", "interleaved"):
        raise _damaged(f"its layout is {layout!r}")
    if parts.layout != torch.strided or parts.is_nested or parts.dtype not in COMPLEX_DTYPE:
        raise _damaged(f"its parts must be dense and floating, not {parts.layout} {parts.dtype}")
    if parts.shape[:1] != (2,):
        raise _damaged(f"its parts must have the shape (2, ...), not {tuple(parts.shape)}")
    if not _lie_in_layout(parts, layout):
        raise _damaged(
            f"parts with strides {parts.stride()} and offset {parts.storage_offset()} "
            f"are not {layout}"
        )


def _lie_in_layout(parts: Tensor, layout: str) -> bool:
    if parts.numel() == 0:
        return True
    plane, *strides = parts.stride()
    steps = [(size, step) for size, step in zip(parts.shape[1:], strides, strict=True) if size > 1]
    if layout == "planar":
        return plane > sum((size - 1) * step for size, step in steps)
    return plane == 1 and parts.storage_offset() % 2 == 0 and not any(s % 2 for _, s in steps)


from_saved.__module__ = "complex_tensor"
copyreg.pickle(ComplexTensor, _reduce)
torch.serialization.add_safe_globals([from_saved])
