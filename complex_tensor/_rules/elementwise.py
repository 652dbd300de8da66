"""Which formula each pointwise aten op runs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload, as_rule
from complex_tensor._core.operands import parts_of
from complex_tensor._core.tensor import identity
from complex_tensor._formulas import (
    arithmetic,
    composite,
    division,
    exponential,
    inverse_trigonometric,
    logarithm,
    polar,
    power,
    trigonometric,
)
from complex_tensor._formulas.pair import Pair, Value
from complex_tensor._kernels.pointwise import Formula
from complex_tensor._kernels.runtime import forbid_replay
from complex_tensor._rules.pointwise import apply_formula, on_pairs, register_choice
from complex_tensor._rules.register import rule

aten = torch.ops.aten

Chosen = tuple[Formula, Sequence[Any]]

_COMPLEX_RESULTS: dict[OpOverload, Formula] = {
    aten.neg.default: arithmetic.neg,
    aten._conj_physical.default: arithmetic.conj,
    aten.conj_physical.default: arithmetic.conj,
    aten.mul.Tensor: arithmetic.mul,
    aten.mul.Scalar: arithmetic.mul,
    aten.div.Tensor: division.div,
    aten.div.Scalar: division.div,
    aten.reciprocal.default: division.reciprocal,
    aten.sgn.default: polar.sgn,
    aten.exp.default: exponential.exp,
    aten.exp2.default: exponential.exp2,
    aten.expm1.default: exponential.expm1,
    aten.sigmoid.default: exponential.sigmoid,
    aten.logaddexp.default: on_pairs(exponential.logaddexp),
    aten.log.default: logarithm.log,
    aten.log2.default: logarithm.log2,
    aten.log10.default: logarithm.log10,
    aten.log1p.default: logarithm.log1p,
    aten.sqrt.default: power.sqrt,
    aten.rsqrt.default: power.rsqrt,
    aten.sin.default: trigonometric.sin,
    aten.cos.default: trigonometric.cos,
    aten.tan.default: trigonometric.tan,
    aten.sinh.default: trigonometric.sinh,
    aten.cosh.default: trigonometric.cosh,
    aten.tanh.default: trigonometric.tanh,
    aten.sinc.default: trigonometric.sinc,
    aten.asin.default: inverse_trigonometric.asin,
    aten.acos.default: inverse_trigonometric.acos,
    aten.atan.default: inverse_trigonometric.atan,
    aten.asinh.default: inverse_trigonometric.asinh,
    aten.acosh.default: inverse_trigonometric.acosh,
    aten.atanh.default: inverse_trigonometric.atanh,
    aten.ldexp.Tensor: composite.ldexp,
    aten.silu.default: composite.silu,
    aten.sigmoid_backward.default: composite.sigmoid_backward,
    aten.tanh_backward.default: composite.tanh_backward,
}
_REAL_RESULTS: dict[OpOverload, Formula] = {
    aten.abs.default: polar.modulus,
    aten.angle.default: polar.angle,
    aten.eq.Tensor: composite.equal,
    aten.eq.Scalar: composite.equal,
    aten.ne.Tensor: composite.not_equal,
    aten.ne.Scalar: composite.not_equal,
    aten.isnan.default: composite.is_nan,
    aten.isinf.default: composite.is_infinite,
    aten.logical_not.default: composite.is_zero,
    aten.logical_and.default: composite.logical_and,
    aten.logical_or.default: composite.logical_or,
    aten.logical_xor.default: composite.logical_xor,
}


def _register_formula(op: OpOverload, formula: Formula, complex_result: bool) -> None:
    register_choice(op, lambda *operands: (formula, operands), complex_result)


def _is_one(alpha: Any) -> bool:
    if isinstance(alpha, bool):
        raise RuntimeError("Boolean alpha only supported for Boolean results.")
    return isinstance(alpha, (int, float)) and alpha == 1


def _add(z: Any, w: Any, alpha: Any = 1) -> Chosen:
    return (arithmetic.add, (z, w)) if _is_one(alpha) else (composite.add_scaled, (z, w, alpha))


def _sub(z: Any, w: Any, alpha: Any = 1) -> Chosen:
    for operand in (z, w):
        if isinstance(operand, bool) or getattr(operand, "dtype", None) is torch.bool:
            raise NotImplementedError(
                "Subtraction, the `-` operator, with a bool tensor is not supported. If you are "
                "trying to invert a mask, use the `~` or `logical_not()` operator instead."
            )
    return (arithmetic.sub, (z, w)) if _is_one(alpha) else (composite.sub_scaled, (z, w, alpha))


def _rsub(z: Any, w: Any, alpha: Any = 1) -> Chosen:
    return _sub(w, z, alpha)


def _rounded_div(z: Any, w: Any, *, rounding_mode: str | None) -> Chosen:
    if rounding_mode is not None:
        raise NotImplementedError(
            f"div with rounding_mode='{rounding_mode}' is not implemented for complex tensors"
        )
    return division.div, (z, w)


def _power(base: Value, exponent: Value) -> Pair:
    return power.pow(composite.padded(base), exponent)


def _ones(z: Pair) -> Pair:
    return composite.padded(torch.ones_like(z.re))


_SPECIAL_POWERS: dict[complex, Formula] = {
    0: on_pairs(_ones),
    1: on_pairs(identity),
    0.5: on_pairs(power.sqrt),
    -0.5: on_pairs(power.rsqrt),
    -1: on_pairs(division.reciprocal),
    **{n: on_pairs(power.integer_power, n=n) for n in range(-100, 101) if abs(n) > 1},
}


def _pow_number(z: Tensor, exponent: Any) -> Chosen:
    if isinstance(exponent, (int, float, complex)) and exponent in _SPECIAL_POWERS:
        return _SPECIAL_POWERS[exponent], (z,)
    return _power, (z, exponent)


def _pow(base: Any, exponent: Any) -> Chosen:
    return _power, (base, exponent)


def _where(condition: Tensor, z: Tensor, w: Tensor) -> Chosen:
    if condition.dtype not in (torch.bool, torch.uint8):
        raise RuntimeError(
            "where expected condition to be a boolean tensor, but got a tensor with dtype "
            f"{condition.dtype}"
        )
    return composite.select, (condition, z, w)


def _lerp(start: Tensor, end: Tensor, weight: Any) -> Chosen:
    dimensioned_weight = isinstance(weight, Tensor) and weight.dim() > 0
    for name, other in (("end", end), ("weight", weight if dimensioned_weight else start)):
        if other.dtype != start.dtype:
            raise RuntimeError(
                f"expected dtype {start.dtype} for `{name}` but got dtype {other.dtype}"
            )
    return composite.lerp, (start, end, weight)


def _addcmul(z: Tensor, u: Tensor, v: Tensor, *, value: Any = 1) -> Chosen:
    return composite.add_product, (z, u, v, value)


def _addcdiv(z: Tensor, u: Tensor, v: Tensor, *, value: Any = 1) -> Chosen:
    return composite.add_quotient, (z, u, v, value)


for _op, _formula in _COMPLEX_RESULTS.items():
    _register_formula(_op, _formula, complex_result=True)
for _op, _formula in _REAL_RESULTS.items():
    _register_formula(_op, _formula, complex_result=False)
for _choice, _ops in (
    (_add, (aten.add.Tensor, aten.add.Scalar)),
    (_sub, (aten.sub.Tensor, aten.sub.Scalar)),
    (_rsub, (aten.rsub.Tensor, aten.rsub.Scalar)),
    (_rounded_div, (aten.div.Tensor_mode, aten.div.Scalar_mode)),
    (_pow_number, (aten.pow.Tensor_Scalar,)),
    (_pow, (aten.pow.Tensor_Tensor, aten.pow.Scalar)),
    (_where, (aten.where.self,)),
    (_lerp, (aten.lerp.Scalar, aten.lerp.Tensor)),
    (_addcmul, (aten.addcmul.default,)),
    (_addcdiv, (aten.addcdiv.default,)),
):
    for _op in _ops:
        register_choice(_op, _choice)


@rule("pointwise", aten.abs_.default)
def _abs_in_place(z: Tensor) -> Tensor:
    raise RuntimeError("In-place abs is not supported for complex tensors.")


@rule("pointwise", aten.equal.default)
def _equal(z: Tensor, w: Tensor) -> bool:
    return z.shape == w.shape and bool(apply_formula(composite.equal, (z, w)).all())


@rule("simple", aten._local_scalar_dense.default)
def _item(z: Tensor) -> complex:
    forbid_replay()
    return complex(*parts_of(z).reshape(2).tolist())


@rule("pointwise", aten.allclose.default)
@as_rule
def _allclose(z: Tensor, w: Tensor, *tolerances: Any) -> bool:
    return bool(torch.isclose(z, w, *tolerances).all())
