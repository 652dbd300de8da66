"""Convolutions, caught above autograd, where torch would split a complex one into three."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload, intercept, schema_of
from complex_tensor._compat.transforms import intercept_in_transforms
from complex_tensor._ops.conv.op import Convolution
from complex_tensor._rules.product_operands import refuse_shapes

aten = torch.ops.aten

# Each op, its number of spatial dims, and whether it is transposed. None leaves it to the call.
CONVOLUTIONS: dict[OpOverload, tuple[int | None, bool | None]] = {
    aten.convolution.default: (None, None),
    aten.conv1d.default: (1, False),
    aten.conv2d.default: (2, False),
    aten.conv3d.default: (3, False),
    aten.conv1d.padding: (1, False),
    aten.conv2d.padding: (2, False),
    aten.conv3d.padding: (3, False),
    aten.conv_transpose1d.default: (1, True),
    aten.conv_transpose2d.input: (2, True),
    aten.conv_transpose3d.input: (3, True),
}


def _handler(op: OpOverload, rank: int | None, transposed: bool | None) -> Callable[..., Tensor]:
    names = [argument.name for argument in schema_of(op).arguments[3:]]

    def handle(_: Any, x: Tensor, weight: Tensor, bias: Tensor | None = None, *rest: Any) -> Tensor:
        given = dict(zip(names, rest, strict=False))
        is_transposed = bool(given.get("transposed", transposed))
        dims = (weight.dim(),) if rank is None else (rank + 1, rank + 2)
        has_dims = x.dim() in dims and weight.dim() == dims[-1] >= 3
        groups = given.get("groups", 1)
        if not (has_dims and _channels_fit(x, weight, bias, groups, is_transposed)):
            refuse_shapes(op, x, weight, bias, *rest)
        inexact = all(z.is_floating_point() or z.is_complex() for z in (x, weight))
        if not inexact or not (x.is_complex() or weight.is_complex()):
            raise RuntimeError(
                f"Input type ({x.dtype}), weight type ({weight.dtype}) and bias type should be the "
                "same, or else input or weight complex and none an integer"
            )
        return Convolution(op, is_transposed, groups)(x, weight, bias, *rest)

    return handle


def _channels_fit(
    x: Tensor, weight: Tensor, bias: Tensor | None, groups: int, transposed: bool
) -> bool:
    """Checked before doubling, which would hide some mistakes and garble the report of others."""
    whole, grouped = weight.shape[0], weight.shape[1] * groups
    inputs, outputs = (whole, grouped) if transposed else (grouped, whole)
    return (
        groups > 0
        and whole % groups == 0
        and x.shape[1 - weight.dim()] == inputs
        and (bias is None or bias.shape == (outputs,))
    )


for _op, _kind in CONVOLUTIONS.items():
    _handle = intercept(_op)(_handler(_op, *_kind))
    intercept_in_transforms(_op, functools.partial(_handle, None))
