"""The gradient of the weight of a real convolution that only mixes channels."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from complex_tensor._compat.eager import holds
from complex_tensor._core.operands import Form
from complex_tensor._fused.contract import FusedOp
from complex_tensor._kernels.runtime import runs_triton
from complex_tensor._ops.matmul.real import summed_products
from complex_tensor._parts.layout import Blank

MOST_WEIGHTS, FEWEST_POSITIONS = 2**13, 1024
"""Within these, the work is a long sum with a small result, which memory bounds."""


@dataclass(frozen=True)
class MixingGradient(FusedOp):
    """``Σ grad[n, o, p] · x[n, i, p]`` over samples ``n`` and positions ``p``."""

    name = "mixing_gradient"

    def plain(self, form: Form, grad: Tensor, x: Tensor) -> Tensor:
        return (grad @ x.mT).sum(0)

    def fits(self, grad: Tensor, x: Tensor) -> bool:
        bounds = (
            grad.shape[1] * x.shape[1] <= MOST_WEIGHTS,
            grad.numel() * x.numel() > 0,
            x.shape[2] >= FEWEST_POSITIONS,
            math.prod(x.shape[1:]) < 2**31,
        )
        is_float32 = grad.dtype == x.dtype == torch.float32
        return is_float32 and runs_triton(x.device) and all(map(holds, bounds))

    def fake(self, form: Form, grad: Tensor, x: Tensor) -> list[Blank]:
        return [Blank((grad.shape[1], x.shape[1]), x.dtype)]

    def forward(self, form: Form, grad: Tensor, x: Tensor) -> list[Tensor]:
        return [summed_products(grad, x.contiguous().mT, (grad.shape[1], x.shape[1]))]
