"""A pointwise aten op with formulas for its gradients."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from complex_tensor._compat.detours import without_detours
from complex_tensor._compat.dispatch import OpOverload
from complex_tensor._core.operands import Form
from complex_tensor._formulas import arithmetic, derivatives, division, polar, power, trigonometric
from complex_tensor._formulas.pair import Pair, Value
from complex_tensor._fused.contract import FusedOp
from complex_tensor._kernels.pointwise import Formula, evaluate, evaluate_sums
from complex_tensor._kernels.pointwise.operands import memory, result_geometry
from complex_tensor._kernels.runtime import runs_triton
from complex_tensor._parts.dtypes import promote
from complex_tensor._parts.layout import Blank, Split

aten = torch.ops.aten


class Function(NamedTuple):
    op: OpOverload
    formula: Formula
    gradients: tuple[tuple[Any, ...], ...]
    """For each operand, a formula and the positions of the operands that it takes after the grad.

    Those are the tensors that torch's own derivative saves, so the same writes are allowed.
    """
    numbers: tuple[int, ...] = ()
    """The op's arguments after the operands."""
    is_real: bool = False


def _unary(op: OpOverload, formula: Formula, gradient: Formula, **options: Any) -> Function:
    return Function(op, formula, ((gradient, 0),), **options)


def _power(n: int, gradient: Formula) -> Function:
    formula = functools.partial(power.integer_power, n=n)
    return _unary(aten.pow.Tensor_Scalar, formula, gradient, numbers=(n,))


# The derivatives of exp, log, tanh and sigmoid are one op already.
FUNCTIONS = {
    "mul": Function(
        aten.mul.Tensor, arithmetic.mul, ((derivatives.of_factor, 1), (derivatives.of_factor, 0))
    ),
    "div": Function(
        aten.div.Tensor,
        division.div,
        ((derivatives.of_dividend, 1), (derivatives.of_divisor, 0, 1)),
    ),
    "abs": _unary(aten.abs.default, polar.modulus, derivatives.of_modulus, is_real=True),
    "angle": _unary(aten.angle.default, polar.angle, derivatives.of_angle, is_real=True),
    "sgn": _unary(aten.sgn.default, polar.sgn, derivatives.of_sgn),
    "square": _power(2, derivatives.of_square),
    "cube": _power(3, derivatives.of_cube),
    "sin": _unary(aten.sin.default, trigonometric.sin, derivatives.of_sin),
    "cos": _unary(aten.cos.default, trigonometric.cos, derivatives.of_cos),
    "sinh": _unary(aten.sinh.default, trigonometric.sinh, derivatives.of_sinh),
    "cosh": _unary(aten.cosh.default, trigonometric.cosh, derivatives.of_cosh),
}


@dataclass(frozen=True)
class Pointwise(FusedOp):
    """Its operands are tensors."""

    name: ClassVar[str] = "pointwise"
    function: str

    def plain(self, form: Form, *tensors: Tensor) -> Tensor:
        function = FUNCTIONS[self.function]
        with without_detours():
            return function.op(*tensors, *function.numbers)

    def fits(self, *operands: Any) -> bool:
        return runs_triton(memory(operands[0]).device)

    def stays_whole(self, *operands: Any) -> bool:
        return False

    def fake(self, form: Form, *operands: Any) -> Sequence[Blank]:
        shape, _, order, _ = result_geometry(operands, None)
        blank = form.blank(shape, order)
        return [blank._replace(planar=None) if FUNCTIONS[self.function].is_real else blank]

    def forward(self, form: Form, *operands: Any) -> Sequence[Any]:
        return evaluate(FUNCTIONS[self.function].formula, operands, form.dtype, form.planar)

    def reads(self, needed: Sequence[bool], outputs: int) -> Collection[int]:
        return _reads(self.function, tuple(needed))

    def backward(self, wanted: Sequence[Any], grads: Sequence[Any], *saved: Any) -> Sequence[Any]:
        blanks = [blank for blank in wanted if blank is not None]
        reads = _reads(self.function, tuple(blank is not None for blank in wanted))
        operands = [grads[0], *(saved[i] for i in reads)]
        kinds = tuple(blank and blank.planar is not None for blank in wanted)
        dtype: Any = promote(memory(x).dtype for x in operands)
        planar = all(blank.planar is not False for blank in blanks) and all(
            x.planar for x in operands if isinstance(x, Split)
        )
        shapes, dtypes = [blank.shape for blank in blanks], tuple(blank.dtype for blank in blanks)
        formula = _gradients(self.function, kinds)
        results = iter(evaluate_sums(formula, operands, dtype, planar, shapes, dtypes))
        return [blank and next(results) for blank in wanted]


@functools.cache
def _reads(name: str, needed: tuple[bool, ...]) -> list[int]:
    pairs = zip(FUNCTIONS[name].gradients, needed, strict=True)
    return sorted({position for (_, *positions), need in pairs if need for position in positions})


@functools.cache
def _gradients(name: str, kinds: tuple[bool | None, ...]) -> Formula:
    """``kinds`` says of each operand whether it is complex, and is None if it needs no gradient."""
    reads = _reads(name, tuple(kind is not None for kind in kinds))

    def formula(grad: Value, *values: Value) -> tuple[Value, ...]:
        operands, results = dict(zip(reads, values, strict=True)), []
        for (gradient, *positions), kind in zip(FUNCTIONS[name].gradients, kinds, strict=True):
            if kind is not None:
                value = gradient(grad, *(operands[position] for position in positions))
                results.append(value.re if isinstance(value, Pair) and not kind else value)
        return tuple(results)

    formula.__name__ = f"{name}_backward"
    return formula
