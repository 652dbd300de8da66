"""The functions behind the layers. They take real tensors and complex ones of either kind.

For a ``ComplexTensor``, whatever has only one complex meaning is in ``torch.nn.functional`` too.
"""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from complex_tensor._core.conversions import to_native
from complex_tensor._core.tensor import ComplexTensor
from complex_tensor._fused.entry import public
from complex_tensor._fused.fusion_op import run
from complex_tensor._fused.linear_maps import like_parts
from complex_tensor._fused.values import to_value
from complex_tensor._ops.activation import formulas
from complex_tensor._ops.activation.op import EachPart
from complex_tensor.diffusion._checks import check_tensor

__all__ = [
    *("on_modulus", "on_parts", "relu", "leaky_relu", "prelu", "elu", "gelu", "silu", "tanh"),
    *("sigmoid", "glu", "mod_relu", "softshrink", "clamp_modulus", "cardioid", "zrelu"),
    *("dropout", "dropout1d", "dropout2d", "dropout3d", "max_pool1d", "max_pool2d", "max_pool3d"),
    *("adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d", "avg_pool1d"),
    *("avg_pool2d", "avg_pool3d", "adaptive_avg_pool1d", "adaptive_avg_pool2d", "interpolate"),
    *("adaptive_avg_pool3d", "instance_norm", "bilinear", "embedding", "cosine_similarity"),
    *("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"),
]
Function = Callable[..., Any]


def on_parts(function: Function, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """``function(re, ...) + i·function(im, ...)``, by two calls."""
    if not input.is_complex():
        return function(input, *args, **kwargs)
    # Copies, since the function may write to its argument.
    re, im = (function(part.clone(), *args, **kwargs) for part in (input.real, input.imag))
    return like_parts(re, im, input)


def on_modulus(function: Function, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """``function(|z|, ...) · z/|z|``, and 0 at 0."""
    return input.sgn() * function(input.abs(), *args, **kwargs)


@public
def _each_part(z: Tensor, name: str, approximate: str = "none") -> Tensor:
    activation = EachPart(name, approximate)
    return activation(z) if z.is_complex() else activation.real(z)


def _written(function: Callable[[Tensor], Tensor], input: Tensor, inplace: bool) -> Tensor:
    return input.copy_(function(input.clone())) if inplace else function(input)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """``relu(re) + i·relu(im)``."""
    return _written(lambda z: _each_part(z, "relu"), input, inplace)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """``silu(re) + i·silu(im)``. Torch's own is the holomorphic ``z·sigmoid(z)``."""
    return _written(lambda z: _each_part(z, "silu"), input, inplace)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """``gelu(re) + i·gelu(im)``."""
    return _each_part(input, "gelu", approximate)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """``leaky_relu`` of each part."""
    return _written(lambda z: on_parts(F.leaky_relu, z, negative_slope), input, inplace)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """``elu`` of each part."""
    return _written(lambda z: on_parts(F.elu, z, alpha), input, inplace)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """``prelu`` of each part, with the same real ``weight``."""
    if weight.is_complex():
        raise TypeError("weight must be real, since both parts share it")
    return on_parts(lambda part: F.prelu(part, weight.to(part.dtype)), input)


def tanh(input: Tensor) -> Tensor:
    """``tanh`` of each part, which is bounded. Torch's own is holomorphic, and has poles."""
    return on_parts(torch.tanh, input)


def sigmoid(input: Tensor) -> Tensor:
    """``sigmoid`` of each part, which is bounded. Torch's own is holomorphic, and has poles."""
    return on_parts(torch.sigmoid, input)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """``glu`` of each part: the second half along ``dim`` gates the first, part by part."""
    return on_parts(F.glu, input, dim)


@public
def mod_relu(input: Tensor, bias: Tensor | float) -> Tensor:
    """``relu(|z| + bias) · z/|z|``, and 0 at 0. The real ``bias`` broadcasts."""
    check_tensor("input", input, integers=True)
    if isinstance(bias, complex) or (isinstance(bias, Tensor) and bias.is_complex()):
        raise TypeError("bias must be real, since it is added to the modulus")
    return run(formulas.MOD_RELU, (input, bias))


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Soft thresholding: the modulus less ``lambd``, or 0, at the same angle."""
    if not lambd >= 0:
        raise ValueError(f"lambd must not be negative, but is {lambd}")
    return mod_relu(input, -lambd)


@public
def clamp_modulus(input: Tensor, min: float = 0.0, max: float = math.inf) -> Tensor:
    """The modulus clamped to [min, max], at the same angle. Zero has no angle, and stays."""
    check_tensor("input", input)
    if not 0 <= min <= max:
        raise ValueError(f"min and max must satisfy 0 <= min <= max, but are {min} and {max}")
    return run(formulas.CLAMP_MODULUS, (input, min, max))


@public
def cardioid(input: Tensor) -> Tensor:
    """``z · (1 + cos(arg z)) / 2``."""
    check_tensor("input", input, integers=True)
    return run(formulas.CARDIOID, (input,))


def zrelu(input: Tensor) -> Tensor:
    """``z`` where ``0 ≤ arg z ≤ π/2``, and 0 elsewhere."""
    z = input.detach()
    return input.masked_fill((z.real < 0) | (z.imag < 0) if z.is_complex() else z < 0, 0)


def _dropout(rank: int) -> Function:
    def dropout(
        input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Tensor:
        """Zeroes whole values, or whole channels, with probability ``p``; scales the rest."""
        if not 0 <= p <= 1:
            raise ValueError(f"p must be between 0 and 1, but is {p}")
        if rank and input.dim() - rank not in (1, 2):
            raise ValueError(
                f"input has shape {tuple(input.shape)}, but must have {rank + 1} or {rank + 2} dims"
            )
        if not training or p == 0:
            return input
        shape = (*input.shape[: input.dim() - rank], *[1] * rank)
        dropped = torch.rand(shape, device=input.device, dtype=torch.float32) < p
        scale = 1 / (1 - p) if p < 1 else 0.0
        if inplace:
            return input.masked_fill_(dropped, 0).mul_(scale)
        return input.masked_fill(dropped, 0) * scale

    return dropout


dropout, dropout1d, dropout2d, dropout3d = map(_dropout, range(4))


def _by_modulus(pool: Function, rank: int, sizes: int) -> Function:
    """``sizes`` is the number of ``pool``'s arguments between the input and ``return_indices``."""

    def max_pool(input: Tensor, *args: Any, return_indices: bool = False, **kwargs: Any) -> Any:
        """The value of the greatest modulus in each window. It takes its namesake's arguments."""
        return_indices = args[sizes] if len(args) > sizes else return_indices
        value = to_value(
            input.detach(), torch.float64 if input.real.dtype == torch.float64 else torch.float32
        )
        modulus = value.abs() if isinstance(value, Tensor) else torch.hypot(*value)
        _, indices = pool(modulus, *args[:sizes], return_indices=True, **kwargs)
        out = input.flatten(-rank).gather(-1, indices.flatten(-rank)).view(indices.shape)
        return (out, indices) if return_indices else out

    return max_pool


max_pool1d, max_pool2d, max_pool3d = (
    _by_modulus(getattr(F, f"max_pool{n}d"), n, 5) for n in (1, 2, 3)
)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = (
    _by_modulus(getattr(F, f"adaptive_max_pool{n}d"), n, 1) for n in (1, 2, 3)
)


def _for_native_too(function: Function) -> Function:
    """Torch's ``function``, which for a ``ComplexTensor`` has its complex meaning."""

    def call(*args: Any, **kwargs: Any) -> Tensor:
        if any(isinstance(x, ComplexTensor) for x in (*args, *kwargs.values())):
            return function(*args, **kwargs)
        return to_native(function(*map(_ours, args), **{k: _ours(x) for k, x in kwargs.items()}))

    call.__doc__ = f"``torch.nn.functional.{function.__name__}``, for native complex tensors too."
    return call


def _ours(x: Any) -> Any:
    is_complex = isinstance(x, Tensor) and x.is_complex()
    return ComplexTensor.from_interleaved(x, copy=False) if is_complex else x


avg_pool1d, avg_pool2d, avg_pool3d = map(
    _for_native_too, (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)
)
adaptive_avg_pool1d = _for_native_too(F.adaptive_avg_pool1d)
adaptive_avg_pool2d = _for_native_too(F.adaptive_avg_pool2d)
adaptive_avg_pool3d = _for_native_too(F.adaptive_avg_pool3d)
interpolate = _for_native_too(F.interpolate)
instance_norm = _for_native_too(F.instance_norm)
bilinear = _for_native_too(F.bilinear)
embedding = _for_native_too(F.embedding)
cosine_similarity = _for_native_too(F.cosine_similarity)
# Looked up at each call, since the first ComplexTensor brings a patch for `weight=`.
mse_loss = _for_native_too(wraps(F.mse_loss)(lambda *args, **kwargs: F.mse_loss(*args, **kwargs)))
l1_loss = _for_native_too(F.l1_loss)
smooth_l1_loss = _for_native_too(F.smooth_l1_loss)
huber_loss = _for_native_too(F.huber_loss)
