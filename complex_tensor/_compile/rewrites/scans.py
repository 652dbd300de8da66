"""A cumulative product is seen whole, since torch's derivative of it reads values on the host."""

from typing import Any

import torch
from torch import Tensor

from complex_tensor._ops.scan.op import cumulative_product


def _cumprod(input: Tensor, dim: Any, **options: Any) -> Any:
    if not isinstance(dim, int) or options.get("out") is not None:
        return NotImplemented
    keeps_dtype = input.is_complex() and options.get("dtype") in (None, input.dtype)
    return cumulative_product(input, dim) if keeps_dtype else NotImplemented


CALLS = {torch.cumprod: _cumprod, "cumprod": _cumprod}
