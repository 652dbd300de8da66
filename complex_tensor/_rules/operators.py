"""``+``, ``-``, ``*`` and ``/`` between two ComplexTensors, with little host time.

A short cut gives the values of the op's rule, where no mode or tracer is watching. Python's
operators also skip the dispatcher, where autograd and transforms would have had nothing to do.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import needs_autograd
from complex_tensor._compat.dispatch import OpOverload, calls_are_watched, never_compile
from complex_tensor._core.rule_table import implementations
from complex_tensor._core.tensor import ComplexTensor, wrap, wrap_like
from complex_tensor._formulas import arithmetic, division
from complex_tensor._fused.replay import Replayer
from complex_tensor._kernels import runtime
from complex_tensor._kernels.paths import note_path
from complex_tensor._kernels.pointwise import Formula
from complex_tensor._kernels.pointwise.operands import dense_strides
from complex_tensor._kernels.small import plan_product
from complex_tensor._rules.pointwise import apply_formula

aten = torch.ops.aten

# Up to this many elements, planning a CPU op takes longer than running it.
_SMALL = 4096
_UNWIDENED = (torch.float32, torch.float64)


Binary = Callable[[Any, Any], Any]
Planner = Callable[[Tensor], Binary]
"""Given small parts, makes the function that computes a formula on two such."""


def _short_cut(formula: Formula, planner: Planner | None) -> Binary:
    """Gives None where it does not apply."""
    replay = Replayer()

    def planned(z: ComplexTensor, w: ComplexTensor) -> Any:
        return apply_formula(formula, (z, w))

    def short_cut(z: Any, w: Any) -> Any:
        if not (type(z) is type(w) is ComplexTensor) or calls_are_watched():
            return None
        p, q = z._parts, w._parts
        if type(p) is not Tensor or type(q) is not Tensor:
            return None
        if not (p.is_cpu and q.is_cpu) or runtime.interpret_on_cpu:
            return replay(None, planned, z, w)
        form = (p.shape, p.stride(), p.dtype, z._planar)
        small = planner and _plan_small(planner, form)
        if (
            small is None
            or form != (q.shape, q.stride(), q.dtype, w._planar)
            or z.is_conj()
            or w.is_conj()
            or p.is_neg()
            or q.is_neg()
        ):
            return planned(z, w)
        note_path("torch")
        on_parts, wrap_result = small
        return wrap_result(on_parts(p, q))

    return short_cut


def _define(name: str, op: OpOverload, formula: Formula, planner: Planner | None = None) -> None:
    short_cut, dispatched = _short_cut(formula, planner), getattr(Tensor, name)
    by_rule = implementations[op]

    @never_compile
    def operator(z: ComplexTensor, w: Any) -> Any:
        skips = type(w) is ComplexTensor and not needs_autograd(z, w)
        result = short_cut(z, w) if skips else None
        return dispatched(z, w) if result is None else result

    def implementation(z: Any, w: Any, **options: Any) -> Any:
        result = None if options else short_cut(z, w)
        return by_rule(z, w, **options) if result is None else result

    operator.__name__ = operator.__qualname__ = name
    setattr(ComplexTensor, name, operator)
    implementations[op] = implementation


@functools.lru_cache(maxsize=256)
def _plan_small(planner: Planner, form: tuple[Any, ...]) -> tuple[Binary, Any] | None:
    """The formula and ``wrap`` for such parts, if they are small and lie as a new tensor's do."""
    shape, strides, dtype, planar = form
    sizes = shape[1:]
    count, own = math.prod(sizes), dense_strides(sizes, range(len(sizes)))
    fresh = (count, *own) if planar else (1, *(2 * step for step in own))
    # Torch is free to choose the stride of a dim of size 1.
    if strides != fresh or count > _SMALL or min(shape) <= 1 or dtype not in _UNWIDENED:
        return None
    parts = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    return planner(parts), wrap_like(wrap(parts, planar))


_define("__add__", aten.add.Tensor, arithmetic.add, lambda _: torch.add)
_define("__sub__", aten.sub.Tensor, arithmetic.sub, lambda _: torch.sub)
_define("__mul__", aten.mul.Tensor, arithmetic.mul, plan_product)
_define("__truediv__", aten.div.Tensor, division.div)
