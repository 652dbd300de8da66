"""Torch's own formatter of tensor values, which follows ``torch.set_printoptions``."""

import torch
from torch import Tensor
from torch._tensor_str import _tensor_str
from torch.utils._python_dispatch import _disable_current_modes


def format_values(re: Tensor, im: Tensor, indent: int) -> str:
    with _disable_current_modes(), torch._C._DisableFuncTorch():
        return _tensor_str(torch.complex(re, im), indent)
