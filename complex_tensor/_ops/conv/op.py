"""A complex convolution as one real one of twice the channels, with that one's derivatives."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import needs_autograd
from complex_tensor._compat.dispatch import OpOverload, schema_of
from complex_tensor._core.operands import Form
from complex_tensor._core.tensor import split
from complex_tensor._fused.casts import product_form
from complex_tensor._fused.channels import as_channels, from_channels, pairs_of
from complex_tensor._fused.contract import FusedOp
from complex_tensor._kernels.paths import note_path
from complex_tensor._ops.matmul.real_forms import expand
from complex_tensor._parts.layout import Split


@dataclass(frozen=True)
class Convolution(FusedOp):
    """``op(x, weight, bias, ...)``. It has no launches, since its plain form is cuDNN's."""

    op: OpOverload
    transposed: bool

    @property
    def autocasts_as(self) -> OpOverload:  # type: ignore[override]
        # Autocast meets a `padding` overload only inside, where it runs as its twin does.
        is_padded = schema_of(self.op).overload_name == "padding"
        return self.op.overloadpacket.default if is_padded else self.op

    def form(self, *tensors: Any) -> Form:
        return product_form(tensors[:3])

    def plain(self, form: Form, x: Tensor, weight: Tensor, bias: Any, *rest: Any) -> Tensor:
        note_path("conv")
        (dtype, _, planar), transposed = form, self.transposed
        batch, channel = -weight.dim(), 1 - weight.dim()
        if weight.is_complex():
            if x.is_complex():
                x, weight = as_channels(x, channel, dtype), real_blocks(weight, transposed, dtype)
            else:
                x, weight = (
                    x.to(dtype),
                    as_channels(weight, channel if transposed else batch, dtype),
                )
            out = self.op(x, weight, None if bias is None else _bias_channels(bias, dtype), *rest)
            return from_channels(out, channel, planar, dtype)

        # A real weight acts on each part alone, so the parts go into the batch.
        batched = x.dim() == weight.dim()
        parts = as_channels(x if batched else x.unsqueeze(0), batch, dtype)
        out = from_channels(self.op(parts, weight.to(dtype), None, *rest), batch, planar, dtype)
        out = out if batched else out.squeeze(0)
        if bias is None:
            return out
        bias = from_channels(_bias_channels(bias, dtype), -1, planar, dtype)
        return out + bias.view(-1, *[1] * (weight.dim() - 2))


def real_blocks(weight: Tensor, transposed: bool, dtype: torch.dtype) -> Tensor:
    """Each entry ``c + id`` as the block ``[[c, -d], [d, c]]``, from input to output channels."""
    first, second, *kernel = weight.shape
    channel, channels_last = 1 - weight.dim(), weight.stride(1) == 1 and not weight.is_contiguous()
    if channels_last and not transposed and not needs_autograd(weight) and not weight.is_neg():
        parts, planar, conj = split(weight)
        rows = Split(parts.to(dtype).movedim(2, -1).flatten(2), planar, conj)
        expanded = expand(rows, other_conj=False, pairs=True, planar=False)
        return expanded.view(2 * first, *kernel, 2 * second).movedim(-1, 1)
    c, d = pairs_of(as_channels(weight, channel, dtype), channel).unbind(-1)
    entries = (c, d, -d, c) if transposed else (c, -d, d, c)
    blocks = torch.stack(entries, -1).unflatten(-1, (2, 2)).movedim(-2, 1)
    if not channels_last:
        return blocks.movedim(-1, 3).reshape(2 * first, 2 * second, *kernel)
    return blocks.movedim(2, -2).reshape(2 * first, *kernel, 2 * second).movedim(-1, 1)


def _bias_channels(bias: Tensor, dtype: torch.dtype) -> Tensor:
    if bias.is_complex():
        return as_channels(bias, -1, dtype)
    return torch.stack((bias, torch.zeros_like(bias)), -1).flatten().to(dtype)
