"""Recurrent layers with complex weights and bounded gates.

The sigmoid, the tanh and the products of gates act on each part by itself. So a layer is torch's
real one of twice the width, with the 2×2 blocks of complex numbers for weights, and no part of its
hidden state exceeds 1. The holomorphic functions of a converted ``torch.nn.LSTM`` have poles.
"""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from complex_tensor._compat.tracing import in_graph
from complex_tensor._fused.casts import product_form
from complex_tensor._fused.channels import as_channels
from complex_tensor._fused.linear_maps import like_channels
from complex_tensor._ops.conv.blocks import RealBlocks
from complex_tensor.nn import functional
from complex_tensor.nn.module import complex_zeros, part_dtype, uniform_


class _Recurrent(nn.Module):
    """The arguments, results and parameter names are those of the namesake in ``torch.nn``."""

    _states: int

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        sizes = (int(input_size), int(hidden_size), int(num_layers))
        real = getattr(nn, "LSTM" if self._states == 2 else "GRU")(
            *sizes, bias, batch_first, dropout, bidirectional, device="meta"
        )
        self.input_size, self.hidden_size, self.num_layers = sizes
        self.bias, self.batch_first = bias, batch_first
        self.dropout, self.bidirectional = dropout, bidirectional
        self._names = [name for name, _ in real.named_parameters()]
        for name, like in real.named_parameters():
            zeros = torch.zeros(like.shape, device=device, dtype=part_dtype(dtype))
            self.register_parameter(name, nn.Parameter(complex_zeros(zeros)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            uniform_(parameter, self.hidden_size**-0.5)

    def flatten_parameters(self) -> None:
        """Does nothing, since each call makes its own real weights."""

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}, num_layers={self.num_layers}"

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        is_packed = isinstance(input, PackedSequence)
        x, lengths = (input.data, input.batch_sizes) if is_packed else (input, None)
        if x.dim() not in (2, 3) or x.shape[-1] != self.input_size:
            raise ValueError(
                f"input has shape {tuple(x.shape)}, but must be (L, [N,] {self.input_size})"
            )
        is_single, directions = not is_packed and x.dim() == 2, 1 + self.bidirectional
        x = (
            x.unsqueeze(1)
            if is_single
            else x.transpose(0, 1)
            if self.batch_first and not is_packed
            else x
        )
        weights = [getattr(self, name) for name in self._names]
        shape = (
            self.num_layers * directions,
            x.shape[1] if lengths is None else int(lengths[0]),
            self.hidden_size,
        )
        states = self._initial(hx, shape, is_single, weights[0])
        if is_packed and input.sorted_indices is not None:
            states = [state.index_select(1, input.sorted_indices) for state in states]
        finals, count = [], len(weights) // self.num_layers
        for layer in range(self.num_layers):
            x = functional.dropout(x, self.dropout, self.training) if layer else x
            own = [state.narrow(0, layer * directions, directions) for state in states]
            own_weights = weights[layer * count : (layer + 1) * count]
            x, *last = _layer(x, lengths, own, own_weights, self.bias, self.training)
            finals.append(last)
        states = [torch.cat(each) for each in zip(*finals, strict=True)]
        if is_packed:
            x = PackedSequence(x, lengths, input.sorted_indices, input.unsorted_indices)
            if input.unsorted_indices is not None:
                states = [state.index_select(1, input.unsorted_indices) for state in states]
        elif is_single:
            x, states = x.squeeze(1), [state.squeeze(1) for state in states]
        elif self.batch_first:
            x = x.transpose(0, 1)
        return x, tuple(states) if self._states == 2 else states[0]

    def _initial(self, hx: Any, shape: Any, is_single: bool, like: Tensor) -> list[Tensor]:
        if hx is None:
            return [like.new_zeros(shape)] * self._states
        states = [hx] if isinstance(hx, Tensor) else list(hx)
        wanted = shape[::2] if is_single else shape
        if len(states) != self._states or any(state.shape != wanted for state in states):
            found = [tuple(state.shape) for state in states]
            raise ValueError(f"hx must be {self._states} tensors of shape {wanted}, not {found}")
        return [state.reshape(shape) for state in states]


@in_graph
def _layer(
    x: Tensor, lengths: Any, states: list[Tensor], weights: list[Tensor], bias: bool, training: bool
) -> list[Tensor]:
    dtype = product_form((x, *states, *weights)).dtype

    def real(z: Tensor) -> Tensor:
        if z.is_complex():
            return as_channels(z, -1, dtype).contiguous()
        return torch.stack((z, torch.zeros_like(z)), -1).flatten(-2).to(dtype)

    blocks = [RealBlocks(False, dtype)(w) if w.dim() == 2 else real(w) for w in weights]
    run: Any = torch.lstm if len(states) == 2 else torch.gru
    initial = list(map(real, states)) if len(states) == 2 else real(states[0])
    settings = (blocks, bias, 1, 0.0, training or torch.is_grad_enabled(), len(states[0]) == 2)
    with warnings.catch_warnings():
        # The blocks are new on each call, so cuDNN cannot keep them in one buffer.
        warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous")
        if lengths is None:
            results = run(real(x), initial, *settings, False)
        else:
            results = run(real(x), lengths, initial, *settings)
    return [like_channels(result, -1, x, weights[0], is_saved=True) for result in results]


class LSTM(_Recurrent):
    """A long short-term memory whose gates act on each part."""

    _states = 2


class GRU(_Recurrent):
    """A gated recurrent unit whose gates act on each part."""

    _states = 1
