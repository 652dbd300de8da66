"""What the layers share: complex parameters and their initial values."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from complex_tensor._core.tensor import ComplexTensor, wrap
from complex_tensor._parts.dtypes import PART_DTYPE, check_part_dtype


def part_dtype(dtype: torch.dtype | None) -> torch.dtype:
    """A layer's ``dtype`` argument names either the parts' dtype or a complex one."""
    dtype = torch.get_default_dtype() if dtype is None else PART_DTYPE.get(dtype, dtype)
    check_part_dtype(dtype, "dtype")
    return dtype


def complex_zeros(like: Tensor) -> ComplexTensor:
    """Interleaved zeros whose parts have the shape, dtype and device of the real ``like``."""
    return wrap(like.new_zeros((*like.shape, 2)).movedim(-1, 0), planar=False)


@torch.no_grad()
def uniform_(parameter: Tensor | None, bound: float) -> None:
    """Give each part half the variance of a real U(−bound, bound)."""
    if parameter is not None and parameter.is_complex():
        torch.view_as_real(parameter).uniform_(-bound / math.sqrt(2), bound / math.sqrt(2))


class Complexified(nn.Module):
    """Goes before a ``torch.nn`` layer among a class's bases, to make its parameters complex."""

    reset_parameters: Callable[[], None]

    def __init__(self, *args: Any, dtype: torch.dtype | None = None, **kwargs: Any) -> None:
        super().__init__(*args, dtype=part_dtype(dtype), **kwargs)
        for name, real in list(self.named_parameters(recurse=False)):
            self.register_parameter(name, nn.Parameter(complex_zeros(real.detach())))
        self.reset_parameters()
