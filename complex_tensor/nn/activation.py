"""Pointwise layers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from complex_tensor._compat.tracing import in_graph, is_functionalised
from complex_tensor._core.tensor import ComplexTensor
from complex_tensor._formulas.pair import Pair
from complex_tensor._fused.channels import as_channels, from_channels
from complex_tensor._fused.replay import replayed
from complex_tensor._ops.norms.op import run
from complex_tensor._ops.norms.plain import Form, form_of, from_value
from complex_tensor._parts.layout import Split
from complex_tensor.nn.module import part_dtype

aten = torch.ops.aten


class _EachPart(NamedTuple):
    """A real activation of each part. Where ``run`` allows, it is one launch on all the memory."""

    name: str
    approximate: str
    form: Form
    triton: bool = False

    def real(self, x: Tensor) -> Tensor:
        if self.name == "gelu":
            return F.gelu(x, approximate=self.approximate)
        return F.silu(x) if self.name == "silu" else F.relu(x)

    def plain(self, operands: Sequence[Tensor]) -> Tensor:
        (z,) = operands
        is_traced = isinstance(z, ComplexTensor) and is_functionalised(z._parts)
        # ReLU saves its result, so a write to that memory would go unnoticed.
        may_share = self.name != "relu" and not self.form.planar
        if is_traced and may_share and z.dim() and z.is_contiguous():
            # Generated code reads whole rows of pairs more quickly than it does each part.
            rows = self.real(as_channels(z, -1, self.form.dtype))
            return from_channels(rows, -1, False, self.form.dtype)
        pairs = self.real(torch.view_as_real(z.resolve_conj()))
        return from_value(Pair(*pairs.unbind(-1)), self.form)

    def fits(self, shape: Sequence[int], data: Sequence[Split]) -> bool:
        # `empty_like` then gives the result the same strides, and so the same layout.
        parts, planar, conj = data[0]
        dense = (parts if planar else parts.movedim(0, -1)).is_contiguous()
        channels_last = (
            not planar and parts.dim() > 3 and parts.movedim((2, 0), (-2, -1)).is_contiguous()
        )
        return (dense or channels_last) and not conj and parts.numel() > 0

    def forward(self, data: Sequence[Split]) -> tuple[Split, None]:
        parts, planar, _ = data[0]
        out = torch.empty_like(parts)
        if self.name == "gelu":
            aten.gelu.out(parts, approximate=self.approximate, out=out)
        elif self.name == "silu":
            aten.silu.out(parts, out=out)
        else:
            torch.clamp_min(parts, 0, out=out)
        return Split(out, planar), None

    def backward(self, grad: Split, data: Sequence[Split], *unused: Any) -> list[Split]:
        parts, planar, _ = data[0]
        seed, out = grad.parts.to(parts.dtype), torch.empty_like(parts)
        if self.name == "gelu":
            aten.gelu_backward.grad_input(seed, parts, approximate=self.approximate, grad_input=out)
        elif self.name == "silu":
            aten.silu_backward.grad_input(seed, parts, grad_input=out)
        else:
            aten.threshold_backward.grad_input(seed, parts, 0, grad_input=out)
        if grad.conj:
            out[1].neg_()
        return [Split(out, planar)]


@in_graph
@replayed
def _each_part(z: Tensor, name: str, approximate: str = "none") -> Tensor:
    activation = _EachPart(name, approximate, form_of((z,)))
    return run(activation, (z,)) if z.is_complex() else activation.real(z)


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
