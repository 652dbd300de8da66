"""Complex tensors as real ones with a doubled dim, and back. Both ways are differentiable.

Entry ``i`` of the dim becomes entries ``2i`` and ``2i + 1``. That is a view if the tensor is
interleaved and the dim is innermost in memory. Otherwise it is one copy, which keeps the order of
the dims in memory and casts on the way. Eager code may ask for another ``order``, from the
outermost dim to the innermost; the gradient then comes back in the order of the source.
"""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import is_batched_gradient
from complex_tensor._compat.eager import TRANSFORMS, holds, is_watched
from complex_tensor._core.conversions import join
from complex_tensor._core.operands import copy_parts
from complex_tensor._core.tensor import ComplexTensor, identity, wrap
from complex_tensor._fused.replay import Function, Replayer
from complex_tensor._kernels.pointwise import evaluate
from complex_tensor._kernels.runtime import can_launch
from complex_tensor._parts.layout import Blank, Split, dim_order

Order = tuple[int, ...] | None


def as_channels(z: Tensor, dim: int, dtype: torch.dtype, order: Order = None) -> Tensor:
    """Any complex tensor as a real one of ``dtype``, with the negative ``dim`` doubled."""
    if not isinstance(z, ComplexTensor) or z.is_neg() or is_watched(TRANSFORMS):
        if holds(z.numel() == 0):  # The derivative of view_as_real refuses most empty gradients.
            return _merge(torch.stack((z.real, z.imag), -1).to(dtype), dim)
        return _merge(torch.view_as_real(z.resolve_conj()).to(dtype), dim)
    if not torch.is_grad_enabled():
        return _channels_of(z, dim, dtype, order)
    return (_AsChannels.apply if z.requires_grad else _tracked)(z, dim, dtype, order)


def from_channels(
    x: Tensor,
    dim: int,
    planar: bool,
    dtype: torch.dtype,
    order: Order = None,
    is_saved: bool = False,
) -> Tensor:
    """The ``ComplexTensor`` whose channels are ``x``, which nothing else may go on using.

    ``is_saved`` says that autograd has saved ``x``, so that a write to the result must be noticed.
    """
    if is_batched_gradient(x) or is_watched(TRANSFORMS):
        re, im = pairs_of(x.to(dtype), dim).unbind(-1)
        return join(re, im, planar)
    if x.requires_grad and torch.is_grad_enabled():
        return _FromChannels.apply(x, dim, planar, dtype, order, is_saved)
    return _values_of(x, dim, planar, dtype, order)


def pairs_of(x: Tensor, dim: int) -> Tensor:
    """A view of channels in the shape that ``torch.view_as_real`` gives."""
    shape = list(x.shape)
    shape[dim] //= 2
    shape.insert(x.dim() + dim + 1, 2)
    return x.view(shape).movedim(dim, -1)


def _memory_order(x: Tensor, dim: int) -> list[int]:
    """The dims of ``x`` from the outermost. A last ``dim`` stays last, as fused kernels need."""
    strides = x.stride()[:-1] if dim == -1 else x.stride()
    order = dim_order(strides)
    broadcast = [each for each in order if holds(strides[each] == 0)]
    order = broadcast + [each for each in order if each not in broadcast]
    return [*order, x.dim() - 1] if dim == -1 else order


def _merge(pairs: Tensor, dim: int) -> Tensor:
    """The inverse of ``pairs_of``: a view if the strides allow it."""
    if dim == -1:
        return pairs.reshape(*pairs.shape[:-2], 2 * pairs.shape[-2])
    order = _memory_order(pairs[..., 0], dim)
    at = order.index(len(order) + dim)
    shape = [pairs.shape[each] for each in order]
    shape[at] *= 2
    merged = pairs.permute(*order[: at + 1], len(order), *order[at + 1 :]).reshape(shape)
    return merged.permute([order.index(each) for each in range(len(order))])


def _is_view(z: ComplexTensor, dim: int, dtype: torch.dtype) -> bool:
    same = not z._planar and not z.is_conj() and z._parts.dtype == dtype
    return same and holds(z.stride(dim) == 1)


def _replayed(function: Function) -> Function:
    """Autograd knows nothing of the views that these take."""
    replayer = Replayer(below_autograd=True)
    return lambda *args: replayer.call(None, function, args)  # type: ignore[return-value]


@_replayed
def _channels_of(z: ComplexTensor, dim: int, dtype: torch.dtype, wanted: Order) -> Tensor:
    parts = z._parts
    if _is_view(z, dim, dtype):
        return parts.movedim(0, dim).flatten(dim - 1, dim)
    source = Split(parts, z._planar, z.is_conj())
    order = wanted or _memory_order(z, dim)
    innermost = order[-1] == len(order) + dim
    if can_launch(parts):
        shape = list(z.shape)
        shape[dim] *= 2
        out = torch.empty_permuted(shape, order, dtype=dtype, device=parts.device)
        target = Split(pairs_of(out, dim).movedim(-1, 0), not innermost)
        evaluate(identity, (source,), dtype, target.planar, [target])
        return out
    if innermost or source.conj or parts.dtype != dtype:
        parts = copy_parts(source, not innermost, dtype)
    return _merge(parts.movedim(0, -1), dim)


def _tracked(z: ComplexTensor, dim: int, dtype: torch.dtype, order: Order) -> Tensor:
    """If a view, it shares the version counter of ``z``: an op that saves it notices a write."""
    if _is_view(z, dim, dtype):
        return torch.view_as_real(z).movedim(-1, dim).flatten(dim - 1, dim)
    return _channels_of(z, dim, dtype, order)


@_replayed
def _values_of(
    x: Tensor, dim: int, planar: bool, dtype: torch.dtype, order: Order
) -> ComplexTensor:
    parts = pairs_of(x.detach() if x.requires_grad else x, dim).movedim(-1, 0)
    part_stride, *strides = parts.stride()
    paired = holds(part_stride == 1) and all(
        holds(step % 2 == 0) for step in (*strides, parts.storage_offset())
    )
    source = Split(parts, not paired)
    if order is not None:
        blank = Blank(tuple(parts.shape[1:]), dtype, planar, order)
        if planar or not (paired and blank.describes(source)):
            target = blank.empty(x.device)
            evaluate(identity, (source,), dtype, planar, [target])
            parts = target.parts
    elif planar or not paired or x.dtype != dtype:
        parts = copy_parts(source, planar, dtype)
    return wrap(parts, planar)


class _AsChannels(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: ComplexTensor, dim: int, dtype: torch.dtype, order: Order) -> Tensor:
        ctx.source = (dim, z._planar, z._parts.dtype, order and _order_of(z.stride()))
        return _tracked(z, dim, dtype, order).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return from_channels(grad, *ctx.source), None, None, None


class _FromChannels(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        dim: int,
        planar: bool,
        dtype: torch.dtype,
        order: Order,
        is_saved: bool,
    ) -> ComplexTensor:
        ctx.source = (dim, x.dtype, order and _order_of(x.stride()))
        z = _values_of(x, dim, planar, dtype, order)
        if is_saved and not planar:
            ctx.save_for_backward(z)
        return z

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors  # Raises if the result was written to.
        return as_channels(grad, *ctx.source), None, None, None, None, None


@lru_cache(maxsize=1024)
def _order_of(strides: tuple[int, ...]) -> Order:
    return tuple(dim_order(strides))
