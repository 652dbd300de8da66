"""``h[t] = a[t]·h[t−1] + b[t]``, as one kernel each way."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.eager import holds
from complex_tensor._core.operands import Form, form_of, result_dtype
from complex_tensor._fused.contract import FusedOp
from complex_tensor._kernels.nvrtc import runs_cuda_c
from complex_tensor._kernels.pointwise.operands import memory
from complex_tensor._ops.scan.launch import Tiling, launch_scan
from complex_tensor._ops.scan.plain import recurrence
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import Blank, Split


@dataclass(frozen=True)
class Recurrence(FusedOp):
    """Takes ``(a, b, initial)`` that broadcast, where ``initial`` has one step.

    Without ``a`` it is a cumulative sum, and without ``b`` a product from ``start=1``. The result
    is contiguous.
    """

    name = "linear_recurrence"

    dim: int
    """Counted from the end."""
    reverse: bool = False
    start: int = 0
    """The state before the first step, where there is no ``initial``."""
    keeps_dtype: bool = False
    """Whether the result has the dtype of ``b``, though the gate is more precise."""

    def form(self, a: Tensor | None, b: Tensor | None, initial: Tensor | None) -> Form:
        return form_of((a, b, initial), result_dtype([b]) if self.keeps_dtype else None)

    def plain(self, form: Form, a: Tensor | None, b: Tensor | None, initial: Tensor | None) -> Any:
        return recurrence(form, a, b, initial, self.dim, self.reverse)

    def fits(self, *operands: Any) -> bool:
        shape = _shape(operands)
        if not (runs_cuda_c(_device(operands)) and holds(math.prod(shape) > 0)):
            return False
        # The kernel counts sequences and blocks in 32 bits.
        return holds(math.prod(shape) // shape[self.dim] < 2**31)

    def fake(self, form: Form, *operands: Any) -> Sequence[Blank]:
        is_complex = any(isinstance(x, Split) for x in operands)
        return [Blank(_shape(operands), form.dtype, form.planar if is_complex else None)]

    def forward(self, form: Form, a: Any, b: Any, initial: Any) -> Sequence[Any]:
        shape, real = _shape((a, b, initial)), widened(form.dtype)
        h = self.fake(form, a, b, initial)[0].empty(_device((a, b)))
        tiling = Tiling.of(shape, self.dim, real, self._gate(a), b is not None)
        operands = {"a": a, "b": b, "initial": initial, "h": h}
        launch_scan(operands, shape, self.dim, tiling, real, self.reverse, self.start)
        return [h]

    def reads(self, needed: Sequence[bool], outputs: int) -> Collection[int]:
        # The kernel does without `b`, but a second derivative starts from the operands again.
        return range(len(needed) + outputs) if needed[0] else (0,)

    def backward(self, wanted: Sequence[Any], grads: Sequence[Any], *saved: Any) -> Sequence[Any]:
        """``b`` gets g[t] = conj(a[t+1])·g[t+1] + grad[t], and ``a`` gets g[t]·conj(h[t−1])."""
        (grad,), (a, _, initial, states) = grads, saved
        shape, real, device = _shape(grads), widened(memory(grad).dtype), _device(grads)
        tiling = Tiling.of(shape, self.dim, real, self._gate(a), 1 + bool(wanted[0]))
        length = shape[self.dim]
        rows = (length if self._gate(a) == "varying" else tiling.blocks, length, 1)
        terms = [
            blank and self._terms(blank, shape, count, real).empty(device)
            for blank, count in zip(wanted, rows, strict=True)
        ]
        gate = a._replace(conj=not a.conj) if isinstance(a, Split) else a
        operands = {"a": gate, "b": grad, "initial": initial}
        operands |= dict(zip(("grad_a", "h", "grad_initial"), terms, strict=True), states=states)
        launch_scan(operands, shape, self.dim, tiling, real, not self.reverse, self.start, True)
        return [blank and _summed(x, blank) for x, blank in zip(terms, wanted, strict=True)]

    def _gate(self, a: Any) -> str:
        if a is None:
            return "absent"
        shape = Blank.like(a).shape
        return "varying" if len(shape) >= -self.dim and shape[self.dim] != 1 else "constant"

    def _terms(self, blank: Blank, shape: Sequence[int], rows: int, real: torch.dtype) -> Blank:
        """What the kernel writes for a gradient: itself, or the terms of its sum."""
        sizes = list(shape)
        sizes[self.dim] = rows
        if math.prod(sizes) == math.prod(blank.shape):
            return blank
        return Blank(tuple(sizes), real, blank.planar)


def cumulative_product(z: Tensor, dim: int) -> Tensor:
    return Recurrence(dim % z.dim() - z.dim(), start=1)(z, None, None) if z.dim() else z.clone()


def _shape(operands: Sequence[Any]) -> tuple[int, ...]:
    return tuple(torch.broadcast_shapes(*(Blank.like(x).shape for x in operands if x is not None)))


def _device(operands: Sequence[Any]) -> torch.device:
    return next(memory(x).device for x in operands if x is not None)


def _summed(terms: Any, blank: Blank) -> Any:
    shape = Blank.like(terms).shape
    if shape == blank.shape:
        return terms
    total, sizes = blank.empty(_device([terms])), (1,) * (len(shape) - len(blank.shape))
    sizes = (2,) * isinstance(terms, Split) + sizes + blank.shape
    memory(total).view(sizes).copy_(memory(terms).sum_to_size(sizes))
    return total
