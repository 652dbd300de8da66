"""Run a formula and sum its results to smaller shapes, as the gradients of a broadcast need."""

import math
from collections.abc import Sequence

import torch

from complex_tensor._compat.eager import MODES, holds, is_watched
from complex_tensor._formulas.pair import Value
from complex_tensor._kernels.pointwise.dispatch import evaluate, make_plan, plans, signature
from complex_tensor._kernels.pointwise.operands import (
    Formula,
    Operand,
    Plan,
    Request,
    Result,
    memory,
    result_geometry,
    shape_of,
)
from complex_tensor._kernels.pointwise.torch_plans import FunctionalPlan
from complex_tensor._kernels.pointwise.triton_plan import Loop
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import Split

ELEMENTS_IN_FLIGHT = 2**19
"""How many elements one step of the loop should cover, to keep a card's memory busy."""
FEWEST_STEPS = 8


def evaluate_sums(
    formula: Formula,
    operands: Sequence[Operand],
    dtype: torch.dtype,
    planar: bool,
    shapes: Sequence[tuple[int, ...]],
    dtypes: tuple[torch.dtype, ...],
) -> list[Result]:
    """``evaluate``, with each result summed to its shape before it is rounded to its dtype."""
    key = None if is_watched(MODES) else signature(operands, None)
    if key is not None:
        key += (formula, dtype, planar, dtypes, *shapes)
    plan = None if key is None else plans.get(key)
    if plan is None:
        request = Request(formula, dtype, planar, dtypes)
        plan = _plan_sums(request, dtypes, operands, shapes, traced=key is None)
        if key is not None:
            plans.remember(key, plan)
    return plan(operands, None)


def _plan_sums(
    request: Request,
    dtypes: tuple[torch.dtype, ...],
    operands: Sequence[Operand],
    shapes: Sequence[tuple[int, ...]],
    traced: bool,
) -> Plan:
    geometry = result_geometry(operands, None)
    summed = [_summed_dims(geometry.shape, shape) for shape in shapes]
    wide = widened(request.dtype)
    stored = tuple(wide if dims else own for dims, own in zip(summed, dtypes, strict=True))
    request = request._replace(result_dtypes=stored)
    terms: Plan
    if traced:
        terms = FunctionalPlan(request, geometry)
    else:
        terms = make_plan(request, operands, None, _choose_loop(geometry.shape, summed))

    def plan(operands: Sequence[Operand], out: Sequence[Result] | None) -> list[Result]:
        return list(map(_finish, terms(operands, out), summed, shapes, dtypes))

    return plan


def _choose_loop(shape: Sequence[int], summed: Sequence[list[int]]) -> Loop | None:
    """The kernel sums part of one dim, which leaves torch's ``sum`` little to read."""
    shared = [dim for dim in range(-len(shape), 0) if all(dim in dims for dims in summed if dims)]
    if not any(summed) or not shared:
        return None
    wanted = min(max(math.prod(shape) // ELEMENTS_IN_FLIGHT, FEWEST_STEPS), 256)
    choices = [(n, dim) for dim in shared for n in range(2, 4 * wanted) if shape[dim] % n == 0]
    if not choices:
        return None
    steps, dim = min(choices, key=lambda choice: abs(math.log(choice[0] / wanted)))
    return Loop(dim, steps, tuple(map(bool, summed)))


def _summed_dims(full: Sequence[int], shape: Sequence[int]) -> list[int]:
    """Counted from the end, so that they hold for parts too."""
    return [
        dim
        for dim in range(-len(full), 0)
        if not holds(full[dim] == 1) and (-dim > len(shape) or holds(shape[dim] == 1))
    ]


def _same(value: Value) -> Value:
    return value


def _finish(result: Result, dims: list[int], shape: tuple[int, ...], dtype: torch.dtype) -> Result:
    if not dims and len(shape_of(result)) == len(shape):
        return result
    total = memory(result).sum(dims, keepdim=True) if dims else memory(result)
    if not isinstance(result, Split):
        return total.reshape(shape).to(dtype)
    source = Split(total.reshape(2, *shape), True)
    return evaluate(_same, [source], total.dtype, result.planar, result_dtypes=(dtype,))[0]
