"""Private torch API for products: autocast's switches, and attention without fused kernels."""

from typing import Any

import torch
from torch import Tensor

is_any_autocast_enabled = torch._C._is_any_autocast_enabled
autocast_off = torch._C._DisableAutocast


def unfused_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **options: Any
) -> Tensor:
    """Torch's math backend, without switching the process-wide choice of backend."""
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, -torch.inf).to(q.dtype)
    return torch._scaled_dot_product_attention_math(q, k, v, mask, **options)[0]
