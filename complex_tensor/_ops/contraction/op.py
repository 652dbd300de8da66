"""A contraction of two tensors with labelled dims. Its gradients are two more."""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.eager import holds
from complex_tensor._compat.tracing import inductor_is_tracing
from complex_tensor._core.operands import Form
from complex_tensor._fused.casts import product_form
from complex_tensor._fused.contract import FusedOp
from complex_tensor._kernels.nvrtc import runs_cuda_c
from complex_tensor._kernels.pointwise.operands import memory, shape_of
from complex_tensor._ops.contraction.choice import is_thin
from complex_tensor._ops.contraction.run import Labels, contract
from complex_tensor._parts.layout import Blank, Split

MOST_LABELS = len(string.ascii_letters)


@dataclass(frozen=True)
class Contraction(FusedOp):
    """The products of two tensors, summed over the labels that ``out`` lacks.

    Labels are below ``MOST_LABELS``, and none is twice in one tensor. Dims of size 1 broadcast.
    """

    left: Labels
    right: Labels
    out: Labels
    order: tuple[int, ...] | None = None
    """The result's dims from the outermost in memory to the innermost, if not their own order."""
    always_whole: bool = False
    """Whether every tracer gets the custom op, and not only Inductor."""

    name, one_dtype = "contraction", True

    def form(self, *tensors: Any) -> Form:
        return product_form(tensors)

    def plain(self, form: Form, a: Tensor, b: Tensor) -> Tensor:
        order = list(self.order or range(len(self.out)))
        terms = (self.left, self.right, [self.out[dim] for dim in order])
        equation = "{},{}->{}".format(*("".join(string.ascii_letters[x] for x in t) for t in terms))
        result = torch.ops.aten.einsum.default.decompose(equation, [a, b]).contiguous()
        return result.permute([order.index(dim) for dim in range(len(order))])

    def fits(self, a: Any, b: Any) -> bool:
        x, y = memory(a), memory(b)
        if not (runs_cuda_c(x.device) and x.is_floating_point() and y.is_floating_point()):
            return False
        left, right = _spans(self.left, shape_of(a)), _spans(self.right, shape_of(b))
        if not all(holds(size > 0) for size in (*left.values(), *right.values())):
            return False
        if not all(holds(size == right.get(label, size)) for label, size in left.items()):
            return False
        return is_thin(self.matrix_sizes(shape_of(a), shape_of(b)), x.dtype)

    def matrix_sizes(self, a: Sequence[int], b: Sequence[int]) -> list[int]:
        """By role, the sizes of the batch of matrix products that does the same work."""
        left, right = _spans(self.left, a), _spans(self.right, b)
        batch = rows = columns = depth = 1
        for label, size in (left | right).items():
            if label not in self.out:
                depth *= size
            elif label not in right:
                rows *= size
            elif label not in left:
                columns *= size
            else:
                batch *= size
        return [batch, rows, columns, depth]

    def fake(self, form: Form, a: Any, b: Any) -> list[Blank]:
        sizes = _spans(self.left, shape_of(a)) | _spans(self.right, shape_of(b))
        blank = form.blank([sizes.get(label, 1) for label in self.out], self.order)
        return [blank if Split in (type(a), type(b)) else blank._replace(planar=None)]

    def forward(self, form: Form, a: Any, b: Any) -> list[Any]:
        (blank,) = self.fake(form, a, b)
        return [contract((self.left, self.right, (), self.out), a, b, None, blank)]

    def reads(self, needed: Sequence[bool], outputs: int) -> list[int]:
        return [1 - position for position in (0, 1) if needed[position]]

    def backward(self, wanted: Any, grads: Any, a: Any, b: Any, *_: Any) -> list[Any]:
        sides = ((self.left, self.right, b), (self.right, self.left, a))
        return [
            blank and contract((self.out, theirs, (), own), grads[0], _conj(other), None, blank)
            for blank, (own, theirs, other) in zip(wanted, sides, strict=True)
        ]

    def stays_whole(self, *operands: Any) -> bool:
        return self.always_whole or inductor_is_tracing()


def _spans(labels: Labels, shape: Sequence[int]) -> dict[int, int]:
    return {label: size for label, size in zip(labels, shape, strict=True) if not holds(size == 1)}


def _conj(x: Split | Tensor) -> Split | Tensor:
    return x._replace(conj=not x.conj) if isinstance(x, Split) else x
