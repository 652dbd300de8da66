"""Convolutions as one real convolution.

They are caught above autograd, where torch would split a complex one into three real ones. The
derivatives are then those of the real convolution.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import needs_autograd
from complex_tensor._compat.dispatch import OpOverload, intercept, schema_of
from complex_tensor._compat.transforms import intercept_in_transforms, unwrapped
from complex_tensor._core.operands import result_is_planar
from complex_tensor._core.tensor import split
from complex_tensor._fused.channels import as_channels, from_channels, pairs_of
from complex_tensor._kernels.paths import note_path
from complex_tensor._ops.matmul.real_forms import expand
from complex_tensor._parts.layout import Split
from complex_tensor._rules.product_operands import autocast_dtype, product_dtype, refuse_shapes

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
    # Autocast meets a `padding` overload only inside, where it runs as its twin does.
    cast_as = op.overloadpacket.default if schema_of(op).overload_name == "padding" else op

    def handle(_: Any, x: Tensor, weight: Tensor, bias: Tensor | None = None, *rest: Any) -> Tensor:
        given = dict(zip(names, rest, strict=False))
        is_transposed = bool(given.get("transposed", transposed))
        dims = (weight.dim(),) if rank is None else (rank + 1, rank + 2)
        has_dims = x.dim() in dims and weight.dim() == dims[-1] >= 3
        if not (has_dims and _channels_fit(x, weight, bias, given.get("groups", 1), is_transposed)):
            refuse_shapes(op, x, weight, bias, *rest)
        inexact = all(z.is_floating_point() or z.is_complex() for z in (x, weight))
        if not inexact or not (x.is_complex() or weight.is_complex()):
            raise RuntimeError(
                f"Input type ({x.dtype}), weight type ({weight.dtype}) and bias type should be the "
                "same, or else input or weight complex and none an integer"
            )
        tensors = unwrapped([x, weight] if bias is None else [x, weight, bias])
        dtype = autocast_dtype(cast_as, tensors) or product_dtype(tensors)
        note_path("conv")
        planar = result_is_planar(tensors)
        return _convolve(
            lambda *real: op(*real, *rest), x, weight, bias, is_transposed, dtype, planar
        )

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


def _convolve(
    real_convolution: Callable[[Tensor, Tensor, Tensor | None], Tensor],
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    transposed: bool,
    dtype: torch.dtype,
    planar: bool,
) -> Tensor:
    batch, channel = -weight.dim(), 1 - weight.dim()
    if weight.is_complex():
        if x.is_complex():
            x, weight = as_channels(x, channel, dtype), _expanded(weight, transposed, dtype)
        else:
            x, weight = x.to(dtype), as_channels(weight, channel if transposed else batch, dtype)
        out = real_convolution(x, weight, None if bias is None else _bias_channels(bias, dtype))
        return from_channels(out, channel, planar, dtype)

    # A real weight acts on each part alone, so the parts go into the batch.
    batched = x.dim() == weight.dim()
    parts = as_channels(x if batched else x.unsqueeze(0), batch, dtype)
    out = from_channels(real_convolution(parts, weight.to(dtype), None), batch, planar, dtype)
    out = out if batched else out.squeeze(0)
    if bias is None:
        return out
    bias = from_channels(_bias_channels(bias, dtype), -1, planar, dtype)
    return out + bias.view(-1, *[1] * (weight.dim() - 2))


def _expanded(weight: Tensor, transposed: bool, dtype: torch.dtype) -> Tensor:
    """Each entry ``c + id`` as the block ``[[c, -d], [d, c]]``, from input to output channels."""
    first, second, *kernel = weight.shape
    channel, channels_last = 1 - weight.dim(), weight.stride(1) == 1 and not weight.is_contiguous()
    if channels_last and not transposed and not needs_autograd(weight) and not weight.is_neg():
        parts, planar, conj = split(weight)
        rows = Split(parts.to(dtype).movedim(2, -1).flatten(2), planar, conj)
        expanded = expand(rows, other_conj=False, pairs=True, planar=False)
        return expanded.view(2 * first, *kernel, 2 * second).movedim(-1, 1)
    c, d = pairs_of(as_channels(weight, channel, dtype), channel).unbind(-1)
    entries = (c, d, -d, c) if transposed else (c, -d, d, c)
    blocks = torch.stack(entries, -1).unflatten(-1, (2, 2)).movedim(-2, 1)
    if not channels_last:
        return blocks.movedim(-1, 3).reshape(2 * first, 2 * second, *kernel)
    return blocks.movedim(2, -2).reshape(2 * first, *kernel, 2 * second).movedim(-1, 1)


def _bias_channels(bias: Tensor, dtype: torch.dtype) -> Tensor:
    if bias.is_complex():
        return as_channels(bias, -1, dtype)
    return torch.stack((bias, torch.zeros_like(bias)), -1).flatten().to(dtype)


for _op, _kind in CONVOLUTIONS.items():
    _handle = intercept(_op)(_handler(_op, *_kind))
    intercept_in_transforms(_op, functools.partial(_handle, None))
