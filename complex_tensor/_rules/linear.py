"""``F.linear`` as one step. Torch's own takes four ops forward and a dozen backward."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import needs_autograd
from complex_tensor._compat.dispatch import intercept
from complex_tensor._compat.eager import dispatch_mode_count
from complex_tensor._compat.products import autocast_off, only_reverse_mode
from complex_tensor._core.operands import parts_of, stacked, wrap_stacked
from complex_tensor._core.tensor import ComplexTensor, wrap
from complex_tensor._fused.replay import Replayer, replayed
from complex_tensor._ops.matmul.gemm import matmul
from complex_tensor._ops.matmul.rows import as_rows, rows_times, transposed
from complex_tensor._parts.layout import Split
from complex_tensor._rules.mixed_products import with_one_dtype

_LINEAR = torch.ops.aten.linear.default
_replay = Replayer()


@intercept(_LINEAR)
def _linear(
    proceed: Callable[..., Tensor], x: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    return _replay(None, partial(_choose, proceed), x, weight, bias)


def _choose(
    proceed: Callable[..., Tensor], x: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    tensors: Any = with_one_dtype(_LINEAR, (x, weight) if bias is None else (x, weight, bias))
    fits = x.dim() and weight.dim() == 2 and x.shape[-1] == weight.shape[1]
    if not (fits and (bias is None or bias.shape == weight.shape[:1]) and _are_plain(*tensors)):
        return proceed(*tensors)
    with autocast_off():
        return _Linear.apply(*tensors) if needs_autograd(*tensors) else _forward(*tensors)


def _are_plain(*tensors: Tensor) -> bool:
    """Whether these are all ``ComplexTensor``s, with no tracer or transform to show the ops to."""
    return (
        all(type(x) is ComplexTensor and not x.is_neg() for x in tensors)
        and not dispatch_mode_count()
        and only_reverse_mode()
    )


def _values(z: ComplexTensor, conj: bool = False) -> Split:
    return Split(z._parts, z._planar, z.is_conj() != conj)


@replayed
def _forward(x: ComplexTensor, weight: ComplexTensor, bias: ComplexTensor | None = None) -> Tensor:
    planar = x._planar and weight._planar and (bias is None or bias._planar)
    row = None if bias is None else parts_of(bias) if bias.is_conj() else bias._parts
    return wrap(rows_times(_values(x), _values(weight), planar, row), planar)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: ComplexTensor, weight: ComplexTensor, *bias: ComplexTensor) -> Tensor:
        needs_x, needs_weight = ctx.needs_input_grad[:2]
        ctx.save_for_backward(x if needs_weight else None, weight if needs_x else None)
        ctx.dtype, ctx.layouts = x.part_dtype, [z._planar for z in (x, weight, *bias)]
        return _forward(x, weight, *bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_bias = any(ctx.needs_input_grad[2:])
        given: Any = [z for z in (grad, x, weight) if z is not None]
        quick = not torch.is_grad_enabled() and _are_plain(*given)
        if quick and all(z.part_dtype == ctx.dtype for z in given):
            with autocast_off():
                grads = _gradients_by_kernels(given[0], x, weight, needs_bias, ctx.layouts)
        else:
            grads = _gradients_by_ops(grad, x, weight, needs_bias)
        return grads[: len(ctx.layouts)]


def _gradients_by_ops(
    grad: Tensor, x: Tensor | None, weight: Tensor | None, needs_bias: bool
) -> tuple[Tensor | None, ...]:
    count = grad.shape[:-1].numel()
    rows = grad.reshape(count, grad.shape[-1])
    return (
        None if weight is None else grad @ weight.conj(),
        None if x is None else rows.mT @ x.reshape(count, x.shape[-1]).conj(),
        rows.sum(0) if needs_bias else None,
    )


@replayed
def _gradients_by_kernels(
    grad: ComplexTensor,
    x: ComplexTensor | None,
    weight: ComplexTensor | None,
    needs_bias: bool,
    layouts: list[bool],
) -> tuple[Tensor | None, ...]:
    """The same, each in the layout of its operand."""
    rows = as_rows(_values(grad))
    for_x = for_weight = for_bias = None
    if weight is not None:
        adjoint = transposed(_values(weight, conj=True))
        for_x = wrap(rows_times(_values(grad), adjoint, layouts[0]), layouts[0])
    if x is not None:
        inputs = as_rows(_values(x, conj=True))
        for_weight = wrap(matmul(transposed(rows), inputs, layouts[1]), layouts[1])
    if needs_bias:
        total = stacked(rows.parts, rows.planar).sum(1 if rows.planar else 0)
        summed = wrap_stacked(total, rows.planar)
        for_bias = summed.conj_physical() if rows.conj else summed
    return for_x, for_weight, for_bias
