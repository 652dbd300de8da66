"""What runs for an op, gathered from every table that can take it."""

import inspect
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

from complex_tensor._compat.detours import DETOURS
from complex_tensor._compat.dispatch import INTERCEPTORS, OpOverload, decomposition, is_composite
from complex_tensor._compat.ops import has_own_kernel
from complex_tensor._compat.transforms import TRANSFORM_INTERCEPTORS
from complex_tensor._core.rule_table import rule_table
from complex_tensor._rules.plans import is_replayed
from complex_tensor._rules.shortcuts import SHORTCUTS


class Stop(NamedTuple):
    """One place at which a call can be taken."""

    kind: str
    code: str
    """The module and name of the function there, or what torch does."""


def route(op: OpOverload) -> list[Stop]:
    """What may run for ``op`` on a ``ComplexTensor``, in the order in which a call meets it."""
    if not isinstance(op, OpOverload):
        raise TypeError(f"op must be an overload such as torch.ops.aten.exp.default, not {op!r}")
    tables = {
        "interceptor inside torch.func": TRANSFORM_INTERCEPTORS,
        "interceptor": INTERCEPTORS,
        "interceptor for conjugates and large GPU tensors": DETOURS,
    }
    stops = [
        Stop(k, _name(table.handlers[op])) for k, table in tables.items() if op in table.handlers
    ]
    rule = rule_table().get(op)
    if is_composite(op) and rule is None:
        return [*stops, Stop("composite", "torch's definition by other ops")]
    if is_replayed(op):
        stops.append(Stop("replay", "complex_tensor._fused.replay.Replayer"))
    stops += [Stop("shortcut", _name(each)) for each in SHORTCUTS.get(op, ())]
    if rule is not None:
        return [*stops, Stop(f"{rule.family} rule", _name(rule.implementation))]
    if decomposition(op) and not (op.namespace == "aten" and has_own_kernel(op)):
        return [*stops, Stop("decomposition", "torch's decomposition into other ops")]
    return [*stops, Stop("fallback", "torch's native complex kernel, with a FallbackWarning")]


def _name(function: Callable[..., Any]) -> str:
    while isinstance(function := inspect.unwrap(function), partial):  # may only pass the call on
        passed = (x for x in function.args if isinstance(x, partial | FunctionType))
        function = next(passed, function.func)
    return f"{function.__module__}.{getattr(function, '__qualname__', type(function).__name__)}"
