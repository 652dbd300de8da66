"""Transforms of real signals in 16 bits, which torch refuses before any rule could see them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import tree_map
from complex_tensor._core.conversions import repack

NARROW_DTYPES = (torch.float16, torch.bfloat16)
FFTS = [
    getattr(torch.fft, kind + dims)
    for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
    for dims in ("", "2", "n")
]


def signal_of(args: Any, kwargs: Any) -> Any:
    return args[0] if args else kwargs.get("input")


def transform_widened(function: Callable[..., Tensor], /, *args: Any, **kwargs: Any) -> Tensor:
    """The transform in float32, rounded once to the dtype of the signal."""
    dtype, out = signal_of(args, kwargs).dtype, kwargs.get("out")

    def widen(x: Any) -> Any:
        return x.float() if isinstance(x, Tensor) and x.dtype == dtype and x is not out else x

    result = function(*tree_map(widen, args), **tree_map(widen, kwargs))
    if out is not None:
        return result
    return repack(result, False, dtype) if result.is_complex() else result.to(dtype)
