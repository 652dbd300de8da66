"""Torch's own spelling, which on the oracle's native tensors runs none of our code."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from complex_tensor._core.tensor import ComplexTensor
from complex_tensor.testing.harness import FLOAT32_RESULT, Case, Inputs, Maker


def _volume(m: Maker, transposed: bool) -> Inputs:
    channels = m.D // 4 + 1
    weight = m(channels, 2, 2, 1, 2) if transposed else m(2, channels, 2, 1, 2)
    return {"x": m(1, channels, 2, m.L // 2, m.L), "weight": weight, "bias": m(2)}


def _to_float32(x: Tensor) -> Tensor:
    return x.cast_parts(torch.float32) if isinstance(x, ComplexTensor) else x.to(torch.float32)


CASES = [
    Case(
        "conv3d",
        lambda x, weight, bias: F.conv3d(x, weight, bias, padding=(1, 0, 0)),
        partial(_volume, transposed=False),
        partial(torch.conv3d, padding=(1, 0, 0)),
        build_seconds=5,
    ),
    Case(
        "conv_transpose3d",
        lambda x, weight, bias: F.conv_transpose3d(x, weight, bias, stride=(1, 1, 2)),
        partial(_volume, transposed=True),
        partial(torch.conv_transpose3d, stride=(1, 1, 2)),
    ),
    Case("add", lambda x, y: x + y, lambda m: {"x": m(m.L, m.D), "y": m(m.L, m.D)}, torch.add),
    Case("cast", _to_float32, lambda m: {"x": m(m.B, m.L, m.D)}, torch.clone, **FLOAT32_RESULT),
]
