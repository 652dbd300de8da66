"""Real functions on complex tensors: on both parts as channels, or on each by itself."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.tracing import in_graph
from complex_tensor._core.operands import form_of
from complex_tensor._formulas.pair import Pair
from complex_tensor._fused.channels import as_channels, from_channels, pairs_of
from complex_tensor._fused.values import from_value


def on_channels(function: Callable[[Tensor], Tensor], z: Tensor, dim: int) -> Tensor:
    """One call of a ``function`` that treats all entries along the negative ``dim`` alike."""
    if not z.is_complex():
        return function(z)
    return like_channels(function(to_channels(z, dim)), dim, z)


def resampled(function: Callable[[Tensor], Tensor], z: Tensor, rank: int) -> Tensor:
    """``on_channels`` before ``rank`` spatial dims. The CPU lacks some of these in 16 bits."""

    def in_float32(x: Tensor) -> Tensor:
        return (
            function(x.float()).to(x.dtype) if x.is_cpu and x.element_size() == 2 else function(x)
        )

    if z.is_complex() and z.dim() <= rank:  # No dim for channels, which only a few ops allow.
        return like_parts(in_float32(z.real), in_float32(z.imag), z)
    return on_channels(in_float32, z, -1 - rank)


@in_graph
def to_channels(z: Tensor, dim: int) -> Tensor:
    return as_channels(z, dim, form_of((z,)).dtype)


@in_graph
def like_channels(x: Tensor, dim: int, *operands: Any, is_saved: bool = False) -> Tensor:
    """``from_channels``, as a result of ``operands``."""
    form = form_of(operands, x.dtype)
    if not form.subclass:
        return torch.complex(*pairs_of(x.to(form.dtype), dim).unbind(-1))
    return from_channels(x, dim, form.planar, x.dtype, is_saved=is_saved)


@in_graph
def like_parts(re: Tensor, im: Tensor, *operands: Any) -> Tensor:
    """``re + i·im``, as a result of ``operands``."""
    return from_value(Pair(re, im), form_of(operands, re.dtype))
