"""``softmax(Re(q kᴴ) · scale) v`` as one real attention of twice the width.

``Re(q kᴴ)`` is the real dot product of the rows' parts, and real weights act on each part of ``v``.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from complex_tensor._core.operands import Form
from complex_tensor._formulas.composite import padded
from complex_tensor._fused.casts import product_form
from complex_tensor._fused.channels import as_channels, from_channels, pairs_of
from complex_tensor._fused.contract import FusedOp
from complex_tensor._fused.values import from_value
from complex_tensor._ops.attention.real import real_attention
from complex_tensor._parts.dtypes import widened


@dataclass(frozen=True)
class Attention(FusedOp):
    """Of ``q, k, v, mask`` and the scale. It has no launches, since its plain form is fused."""

    autocasts_as = torch.ops.aten.scaled_dot_product_attention.default
    dropout_p: float
    is_causal: bool
    enable_gqa: bool

    def form(self, *tensors: Any) -> Form:
        return product_form(tensors[:3])

    def plain(self, form: Form, q: Tensor, k: Tensor, v: Tensor, mask: Any, scale: Any) -> Tensor:
        dtype = form.dtype
        if mask is not None and mask.is_floating_point():
            mask = mask.to(dtype)
        if q.is_complex() and k.is_complex():
            scale = max(q.shape[-1], 1) ** -0.5 if scale is None else scale
            query, key = as_channels(q, -1, dtype), as_channels(k, -1, dtype)
        else:
            query, key = ((x.real.contiguous() if x.is_complex() else x).to(dtype) for x in (q, k))
        value = as_channels(v, -1, dtype) if v.is_complex() else v.to(dtype)
        out = real_attention(query, key, value, mask, scale=scale, **vars(self))
        if not (q.is_complex() or k.is_complex() or v.is_complex()):
            return out
        if dtype == torch.bfloat16 and not form.subclass:  # Native tensors have no such parts.
            out = out.to(dtype := widened(dtype))
        if not v.is_complex():
            return from_value(padded(out), form._replace(dtype=dtype))
        if form.subclass:
            return from_channels(out, -1, form.planar, dtype, is_saved=True)
        return torch.view_as_complex(pairs_of(out, -1).contiguous())


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """``F.scaled_dot_product_attention`` for real tensors and both kinds of complex ones."""
    if attn_mask is not None and attn_mask.is_complex():
        raise TypeError("attn_mask must be boolean or real, since it acts on real scores")
    return Attention(dropout_p, is_causal, enable_gqa)(q, k, v, attn_mask, scale)
