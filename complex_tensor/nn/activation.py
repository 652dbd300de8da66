"""Pointwise layers."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from complex_tensor.nn import functional
from complex_tensor.nn.module import part_dtype


class GELU(nn.GELU):
    """``gelu(re) + i·gelu(im)``."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.gelu(input, self.approximate)


class SiLU(nn.SiLU):
    """``silu(re) + i·silu(im)``."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.silu(input, self.inplace)


class ReLU(nn.ReLU):
    """``relu(re) + i·relu(im)``."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.relu(input, self.inplace)


class ModReLU(nn.Module):
    """``relu(|z| + bias) · z/|z|``, and 0 at 0 (Arjovsky et al., arXiv 1511.06464).

    The real ``bias`` has shape ``num_features`` and broadcasts against the last dims: pass
    ``(C, 1, 1)`` for the channels of an image.
    """

    def __init__(
        self,
        num_features: int | Sequence[int] = 1,
        init: float = 0.0,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.num_features, self.init = num_features, init
        shape = () if num_features == 1 else num_features
        self.bias = nn.Parameter(torch.empty(shape, device=device, dtype=part_dtype(dtype)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.constant_(self.bias, self.init)

    def extra_repr(self) -> str:
        return str(self.num_features)

    def forward(self, input: Tensor) -> Tensor:
        return functional.mod_relu(input, self.bias.real)


class Cardioid(nn.Module):
    """``z · (1 + cos(arg z)) / 2`` (Virtue et al., arXiv 1707.00070)."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.cardioid(input)


class ZReLU(nn.Module):
    """``z`` where ``0 ≤ arg z ≤ π/2``, and 0 elsewhere (Guberman, arXiv 1602.09046)."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.zrelu(input)


class Dropout(nn.Dropout):
    """Zeroes whole complex values with probability ``p``, and scales the rest by 1/(1 − p)."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.dropout(input, self.p, self.training, self.inplace)


class Dropout1d(nn.Dropout1d):
    """``Dropout`` of whole channels."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.dropout1d(input, self.p, self.training, self.inplace)


class Dropout2d(nn.Dropout2d):
    """``Dropout`` of whole channels."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.dropout2d(input, self.p, self.training, self.inplace)


class Dropout3d(nn.Dropout3d):
    """``Dropout`` of whole channels."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.dropout3d(input, self.p, self.training, self.inplace)


class LeakyReLU(nn.LeakyReLU):
    """``leaky_relu`` of each part."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.leaky_relu(input, self.negative_slope, self.inplace)


class ELU(nn.ELU):
    """``elu`` of each part."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.elu(input, self.alpha, self.inplace)


class Tanh(nn.Tanh):
    """``tanh`` of each part."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.tanh(input)


class Sigmoid(nn.Sigmoid):
    """``sigmoid`` of each part."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.sigmoid(input)


class GLU(nn.GLU):
    """``glu`` of each part."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.glu(input, self.dim)


class Softshrink(nn.Softshrink):
    """Soft thresholding: the modulus less ``lambd``, or 0, at the same angle."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.softshrink(input, self.lambd)


class PReLU(nn.PReLU):
    """``prelu`` of each part, with one real ``weight``."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.prelu(input, self.weight.real)


class ClampModulus(nn.Module):
    """The modulus clamped to [min, max], at the same angle."""

    def __init__(self, min: float = 0.0, max: float = math.inf) -> None:
        super().__init__()
        self.min, self.max = min, max

    def extra_repr(self) -> str:
        return f"min={self.min}, max={self.max}"

    def forward(self, input: Tensor) -> Tensor:
        return functional.clamp_modulus(input, self.min, self.max)


class _Around(nn.Module):
    def __init__(self, module: Callable[..., Tensor]) -> None:
        super().__init__()
        if not callable(module):
            raise TypeError(f"module must be a module or a function, not {type(module).__name__}")
        self.module = module


class OnParts(_Around):
    """``module(re) + i·module(im)``, for any real module. It is called twice."""

    def forward(self, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return functional.on_parts(self.module, input, *args, **kwargs)


class OnModulus(_Around):
    """``module(|z|) · z/|z|``, for any real module."""

    def forward(self, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return functional.on_modulus(self.module, input, *args, **kwargs)
