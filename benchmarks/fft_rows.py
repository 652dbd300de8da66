"""The rows for Fourier transforms, with their targets."""

from functools import partial

import torch
from torch import Tensor, bfloat16

from benchmarks.workload import Data, Row, Workload
from complex_tensor import fft


def _lines(data: Data, length: int) -> Tensor:
    """100 MB on a GPU."""
    return data(data.size(12_500_000, 500_000) // length, length)


def _by_torch(x: Tensor, response: Tensor) -> Tensor:
    return torch.fft.ifft(torch.fft.fft(x) * response)


def filtering(data: Data, length: int) -> Workload:
    return Workload((_lines(data, length), data(length)), fft.apply_filter, _by_torch)


def transform(data: Data) -> Workload:
    return Workload((_lines(data, 4096),), torch.fft.fft)


def centred(data: Data) -> Workload:
    def by_torch(x: Tensor) -> Tensor:
        spectrum = torch.fft.fft2(torch.fft.ifftshift(x, (-2, -1)), norm="ortho")
        return torch.fft.fftshift(spectrum, (-2, -1))

    images = data(data.size(128, 4), 320, 320)
    return Workload((images,), partial(fft.centered_fft, dim=(-2, -1)), by_torch)


_row = partial(Row, group="fft", baselines=("native",), profiled=True)


def _filter_row(length: int, target: float, dtype: torch.dtype = torch.float32) -> Row:
    suffix, error = (".bf16", {}) if dtype == bfloat16 else ("", {"error": 1.5})
    build, targets = partial(filtering, length=length), {"native": target, **error}
    return _row(f"filter.{length}{suffix}", build=build, dtype=dtype, targets=targets)


FFT_ROWS = [
    *(_filter_row(length, 2.8) for length in (1024, 4096)),
    *(_filter_row(length, 2) for length in (320, 1000, 16384)),
    _filter_row(4096, 4.5, bfloat16),
    _row("fft.fp32", build=transform, targets={"native": 0.95}),
    _row("fft.bf16", build=transform, dtype=bfloat16, targets={"native": 1.6}),
    _row("centered_fft", build=centred),
]
