"""Private torch API for products: autocast's op lists, and attention without fused kernels."""

from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload

is_any_autocast_enabled = torch._C._is_any_autocast_enabled
autocast_off = torch._C._DisableAutocast


def is_autocast_op(op: OpOverload, device_type: str) -> bool:
    """Whether autocast acts on ``op`` on this kind of device."""
    key = getattr(torch._C.DispatchKey, f"Autocast{device_type.upper()}", None)
    return key is not None and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def unfused_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **options: Any
) -> Tensor:
    """Torch's math backend, without switching the process-wide choice of backend."""
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, -torch.inf).to(q.dtype)
    return torch._scaled_dot_product_attention_math(q, k, v, mask, **options)[0]
