"""Small solves and scans. The recurrence's oracle is a loop."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, linalg

from complex_tensor._recurrence import linear_recurrence
from complex_tensor.testing.harness import Case, Inputs, Maker
from complex_tensor.testing.values import LAYOUTS

_WIDE = (torch.float64, torch.float32)


def _system(m: Maker, sides: bool) -> Inputs:
    """Well conditioned, and positive definite on either triangle."""
    n = 5 if m.D > 4 else 2
    return {"a": m(m.B, n, n) / 4 + 3 * torch.eye(n)} | ({"b": m(m.B, n, 1)} if sides else {})


def _native(name: str, function: Callable[..., Any], sides: bool = False, **options: Any) -> Case:
    inputs = partial(_system, sides=sides)
    options = {"precisions": _WIDE, **options}
    return Case(name, function, inputs, partial(function), kinds=LAYOUTS, **options)


def _by_cholesky(a: Tensor, b: Tensor) -> Tensor:
    return torch.cholesky_solve(b, linalg.cholesky(a + a.mH))


def _sequence(m: Maker) -> Inputs:
    return {"a": m(m.D).sgn() * 0.9, "b": m(m.B, m.L, m.D), "initial": m(m.B, m.D)}


def _loop(a: Tensor, b: Tensor, initial: Tensor) -> Tensor:
    states = [initial]
    for term in b.unbind(1):
        states.append(a * states[-1] + term)
    return torch.stack(states[1:], 1)


CASES = [
    _native("solve", linalg.solve, sides=True, fused=True, build_seconds=3),
    _native("inv", linalg.inv, fused=True),
    _native("det", linalg.det, fused=True, build_seconds=8),
    _native("slogdet", lambda a: linalg.slogdet(a)[1], fused=True, build_seconds=3),
    _native("cholesky_solve", _by_cholesky, sides=True, build_seconds=5),
    _native("solve_triangular", partial(linalg.solve_triangular, upper=True), True, fused=True),
    _native("matrix_exp", lambda a: linalg.matrix_exp(a / 4), build_seconds=3),
    Case(
        "linear_recurrence",
        lambda a, b, initial: linear_recurrence(a, b, 1, initial),
        _sequence,
        _loop,
        fused=True,
        kinds=LAYOUTS,
        build_seconds=3,
    ),
    *(
        Case(
            function.__name__,
            partial(function, dim=1),
            lambda m: {"input": m(m.B, m.L).sgn()},
            partial(function, dim=1),
            fused=True,
            kinds=LAYOUTS,
            precisions=(torch.float64, torch.float32, torch.bfloat16),
        )
        for function in (torch.cumsum, torch.cumprod)
    ),
]
