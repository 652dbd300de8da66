"""``nn.Module._apply``, through which every move and cast of a module goes."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from complex_tensor._compat.dispatch import INTERCEPT_KEYS

Conversion = Callable[[Tensor], Tensor]

_CASTING_METHODS = {
    "Module.half.<locals>.<lambda>": torch.float16,
    "Module.bfloat16.<locals>.<lambda>": torch.bfloat16,
    "Module.float.<locals>.<lambda>": torch.float32,
    "Module.double.<locals>.<lambda>": torch.float64,
}


class Cast(NamedTuple):
    """The arguments of a call of ``Module.to`` that names a dtype."""

    dtype: torch.dtype
    device: torch.device | None = None
    non_blocking: bool = False
    memory_format: torch.memory_format | None = None


def requested_cast(conversion: Conversion) -> Cast | None:
    """What ``conversion`` asks for, if it comes from ``Module.to(dtype)``, ``half`` or the like."""
    if getattr(conversion, "__module__", None) != nn.Module.__module__:
        return None
    name = getattr(conversion, "__qualname__", "")
    if name in _CASTING_METHODS:
        return Cast(_CASTING_METHODS[name])
    if name != "Module.to.<locals>.convert":
        return None
    given = inspect.getclosurevars(conversion).nonlocals
    if given["dtype"] is None:
        return None
    return Cast(given["dtype"], given["device"], given["non_blocking"], given["convert_to_format"])


def around_apply(handler: Callable[..., nn.Module]) -> None:
    """Run ``handler(proceed, module, conversion)`` whenever a module converts its tensors.

    ``proceed(conversion)`` is torch's own conversion of the module and its children.
    """
    original = nn.Module._apply

    @functools.wraps(original)
    def apply(self: nn.Module, fn: Conversion, recurse: bool = True) -> nn.Module:
        return handler(lambda conversion: original(self, conversion, recurse), self, fn)

    nn.Module._apply = apply  # type: ignore[method-assign]


def own_parameters(module: nn.Module) -> dict[str, Any]:
    """The module's own table of parameters, whose values may be None."""
    return module._parameters


def own_buffers(module: nn.Module) -> dict[str, Any]:
    """The module's own table of buffers, whose values may be None."""
    return module._buffers


def refresh_cached_parameters(module: nn.Module) -> None:
    """Have modules that keep a second list of their parameters, as RNNs do, read them again."""
    module._apply(lambda tensor: tensor)


def can_set_data(wrapper: Tensor, source: Tensor) -> bool:
    """Whether ``wrapper.data = source`` works between these devices."""
    with torch._C._ExcludeDispatchKeyGuard(INTERCEPT_KEYS):
        return torch._has_compatible_shallow_copy_type(wrapper, source)


def local_shard(tensor: Tensor | None) -> Tensor | None:
    """This rank's part of a DTensor, or None for anything else."""
    return getattr(tensor, "_local_tensor", None)


def with_local_shard(tensor: Any, shard: Tensor) -> Tensor:
    """A DTensor placed as ``tensor`` is, of which this rank holds ``shard``."""
    return type(tensor).from_local(
        shard, tensor.device_mesh, tensor.placements, shape=tensor.shape, stride=tensor.stride()
    )
