"""``view_as_real``, from which ``.real`` and ``.imag`` come, and writes through such views.

To differentiate a write to a view, autograd copies the base's gradient and takes the same view of
the copy. It knows a view of real pairs by its strides, so the copy must have the base's layout.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import (
    allow_writes,
    bare_apply,
    base_of,
    current_node,
    in_transform,
    is_write_to_view,
)
from complex_tensor._compat.dispatch import intercept
from complex_tensor._compat.eager import has_memory, holds, is_watched
from complex_tensor._compat.patching import PAIRS
from complex_tensor._core.conversions import join
from complex_tensor._core.tensor import ComplexTensor, split, wrap
from complex_tensor._parts.layout import empty_parts
from complex_tensor._rules.register import rule

aten = torch.ops.aten

_MEMORY = "complex_tensor.memory"


@rule("view", aten.view_as_real.default)
def _view_as_real(z: ComplexTensor) -> Tensor:
    if z.is_conj():
        raise RuntimeError(
            "view_as_real doesn't work on unresolved conjugated tensors. "
            "Call resolve_conj() first; its result does not alias the original."
        )
    return z._parts.movedim(0, -1)


class _ViewAsReal(torch.autograd.Function):
    """Torch's own derivative makes a native gradient, which cannot hold bfloat16 parts."""

    @staticmethod
    def forward(ctx: Any, z: ComplexTensor, proceed: Callable[..., Tensor]) -> Tensor:
        ctx.planar = z._planar
        return proceed(z)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        may_view = not (ctx.planar or torch.is_grad_enabled() or is_watched()) and has_memory(grad)
        if may_view and grad.is_contiguous() and not grad.storage_offset() % 2:
            # A view, as native's is. A dim of size one may have had an odd stride.
            pairs = grad.view(-1).view(grad.shape) if 1 in grad.shape else grad
            return wrap(pairs.resolve_neg().movedim(-1, 0), planar=False), None
        re, im = grad.unbind(-1)
        return join(re, im, ctx.planar), None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: None) -> Tensor:
        return torch.view_as_real(tangent)


_apply_view_as_real = bare_apply(_ViewAsReal)


@intercept(aten.view_as_real.default)
def _differentiable_view_as_real(proceed: Callable[..., Tensor], z: Tensor) -> Tensor:
    if PAIRS.pending and isinstance(z, ComplexTensor) and not z._has_native_memory():
        PAIRS.require()
    recorded = z.requires_grad and torch.is_grad_enabled()
    if not recorded or not isinstance(z, ComplexTensor) or in_transform():
        return proceed(z)
    _note_memory(base_of(z))
    pairs = _apply_view_as_real(z, proceed)
    allow_writes(pairs, z)
    return pairs


def _note_memory(base: Tensor) -> None:
    """Autograd takes a view anew right after a write to it, which is how this learns of one."""
    if not isinstance(base, ComplexTensor) or not is_write_to_view(base.grad_fn):
        return
    node: Any = base.grad_fn
    parts = base._parts
    if _MEMORY not in node.metadata and (base._planar or not holds(parts.storage_offset() == 0)):
        node.metadata[_MEMORY] = (parts.shape, parts.stride(), parts.storage_offset(), base._planar)
        node.register_prehook(partial(_as_ours, parts.dtype))


def _as_ours(dtype: torch.dtype, grads: tuple[Tensor | None]) -> tuple[Tensor] | None:
    (grad,) = grads
    if grad is None or isinstance(grad, ComplexTensor):
        return None
    # A sum reaches inside a batch of gradients, which a conversion does not.
    return (grad + wrap(torch.zeros(2, dtype=dtype, device=grad.device), planar=False),)


@intercept(aten.new_empty_strided.default)
def _like_the_base(
    proceed: Callable[..., Tensor], z: Tensor, shape: Sequence[int], strides: Any, **options: Any
) -> Tensor:
    node: Any = current_node()
    if not is_write_to_view(node) or options.get("dtype") not in (None, z.dtype):
        return proceed(z, shape, strides, **options)
    like = split(z).parts
    (_, *size), steps, offset, planar = node.metadata.get(_MEMORY, ((2, -1), (), 0, False))
    batch = shape[: len(shape) - len(size)]
    if [*batch, *size] != list(shape):
        return wrap(empty_parts(shape, strides, like.dtype, like.device, False), False)
    # Each gradient of a batch gets a copy of the base's memory.
    last = offset + sum((n - 1) * step for n, step in zip((2, *size), steps, strict=True))
    memory = like.new_empty((*batch, torch.sym_max(last + 1, 0)))
    steps = (steps[0], *memory.stride()[:-1], *steps[1:])
    return wrap(memory.as_strided((2, *shape), steps, offset), planar)
