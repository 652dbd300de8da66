"""Safetensors files that keep every part dtype and the layout. Needs the ``safetensors`` extra.

Files live for ever, so the meaning of a released version never changes. See docs/distributed.md.
"""

import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from complex_tensor._core.conversions import to_native
from complex_tensor._core.tensor import ComplexTensor, is_planar, join_values, part_dtype_of, split
from complex_tensor._parts.dtypes import COMPLEX_DTYPE

__all__ = ["load_file", "load_model", "save_file", "save_model"]

_VERSION = 1
_METADATA_KEY = "complex_tensor"
_KINDS = ("planar", "interleaved", "native")

FileName = str | os.PathLike[str]


def save_file(
    tensors: Mapping[str, Tensor], filename: FileName, metadata: Mapping[str, str] | None = None
) -> None:
    """Save tensors of any kind. If that fails, an older file of that name is left whole."""
    if metadata and _METADATA_KEY in metadata:
        raise ValueError(f"metadata may not have the key {_METADATA_KEY!r}")
    stored, kinds = {}, {}
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"tensors[{name!r}] must be a tensor, not {type(tensor).__name__}")
        if hasattr(tensor, "full_tensor"):
            raise TypeError(f"tensors[{name!r}] is sharded; call full_tensor() on it first")
        tensor = tensor.detach().cpu()
        if tensor.is_complex():
            layout = "planar" if is_planar(tensor) else "interleaved"
            kinds[name] = layout if isinstance(tensor, ComplexTensor) else "native"
            if part_dtype_of(tensor) == torch.float32:
                tensor = to_native(tensor)
            else:
                tensor = torch.view_as_real(tensor.resolve_conj())
        # A copy, since safetensors refuses tied tensors and ignores lazy signs.
        stored[name] = tensor.clone(memory_format=torch.contiguous_format)
    description = json.dumps({"version": _VERSION, "tensors": kinds})
    target = Path(os.path.realpath(filename))
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        safetensors.torch.save_file(stored, draft, {**(metadata or {}), _METADATA_KEY: description})
        with open(draft, "rb+") as file:
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def load_file(filename: FileName, device: str | torch.device = "cpu") -> dict[str, Tensor]:
    """The tensors as they were saved. Complex ones from other writers stay native."""
    try:
        with safetensors.safe_open(filename, "pt") as file:
            description = (file.metadata() or {}).get(_METADATA_KEY)
            tensors = {name: file.get_tensor(name).to(device) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise _damaged(filename, str(error)) from error
    for name, kind in _read_kinds(description, filename).items():
        tensor = tensors.get(name)
        if tensor is not None and tensor.is_complex():
            tensor = torch.view_as_real(tensor)
        if tensor is None or tensor.dtype not in COMPLEX_DTYPE or tensor.shape[-1:] != (2,):
            raise _damaged(filename, f"{name!r} should hold complex values or real pairs")
        z = join_values(tensor[..., 0], tensor[..., 1], planar=kind == "planar")
        tensors[name] = z.as_interleaved().detach() if kind == "native" else z
    return tensors


def save_model(
    model: nn.Module, filename: FileName, metadata: Mapping[str, str] | None = None
) -> None:
    """``save_file`` of the model's state dict."""
    save_file(model.state_dict(), filename, metadata)


def load_model(model: nn.Module, filename: FileName) -> None:
    """Copy a file's values into ``model``, which is left as it was unless the whole file fits."""
    loaded, wanted = load_file(filename), model.state_dict()
    # Of weights that share memory, safetensors' own `save_model` keeps one that covers the others.
    filled = {_region(x) for name, x in wanted.items() if name in loaded}
    problems = [
        f"{name!r} is missing"
        for name, x in wanted.items()
        if filled.isdisjoint((_region(x), _memory(x).untyped_storage()))
    ]
    for name, tensor in loaded.items():
        if name not in wanted:
            problems.append(f"{name!r} is not in the model")
        elif _describe(tensor) != _describe(wanted[name]):
            problems.append(f"{name!r} is {_describe(tensor)}, not {_describe(wanted[name])}")
    if problems:
        raise ValueError(f"filename {os.fspath(filename)!r} does not fit: {'; '.join(problems)}")
    model.load_state_dict(loaded, strict=False)


def _memory(tensor: Tensor) -> Tensor:
    return split(tensor).parts if tensor.is_complex() else tensor


def _region(tensor: Tensor) -> object:
    """The storage if ``tensor`` is all of it, and otherwise its place in that."""
    memory = _memory(tensor)
    storage = memory.untyped_storage()
    if memory.nbytes == storage.nbytes():
        return storage
    return storage, memory.dtype, memory.shape, memory.stride(), memory.storage_offset()


def _describe(tensor: Tensor) -> str:
    return f"{'complex' if tensor.is_complex() else 'real'} {tuple(tensor.shape)}"


def _damaged(filename: FileName, reason: str) -> ValueError:
    return ValueError(f"filename {os.fspath(filename)!r} is damaged or cut short: {reason}")


def _read_kinds(description: str | None, filename: FileName) -> dict[str, str]:
    if description is None:
        return {}
    try:
        fields = json.loads(description)
        newer = fields["version"] > _VERSION
        kinds = {} if newer else dict(fields["tensors"])
    except (ValueError, TypeError, KeyError) as error:
        raise _damaged(filename, f"its {_METADATA_KEY!r} metadata cannot be read") from error
    if newer:
        raise ValueError(
            f"filename {os.fspath(filename)!r} has format version {fields['version']}, and this "
            f"release reads up to version {_VERSION}; upgrade complex-tensor"
        )
    if not all(kind in _KINDS for kind in kinds.values()):
        raise _damaged(filename, "it names an unknown layout")
    return kinds
