"""Every small factorisation and solve is a choice among the steps of one op."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complex_tensor._core.operands import Form
from complex_tensor._fused.contract import FusedOp
from complex_tensor._kernels.nvrtc import runs_cuda_c
from complex_tensor._kernels.strided import viewed
from complex_tensor._ops.solve import plain
from complex_tensor._ops.solve.launch import launch, most_rows
from complex_tensor._ops.solve.plain import Steps
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import Blank, Split


class Outputs(NamedTuple):
    """What the op can return. With ``logarithm``, which is that of |det|, ``det`` is the sign."""

    x: Any = None
    factors: Any = None
    pivots: Any = None
    info: Any = None
    det: Any = None
    logarithm: Any = None


@dataclass(frozen=True)
class SmallSolve(FusedOp):
    """Takes ``(a, b, pivots)``, where a missing ``b`` is the identity. Returns ``Outputs``.

    It stands in for aten ops below autograd, whose derivatives are again made of those ops.
    Matrices come out column by column, as LAPACK's do.
    """

    name = "small_solve"
    results = len(Outputs._fields)

    steps: Steps
    wanted: tuple[str, ...]
    transposes: bool = False
    """Whether the steps see the transpose of ``a``, and so give the transpose of the factors."""
    conjugates: bool = False
    sides: str = "columns"
    """What the right-hand sides are: the "columns" of ``b``, its "rows", or ``b`` as a "vector"."""
    row_major: bool = False
    """Whether ``x`` lies row by row after all."""

    def plain(self, form: Form, a: Tensor, b: Tensor | None, pivots: Tensor | None) -> Any:
        matrix = a.mT if self.transposes else a
        matrix = matrix.conj() if self.conjugates else matrix
        columns = None if b is None else self._as_columns(b)
        found = plain.solve(self.steps, self.wanted, form.dtype, matrix, columns, pivots)
        if "x" in found:
            found["x"] = plain.each(self._from_columns, found["x"])
        if self.transposes and "factors" in found:
            found["factors"] = plain.each(lambda part: part.mT, found["factors"])
        blanks = self._blanks(form, a.shape, None if b is None else b.shape)._asdict()
        return Outputs(**{k: plain.result(found[k], blanks[k], form) for k in self.wanted})

    def fits(self, a: Split, b: Split | None, pivots: Tensor | None) -> bool:
        limit = most_rows(self.steps, a.parts.dtype)
        if not (runs_cuda_c(a.parts.device) and a.parts.shape[-1] <= limit):
            return False
        # The kernel counts its work in 32 bits.
        return math.prod(self._solution_shape(_shape(a), b and _shape(b))) < 2**31

    def fake(self, form: Form, a: Split, b: Split | None, pivots: Tensor | None) -> Outputs:
        return self._blanks(form, _shape(a), b and _shape(b))

    def forward(self, form: Form, a: Split, b: Split | None, pivots: Tensor | None) -> Outputs:
        device = a.parts.device
        out = Outputs(*(blank and blank.empty(device) for blank in self.fake(form, a, b, pivots)))

        def matrix(part: Tensor) -> Tensor:
            return part.mT if self.transposes else part

        operands = {
            "a": Split(matrix(a.parts), a.planar, a.conj != self.conjugates),
            "b": viewed(b, self._as_columns),
            "x": viewed(out.x, self._as_columns),
            "factors": viewed(out.factors, matrix),
            "pivots": viewed(out.pivots if pivots is None else pivots, lambda p: p[..., None]),
        }
        for name in ("info", "det", "logarithm"):
            operands[name] = viewed(getattr(out, name), lambda part: part[..., None, None])
        if b is not None and (dim := _most_sides(_shape(a), _shape(operands["x"]))) != -1:
            for name in ("b", "x"):
                operands[name] = viewed(operands[name], lambda part: part.transpose(dim, -1))
        shape = _shape(operands["x"]) if out.x else (*_shape(a)[:-1], 1)
        launch(self.steps, widened(form.dtype), operands, shape)
        return out

    def _as_columns(self, b: Tensor) -> Tensor:
        return b[..., None] if self.sides == "vector" else b.mT if self.sides == "rows" else b

    def _from_columns(self, x: Tensor) -> Tensor:
        return x[..., 0] if self.sides == "vector" else self._as_columns(x)

    def _solution_shape(self, a: Sequence[int], b: Sequence[int] | None) -> tuple[int, ...]:
        if b is None:
            return tuple(a)
        own = 1 if self.sides == "vector" else 2
        return (*torch.broadcast_shapes(a[:-2], b[:-own]), *b[-own:])

    def _blanks(self, form: Form, a: Sequence[int], b: Sequence[int] | None) -> Outputs:
        def by_columns(shape: Sequence[int]) -> Blank:
            dims = list(range(len(shape)))
            return form.blank(shape, [*dims[:-2], *reversed(dims[-2:])])

        x, batch = self._solution_shape(a, b), tuple(a[:-2])
        every = Outputs(
            x=form.blank(x) if self.row_major else by_columns(x),
            factors=by_columns(a),
            pivots=Blank(tuple(a[:-1]), torch.int32),
            info=Blank(batch, torch.int32),
            det=form.blank(batch),
            logarithm=Blank(batch, form.dtype),
        )
        return Outputs(**{name: getattr(every, name) for name in self.wanted})


def _most_sides(a: Sequence[int], x: Sequence[int]) -> int:
    """The longest dim of ``x`` that one matrix serves. As columns, its sides share the factors."""
    shared = [dim for dim in range(-len(x), -2) if dim < -len(a) or a[dim] == 1]
    return max([-1, *shared], key=lambda dim: x[dim])


def _shape(x: Split) -> tuple[int, ...]:
    return tuple(x.parts.shape[1:])
