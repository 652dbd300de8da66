"""The layers of a transformer (Vaswani et al., arXiv 1706.03762), with complex weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from complex_tensor.nn import functional
from complex_tensor.nn.activation import Dropout
from complex_tensor.nn.attention import MultiheadAttention
from complex_tensor.nn.linear import Linear
from complex_tensor.nn.normalization import LayerNorm


class _Layer(nn.Module):
    """The arguments and parameter names are those of the namesake in ``torch.nn``.

    The activations "relu" and "gelu" act on each part.
    """

    _attentions: tuple[str, ...]
    self_attn: Any
    multihead_attn: Any

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if isinstance(activation, str) and activation not in ("relu", "gelu"):
            raise ValueError(f'activation must be "relu", "gelu" or a function, not {activation!r}')
        options: Any = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            attention = MultiheadAttention(
                d_model, nhead, dropout, batch_first=batch_first, **options
            )
            self.add_module(name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, **options)
        self.linear2 = Linear(dim_feedforward, d_model, **options)
        for number in range(1, len(self._attentions) + 2):
            self.add_module(f"norm{number}", LayerNorm(d_model, layer_norm_eps, **options))
        self.dropout, self.norm_first = Dropout(dropout), norm_first
        self.activation = (
            getattr(functional, activation) if isinstance(activation, str) else activation
        )

    def _residual(self, x: Tensor, number: int, block: Callable[[Tensor], Tensor]) -> Tensor:
        norm = getattr(self, f"norm{number}")
        return (
            x + self.dropout(block(norm(x)))
            if self.norm_first
            else norm(x + self.dropout(block(x)))
        )

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


def _attend(layer: Any, x: Tensor, source: Tensor, mask: Any, padding: Any, causal: Any) -> Tensor:
    # Torch's stacks of layers give boolean masks the dtype of their input.
    mask, padding = (m.real if m is not None and m.is_complex() else m for m in (mask, padding))
    return layer(x, source, source, padding, False, mask, is_causal=bool(causal))[0]


class TransformerEncoderLayer(_Layer):
    """Self-attention and an MLP, each with a residual and a norm."""

    _attentions = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        masks = (src_mask, src_key_padding_mask, is_causal)
        x = self._residual(src, 1, lambda x: _attend(self.self_attn, x, x, *masks))
        return self._residual(x, 2, self._feed_forward)


class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to ``memory`` and an MLP, each with a residual and a norm."""

    _attentions = ("self_attn", "multihead_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        own = (tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        across = (memory_mask, memory_key_padding_mask, memory_is_causal)
        x = self._residual(tgt, 1, lambda x: _attend(self.self_attn, x, x, *own))
        x = self._residual(x, 2, lambda x: _attend(self.multihead_attn, x, memory, *across))
        return self._residual(x, 3, self._feed_forward)
