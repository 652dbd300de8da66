"""What torch knows of its ops: which exist, which have kernels, and how they treat memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._library.custom_ops import _maybe_get_opdef
from torch._prims_common import is_contiguous_or_false, suggest_memory_format

from complex_tensor._compat.dispatch import OpOverload, overloads_of, schema_of
from complex_tensor._compat.wrapper import shares_storage


def suggested_memory_format(x: Tensor) -> torch.memory_format:
    """The format that ops such as ``cat`` give their result, by the strides of ``x``."""
    if x.dim() not in (4, 5) or x.stride(1) > x.stride(-1):
        return torch.contiguous_format
    return suggest_memory_format(x)


def is_surely_contiguous(x: Tensor) -> bool:
    """False also where the answer depends on a size that is known only from data."""
    return is_contiguous_or_false(x)


def if_present(*names: str) -> list[OpOverload]:
    """Those of the aten overloads, named as in "add.Tensor", that this version of torch has."""
    pairs = (name.split(".") for name in names)
    found = (getattr(getattr(torch.ops.aten, op, None), overload, None) for op, overload in pairs)
    return [op for op in found if op is not None]


def has_own_kernel(op: OpOverload) -> bool:
    """Whether a CPU or CUDA kernel computes ``op``, and so decides which dtypes it takes.

    An overload for a number makes a tensor of that, and calls the kernel of another overload.
    """
    takes_number = any(str(each.type) == "number" for each in schema_of(op).arguments)
    return any(
        torch._C._dispatch_has_kernel_for_dispatch_key(each.name(), key)
        for each in (overloads_of(op.overloadpacket) if takes_number else [op])
        for key in (torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA)
    )


def lacks_derivative(op: OpOverload) -> bool:
    """Whether this is a custom op that was given no autograd formula."""
    if op.namespace == "aten":
        return False
    if (definition := _maybe_get_opdef(op)) is not None:
        return definition._backward_fn is None
    has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    keys = torch._C.DispatchKey
    return not any(map(has_kernel, (keys.Autograd, keys.AutogradCPU, keys.AutogradCUDA)))


def backend_kernel(op: OpOverload, device: torch.device) -> Callable[..., Any]:
    """What computes ``op`` on ``device``. Autograd stays on for the ops that it calls."""
    key = getattr(torch._C.DispatchKey, torch._C._dispatch_key_for_device(device.type))
    # `_op_dk` would crash on a kernel that serves all devices, as a `custom_op`'s does.
    return partial(op.redispatch, torch._C.DispatchKeySet(key))


def is_dense(x: Tensor) -> bool:
    return x.permute(sorted(range(x.dim()), key=x.stride, reverse=True)).is_contiguous()


def overlap(x: Tensor, y: Tensor) -> bool:
    """Whether two tensors are known to share elements, as far as torch itself tries to tell."""
    if x is y:
        return True
    if not shares_storage(x, y) or not (is_dense(x) and is_dense(y)):
        return False
    starts = x.storage_offset(), y.storage_offset()
    return max(starts) < min(starts[0] + x.numel(), starts[1] + y.numel())
