"""A second dispatch key above autograd, for the few wrappers whose pointwise ops need one.

A kernel in Python costs each call some microseconds. So only conjugates and large tensors on a GPU
carry this key, which torch leaves unused, and no other tensor pays.
"""

from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet

from complex_tensor._compat.dispatch import Interceptors, OpOverload

LARGE = 2**18
"""Elements. Below this, a GPU spends its time on launches and not on memory."""

DETOURS = Interceptors("TESTING_ONLY_GenericWrapper", passes_through=True)
_KEY: Any = torch._C._parse_dispatch_key(DETOURS.key)
DETOUR_KEYS = DispatchKeySet(_KEY)


def takes_detours(parts: torch.Tensor, conj: bool) -> bool:
    return conj or (parts.is_cuda and parts.numel() >= 2 * LARGE)


def without_detours() -> Any:
    """A context in which calls skip the key."""
    return torch._C._ExcludeDispatchKeyGuard(DETOUR_KEYS)


def resume(op: OpOverload, proceed: Any, args: Any, keeps_conjugates: bool = False) -> Any:
    """Go on with the call. Torch copies each conjugated argument, unless ``keeps_conjugates``."""
    tensors = args[:2] if op._overloadname == "Tensor" else ()
    if all(isinstance(x, torch.Tensor) for x in tensors):
        (keys,) = proceed.args  # Autograd hands these down.
        return op.redispatch(
            keys.remove(DispatchKey.Conjugate) if keeps_conjugates else keys, *args
        )
    with without_detours():  # Only a new call makes a tensor of a number again.
        return op(*args)
