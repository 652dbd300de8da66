"""``ComplexTensor`` parameters and buffers: ``convert``, and the moves and casts of a module."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn

from complex_tensor._compat.modules import (
    Conversion,
    around_apply,
    can_set_data,
    local_shard,
    own_buffers,
    own_parameters,
    refresh_cached_parameters,
    requested_cast,
    with_local_shard,
)
from complex_tensor._core.protocols import user_attributes
from complex_tensor._core.tensor import ComplexTensor, split, wrap
from complex_tensor._parts.dtypes import PART_DTYPE, check_part_dtype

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


def _casting_parts(conversion: Conversion) -> Conversion:
    """``conversion``, except that a dtype, real or complex, is the dtype of a tensor's parts."""
    cast = requested_cast(conversion)
    if cast is None:
        return conversion
    part_dtype = PART_DTYPE.get(cast.dtype, cast.dtype)

    def cast_parts(tensor: Tensor) -> Tensor:
        if isinstance(shard := local_shard(tensor), ComplexTensor):
            return with_local_shard(tensor, cast_parts(shard))
        if not isinstance(tensor, ComplexTensor):
            return conversion(tensor)
        check_part_dtype(part_dtype, "the dtype of a module with ComplexTensors")
        z: Tensor = tensor.cast_parts(part_dtype)
        if cast.memory_format is not None and z.dim() in (4, 5):
            z = z.to(memory_format=cast.memory_format)
        return z.to(cast.device, non_blocking=cast.non_blocking)

    return cast_parts


@torch.no_grad()
def _converted_parameter(parameter: ComplexTensor, conversion: Conversion) -> Tensor:
    """``parameter`` with new memory, or a new parameter where native makes one too."""
    values, grad = conversion(parameter), parameter.grad
    converted: Tensor = parameter
    if isinstance(values, ComplexTensor) and can_set_data(parameter, values):
        parameter.data = values
    else:
        converted = nn.Parameter(values, parameter.requires_grad)
    if grad is not None and converted is parameter:
        grad.data = conversion(grad)
    elif grad is not None:
        converted.grad = conversion(grad)
    return converted


def _apply(
    proceed: Callable[[Conversion], nn.Module], module: nn.Module, conversion: Conversion
) -> nn.Module:
    parameters = own_parameters(module)
    held = {name: p for name, p in parameters.items() if isinstance(p, ComplexTensor)}
    tensors = (*parameters.values(), *own_buffers(module).values())
    if any(
        isinstance(x, ComplexTensor) or isinstance(local_shard(x), ComplexTensor) for x in tensors
    ):
        conversion = _casting_parts(conversion)
    if not held or torch.__future__.get_overwrite_module_params_on_conversion():
        return proceed(conversion)
    # Torch would use `swap_tensors`, which fails while a graph or compiled code knows the tensor.
    converted = {name: _converted_parameter(p, conversion) for name, p in held.items()}
    parameters.update(dict.fromkeys(held))
    try:
        return proceed(conversion)
    finally:
        parameters.update(converted)


around_apply(_apply)
