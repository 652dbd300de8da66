"""Private torch API for parameters, gradients and optimizers."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import optimizer
from torch.utils import _foreach_utils
from torch.utils.data._utils.collate import default_collate_fn_map

from complex_tensor._compat.dispatch import INTERCEPT_KEYS, OpOverload

PARAMETER_FLAG = "_is_param"
"""The attribute that makes ``isinstance(z, nn.Parameter)`` true for a tensor subclass."""

stored_data: Any = torch._C.TensorBase.data
stored_grad: Any = torch._C.TensorBase.grad


def set_wrapper_data(wrapper: Tensor, source: Tensor) -> None:
    """``wrapper.data = source`` for all that torch knows of the two, which leaves out parts."""
    with torch._C._ExcludeDispatchKeyGuard(INTERCEPT_KEYS):
        stored_data.__set__(wrapper, source)


def allow_foreach_by_default(cls: type[Tensor]) -> None:
    """Let optimizers and gradient clipping choose their foreach code for tensors of ``cls``."""
    optimizer._foreach_supported_types.append(cls)
    _foreach_utils._foreach_supported_types.append(cls)


def collate_by_stacking(cls: type[Tensor]) -> None:
    """Keep a ``DataLoader`` worker from building its batches of ``cls`` in a raw storage."""
    default_collate_fn_map[cls] = lambda batch, **_: torch.stack(batch)


def bump_versions(tensors: list[Tensor]) -> None:
    """Tell autograd that these tensors were written."""
    torch.autograd.graph.increment_version(tensors)


def foreach_overloads() -> list[OpOverload]:
    """Every ``_foreach_*`` overload but those with ``out=``, which no Python function reaches."""
    overloads = []
    for qualified in torch._C._dispatch_get_all_op_names():
        if qualified.startswith("aten::_foreach_") and not qualified.endswith("out"):
            name, _, overload = qualified.removeprefix("aten::").partition(".")
            overloads.append(getattr(getattr(torch.ops.aten, name), overload or "default"))
    return overloads
