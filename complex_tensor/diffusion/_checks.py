"""Argument checks that the fused functions share. They run before anything is written."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def check_tensor(
    name: str, value: Any, first: Tensor | None = None, integers: bool = False
) -> None:
    """``value`` is floating or complex, and on the device of ``first``."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
    dtype = value.dtype
    if not (dtype.is_floating_point or dtype.is_complex or integers):
        raise TypeError(f"{name} must be a floating-point or complex tensor, not {dtype}")
    if first is not None and value.device != first.device and (value.ndim or not value.is_cpu):
        raise ValueError(
            f"{name} is on {value.device}, but the first argument is on {first.device}"
        )


def check_rank(name: str, value: Any, dims: str, integers: bool = False) -> None:
    """``value`` has the dims that a text such as "(B, L, D)" lists."""
    check_tensor(name, value, integers=integers)
    if value.ndim != len(dims.strip("(,)").split(",")):
        raise ValueError(f"{name} has shape {tuple(value.shape)}, but must be {dims}")


def shape_error(name: str, value: Tensor, rule: str, other_name: str, other: Tensor) -> ValueError:
    return ValueError(
        f"{name} has shape {tuple(value.shape)}, but must {rule}, "
        f"for {other_name} of shape {tuple(other.shape)}"
    )


def check_same_shape(name: str, value: Any, other_name: str, other: Tensor) -> None:
    check_tensor(name, value, other)
    if value.shape != other.shape:
        raise shape_error(name, value, "have the same", other_name, other)


def broadcasts_to(size: Sequence[int], shape: Sequence[int]) -> bool:
    missing = len(shape) - len(size)
    if missing < 0:
        return False
    for dim, own in enumerate(size):  # noqa: SIM110
        if own != 1 and own != shape[missing + dim]:
            return False
    return True


def check_broadcasts(
    name: str, value: Any, other_name: str, other: Tensor, integers: bool = False
) -> None:
    check_tensor(name, value, other, integers)
    if not broadcasts_to(value.shape, other.shape):
        raise shape_error(name, value, "broadcast to it", other_name, other)


def as_coefficient(name: str, value: Any, other_name: str, other: Tensor) -> Any:
    """``value`` as a Python number, or as a tensor that broadcasts to ``other``."""
    if isinstance(value, (float, int, complex, torch.SymFloat, torch.SymInt)):
        return value
    if isinstance(value, Tensor):
        check_broadcasts(name, value, other_name, other, integers=True)
        return value
    raise TypeError(f"{name} must be a number or a tensor, not {type(value).__name__}")


def check_count(name: str, value: Any, least: int = 0) -> None:
    if not isinstance(value, (int, torch.SymInt)):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")


def check_out(out: Any, shape: Sequence[int], first: Tensor) -> None:
    if out is None:
        return
    check_tensor("out", out)
    if out.device != first.device:
        raise ValueError(f"out is on {out.device}, but the first argument is on {first.device}")
    if out.shape != shape:
        raise ValueError(f"out has shape {tuple(out.shape)}, but the result has {tuple(shape)}")
