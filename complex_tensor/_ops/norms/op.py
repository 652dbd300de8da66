"""The choice between a norm's kernels and its plain formula, and the kernels' place in autograd."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complex_tensor._compat.autograd import is_transformed, needs_autograd
from complex_tensor._compat.eager import dispatch_mode_count, has_memory
from complex_tensor._core.tensor import ComplexTensor, split, wrap
from complex_tensor._fused.replay import Replayer
from complex_tensor._kernels.paths import note_path
from complex_tensor._kernels.runtime import can_launch, runs_triton
from complex_tensor._ops.norms import groups, rows
from complex_tensor._ops.norms import plain as norms_plain
from complex_tensor._ops.norms.plain import Form
from complex_tensor._ops.norms.traced import traced_memory, traced_row_norm
from complex_tensor._parts.layout import Split

Operands = Sequence[Tensor | None]

_replay = Replayer()


class RowNorm(NamedTuple):
    """A norm over the last ``dims`` dims, of ``x, weight, bias, scale, shift``."""

    dims: int
    centre: bool
    eps: float
    whiten: bool
    form: Form
    triton: bool = True

    def plain(self, operands: Operands) -> Tensor:
        return norms_plain.row_norm(operands, *self[:-1])

    def fits(self, shape: Sequence[int], data: Sequence[Any]) -> bool:
        count, width = math.prod(shape[: -self.dims]), math.prod(shape[-self.dims :])
        return not self.whiten and rows.fits(count, width, Split in map(type, data))

    def forward(self, data: Sequence[Any]) -> tuple[Any, None]:
        return rows.forward(data, self.dims, self.centre, self.eps, self.form.dtype), None

    def backward(self, grad: Any, data: Sequence[Any], _: None, needed: Any) -> list[Any]:
        return rows.backward(grad, data, needed, self.dims, self.centre, self.eps)


class GroupNorm(NamedTuple):
    """A group norm of ``x, weight, bias``."""

    groups: int
    eps: float
    whiten: bool
    form: Form
    triton: bool = True

    def plain(self, operands: Operands) -> Tensor:
        return norms_plain.group_norm(operands, *self[:-1])

    def fits(self, shape: Sequence[int], data: Sequence[Any]) -> bool:
        return not self.whiten and groups.fits(shape, self.groups)

    def forward(self, data: Sequence[Any]) -> tuple[Any, Tensor]:
        return groups.forward(data, self.groups, self.eps, self.form.dtype)

    def backward(self, grad: Any, data: Sequence[Any], saved: Tensor, needed: Any) -> list[Any]:
        return groups.backward(grad, data, saved, needed)


def run(norm: Any, operands: Any) -> Tensor:
    """The result for checked operands, by kernels where they apply; ``norm`` is as ``RowNorm``."""
    x = operands[0]
    data = memory_of(operands, norm.triton)
    if data is None and type(norm) is RowNorm:
        traced = traced_memory(operands)
        if traced is not None and norm.fits(x.shape, traced):
            return traced_row_norm(norm, *operands)
    if data is None or not norm.fits(x.shape, data):
        note_path("torch")
        return norm.plain(operands)
    if needs_autograd(*[operand for operand in operands if operand is not None]):
        return _Fused.apply(norm, data, *operands)
    return as_result(norm.forward(data)[0], norm.form.subclass)


def memory_of(operands: Any, triton: bool = True) -> list[Any] | None:
    """The operands as kernels take them, or ``None`` if no kernel may run now."""
    # Without tensors, `needs_autograd` asks only after forward mode and torch.func.
    if torch.compiler.is_compiling() or dispatch_mode_count() or needs_autograd():
        return None
    if triton and not runs_triton(operands[0].device):
        return None
    data = []
    for operand in operands:
        if operand is not None and operand.is_complex():
            if operand.is_neg() or (type(operand) is not ComplexTensor and is_transformed(operand)):
                return None
            operand = split(operand)
        data.append(operand)
    tensors = [d.parts if type(d) is Split else d for d in data]
    usable = can_launch(*tensors) if triton else all(map(has_memory, tensors))
    return data if usable else None


def as_result(data: Any, subclass: bool) -> Any:
    if type(data) is not Split:
        return data
    if subclass:
        return wrap(*data)
    # Autograd forbids writes to a view that a Function returns, and `detach` hides that it is one.
    return torch.view_as_complex(data.parts.movedim(0, -1)).detach()


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, norm: Any, data: list[Any], *operands: Tensor | None) -> Tensor:
        out, statistics = norm.forward(data)
        ctx.norm = norm
        ctx.save_for_backward(statistics, *operands)
        return as_result(out, norm.form.subclass)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        statistics, *operands = ctx.saved_tensors
        needed = ctx.needs_input_grad[2:]
        settings, gradients = (ctx.norm, needed), None
        if not torch.is_grad_enabled():
            by_kernels = partial(_kernel_gradients, *settings)
            gradients = _replay(settings, by_kernels, grad, statistics, operands)
        return None, None, *(gradients or norms_plain.gradients(ctx.norm, operands, needed, grad))


def _kernel_gradients(
    norm: Any, needed: Sequence[bool], grad: Tensor, statistics: Tensor | None, operands: Operands
) -> list[Tensor | None] | None:
    data = memory_of((grad, *operands), norm.triton)
    if data is None:
        return None
    gradients = norm.backward(data[0], data[1:], statistics, needed)
    return list(map(as_result, gradients, [isinstance(x, ComplexTensor) for x in operands]))
