"""``complex_tensor.fft``, against sums and matrices that use no FFT."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from complex_tensor import fft
from complex_tensor.testing.harness import Case
from complex_tensor.testing.values import LAYOUTS


def _dft_matrix(x: Tensor, length: int, origin: int = 0) -> Tensor:
    places = torch.arange(length, dtype=torch.float64, device=x.device) - origin
    return torch.exp(-2j * math.pi / length * places[:, None] * places)


def _causal_convolution(x: Tensor, kernel: Tensor) -> Tensor:
    taps = kernel.shape[-1]
    return (F.pad(x, (taps - 1, 0)).unfold(-1, taps, 1) * kernel.flip(-1)[:, None]).sum(-1)


def _padded_filter(x: Tensor, response: Tensor) -> Tensor:
    matrix = _dft_matrix(x, response.shape[-1])[: x.shape[-1]]
    return (x @ matrix * response) @ matrix.mH / response.shape[-1]


def _centered(x: Tensor) -> Tensor:
    down, across = (_dft_matrix(x, n, n // 2) / math.sqrt(n) for n in x.shape)
    return down @ x @ across


def _centered_inverse(x: Tensor) -> Tensor:
    length = x.shape[-1]
    return x @ _dft_matrix(x, length, length // 2).conj() / math.sqrt(length)


CASES = [
    Case(
        "convolve",
        lambda x, kernel: fft.convolve(x, kernel, mode="causal"),
        lambda m: {"x": m(m.B, m.B, m.D), "kernel": m(m.B, m.L)},
        _causal_convolution,
        fused=True,
        build_seconds=6,
    ),
    Case(
        "apply_filter",
        lambda x, response: fft.apply_filter(x, response, size=response.shape[-1]),
        lambda m: {"x": m(m.B, m.L), "response": m(m.D)},
        _padded_filter,
        fused=True,
        kinds=LAYOUTS,
        build_seconds=4,
    ),
    Case(
        "centered_fft",
        lambda x: fft.centered_fft(x, (0, 1)),
        lambda m: {"x": m(m.B + 1, m.D)},
        _centered,
        fused=True,
        kinds=LAYOUTS,
    ),
    Case(
        "centered_ifft",
        lambda x: fft.centered_ifft(x),
        lambda m: {"x": m(m.B, m.L // 2 + 1 + m.D // 8)},
        _centered_inverse,
        fused=True,
        kinds=LAYOUTS,
    ),
]
