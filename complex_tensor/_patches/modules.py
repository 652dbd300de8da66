"""``nn.Module._apply``, through which every move and cast of a module goes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from complex_tensor._compat.dispatch import INTERCEPT_KEYS
from complex_tensor._compat.patching import TENSORS
from complex_tensor._compat.state import without_grad
from complex_tensor._core.conversions import join
from complex_tensor._core.tensor import ComplexTensor
from complex_tensor._parts.dtypes import PART_DTYPE, check_part_dtype

Conversion = Callable[[Tensor], Tensor]


def _is_ours(tensor: Tensor | None) -> bool:
    """Also for a DTensor with such a shard."""
    return isinstance(getattr(tensor, "_local_tensor", tensor), ComplexTensor)


def _casting_parts(conversion: Conversion, z: Any) -> Tensor:
    """``conversion(z)``, except that a dtype, real or complex, is the dtype of the parts."""
    if not _is_ours(z):
        return conversion(z)
    # A cast is a conversion that gives real tensors of two dtypes the same one.
    probes = (torch.empty(0, dtype=x, device=z.device) for x in (torch.float32, torch.float64))
    dtype, other = (conversion(probe).dtype for probe in probes)
    if dtype != other:
        return conversion(z)
    if not isinstance(z, ComplexTensor):
        shard = _casting_parts(conversion, z._local_tensor)
        return z.from_local(shard, z.device_mesh, z.placements, shape=z.shape, stride=z.stride())
    if dtype.is_complex:
        return conversion(z.cast_parts(PART_DTYPE[dtype]))
    check_part_dtype(dtype, "the dtype of a module with ComplexTensors")
    re = z.real
    converted = conversion(re)
    return z if converted is re else join(converted, conversion(z.imag), z.is_planar)


def _converted_parameter(parameter: ComplexTensor, conversion: Conversion) -> Tensor:
    """``parameter`` with new memory, or a new parameter where native makes one too."""
    values, grad = conversion(parameter), parameter.grad
    converted: Tensor = parameter
    with torch._C._ExcludeDispatchKeyGuard(INTERCEPT_KEYS):
        can_set_data = torch._has_compatible_shallow_copy_type(parameter, values)
    if isinstance(values, ComplexTensor) and can_set_data:
        parameter.data = values
    else:
        converted = nn.Parameter(values, parameter.requires_grad)
    if grad is not None and converted is parameter:
        grad.data = conversion(grad)
    elif grad is not None:
        converted.grad = conversion(grad)
    return converted


class _Apply:
    """Gives a module without a ComplexTensor torch's own method, so its stack is no deeper."""

    def __init__(self, plain: Any) -> None:
        self.plain = plain

    def __get__(self, module: nn.Module | None, owner: type) -> Any:
        if module is None:
            return self.apply
        tables = (getattr(module, name, {}) for name in ("_parameters", "_buffers"))
        holds_ours = any(_is_ours(x) for table in tables for x in table.values())
        return partial(self.apply, module) if holds_ours else self.plain.__get__(module)

    def apply(self, module: Any, fn: Conversion, recurse: bool = True) -> nn.Module:
        conversion, parameters = partial(_casting_parts, fn), module._parameters
        replaces = torch.__future__.get_overwrite_module_params_on_conversion()
        converted = {
            name: without_grad(_converted_parameter, parameter, conversion)
            for name, parameter in parameters.items()
            if isinstance(parameter, ComplexTensor) and not replaces
        }
        for child in module.children() if recurse else ():
            child._apply(fn)
        try:
            parameters.update(dict.fromkeys(converted))
            return self.plain(module, conversion, False)
        finally:
            parameters.update(converted)


@TENSORS.patch(
    "`nn.Module._apply`", test="tests/adoption/test_convert.py::test_module_casts_reach_both_parts"
)
def _cast_modules() -> None:
    """Casts reach both parts. Parameters keep their identity, where torch would use `swap_tensors`,
    which fails while a graph or compiled code knows the tensor."""
    nn.Module._apply = _Apply(nn.Module._apply)  # type: ignore[method-assign, assignment]
