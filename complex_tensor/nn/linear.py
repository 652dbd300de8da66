"""Linear maps with complex weights. The forward passes are those of ``torch.nn``."""

import math
from typing import Any

from torch import Tensor, nn

from complex_tensor._core.tensor import part_dtype_of
from complex_tensor.nn import functional
from complex_tensor.nn.module import Complexified, uniform_


class _LinearMap(Complexified):
    weight: Tensor
    bias: Any

    def reset_parameters(self) -> None:
        """The variance that ``torch.nn`` gives real weights, half of it in each part."""
        fan_in = math.prod(self.weight.shape[1:])
        bound = fan_in**-0.5 if fan_in else 0.0
        uniform_(self.weight, bound)
        uniform_(self.bias, bound)


class Linear(_LinearMap, nn.Linear):
    """``x @ weight.T + bias``, with no conjugate. ``x`` may be real."""


class Conv1d(_LinearMap, nn.Conv1d):
    """``torch.nn.Conv1d`` with complex weights."""


class Conv2d(_LinearMap, nn.Conv2d):
    """``torch.nn.Conv2d`` with complex weights."""


class Conv3d(_LinearMap, nn.Conv3d):
    """``torch.nn.Conv3d`` with complex weights."""


class ConvTranspose1d(_LinearMap, nn.ConvTranspose1d):
    """``torch.nn.ConvTranspose1d`` with complex weights, which are not conjugated."""


class ConvTranspose2d(_LinearMap, nn.ConvTranspose2d):
    """``torch.nn.ConvTranspose2d`` with complex weights, which are not conjugated."""


class ConvTranspose3d(_LinearMap, nn.ConvTranspose3d):
    """``torch.nn.ConvTranspose3d`` with complex weights, which are not conjugated."""


class Bilinear(_LinearMap, nn.Bilinear):
    """``x₁ᵀ weight x₂ + bias``, with no conjugate."""

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return functional.bilinear(input1, input2, self.weight, self.bias)

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            uniform_(parameter, self.weight.shape[1] ** -0.5)


class Embedding(Complexified, nn.Embedding):
    """A table of complex vectors, which start as circular normals of variance 1."""

    def __init__(
        self, *args: Any, _weight: Any = None, _freeze: bool = False, **kwargs: Any
    ) -> None:
        if _weight is not None:
            kwargs = {"device": _weight.device, "dtype": part_dtype_of(_weight)} | kwargs
        super().__init__(*args, **kwargs)
        if self.sparse:
            raise ValueError("sparse must be False, since a ComplexTensor is dense")
        if _weight is not None:
            self.weight.detach().copy_(_weight.detach())
        self.weight.requires_grad_(not _freeze)

    def forward(self, input: Tensor) -> Tensor:
        settings = (self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq)
        return functional.embedding(input, self.weight, *settings)
