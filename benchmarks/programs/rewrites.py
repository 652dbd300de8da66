"""Programs of ``models`` with our layers in them. Each rewrite takes the original module."""

import torch
from torch import bfloat16
from torch.nn import Module, Sequential

from benchmarks.programs import models
from complex_tensor import nn


@torch.no_grad()
def lru(original: models.LinearRecurrentUnit) -> Module:
    """The same function. The layer also learns ``γ``, and has a skip connection, here of 0."""
    layer = nn.LRU(len(original.phase))
    layer.nu_log.copy_(original.log_rate)
    layer.theta_log.copy_(original.phase.log())
    layer.gamma_log.copy_((-torch.expm1(-2 * original.log_rate.exp())).log() / 2)
    layer.B.copy_(original.into.T)
    layer.C.copy_(original.out.T)
    layer.D.zero_()
    return layer


def _block(original: models.ConvolutionBlock) -> Module:
    inputs, outputs = original.conv.in_channels, original.conv.out_channels
    return Sequential(
        nn.Conv2d(inputs, outputs, 3, original.conv.stride, 1, bias=False, dtype=bfloat16),
        nn.BatchNorm2d(outputs, dtype=bfloat16),
        nn.ModReLU((outputs, 1, 1), -0.1, dtype=bfloat16),
    )


def unet(net: models.UNet) -> Module:
    """The same convolutions in bfloat16. Our norm whitens, which is more than the original does."""
    for name in ("first", "down", "middle", "last"):
        setattr(net, name, _block(getattr(net, name)))
    net.up = nn.ConvTranspose2d(net.up.in_channels, net.up.out_channels, 2, 2, dtype=bfloat16)
    return net
