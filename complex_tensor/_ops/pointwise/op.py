"""Pointwise aten ops as fusions. Each gradient reads the tensors that torch's own one saves."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.detours import without_detours
from complex_tensor._compat.dispatch import OpOverload
from complex_tensor._core.operands import Form
from complex_tensor._formulas import arithmetic, derivatives, division, polar, power, trigonometric
from complex_tensor._fused.fusion import Fusion
from complex_tensor._fused.fusion_op import FusionOp
from complex_tensor._kernels.pointwise import Formula

aten = torch.ops.aten

CALLS: dict[str, tuple[OpOverload, tuple[int, ...]]] = {}
"""By the name of each fusion: its op, and the op's arguments after the operands."""


@dataclass(frozen=True)
class Pointwise(FusionOp):
    """Its operands are tensors. Tracers and higher derivatives get the aten op itself."""

    general = False
    dtype: None = None

    def plain(self, form: Form, *tensors: Any) -> Tensor:
        op, numbers = CALLS[self.function]
        with without_detours():
            return op(*tensors, *numbers)

    def stays_whole(self, *operands: Any) -> bool:
        return False


def _binary(op: OpOverload, formula: Formula, of_z: Formula, of_w: Formula) -> None:
    fusion = Fusion(lambda _, z, w: formula(z, w), 2, {"z": of_z, "w": of_w}, name=op.__name__)
    CALLS[fusion.name] = (op, ())


def _unary(op: OpOverload, formula: Formula, of_z: Formula, *numbers: int) -> None:
    name, is_real = "_".join(map(str, (op.__name__, *numbers))), op in _REAL
    Fusion(lambda _, z: formula(z), 1, {"z": of_z}, makes_real=is_real, name=name)
    CALLS[name] = (op, numbers)


_REAL = (aten.abs.default, aten.angle.default)
# The derivatives of exp, log, tanh and sigmoid are one op already.
_binary(
    aten.mul.Tensor,
    arithmetic.mul,
    lambda grad, w: derivatives.of_factor(grad, w),
    lambda grad, z: derivatives.of_factor(grad, z),
)
_binary(aten.div.Tensor, division.div, derivatives.of_dividend, derivatives.of_divisor)
_unary(aten.abs.default, polar.modulus, derivatives.of_modulus)
_unary(aten.angle.default, polar.angle, derivatives.of_angle)
_unary(aten.sgn.default, polar.sgn, derivatives.of_sgn)
_unary(aten.pow.Tensor_Scalar, partial(power.integer_power, n=2), derivatives.of_square, 2)
_unary(aten.pow.Tensor_Scalar, partial(power.integer_power, n=3), derivatives.of_cube, 3)
_unary(aten.sin.default, trigonometric.sin, derivatives.of_sin)
_unary(aten.cos.default, trigonometric.cos, derivatives.of_cos)
_unary(aten.sinh.default, trigonometric.sinh, derivatives.of_sinh)
_unary(aten.cosh.default, trigonometric.cosh, derivatives.of_cosh)
