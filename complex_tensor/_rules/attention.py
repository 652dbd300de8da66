"""``softmax(Re(q kᴴ) · scale) v`` as one real attention of twice the width.

``Re(q kᴴ)`` is the real dot product of the rows' parts, and real weights act on each part of ``v``.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import intercept
from complex_tensor._compat.transforms import intercept_in_transforms, unwrapped
from complex_tensor._core.operands import result_is_planar
from complex_tensor._core.tensor import ComplexTensor, join
from complex_tensor._fused.channels import as_channels, from_channels, pairs_of
from complex_tensor._ops.attention.op import real_attention
from complex_tensor._parts.dtypes import widened
from complex_tensor._rules.product_operands import autocast_dtype, product_dtype, refuse_shapes

_SDPA = torch.ops.aten.scaled_dot_product_attention.default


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
    tensors = unwrapped((q, k, v))
    dtype = autocast_dtype(_SDPA, tensors) or product_dtype(tensors)
    if attn_mask is not None and attn_mask.is_floating_point():
        attn_mask = attn_mask.to(dtype)

    if q.is_complex() and k.is_complex():
        if scale is None:
            scale = max(q.shape[-1], 1) ** -0.5
        query, key = as_channels(q, -1, dtype), as_channels(k, -1, dtype)
    else:
        query, key = ((x.real.contiguous() if x.is_complex() else x).to(dtype) for x in (q, k))
    value = as_channels(v, -1, dtype) if v.is_complex() else v.to(dtype)
    out = real_attention(
        *(query, key, value, attn_mask),
        dropout_p=dropout_p,
        is_causal=is_causal,
        scale=scale,
        enable_gqa=enable_gqa,
    )

    if not any(x.is_complex() for x in tensors):
        return out
    if any(isinstance(x, ComplexTensor) for x in tensors):
        planar = result_is_planar(tensors)
        if v.is_complex():
            return from_channels(out, -1, planar, out.dtype, is_saved=True)
        return join(out, torch.zeros_like(out), planar)
    if out.dtype == torch.bfloat16:  # Native complex tensors have no bfloat16 parts.
        out = out.to(widened(out.dtype))
    if v.is_complex():
        return torch.view_as_complex(pairs_of(out, -1).contiguous())
    return torch.complex(out, torch.zeros_like(out))


@intercept(_SDPA)
def _scaled_dot_product_attention(
    _: Any, q: Tensor, k: Tensor, v: Tensor, *args: Any, **kwargs: Any
) -> Tensor:
    if min(q.dim(), k.dim(), v.dim()) < 2 or q.shape[-1] != k.shape[-1]:
        refuse_shapes(_SDPA, q, k, v)
    return attend(q, k, v, *args, **kwargs)


intercept_in_transforms(_SDPA, functools.partial(_scaled_dot_product_attention, None))
