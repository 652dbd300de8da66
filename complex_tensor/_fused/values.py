"""What plain definitions are written with: tensors as the values of formulas, differentiably."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.state import with_grad
from complex_tensor._core.conversions import join
from complex_tensor._core.operands import Form
from complex_tensor._formulas.pair import Pair, Value
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import Blank


def to_value(x: Tensor, dtype: torch.dtype) -> Value:
    """The parts of ``x``, or a real ``x`` itself, in the dtype of arithmetic on ``dtype``."""
    if x.is_complex():
        # Copies, because the CPU's vector code skips strided parts.
        parts = torch.view_as_real(x.resolve_conj()).unbind(-1)
        return Pair(*(part.to(widened(dtype), copy=True) for part in parts))
    return x.to(widened(dtype))


def from_value(value: Value, form: Form) -> Tensor:
    if not isinstance(value, Pair):
        return value.to(form.dtype)
    re, im = torch.broadcast_tensors(value.re.to(form.dtype), value.im.to(form.dtype))
    return join(re, im, form.planar) if form.subclass else torch.complex(re, im)


def zeros_for(blank: Blank, subclass: bool, device: torch.device) -> Tensor:
    """Zeros like ``blank``, which require grad if they can."""
    options: Any = {"dtype": blank.dtype, "requires_grad": blank.dtype.is_floating_point}
    zeros = with_grad(torch.zeros((), device=device, **options).expand, blank.shape)
    value = zeros if blank.planar is None else Pair(zeros, zeros)
    return with_grad(from_value, value, Form(blank.dtype, subclass, bool(blank.planar)))


def plain_gradients(
    plain: Callable[..., Any], tensors: Sequence[Any], needed: Sequence[bool], grads: Sequence[Any]
) -> list[Tensor | None]:
    """The gradients of ``plain(*tensors)``, which can be differentiated again, or batched."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases keep apart the gradients of operands that are one tensor, or depend on each other.
        aliases = [x.view_as(x) if need else x for x, need in zip(tensors, needed, strict=True)]
        results = plain(*aliases)
    pairs = zip([results] if isinstance(results, Tensor) else results, grads, strict=True)
    outputs, seeds = zip(
        *((y, g) for y, g in pairs if y is not None and y.requires_grad), strict=True
    )
    inputs = [x for x, need in zip(aliases, needed, strict=True) if need]
    found = iter(torch.autograd.grad(outputs, inputs, seeds, None, create_graph, allow_unused=True))
    return [next(found) if need else None for need in needed]
