"""The pieces of a complex diffusion transformer (Peebles and Xie, arXiv 2212.09748)."""

from typing import Any

import torch
from torch import Tensor, nn

from complex_tensor import diffusion
from complex_tensor._compat.tracing import in_graph
from complex_tensor._core.conversions import join
from complex_tensor._core.tensor import part_dtype_of
from complex_tensor._fused.channels import as_channels, from_channels
from complex_tensor._fused.replay import replayed
from complex_tensor.nn.activation import GELU, SiLU
from complex_tensor.nn.attention import MultiheadAttention, RotaryEmbedding
from complex_tensor.nn.linear import Linear


class _Modulation(Linear):
    """``Linear(silu(cond))`` in ``count`` chunks. Zero weights make a DiT start as the identity."""

    def __init__(
        self, cond_dim: int, dim: int, count: int, zero_init: bool, **factory: Any
    ) -> None:
        self.count, self.zero_init = count, zero_init
        super().__init__(cond_dim, count * dim, **factory)
        self.activation = SiLU()

    def reset_parameters(self) -> None:
        if self.zero_init:
            for parameter in self.parameters():
                nn.init.zeros_(parameter)
        else:
            super().reset_parameters()

    def forward(self, cond: Tensor) -> Any:
        if cond.dim() not in (2, 3) or cond.shape[-1] != self.in_features:
            width = self.in_features
            raise ValueError(
                f"cond has shape {tuple(cond.shape)}, but must be (B, {width}) or (B, L, {width})"
            )
        project = _project if torch.compiler.is_compiling() else _replayed_project
        return project(self.activation(cond), self.weight, self.bias, self.count)


def _project(cond: Tensor, weight: Tensor, bias: Tensor, count: int) -> Any:
    values = nn.functional.linear(cond, weight, bias)
    return (values.unsqueeze(1) if cond.dim() == 2 else values).chunk(count, -1)


_replayed_project = replayed(_project)


class AdaLN(nn.Module):
    """``layer_norm(x) * (1 + scale) + shift``, where ``shift, scale = Linear(silu(cond))``.

    ``x`` is (B, L, dim), and ``cond`` is (B, cond_dim) or (B, L, cond_dim), real or complex.
    """

    def __init__(
        self,
        dim: int,
        cond_dim: int | None = None,
        eps: float = 1e-6,
        zero_init: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.eps = eps
        self.modulation = _Modulation(
            cond_dim or dim, dim, 2, zero_init, device=device, dtype=dtype
        )

    def forward(self, x: Tensor, cond: Tensor) -> Tensor:
        shift, scale = self.modulation(cond)
        return diffusion.layer_norm_modulate(x, scale, shift, eps=self.eps)


class TimestepEmbedding(nn.Module):
    """(B,) real timesteps to (B, dim): ``Linear(silu(Linear(exp(i·t·ω))))``.

    The ``frequencies`` values of ω are ``scale·max_period^(−k/frequencies)``. For timesteps in
    [0, 1], pass ``scale=1000``. A step without dims, as schedulers yield, is a batch of one.
    """

    def __init__(
        self,
        dim: int,
        frequencies: int = 128,
        max_period: float = 10000.0,
        scale: float = 1.0,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.frequencies, self.max_period, self.scale = frequencies, max_period, scale
        self.linear1 = Linear(frequencies, dim, device=device, dtype=dtype)
        self.activation = SiLU()
        self.linear2 = Linear(dim, dim, device=device, dtype=dtype)

    def forward(self, t: Tensor) -> Tensor:
        phasors = diffusion.timestep_phasor(
            t.reshape(1) if isinstance(t, Tensor) and not t.dim() else t,
            2 * self.frequencies,
            downscale_freq_shift=0,
            scale=self.scale,
            max_period=self.max_period,
        )
        dtype = part_dtype_of(self.linear1.weight)
        phasors = join(phasors.real.to(dtype), phasors.imag.to(dtype), planar=False)
        return self.linear2(self.activation(self.linear1(phasors)))


class DiTBlock(nn.Module):
    """Rotary self-attention and then an MLP, each behind an adaptive norm and a gated residual.

    ``x`` is (B, L, dim), and ``cond`` is (B, cond_dim) or (B, L, cond_dim). ``positions`` is (L,)
    or (B, L), and 0 to L − 1 by default. ``attn_mask`` is that of ``diffusion.attention``. With
    ``zero_init`` the block starts as the identity (adaLN-Zero).

    With ``context_dim``, attention to ``context`` (B, S, context_dim) comes between the two, as in
    PixArt-α (Chen et al., arXiv 2310.00426). ``context_mask`` (B, S) is true at the tokens to use.
    """

    def __init__(
        self,
        dim: int,
        num_heads: int,
        mlp_ratio: float = 4.0,
        cond_dim: int | None = None,
        eps: float = 1e-6,
        rope_base: float = 10000.0,
        zero_init: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        context_dim: int | None = None,
    ) -> None:
        super().__init__()
        if num_heads < 1 or dim % num_heads:
            raise ValueError(f"num_heads is {num_heads}, but must divide dim, which is {dim}")
        factory = {"device": device, "dtype": dtype}
        self.dim, self.num_heads, self.eps = dim, num_heads, eps
        self.modulation = _Modulation(cond_dim or dim, dim, 6, zero_init, **factory)
        self.qkv = Linear(dim, 3 * dim, **factory)
        self.rotary = RotaryEmbedding(dim // num_heads, rope_base)
        self.proj = Linear(dim, dim, **factory)
        self.fc1 = Linear(dim, int(dim * mlp_ratio), **factory)
        self.activation = GELU(approximate="tanh")
        self.fc2 = Linear(int(dim * mlp_ratio), dim, **factory)
        if context_dim is not None:
            self.cross = MultiheadAttention(
                dim, num_heads, kdim=context_dim, vdim=context_dim, batch_first=True, **factory
            )
            if zero_init:
                nn.init.zeros_(self.cross.out_proj.weight)

    def forward(
        self,
        x: Tensor,
        cond: Tensor,
        positions: Tensor | None = None,
        attn_mask: Tensor | None = None,
        *,
        context: Tensor | None = None,
        context_mask: Tensor | None = None,
    ) -> Tensor:
        if x.dim() != 3 or x.shape[2] != self.dim:
            raise ValueError(f"x has shape {tuple(x.shape)}, but must be (B, L, {self.dim})")
        if ("cross" in self._modules) != (context is not None):
            raise ValueError("context must be given if, and only if, the block has a context_dim")
        shift1, scale1, gate1, shift2, scale2, gate2 = self.modulation(cond)
        h = diffusion.layer_norm_modulate(x, scale1, shift1, eps=self.eps)
        x = diffusion.residual_gate_add(x, self._attend(h, positions, attn_mask), gate1)
        if context is not None:
            h, padding = (
                diffusion.layer_norm(x, self.dim, eps=self.eps),
                None if context_mask is None else ~context_mask,
            )
            x = x + self.cross(h, context, context, padding, need_weights=False)[0]
        h = diffusion.layer_norm_modulate(x, scale2, shift2, eps=self.eps)
        return diffusion.residual_gate_add(x, self.fc2(self.activation(self.fc1(h))), gate2)

    def _attend(self, h: Tensor, positions: Tensor | None, attn_mask: Tensor | None) -> Tensor:
        if positions is not None and positions.shape not in (h.shape[:2], h.shape[1:2]):
            raise ValueError(
                f"positions has shape {tuple(positions.shape)}, but must be (L,) or (B, L) "
                f"for x of shape (B, L, D) = {tuple(h.shape)}"
            )
        phasors = self.rotary.phasors(h, None if positions is None else positions.unsqueeze(-2))
        return self.proj(_rotary_attention(self.qkv(h), phasors, self.num_heads, attn_mask))


@in_graph
def _rotary_attention(qkv: Tensor, phasors: Tensor, heads: int, attn_mask: Tensor | None) -> Tensor:
    # Heads are split and joined on real pairs, whose views take far less host time.
    dtype, width = part_dtype_of(qkv), qkv.shape[-1] // (3 * heads)
    pairs = as_channels(qkv, -1, dtype).unflatten(-1, (3, heads, 2 * width))
    q, k, v = (part.transpose(1, 2) for part in pairs.unbind(2))
    q, k = diffusion.rope(q, phasors), diffusion.rope(k, phasors)
    out = diffusion.attention(q, k, v, attn_mask, scale=width**-0.5)
    return from_channels(out.transpose(1, 2).flatten(2), -1, False, out.dtype)
