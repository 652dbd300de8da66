"""Layers with ``ComplexTensor`` parameters, under the names and arguments of ``torch.nn``."""

from complex_tensor.nn.activation import GELU, Cardioid, Dropout, ModReLU, ReLU, SiLU, ZReLU
from complex_tensor.nn.attention import MultiheadAttention, RotaryEmbedding
from complex_tensor.nn.batch_norm import BatchNorm1d, BatchNorm2d, BatchNorm3d
from complex_tensor.nn.dit import AdaLN, DiTBlock, TimestepEmbedding
from complex_tensor.nn.linear import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
    Linear,
)
from complex_tensor.nn.normalization import GroupNorm, LayerNorm, RMSNorm
from complex_tensor.nn.recurrent import LRU
from complex_tensor.nn.spectral import SpectralConv1d, SpectralConv2d, SpectralConv3d

__all__ = [
    "GELU",
    "LRU",
    "AdaLN",
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "Cardioid",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "DiTBlock",
    "Dropout",
    "GroupNorm",
    "LayerNorm",
    "Linear",
    "ModReLU",
    "MultiheadAttention",
    "RMSNorm",
    "ReLU",
    "RotaryEmbedding",
    "SiLU",
    "SpectralConv1d",
    "SpectralConv2d",
    "SpectralConv3d",
    "TimestepEmbedding",
    "ZReLU",
]
