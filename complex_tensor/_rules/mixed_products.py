"""What matrix products need above autograd: autocast, mixed part dtypes and real operands.

Torch's derivatives of these ops take all operands to have one dtype. Casting here gives each
operand a gradient of its own part dtype, and a real operand a real gradient.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import needs_autograd
from complex_tensor._compat.dispatch import OpOverload, intercept
from complex_tensor._core.conversions import join
from complex_tensor._core.operands import result_is_planar
from complex_tensor._core.tensor import is_planar, part_dtype_of
from complex_tensor._fused.casts import autocast_dtype, product_form, with_dtype
from complex_tensor._fused.channels import as_channels, from_channels
from complex_tensor._ops.matmul.op import Linear

aten = torch.ops.aten
Handler = Callable[..., Tensor]

_LINEAR = Linear()


def with_one_dtype(op: OpOverload, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """The operands of ``op``, with the part dtype that it computes in. Differentiable."""
    return with_dtype(tensors, autocast_dtype(op, tensors) or product_form(tensors).dtype)


def _needs_real_gradient(a: Tensor, b: Tensor) -> bool:
    return any(not x.is_complex() and needs_autograd(x) for x in (a, b))


def _product_with_real(a: Tensor, b: Tensor) -> Tensor:
    """``a @ b`` by one real product, for a complex and a real operand."""
    z = a if a.is_complex() else b
    planar, dtype = is_planar(z), part_dtype_of(z)
    if z.dim() == 1:
        # The parts of a vector are a matrix of two columns.
        real = b.movedim(0, -1) if z is a else a
        return from_channels(real @ as_channels(z[:, None], -1, dtype), -1, planar, dtype)[..., 0]
    if z is b:
        return from_channels(a @ as_channels(b, -1, dtype), -1, planar, dtype)
    return from_channels(as_channels(a, -2, dtype) @ b, -min(b.dim(), 2), planar, dtype)


def _fits(op: OpOverload, a: Tensor, b: Tensor) -> bool:
    """Whether ``a @ b`` means what ``op`` does. If not, the rule of ``op`` raises."""
    if (a.dim(), b.dim()) != _DIMS[op] or a.shape[:-2] != b.shape[:-2]:
        return False
    return a.shape[-1] == b.shape[-min(b.dim(), 2)]


def _product(op: OpOverload) -> Handler:
    def handle(proceed: Handler, a: Tensor, b: Tensor) -> Tensor:
        a, b = with_one_dtype(op, (a, b))
        if _needs_real_gradient(a, b) and _fits(op, a, b):
            return _product_with_real(a.conj() if op is aten.vdot.default else a, b)
        return proceed(a, b)

    return handle


def _product_and_sum(op: OpOverload) -> Handler:
    def handle(proceed: Handler, addend: Tensor, a: Tensor, b: Tensor, **scales: Any) -> Tensor:
        addend, a, b = with_one_dtype(op, (addend, a, b))
        addend = _complex_addend(addend, a, b)
        if not (_needs_real_gradient(a, b) and _fits(op, a, b)):
            return proceed(addend, a, b, **scales)
        product = (a @ b).sum(0) if op is aten.addbmm.default else a @ b
        return _scaled_sum(addend, product, **scales)

    return handle


@intercept(aten.addr.default)
def _addr(proceed: Handler, addend: Tensor, a: Tensor, b: Tensor, **scales: Any) -> Tensor:
    addend = _complex_addend(addend, a, b)
    if a.dim() == b.dim() == 1 and _needs_real_gradient(a, b):
        return _scaled_sum(addend, torch.outer(a, b), **scales)
    return proceed(addend, a, b, **scales)


def _complex_addend(addend: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if addend.is_complex() or not addend.is_floating_point() or not needs_autograd(addend):
        return addend
    return join(addend, torch.zeros_like(addend), result_is_planar((a, b)))


def _scaled_sum(addend: Tensor, product: Tensor, beta: complex = 1, alpha: complex = 1) -> Tensor:
    addend = addend.expand(product.shape)
    if beta != 1:
        addend = addend * beta if beta else torch.zeros_like(addend)
    if alpha == 1:
        return product + addend
    if product.is_complex() or not isinstance(alpha, complex):
        return product * alpha + addend
    return join(product * alpha.real, product * alpha.imag, is_planar(addend)) + addend


@intercept(aten.linear.default)
def _linear(_: Handler, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _LINEAR(x, weight, bias)


_DIMS = {
    aten.mm.default: (2, 2),
    aten.bmm.default: (3, 3),
    aten.mv.default: (2, 1),
    aten.dot.default: (1, 1),
    aten.vdot.default: (1, 1),
    aten.addmm.default: (2, 2),
    aten.baddbmm.default: (3, 3),
    aten.addbmm.default: (3, 3),
    aten.addmv.default: (2, 1),
}
for _op in _DIMS:
    intercept(_op)(_product_and_sum(_op) if "add" in _op.name() else _product(_op))
