"""The binary nonlinear family: ops that are linear in each of two operands."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload, tree_leaves
from complex_tensor._core.operands import (
    Form,
    as_operand,
    as_tensor,
    is_complex,
    parts_of,
    result_dtype,
    result_is_planar,
    with_parts,
)
from complex_tensor._core.rule_table import Implementation, implementations
from complex_tensor._core.tensor import wrap
from complex_tensor._formulas.arithmetic import add, mul
from complex_tensor._formulas.pair import Pair, Value
from complex_tensor._fused.casts import product_form
from complex_tensor._kernels.pointwise import evaluate
from complex_tensor._ops.matmul.op import Product
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import Split
from complex_tensor._rules.differentiable import differentiate_bilinear
from complex_tensor._rules.product_operands import refuse_shapes
from complex_tensor._rules.register import Op, free_overloads, register
from complex_tensor._rules.writes import resize, write

aten = torch.ops.aten

FAMILY = "binary nonlinear"
Factor = Split | Tensor
View = Callable[[Tensor], Tensor]


def register_binary_nonlinear(op: Op) -> None:
    """Register an op that is linear in each of its first two arguments.

    It runs on the parts: four times, or twice if one operand is real. Parts in 16 bits are widened
    to float32, so that the result is rounded once.
    """
    for each in free_overloads(op):
        register(each, FAMILY, _by_parts(each))
        differentiate_bilinear(each)


def _by_parts(op: OpOverload) -> Implementation:
    def product(z: Any, w: Any, *args: Any, **kwargs: Any) -> Tensor:
        if any(map(is_complex, tree_leaves((args, kwargs)))):
            raise TypeError(f"only the first two arguments of {op} may be complex tensors")
        dtype, planar = result_dtype((z, w)), result_is_planar((z, w))
        left, right = (_real_parts(x, widened(dtype)) for x in (z, w))
        terms = [op(x, y, *args, **kwargs) for x in left for y in right]
        (result,) = evaluate(_combine if len(terms) == 4 else Pair, terms, dtype, planar)
        return as_tensor(result)

    return product


def _real_parts(x: Any, dtype: torch.dtype) -> tuple[Any, ...]:
    if isinstance(x, Tensor):
        return parts_of(x, dtype).unbind() if x.is_complex() else (x.to(dtype),)
    return (x.real, x.imag) if isinstance(x, complex) else (x,)


def _combine(ac: Tensor, ad: Tensor, bc: Tensor, bd: Tensor) -> Pair:
    return Pair(ac - bd, ad + bc)


def _same(x: Tensor) -> Tensor:
    return x


def _as_row(x: Tensor) -> Tensor:
    return x.unsqueeze(-2)


def _as_column(x: Tensor) -> Tensor:
    return x.unsqueeze(-1)


def _side_by_side(x: Tensor) -> Tensor:
    return x.movedim(-3, -2).flatten(-2)


def _end_to_end(x: Tensor) -> Tensor:
    return x.flatten(-3, -2)


class _Product:
    """An op whose operands, given their numbers of dims, become matrices by a view or reshape."""

    def __init__(
        self,
        op: OpOverload,
        dims: tuple[int, int],
        views: tuple[View, View] = (_same, _same),
        conj: bool = False,
    ) -> None:
        self.op, self.dims, self.views, self.conj = op, dims, views, conj

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        if not self._fits(a, b):
            refuse_shapes(self.op, a, b)
        dtype, _, planar = product_form((a, b))
        return wrap(self._parts(a, b, dtype, planar), planar)

    def multiply_add(
        self, addend: Tensor, a: Tensor, b: Tensor, *, beta: complex = 1, alpha: complex = 1
    ) -> Tensor:
        """``beta * addend + alpha * (a @ b)``. With ``beta=0``, NaN in ``addend`` is ignored."""
        if not self._fits(a, b) or not _expands(addend, self._shape(a, b)):
            refuse_shapes(self.op, addend, a, b)
        dtype, _, planar = product_form((addend, a, b))
        if not a.is_complex() and not b.is_complex():
            x, y = (self._matrix(x, side, widened(dtype)) for side, x in enumerate((a, b)))
            product: Factor = torch.matmul(x, y).view(self._shape(a, b))  # type: ignore[arg-type]
        elif alpha == 1 and beta == 0:
            return wrap(self._parts(a, b, dtype, planar), planar)
        elif alpha == 1 and beta == 1 and b.dim() > 1 and addend.shape == b.shape[-1:]:
            return wrap(self._parts(a, b, dtype, planar, with_parts(addend, dtype)), planar)
        else:
            product = Split(self._parts(a, b, dtype, planar, wide=True), planar)
        return _scaled_sum(product, alpha, addend, beta, dtype, planar)

    def _fits(self, a: Tensor, b: Tensor) -> bool:
        if (a.dim(), b.dim()) != self.dims or a.shape[:-2] != b.shape[:-2]:
            return False
        return a.shape[-1] == b.shape[-2 if b.dim() > 1 else -1]

    def _shape(self, a: Tensor, b: Tensor) -> tuple[int, ...]:
        rows = a.shape[-2:-1] if self.views[0] is _side_by_side else a.shape[:-1]
        return (*rows, b.shape[-1]) if b.dim() > 1 else rows

    def _matrix(self, x: Tensor, side: int, dtype: torch.dtype) -> Factor:
        operand, view = as_operand(x), self.views[side]
        if isinstance(operand, Tensor):
            return view(operand.to(dtype))
        parts, planar, conj = operand  # type: ignore[misc]
        parts = view(parts if parts.dtype == dtype else parts.to(dtype))
        return Split(parts, planar, conj != (self.conj and side == 0))

    def _parts(
        self,
        a: Tensor,
        b: Tensor,
        dtype: torch.dtype,
        planar: bool,
        bias: Tensor | None = None,
        wide: bool = False,
    ) -> Tensor:
        left, right = self._matrix(a, 0, dtype), self._matrix(b, 1, dtype)
        form = Form(widened(dtype) if wide else dtype, True, planar)
        parts = Product().launch(form, left, right, as_operand(bias))[0].parts
        if b.dim() > 1:
            return parts
        return parts[..., 0] if a.dim() > 1 else parts[..., 0, 0]


def _expands(x: Tensor, shape: tuple[int, ...]) -> bool:
    sizes = zip(x.shape[::-1], shape[::-1], strict=False)
    return x.dim() <= len(shape) and all(size == 1 or size == full for size, full in sizes)


def _scaled_sum(
    product: Factor, alpha: complex, addend: Tensor, beta: complex, dtype: torch.dtype, planar: bool
) -> Tensor:
    if beta == 0:
        operands: list[Any] = [product, _number(alpha), 0j]
        (result,) = evaluate(_scale_and_add, operands, dtype, planar)
    else:
        operands = [product, _number(alpha), as_operand(addend), _number(beta)]
        (result,) = evaluate(_scale_both, operands, dtype, planar)
    return as_tensor(result)


def _number(scalar: complex) -> complex | float:
    """A factor with no imaginary part as a float, so that it cannot make NaN of an infinity."""
    if isinstance(scalar, complex):
        return scalar if scalar.imag else scalar.real
    return float(scalar)


def _scale_and_add(product: Value, alpha: Value, addend: Value) -> Value:
    return add(mul(product, alpha), addend)


def _scale_both(product: Value, alpha: Value, addend: Value, beta: Value) -> Value:
    return add(mul(product, alpha), mul(addend, beta))


def _addr(addend: Tensor, a: Tensor, b: Tensor, *, beta: complex = 1, alpha: complex = 1) -> Tensor:
    if a.dim() != 1 or b.dim() != 1 or not _expands(addend, (a.shape[0], b.shape[0])):
        refuse_shapes(aten.addr.default, addend, a, b)
    dtype, planar = result_dtype((addend, a, b)), result_is_planar((addend, a, b))
    column = as_operand(a)
    if isinstance(column, Split):
        column = column._replace(parts=_as_column(column.parts))
    else:
        column = _as_column(a.resolve_neg())
    (outer,) = evaluate(mul, (column, as_operand(b)), widened(dtype), planar)
    return _scaled_sum(outer, alpha, addend, beta, dtype, planar)


def _addbmm_(target: Tensor, a: Tensor, b: Tensor, **scales: complex) -> Tensor:
    """Unlike other in-place ops, native's resizes a target that only broadcasts to the result."""
    if not target.is_complex():
        raise RuntimeError(f"addbmm_ cannot write a complex result to a {target.dtype} tensor")
    result = implementations[aten.addbmm.default](target, a, b, **scales)
    return write(resize(target, result.shape), result)


_VECTOR = (_same, _as_column)
_VECTORS = (_as_row, _as_column)
for _product in (
    _Product(aten.mm.default, (2, 2)),
    _Product(aten.bmm.default, (3, 3)),
    _Product(aten.mv.default, (2, 1), _VECTOR),
    _Product(aten.dot.default, (1, 1), _VECTORS),
    _Product(aten.vdot.default, (1, 1), _VECTORS, conj=True),
):
    register(_product.op, FAMILY, _product.multiply)
for _product in (
    _Product(aten.addmm.default, (2, 2)),
    _Product(aten.baddbmm.default, (3, 3)),
    _Product(aten.addmv.default, (2, 1), _VECTOR),
    # A sum over the batch is one deeper product.
    _Product(aten.addbmm.default, (3, 3), (_side_by_side, _end_to_end)),
):
    register(_product.op, FAMILY, _product.multiply_add)
register(aten.addr.default, FAMILY, _addr)
register(aten.addbmm_.default, FAMILY, _addbmm_)
