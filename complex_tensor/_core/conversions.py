"""Differentiable conversions between real parts, native tensors and ``ComplexTensor``s."""

from __future__ import annotations

from typing import Any, cast

import torch
from torch import Tensor

from complex_tensor._compat.autograd import (
    is_batched_gradient,
    is_transformed,
    may_batch_tangents,
    needs_autograd,
)
from complex_tensor._compat.tracing import in_graph
from complex_tensor._core.checks import describe
from complex_tensor._core.tensor import (
    ComplexTensor,
    Conversions,
    is_planar,
    join_values,
    part_dtype_of,
    repack_values,
)
from complex_tensor._parts.dtypes import (
    COMPLEX_DTYPE,
)


@in_graph
def to_native(x: Tensor) -> Tensor:
    """``x.as_interleaved()`` for any tensor, also inside ``torch.func`` transforms.

    Real and native complex tensors are returned as they are.
    """
    if not isinstance(x, Tensor):
        raise TypeError(f"x must be a tensor, not {describe(x)}")
    if not x.is_complex() or not (isinstance(x, ComplexTensor) or is_transformed(x)):
        return x
    if x.is_conj():
        return to_native(x.conj()).conj()
    if isinstance(x, ComplexTensor) and (x._planar or x.part_dtype == torch.bfloat16):
        x = repack(x, False, torch.float32 if x.part_dtype == torch.bfloat16 else None)
    pairs = torch.view_as_real(x)
    if is_transformed(pairs):
        if pairs.dtype == torch.bfloat16:
            pairs = pairs.float()
        return torch.complex(*pairs.unbind(-1))
    return torch.view_as_complex(pairs)


@in_graph
def join(re: Tensor, im: Tensor, planar: bool) -> Tensor:
    """A new ``ComplexTensor`` in the given layout. Differentiable."""
    if is_batched_gradient(re) or is_batched_gradient(im):
        return torch.view_as_complex(torch.stack((re, im), -1))
    if needs_autograd(re, im):
        return _Join.apply(*torch.broadcast_tensors(re, im), planar)
    return join_values(re, im, planar)


@in_graph
def repack(z: Tensor, planar: bool, dtype: torch.dtype | None = None) -> Tensor:
    """A ``ComplexTensor`` copy of any complex tensor, by layout and part dtype. Differentiable."""
    if is_batched_gradient(z):
        return z.to(COMPLEX_DTYPE[dtype] if dtype else z.dtype, copy=True)
    if needs_autograd(z):
        return _Repack.apply(z, planar, dtype)
    return _Repack.forward(z, planar, dtype)


class _Join(torch.autograd.Function):
    @staticmethod
    def forward(re: Tensor, im: Tensor, planar: bool) -> ComplexTensor:
        return join_values(re, im, planar and not may_batch_tangents())

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.planar = inputs[2]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        re, im = torch.view_as_real(grad.resolve_conj()).unbind(-1)
        return re, im, None

    @staticmethod
    def jvp(ctx: Any, re: Tensor, im: Tensor, _: None) -> Tensor:
        return join(re, im, ctx.planar)

    @staticmethod
    def vmap(info: Any, dims: Any, re: Tensor, im: Tensor, planar: bool) -> tuple[Tensor, int]:
        re, im = (
            part.expand(info.batch_size, *part.shape) if dim is None else part.movedim(dim, 0)
            for part, dim in zip((re, im), dims, strict=False)
        )
        return join(re, im, planar), 0


class _Repack(torch.autograd.Function):
    @staticmethod
    def forward(z: Tensor, planar: bool, dtype: torch.dtype | None) -> ComplexTensor:
        return repack_values(z, planar and not may_batch_tangents(), dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        z, *ctx.target = inputs
        ctx.native = not isinstance(z, ComplexTensor)
        ctx.source = (is_planar(z), part_dtype_of(z))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        grad = repack(grad, *ctx.source)
        return to_native(grad) if ctx.native else grad, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return repack(tangent, *ctx.target)

    @staticmethod
    def vmap(info: Any, dims: Any, z: Tensor, *target: Any) -> tuple[Tensor, int]:
        return repack(z, *target), dims[0]


Conversions.join = cast(Any, join)  # only a batch of gradients gives a native tensor
Conversions.repack = cast(Any, repack)
Conversions.to_native = to_native
