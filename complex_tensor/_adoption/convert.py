"""``convert``: giving a module ``ComplexTensor`` parameters and buffers."""

from typing import TypeVar

import torch
from torch import Tensor, nn

from complex_tensor._compat.modules import own_buffers, own_parameters, refresh_cached_parameters
from complex_tensor._core.protocols import user_attributes
from complex_tensor._core.tensor import ComplexTensor, split, wrap
from complex_tensor._parts.dtypes import check_part_dtype

Module = TypeVar("Module", bound=nn.Module)


def convert(module: Module, part_dtype: torch.dtype | None = None) -> Module:
    """Make every complex parameter and buffer of ``module`` a ``ComplexTensor``, and return it.

    Native tensors become interleaved ones on the same memory, unless ``part_dtype`` asks for a
    cast. Tied tensors stay tied, and views of one memory stay so. Real tensors are left alone.
    The parameters are new objects, so create the optimizer afterwards.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, not {type(module).__name__}")
    if part_dtype is not None:
        check_part_dtype(part_dtype, "part_dtype")
    converter = _Converter(part_dtype)
    replacements = [
        (table, name, converter.replacement(tensor, f"{prefix}.{name}".lstrip(".")))
        for prefix, child in module.named_modules()
        for table in (own_parameters(child), own_buffers(child))
        for name, tensor in table.items()
        if tensor is not None and tensor.is_complex()
    ]
    for table, name, replacement in replacements:
        table[name] = replacement
    for child in module.modules():
        if isinstance(child, nn.RNNBase):
            refresh_cached_parameters(child)
    return module


class _Converter:
    """Converts each tensor once and casts each memory once."""

    def __init__(self, part_dtype: torch.dtype | None) -> None:
        self.part_dtype = part_dtype
        self.tensors: dict[int, Tensor] = {}
        self.memories: dict[tuple[torch.UntypedStorage, torch.dtype], Tensor] = {}

    def replacement(self, tensor: Tensor, name: str) -> Tensor:
        if isinstance(tensor, ComplexTensor) and self.part_dtype in (None, tensor.part_dtype):
            return tensor
        if id(tensor) not in self.tensors:
            _check_convertible(tensor, name)
            self.tensors[id(tensor)] = self._converted(tensor)
        return self.tensors[id(tensor)]

    def _converted(self, tensor: Tensor) -> Tensor:
        z: Tensor = self._values(tensor).requires_grad_(tensor.requires_grad)
        if isinstance(tensor, nn.Parameter):
            z = nn.Parameter(z, tensor.requires_grad)
        vars(z).update(user_attributes(tensor))
        if tensor.is_leaf and tensor.grad is not None:
            z.grad = self._values(tensor.grad.to_dense())
        return z

    def _values(self, tensor: Tensor) -> ComplexTensor:
        parts, planar, conj = split(tensor.detach().resolve_neg())
        if self.part_dtype not in (None, parts.dtype):
            storage = parts.untyped_storage()
            if (storage, parts.dtype) not in self.memories:
                whole = parts.as_strided((storage.nbytes() // parts.element_size(),), (1,), 0)
                self.memories[storage, parts.dtype] = whole.to(self.part_dtype)
            memory = self.memories[storage, parts.dtype]
            parts = memory.as_strided(parts.shape, parts.stride(), parts.storage_offset())
        return wrap(parts, planar, conj)


def _check_convertible(tensor: Tensor, name: str) -> None:
    if nn.parameter.is_lazy(tensor):
        raise ValueError(f"module.{name} is not initialised yet; run a forward pass first")
    if tensor.layout != torch.strided:
        raise TypeError(f"module.{name} must be a dense tensor, not {tensor.layout}")
    if type(tensor) not in (Tensor, nn.Parameter, ComplexTensor):
        raise TypeError(f"module.{name} is a {type(tensor).__name__}, which cannot be converted")
