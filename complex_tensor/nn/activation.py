"""Pointwise layers."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from complex_tensor._compat.tracing import in_graph
from complex_tensor._fused.replay import replayed
from complex_tensor._ops.activation.op import EachPart
from complex_tensor.nn.module import part_dtype


@in_graph
@replayed
def _each_part(z: Tensor, name: str, approximate: str = "none") -> Tensor:
    activation = EachPart(name, approximate)
    return activation(z) if z.is_complex() else activation.real(z)


class GELU(nn.GELU):
    """``gelu(re) + i·gelu(im)``."""

    def forward(self, input: Tensor) -> Tensor:
        return _each_part(input, "gelu", self.approximate)


class SiLU(nn.SiLU):
    """``silu(re) + i·silu(im)``."""

    def forward(self, input: Tensor) -> Tensor:
        if self.inplace:
            return input.copy_(_each_part(input.clone(), "silu"))
        return _each_part(input, "silu")


class ReLU(nn.ReLU):
    """``relu(re) + i·relu(im)``."""

    def forward(self, input: Tensor) -> Tensor:
        if self.inplace:
            return input.copy_(_each_part(input.clone(), "relu"))
        return _each_part(input, "relu")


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
        return input.sgn() * F.relu(input.abs() + self.bias.real)


class Cardioid(nn.Module):
    """``z · (1 + cos(arg z)) / 2`` (Virtue et al., arXiv 1707.00070)."""

    def forward(self, input: Tensor) -> Tensor:
        return input * (0.5 + 0.5 * input.sgn().real)


class ZReLU(nn.Module):
    """``z`` where ``0 ≤ arg z ≤ π/2``, and 0 elsewhere (Guberman, arXiv 1602.09046)."""

    def forward(self, input: Tensor) -> Tensor:
        z = input.detach()
        outside = (z.real < 0) | (z.imag < 0) if z.is_complex() else z < 0
        return input.masked_fill(outside, 0)


class Dropout(nn.Dropout):
    """Zeroes whole complex values with probability ``p``, and scales the rest by 1/(1 − p)."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return input
        dropped = torch.rand(input.shape, device=input.device, dtype=torch.float32) < self.p
        scale = 1 / (1 - self.p) if self.p < 1 else 0.0
        if self.inplace:
            return input.masked_fill_(dropped, 0).mul_(scale)
        return input.masked_fill(dropped, 0) * scale
