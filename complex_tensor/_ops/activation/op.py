"""GELU, SiLU or ReLU of each part, as one launch of torch's own kernel on all the memory."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from complex_tensor._compat.tracing import is_functionalised
from complex_tensor._core.operands import Form
from complex_tensor._core.tensor import ComplexTensor
from complex_tensor._formulas.pair import Pair
from complex_tensor._fused.channels import as_channels, from_channels
from complex_tensor._fused.contract import FusedOp
from complex_tensor._fused.values import from_value
from complex_tensor._parts.layout import Blank, Split, dim_order

aten = torch.ops.aten


@dataclass(frozen=True)
class EachPart(FusedOp):
    function: str
    approximate: str

    def real(self, x: Tensor) -> Tensor:
        if self.function == "gelu":
            return F.gelu(x, approximate=self.approximate)
        return F.silu(x) if self.function == "silu" else F.relu(x)

    def plain(self, form: Form, z: Tensor) -> Tensor:
        is_traced = isinstance(z, ComplexTensor) and is_functionalised(z._parts)
        # ReLU saves its result, so a write to that memory would go unnoticed.
        may_share = self.function != "relu" and not form.planar
        if is_traced and may_share and z.dim() and z.is_contiguous():
            # Generated code reads whole rows of pairs more quickly than it does each part.
            rows = self.real(as_channels(z, -1, form.dtype))
            return from_channels(rows, -1, False, form.dtype)
        pairs = self.real(torch.view_as_real(z.resolve_conj()))
        return from_value(Pair(*pairs.unbind(-1)), form)

    def fits(self, z: Split) -> bool:
        # `empty_like` then gives the result the same strides, and so the same layout.
        parts, planar, conj = z
        dense = (parts if planar else parts.movedim(0, -1)).is_contiguous()
        channels_last = (
            not planar and parts.dim() > 3 and parts.movedim((2, 0), (-2, -1)).is_contiguous()
        )
        return (dense or channels_last) and not conj and parts.numel() > 0

    def fake(self, form: Form, z: Split) -> list[Blank]:
        return [form.blank(z.parts.shape[1:], dim_order(z.parts.stride()[1:]))]

    def forward(self, form: Form, z: Split) -> list[Split]:
        parts, planar, _ = z
        out = torch.empty_like(parts)
        if self.function == "gelu":
            aten.gelu.out(parts, approximate=self.approximate, out=out)
        elif self.function == "silu":
            aten.silu.out(parts, out=out)
        else:
            torch.clamp_min(parts, 0, out=out)
        return [Split(out, planar)]

    def backward(self, wanted: Any, grads: Any, z: Split, *outputs: Any) -> list[Split]:
        (grad,), (parts, planar, _) = grads, z
        seed, out = grad.parts.to(parts.dtype), torch.empty_like(parts)
        if self.function == "gelu":
            aten.gelu_backward.grad_input(seed, parts, approximate=self.approximate, grad_input=out)
        elif self.function == "silu":
            aten.silu_backward.grad_input(seed, parts, grad_input=out)
        else:
            aten.threshold_backward.grad_input(seed, parts, 0, grad_input=out)
        if grad.conj:
            out[1].neg_()
        return [Split(out, planar)]

    def stays_whole(self, z: Split) -> bool:
        return False
