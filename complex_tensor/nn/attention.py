"""Attention between complex tokens, and rotary positions for it."""

import functools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from complex_tensor import diffusion
from complex_tensor._compat.eager import MODES, TRANSFORMS, current_cuda_stream, is_watched
from complex_tensor._compat.state import inference_mode
from complex_tensor._compat.tracing import in_graph
from complex_tensor._core.conversions import join
from complex_tensor._core.tensor import ComplexTensor, part_dtype_of
from complex_tensor._fused.linear_maps import on_channels
from complex_tensor._ops.attention.op import attend
from complex_tensor._parts.dtypes import widened
from complex_tensor.nn.linear import Linear
from complex_tensor.nn.module import Complexified, uniform_

_attend = in_graph(attend)


class MultiheadAttention(Complexified, nn.MultiheadAttention):
    """``softmax(Re(q kᴴ) / sqrt(head_dim)) v`` for each head, between complex projections.

    Arguments, masks and results are those of ``torch.nn.MultiheadAttention``. The weights that it
    returns are real; pass ``need_weights=False`` for flash attention.
    """

    out_proj: Any

    def reset_parameters(self) -> None:
        """The variances that ``torch.nn`` gives real weights, half of each in each part."""
        if not isinstance(self.out_proj, Linear):
            real, size = self.out_proj.weight, self.embed_dim
            bias = self.in_proj_bias is not None
            self.out_proj = Linear(size, size, bias, device=real.device, dtype=real.dtype)
        self.out_proj.reset_parameters()
        separate = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        for weight in (self.in_proj_weight, *separate):
            if weight is not None:
                uniform_(weight, math.sqrt(6 / sum(weight.shape)))
        for token in (self.bias_k, self.bias_v):
            uniform_(token, math.sqrt(3 / self.embed_dim))
        if self.in_proj_bias is not None:
            nn.init.zeros_(self.in_proj_bias)
            nn.init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        self._check(query, key, value)
        batched = query.dim() == 3
        q, k, v = (
            x.unsqueeze(0) if not batched else x if self.batch_first else x.transpose(0, 1)
            for x in self._project(query, key, value)
        )
        keys = k.shape[1]
        if self.bias_k is not None and self.bias_v is not None:
            k = torch.cat((k, self.bias_k.expand(k.shape[0], 1, -1)), 1)
            v = torch.cat((v, self.bias_v.expand(v.shape[0], 1, -1)), 1)
        if self.add_zero_attn:
            k, v = (torch.cat((x, x.new_zeros(x.shape[0], 1, x.shape[2])), 1) for x in (k, v))
        if is_causal and attn_mask is None:
            adds_keys = self.bias_k is not None or self.add_zero_attn
            is_causal = key_padding_mask is None and not need_weights and not adds_keys
            if not is_causal:
                attn_mask = torch.ones(q.shape[1], keys, dtype=torch.bool, device=q.device).triu(1)
        else:
            is_causal = False
        if key_padding_mask is not None and not batched:
            key_padding_mask = key_padding_mask.unsqueeze(0)
        mask = self._merge_masks(attn_mask, key_padding_mask, q, keys)
        if mask is not None and keys != k.shape[1]:
            mask = F.pad(mask, (0, k.shape[1] - keys))

        q, k, v = (x.unflatten(-1, (self.num_heads, -1)).transpose(1, 2) for x in (q, k, v))
        dropout = self.dropout if self.training else 0.0
        weights = None
        if need_weights:
            q, k = (torch.view_as_real(x).flatten(-2) for x in (q, k))
            scores = (q * self.head_dim**-0.5) @ k.mT
            weights = F.dropout((scores if mask is None else scores + mask).softmax(-1), dropout)
            out = on_channels(weights.to(q.dtype).matmul, v, -1)
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if batched else weights.squeeze(0)
        else:
            out = _attend(q, k, v, mask, dropout, is_causal)
        out = self.out_proj(out.transpose(1, 2).flatten(2))
        if not batched:
            return out.squeeze(0), weights
        return (out if self.batch_first else out.transpose(0, 1)), weights

    def _check(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        shapes = {"query": query.shape, "key": key.shape, "value": value.shape}
        widths = (self.embed_dim, self.kdim, self.vdim)
        for (name, shape), width in zip(shapes.items(), widths, strict=True):
            if len(shape) not in (2, 3) or len(shape) != query.dim() or shape[-1] != width:
                raise ValueError(
                    f"{name} has shape {tuple(shape)}, but must end in {width}, and have 2 or 3 "
                    "dims in query, key and value alike"
                )
        batch = 0 if self.batch_first else 1
        if key.shape[:-1] != value.shape[:-1] or (
            query.dim() == 3 and query.shape[batch] != key.shape[batch]
        ):
            raise ValueError(
                f"query {tuple(query.shape)}, key {tuple(key.shape)} and value "
                f"{tuple(value.shape)} must have one batch size, and key and value one length"
            )

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is not None and query is key and key is value:
            return F.linear(query, packed, bias).chunk(3, -1)
        separate = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        weights = separate if packed is None else packed.chunk(3)
        biases = (None,) * 3 if bias is None else bias.chunk(3)
        return tuple(F.linear(x, weights[i], biases[i]) for i, x in enumerate((query, key, value)))

    def _merge_masks(
        self, attn_mask: Tensor | None, padding: Tensor | None, q: Tensor, keys: int
    ) -> Tensor | None:
        """One additive mask that broadcasts to (batch, heads, queries, keys)."""
        batch, queries, _ = q.shape
        merged = None
        if attn_mask is not None:
            shapes = ((queries, keys), (batch * self.num_heads, queries, keys))
            merged = _additive("attn_mask", attn_mask, shapes, q)
            if merged.dim() == 3:
                merged = merged.unflatten(0, (batch, self.num_heads))
        if padding is not None:
            padding = _additive("key_padding_mask", padding, ((batch, keys),), q)[:, None, None]
            merged = padding if merged is None else merged + padding
        return merged


def _additive(name: str, mask: Tensor, shapes: tuple[tuple[int, ...], ...], q: Tensor) -> Tensor:
    if not any(mask.shape == shape for shape in shapes):
        allowed = " or ".join(map(str, shapes))
        raise ValueError(f"{name} has shape {tuple(mask.shape)}, but must be {allowed}")
    dtype = part_dtype_of(q)
    if mask.dtype == torch.bool:
        return torch.zeros_like(mask, dtype=dtype).masked_fill(mask, -math.inf)
    if not mask.is_floating_point():
        raise TypeError(f"{name} must be bool or real floating-point, not {mask.dtype}")
    return mask.to(dtype)


class RotaryEmbedding(nn.Module):
    """Feature k at position p, times ``exp(i·p·base^(−k/dim))`` (Su et al., arXiv 2104.09864).

    ``x`` is complex (..., L, dim), or real (..., L, 2·dim) in adjacent pairs. ``positions``
    broadcasts to (..., L), and is 0 to L − 1 by default. Angles are computed in float64, whatever
    the module is cast to.
    """

    def __init__(self, dim: int, base: float = 10000.0) -> None:
        super().__init__()
        if dim < 1 or not base > 0:
            raise ValueError(f"dim and base must be positive, but are {dim} and {base}")
        self.dim, self.base = dim, base

    def extra_repr(self) -> str:
        return f"{self.dim}, base={self.base}"

    def forward(self, x: Tensor, positions: Tensor | None = None) -> Tensor:
        width = self.dim if x.is_complex() else 2 * self.dim
        if x.dim() < 2 or x.shape[-1] != width:
            raise ValueError(f"x has shape {tuple(x.shape)}, but must be (..., L, {width})")
        return diffusion.rope(x, self.phasors(x, positions))

    def phasors(self, x: Tensor, positions: Tensor | None = None) -> Tensor:
        """The (..., L, dim) factors for an ``x`` of L tokens. They are shared: do not write."""
        settings = (self.dim, self.base, widened(part_dtype_of(x)), isinstance(x, ComplexTensor))
        if positions is not None:
            return _phasors(positions, *settings)
        if _may_cache(x):
            stream = current_cuda_stream(x.get_device()) if x.is_cuda else None
            return _cached_phasors(x.shape[-2], x.device, stream, *settings)
        return _phasors(torch.arange(x.shape[-2], device=x.device), *settings)


def _phasors(
    positions: Tensor, dim: int, base: float, dtype: torch.dtype, subclass: bool
) -> Tensor:
    steps = torch.arange(dim, dtype=torch.float64, device=positions.device)
    angles = positions.unsqueeze(-1) * base ** (steps / -dim)
    re, im = angles.cos().to(dtype), angles.sin().to(dtype)
    return join(re, im, planar=False) if subclass else torch.complex(re, im)


def _may_cache(x: Tensor) -> bool:
    """A tracer's tensors must not outlive it, and a CUDA graph must own what it reads."""
    if torch.compiler.is_compiling() or is_watched(MODES | TRANSFORMS):
        return False
    return not (x.is_cuda and torch.cuda.is_current_stream_capturing())


@functools.lru_cache(maxsize=8)
def _cached_phasors(
    length: int, device: torch.device, stream: int | None, *settings: Any
) -> Tensor:
    """Each stream has its own, since nothing orders its reads with another's writes and frees."""
    with inference_mode(False):
        return _phasors(torch.arange(length, device=device), *settings)
