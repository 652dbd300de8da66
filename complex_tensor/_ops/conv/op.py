"""A complex convolution as one real one of twice the channels, with that one's derivatives."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload, schema_of
from complex_tensor._compat.eager import MODES, TRANSFORMS, is_watched
from complex_tensor._compat.ops import suggested_memory_format
from complex_tensor._core.operands import Form
from complex_tensor._fused.casts import product_form
from complex_tensor._fused.channels import Order, as_channels, from_channels
from complex_tensor._fused.contract import FusedOp
from complex_tensor._kernels.paths import note_path
from complex_tensor._kernels.runtime import forbid_replay, runs_triton
from complex_tensor._ops.conv.blocks import RealBlocks
from complex_tensor._parts.layout import channels_last_order


@dataclass(frozen=True)
class Convolution(FusedOp):
    """``op(x, weight, bias, ...)``. It has no launches, since its plain form is cuDNN's."""

    op: OpOverload
    transposed: bool
    groups: int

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
            order = None
            if x.is_complex():
                inner = _channels_last(x, weight, dtype, self.groups)
                order = inner and tuple(range(x.dim()))
                x = as_channels(x, channel, dtype, inner)
                weight = RealBlocks(transposed, dtype, inner is not None)(weight)
            else:
                x, weight = (
                    x.to(dtype),
                    as_channels(weight, channel if transposed else batch, dtype),
                )
            out = self.op(x, weight, None if bias is None else _bias_channels(bias, dtype), *rest)
            return from_channels(out, channel, planar, dtype, order)

        # A real weight acts on each part alone, so the parts go into the batch.
        batched = x.dim() == weight.dim()
        parts = as_channels(x if batched else x.unsqueeze(0), batch, dtype)
        out = from_channels(self.op(parts, weight.to(dtype), None, *rest), batch, planar, dtype)
        out = out if batched else out.squeeze(0)
        if bias is None:
            return out
        bias = from_channels(_bias_channels(bias, dtype), -1, planar, dtype)
        return out + bias.view(-1, *[1] * (weight.dim() - 2))


def _channels_last(x: Tensor, weight: Tensor, dtype: torch.dtype, groups: int) -> Order:
    """That order, if the copy which doubles channels-first operands should move to it.

    cuDNN's kernels for tensor cores take no other, and it would copy each tensor once more.
    For narrow groups it has quicker kernels in the first order.
    """
    is_eager = x.dim() == weight.dim() > 3 and not is_watched(MODES | TRANSFORMS)
    is_wide = groups == 1 or weight.shape[1] % 4 == weight.shape[0] // groups % 4 == 0
    if not (is_eager and is_wide and runs_triton(x.device) and x.numel()):
        return None
    forbid_replay()
    cudnn: Any = torch.backends.cudnn
    if dtype.itemsize > 2 and (dtype != torch.float32 or cudnn.conv.fp32_precision != "tf32"):
        return None
    if any(suggested_memory_format(z) != torch.contiguous_format for z in (x, weight)):
        return None
    return channels_last_order(x.dim())


def _bias_channels(bias: Tensor, dtype: torch.dtype) -> Tensor:
    if bias.is_complex():
        return as_channels(bias, -1, dtype)
    return torch.stack((bias, torch.zeros_like(bias)), -1).flatten().to(dtype)
