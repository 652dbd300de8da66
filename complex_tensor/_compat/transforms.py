"""Catching an op inside torch.func, whose wrappers hide the subclass and its dispatch key."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import in_transform
from complex_tensor._compat.dispatch import INTERCEPT_KEY, OpOverload, never_compile

_ENTRY_KEY = "FuncTorchDynamicLayerFrontMode"
_kernels = torch.library.Library("aten", "IMPL")


def unwrapped(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """The tensors inside torch.func's wrappers, to read their class, layout and part dtype."""
    return [torch.func.debug_unwrap(x) for x in tensors] if in_transform() else tensors


def is_differentiated(tensor: Tensor) -> bool:
    """Whether a transform at any level, or autograd outside them, records a graph for it."""
    while not tensor.requires_grad and torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.requires_grad and torch.is_grad_enabled()


def intercept_in_transforms(
    op: OpOverload, handler: Callable[..., Any], when: Callable[..., bool] = lambda *args: True
) -> None:
    """Run ``handler(*args)`` for ``op`` when torch.func has wrapped a ComplexTensor argument.

    Calls for which ``when(*args)`` is false go their usual way.
    """

    def applies(*args: Any) -> bool:
        values = (x for arg in args for x in (arg if isinstance(arg, list) else (arg,)))
        inner = (torch.func.debug_unwrap(x) for x in values if isinstance(x, Tensor))
        return any(torch._C._dispatch_keys(x).has(INTERCEPT_KEY) for x in inner) and when(*args)

    divert_in_transforms(op, handler, applies)


def divert_in_transforms(
    op: OpOverload, handler: Callable[..., Any], when: Callable[..., bool]
) -> None:
    """Inside torch.func, run ``handler(*args)`` for ``op`` on any tensors if ``when(*args)``."""
    usual = torch.library.get_kernel(op, _ENTRY_KEY)

    @never_compile
    def kernel(keys: torch.DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
        if when(*args):
            return handler(*args, **kwargs)
        return usual.call_boxed(keys, *args, **kwargs)

    _kernels.impl(op, kernel, _ENTRY_KEY, with_keyset=True)
