"""Solves, inverses and determinants: one kernel for small matrices, and LAPACK for the others."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import needs_autograd
from complex_tensor._compat.dispatch import OpOverload, intercept
from complex_tensor._compat.tracing import inductor_is_tracing
from complex_tensor._core.rule_table import Rule, add_rule
from complex_tensor._core.tensor import is_planar
from complex_tensor._fused.replay import replayed
from complex_tensor._ops.solve.calls import CALLS, raise_failures, small_call
from complex_tensor._rules.fallback import call_native
from complex_tensor._rules.register import register
from complex_tensor._rules.sparse import with_sparse_operands
from complex_tensor._rules.variants import derive_variants

aten = torch.ops.aten


def has_strides_by_conjugate(op: Any, args: Any) -> bool:
    """Whether a conjugate bit makes the result row-major. Inductor predicts strides without it."""
    if op is not aten.linalg_solve_triangular.default or not args[0].is_conj():
        return False
    a, b = args
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return not is_planar(a) and bool(a.expand(*batch, -1, -1).mT.is_contiguous())


def _rule(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    if (call := small_call(op, *args, **kwargs)) is not None:
        return call.run()
    if inductor_is_tracing() and has_strides_by_conjugate(op, args):
        return call_native(op, *args, resolve_conj=True, **kwargs).contiguous()
    return call_native(op, *args, **kwargs)


# Some `out=` overloads hand the factors to their caller, and on CUDA native's pivots are not always
# LAPACK's. So `out=` stays with torch's libraries.
for _op in CALLS:
    for _variant in derive_variants(Rule(_op, "library", partial(call_native, _op))):
        add_rule(with_sparse_operands(_variant))
    register(_op, "library", partial(_rule, _op))


def _see_whole(whole: OpOverload, op: OpOverload, kept: list[int], checks_as: str = "") -> None:
    """``whole`` is ``op``, of whose results it keeps some, and whose ``info`` it may check.

    Only here is it known that no derivative will read the factors, or that a graph is being traced
    in which the check would wait for the device.
    """

    @replayed
    def lean(*args: Any, **kwargs: Any) -> Any:
        call = small_call(op, *args, **kwargs)
        return call and call.run(without_factors=True)

    @intercept(whole)
    def run(proceed: Callable[..., Any], *args: Tensor, **kwargs: Any) -> Any:
        if kwargs.get("check_errors"):
            return proceed(*args, **kwargs)
        if needs_autograd(*args):
            results = small_call(op, *args, **kwargs) and op(*args, **kwargs)
        else:
            results = lean(*args, **kwargs)
        if results is None:
            return proceed(*args, **kwargs)
        if checks_as:
            raise_failures(results[-1], checks_as)
        return tuple(results[i] for i in kept) if len(kept) > 1 else results[kept[0]]


_see_whole(aten.linalg_solve.default, aten._linalg_solve_ex.default, [0], "torch.linalg.solve")
_see_whole(aten.linalg_solve_ex.default, aten._linalg_solve_ex.default, [0, 3])
_see_whole(aten.linalg_inv.default, aten.linalg_inv_ex.default, [0], "linalg.inv")
_see_whole(aten.linalg_cholesky.default, aten.linalg_cholesky_ex.default, [0], "linalg.cholesky")
_see_whole(aten.linalg_det.default, aten._linalg_det.default, [0])
_see_whole(aten.linalg_slogdet.default, aten._linalg_slogdet.default, [0, 1])
