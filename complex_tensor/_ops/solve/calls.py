"""Aten's solves, inverses and determinants as calls of ``SmallSolve``.

A function here gives None for invalid arguments, so that torch's own op raises its own error.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload
from complex_tensor._compat.eager import has_memory, holds
from complex_tensor._kernels.runtime import forbid_replay
from complex_tensor._ops.solve.op import Outputs, SmallSolve
from complex_tensor._ops.solve.plain import Steps

aten = torch.ops.aten

FACTORS = ("factors", "pivots")
_MOST_EXPORTED_ROWS = 16


class Call(NamedTuple):
    op: SmallSolve
    a: Tensor
    b: Tensor | None = None
    pivots: Tensor | None = None
    checks_as: str | None = None
    """The function to name in an error, if a failure is to raise one."""

    def run(self, without_factors: bool = False) -> Any:
        """The aten op's results. Only a derivative reads the factors that come beside a result."""
        op, names = self.op, self.op.wanted
        if without_factors and names[0] != "factors":
            op = dataclasses.replace(op, wanted=tuple(x for x in names if x not in FACTORS))
        outputs = dict(
            zip(Outputs._fields, op.below_autograd(self.a, self.b, self.pivots), strict=True)
        )
        if self.checks_as is not None:
            raise_failures(outputs["info"], self.checks_as)
        return tuple(map(outputs.get, names)) if len(names) > 1 else outputs[names[0]]


def raise_failures(info: Tensor, function: str) -> None:
    """Traced and captured code cannot wait for the device. Its failed matrices give NaN."""
    forbid_replay()
    if has_memory(info) and not (info.is_cuda and torch.cuda.is_current_stream_capturing()):
        aten._linalg_check_errors.default(info, function, is_matrix=info.dim() == 0)


def small_call(op: OpOverload, *args: Any, **kwargs: Any) -> Call | None:
    """The call that stands for ``op``, if a kernel takes it or it is being exported."""
    a = args[1] if op is aten.cholesky_solve.default else args[0]
    if not (_is_matrices(a) and holds(a.shape[-1] == a.shape[-2])):
        return None
    if torch.compiler.is_exporting():
        # Each row takes its own steps in the graph.
        is_small = isinstance(a.shape[-1], int) and a.shape[-1] <= _MOST_EXPORTED_ROWS
        return CALLS[op](*args, **kwargs) if is_small else None
    call = CALLS[op](*args, **kwargs)
    return call if call and call.op.takes(call.a, call.b, call.pivots) else None


def _is_matrices(x: Tensor, dims: int = 2) -> bool:
    is_usual = x.is_complex() and x.layout == torch.strided
    return is_usual and x.dim() >= dims and holds(x.numel() > 0)


def _same_shape(first: Sequence[int], second: Sequence[int]) -> bool:
    return len(first) == len(second) and all(
        holds(m == n) for m, n in zip(first, second, strict=True)
    )


def _solves(a: Tensor, b: Tensor, sides: str) -> bool:
    own = 1 if sides == "vector" else 2
    batches = zip(reversed(a.shape[:-2]), reversed(b.shape[:-own]), strict=False)
    return (
        _is_matrices(b, own)
        and (a.dtype, a.device) == (b.dtype, b.device)
        and holds(a.shape[-1] == b.shape[-2 if sides == "columns" else -1])
        and all(holds(m == n) or holds(m == 1) or holds(n == 1) for m, n in batches)
    )


def _lu_steps(factor: str, transposed: bool) -> Steps:
    if transposed:
        return Steps(factor, "general", "unit", "after")
    return Steps(factor, "unit", "general", "before")


def _solve(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> Call | None:
    is_vector = b.dim() == 1 or _same_shape(b.shape, a.shape[:-1])
    sides = "vector" if is_vector else "columns" if left else "rows"
    if (is_vector and not left) or not _solves(a, b, sides):
        return None
    wanted = ("x", *FACTORS, "info")
    op = SmallSolve(_lu_steps("lu", not left), wanted, sides=sides, row_major=not left)
    return Call(op, a, b, checks_as="torch.linalg.solve_ex" if check_errors else None)


def _inverse(a: Tensor, *, check_errors: bool = False) -> Call:
    op = SmallSolve(_lu_steps("lu", False), ("x", "info"))
    return Call(op, a, checks_as="linalg.inv_ex" if check_errors else None)


def _lu_solve(
    lu: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, adjoint: bool = False
) -> Call | None:
    """X·A = B is Aᵀ·Xᵀ = Bᵀ."""
    sides = "columns" if left else "rows"
    steps = _lu_steps("skip", adjoint == left)
    op = SmallSolve(steps, ("x",), conjugates=adjoint, sides=sides, row_major=not left)
    are_pivots = (pivots.dtype, pivots.device) == (torch.int32, lu.device)
    is_valid = are_pivots and _same_shape(pivots.shape, lu.shape[:-1]) and _solves(lu, b, sides)
    return Call(op, lu, b, pivots) if is_valid else None


def _det(a: Tensor) -> Call:
    return Call(SmallSolve(Steps("lu"), ("det", *FACTORS)), a)


def _slogdet(a: Tensor) -> Call:
    return Call(SmallSolve(Steps("lu"), ("det", "logarithm", *FACTORS)), a)


def _cholesky(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> Call:
    """A = UᴴU makes Uᵀ the lower factor of Aᵀ."""
    op = SmallSolve(Steps("cholesky"), ("factors", "info"), transposes=upper)
    return Call(op, a, checks_as="linalg.cholesky_ex" if check_errors else None)


def _cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Call | None:
    steps = Steps(forward="general", backward="adjoint")
    op = SmallSolve(steps, ("x",), transposes=upper, conjugates=upper)
    return Call(op, factor, b) if _solves(factor, b, "columns") else None


def _triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Call | None:
    sides, diagonal = "columns" if left else "rows", "unit" if unitriangular else "general"
    if not _solves(a, b, sides):
        return None
    # Torch's result lies row by row where that saves it a copy of `a`.
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    row_major = a.is_conj() and a.expand(*batch, *a.shape[-2:]).mT.is_contiguous()
    steps = Steps(backward=diagonal) if upper == left else Steps(forward=diagonal)
    return Call(SmallSolve(steps, ("x",), not left, sides=sides, row_major=row_major), a, b)


CALLS: dict[OpOverload, Callable[..., Call | None]] = {
    aten._linalg_det.default: _det,
    aten._linalg_slogdet.default: _slogdet,
    aten._linalg_solve_ex.default: _solve,
    aten.cholesky_solve.default: _cholesky_solve,
    aten.linalg_cholesky_ex.default: _cholesky,
    aten.linalg_inv_ex.default: _inverse,
    aten.linalg_lu_solve.default: _lu_solve,
    aten.linalg_solve_triangular.default: _triangular,
}
