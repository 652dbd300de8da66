"""Checks of what a ``ComplexTensor`` is made from, and the words of their errors."""

import torch
from torch import Tensor

from complex_tensor._parts.dtypes import check_part_dtype


def describe(value: object) -> str:
    return f"a {value.dtype} tensor" if isinstance(value, Tensor) else type(value).__name__


def other_way(value: object) -> str:
    """The call that makes a ``ComplexTensor`` of ``value`` alone."""
    x = "x" if isinstance(value, Tensor) else "torch.as_tensor(x)"
    if "complex" in str(getattr(value, "dtype", "complex")):
        return f"for complex values call ComplexTensor.from_interleaved({x})"
    if getattr(value, "shape", ())[-1:] == (2,):
        return f"for pairs of shape (..., 2) call ComplexTensor(*{x}.unbind(-1))"
    return f"for real values call ComplexTensor({x}, torch.zeros_like({x}))"


def check_parts(**parts: Tensor) -> None:
    (first, re), (second, im) = parts.items()
    for name, part in parts.items():
        if not isinstance(part, Tensor):
            raise TypeError(
                f"{name} must be a real tensor, not {describe(part)}; see torch.as_tensor"
            )
        check_part_dtype(part.dtype, name)
        if part.layout != torch.strided:
            raise TypeError(f"{name} must be a dense tensor, not {part.layout}")
    if re.dtype != im.dtype:
        raise TypeError(f"{first} and {second} must have one dtype, not {re.dtype} and {im.dtype}")
    if re.device != im.device:
        raise ValueError(
            f"{first} and {second} must be on one device, not {re.device} and {im.device}"
        )
    if any(
        m != n and m != 1 and n != 1 for m, n in zip(re.shape[::-1], im.shape[::-1], strict=False)
    ):
        raise ValueError(
            f"{first} {tuple(re.shape)} and {second} {tuple(im.shape)} do not broadcast"
        )
