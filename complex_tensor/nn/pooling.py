"""Pooling and resampling, with the arguments of their namesakes in ``torch.nn``."""

from typing import Any

from torch import Tensor, nn

from complex_tensor._fused.linear_maps import resampled
from complex_tensor.nn import functional


class _Linear(nn.Module):
    """Goes before a real layer that treats all channels alike."""

    _rank: int | None = None

    def forward(self, input: Tensor) -> Tensor:
        return resampled(super().forward, input, self._rank or input.dim() - 2)


class _MaxPool:
    _pool: str
    _settings = ("kernel_size", "stride", "padding", "dilation", "ceil_mode", "return_indices")

    def forward(self, input: Tensor) -> Any:
        return getattr(functional, self._pool)(input, *(getattr(self, x) for x in self._settings))


class _AdaptiveMaxPool(_MaxPool):
    _settings = ("output_size", "return_indices")  # type: ignore[assignment]


class Upsample(_Linear, nn.Upsample):
    """The same resampling of each part."""


class AvgPool1d(_Linear, nn.AvgPool1d):
    """The mean of each window."""

    _rank = 1


class AdaptiveAvgPool1d(_Linear, nn.AdaptiveAvgPool1d):
    """The mean of each window."""

    _rank = 1


class MaxPool1d(_MaxPool, nn.MaxPool1d):
    """The value of the greatest modulus in each window."""

    _pool = "max_pool1d"


class AdaptiveMaxPool1d(_AdaptiveMaxPool, nn.AdaptiveMaxPool1d):
    """The value of the greatest modulus in each window."""

    _pool = "adaptive_max_pool1d"


class AvgPool2d(_Linear, nn.AvgPool2d):
    """The mean of each window."""

    _rank = 2


class AdaptiveAvgPool2d(_Linear, nn.AdaptiveAvgPool2d):
    """The mean of each window."""

    _rank = 2


class MaxPool2d(_MaxPool, nn.MaxPool2d):
    """The value of the greatest modulus in each window."""

    _pool = "max_pool2d"


class AdaptiveMaxPool2d(_AdaptiveMaxPool, nn.AdaptiveMaxPool2d):
    """The value of the greatest modulus in each window."""

    _pool = "adaptive_max_pool2d"


class AvgPool3d(_Linear, nn.AvgPool3d):
    """The mean of each window."""

    _rank = 3


class AdaptiveAvgPool3d(_Linear, nn.AdaptiveAvgPool3d):
    """The mean of each window."""

    _rank = 3


class MaxPool3d(_MaxPool, nn.MaxPool3d):
    """The value of the greatest modulus in each window."""

    _pool = "max_pool3d"


class AdaptiveMaxPool3d(_AdaptiveMaxPool, nn.AdaptiveMaxPool3d):
    """The value of the greatest modulus in each window."""

    _pool = "adaptive_max_pool3d"
