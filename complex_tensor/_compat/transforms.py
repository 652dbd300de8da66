"""Catching an op inside torch.func, whose wrappers hide the subclass and its dispatch key."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import INTERCEPT_KEY, Interceptors, OpOverload

TRANSFORM_INTERCEPTORS = Interceptors("FuncTorchDynamicLayerFrontMode")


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

    def choose(proceed: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return (handler if holds_ours(args) and when(*args) else proceed)(*args, **kwargs)

    TRANSFORM_INTERCEPTORS.add(op, choose)


def holds_ours(values: Sequence[Any]) -> bool:
    for x in values:
        if isinstance(x, Tensor) and x.dtype.is_complex:
            if torch._C._dispatch_keys(torch.func.debug_unwrap(x)).has(INTERCEPT_KEY):
                return True
        elif type(x) is list and holds_ours(x):
            return True
    return False
