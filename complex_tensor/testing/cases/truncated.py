"""Truncated transforms, against slices of whole ones."""

import torch

from complex_tensor._ops.modes.truncated import truncated_fft, truncated_irfft
from complex_tensor.testing.harness import LAYOUTS, Case

CASES = [
    Case(
        "truncated_fft",
        lambda x: truncated_fft(x, 2, norm="ortho"),
        lambda m: {"x": m(m.L, m.D)},
        lambda x: torch.fft.fft(x, norm="ortho")[..., [0, -1]],
        kinds=LAYOUTS,
    ),
    Case(
        "truncated_irfft",
        lambda x: truncated_irfft(x, 11, norm="ortho"),
        lambda m: {"x": m(m.L, 3)},
        lambda x: torch.fft.irfft(x, 11, norm="ortho"),
        kinds=LAYOUTS,
    ),
]
