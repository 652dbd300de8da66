"""A matrix product, and ``F.linear`` as one step where torch takes four, and a dozen backward."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.tracing import inductor_is_tracing
from complex_tensor._core.operands import Form, copy_parts, stacked, unstacked
from complex_tensor._fused.casts import product_form
from complex_tensor._fused.contract import FusedOp
from complex_tensor._kernels.pointwise.operands import memory, shape_of
from complex_tensor._kernels.runtime import runs_triton
from complex_tensor._ops.matmul.gemm import matmul
from complex_tensor._parts.layout import Blank, Split


@dataclass(frozen=True)
class Product(FusedOp):
    """``a @ b + bias`` for the rules, which torch differentiates. ``matmul`` says what it takes."""

    name, general = "matmul", True

    def plain(self, form: Form, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
        return a @ b if bias is None else a @ b + bias

    def fits(self, *operands: Any) -> bool:
        return True

    def fake(self, form: Form, a: Any, b: Any, bias: Any) -> list[Blank]:
        return [form.blank((*shape_of(a)[:-1], shape_of(b)[-1]))]

    def forward(self, form: Form, a: Any, b: Any, bias: Split | None) -> list[Split]:
        row = bias and (copy_parts(bias, bias.planar) if bias.conj else bias.parts)
        return [Split(matmul(a, b, form.planar, row, form.dtype != memory(a).dtype), form.planar)]

    def stays_whole(self, a: Any, *others: Any) -> bool:
        # Inductor's code would arrange operands more slowly, and could not use bfloat16 pieces.
        return runs_triton(memory(a).device) and inductor_is_tracing()


@dataclass(frozen=True)
class Linear(FusedOp):
    """``x @ weight.T + bias``."""

    autocasts_as, one_dtype = torch.ops.aten.linear.default, True

    def form(self, *tensors: Any) -> Form:
        return product_form(tensors)

    def plain(self, form: Form, *tensors: Tensor | None) -> Tensor:
        return torch.ops.aten.linear.default.decompose(*tensors)

    def fits(self, *operands: Any) -> bool:
        x, weight, *bias = (shape_of(each) for each in operands if each is not None)
        are_complex = all(each is None or isinstance(each, Split) for each in operands)
        return (
            are_complex and len(weight) == 2 and x[-1:] == weight[1:] and bias in ([], [weight[:1]])
        )

    def fake(self, form: Form, x: Split, weight: Split, bias: Any) -> list[Blank]:
        return [form.blank((*shape_of(x)[:-1], shape_of(weight)[0]))]

    def forward(self, form: Form, x: Split, weight: Split, bias: Split | None) -> list[Split]:
        (blank,) = self.fake(form, x, weight, bias)
        return [_product(blank, _rows(x), _transposed(weight), bias)]

    def reads(self, needed: Sequence[bool], outputs: int) -> list[int]:
        return [1 - position for position in (0, 1) if needed[position]]

    def backward(self, wanted: Any, grads: Any, x: Any, weight: Any, *_: Any) -> list[Any]:
        (for_x, for_weight, for_bias), grad = wanted, _rows(grads[0])
        return [
            for_x and _product(for_x, grad, _conjugated(weight)),
            for_weight and _product(for_weight, _transposed(grad), _conjugated(_rows(x))),
            for_bias and _sum_of_rows(grad),
        ]

    def stays_whole(self, *operands: Any) -> bool:
        return False


def _product(blank: Blank, a: Split, b: Split, bias: Split | None = None) -> Split:
    planar = bool(blank.planar)
    (out,) = Product().forward(Form(blank.dtype, True, planar), a, b, bias)
    shape = (2, *blank.shape) if planar else (*blank.shape, 2)
    return Split(unstacked(stacked(out.parts, planar).view(shape), planar), planar)


def _sum_of_rows(x: Split) -> Split:
    total = unstacked(stacked(x.parts, x.planar).sum(1 if x.planar else 0), x.planar)
    return Split(copy_parts(x._replace(parts=total), x.planar) if x.conj else total, x.planar)


def _rows(x: Split) -> Split:
    *leading, width = shape_of(x)
    return x._replace(parts=x.parts.reshape(2, math.prod(leading), width))


def _transposed(matrix: Split) -> Split:
    return matrix._replace(parts=matrix.parts.mT)


def _conjugated(x: Split) -> Split:
    return x._replace(conj=not x.conj)
