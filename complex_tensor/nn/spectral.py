"""The layer of a Fourier neural operator (Li et al., arXiv 2010.08895)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from complex_tensor._ops.modes import truncated
from complex_tensor.nn.module import complex_zeros, part_dtype, uniform_


class _SpectralConv(nn.Module):
    """Mixes the channels of each of the lowest ``modes``, by its own matrix, and drops the others.

    ``modes`` counts as ``fft.truncated_rfft`` does, and input and output are real. With
    ``complex_data=True`` it counts as ``fft.truncated_fft`` does, and the output is complex.
    ``weight`` is (in_channels, out_channels, *modes), and ``bias`` is added on the grid.
    """

    _rank: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        modes: int | Sequence[int],
        bias: bool = True,
        *,
        complex_data: bool = False,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = in_channels, out_channels
        self.modes = tuple(map(int, modes if isinstance(modes, Sequence) else [modes] * self._rank))
        if len(self.modes) != self._rank or min(self.modes) < 1:
            raise ValueError(f"modes must be {self._rank} positive integers, or one, not {modes}")
        self.complex_data = complex_data
        options: Any = {"device": device, "dtype": part_dtype(dtype)}
        real = torch.zeros(in_channels, out_channels, *self.modes, **options)
        self.weight = nn.Parameter(complex_zeros(real))
        real = torch.zeros(out_channels, **options)
        self.bias = nn.Parameter(complex_zeros(real) if complex_data else real) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """The variance of ``Linear``'s weights, and no bias."""
        uniform_(self.weight, max(self.in_channels, 1) ** -0.5)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def extra_repr(self) -> str:
        kind = ", complex_data=True" if self.complex_data else ""
        return f"{self.in_channels}, {self.out_channels}, modes={self.modes}{kind}"

    def forward(self, input: Tensor, size: int | Sequence[int] | None = None) -> Tensor:
        """``size`` is the output's grid, by default the input's. Values do not scale with it."""
        rank = self._rank
        if input.dim() != rank + 2 or input.shape[1] != self.in_channels:
            raise ValueError(
                f"input has shape {tuple(input.shape)}, but must have {rank + 2} dims "
                f"and begin with (N, {self.in_channels})"
            )
        if input.is_complex() and not self.complex_data:
            raise TypeError("input is complex, so the layer needs complex_data=True")
        size = input.shape[2:] if size is None else size
        grid = tuple(size) if isinstance(size, Sequence) else (size,) * rank
        if len(grid) != rank:
            raise ValueError(f"size must be {rank} integers, or one, not {size}")
        there = truncated.truncated_fft if self.complex_data else truncated.truncated_rfft
        back = truncated.truncated_ifft if self.complex_data else truncated.truncated_irfft
        low = there(input, self.modes, norm="forward")
        mixed = torch.einsum("bi...,io...->bo...", low, self.weight)
        out = back(mixed, grid, norm="forward")
        return out if self.bias is None else out + self.bias.view(-1, *[1] * rank)


class SpectralConv1d(_SpectralConv):
    """A spectral convolution of (N, C, L)."""

    _rank = 1


class SpectralConv2d(_SpectralConv):
    """A spectral convolution of (N, C, H, W)."""

    _rank = 2


class SpectralConv3d(_SpectralConv):
    """A spectral convolution of (N, C, D, H, W)."""

    _rank = 3
