"""Quicker ways to run an op, which are tried before its rule and may decline.

A shortcut takes only the eager calls that it is sure of. Tracing, unusual arguments and every error
are left to the rule.
"""

from collections.abc import Callable
from typing import Any

from complex_tensor._compat.dispatch import OpOverload
from complex_tensor._compat.eager import MODES, is_watched
from complex_tensor._core.rule_table import Implementation, implementations
from complex_tensor._rules.register import Function

SHORTCUTS: dict[OpOverload, list[Implementation]] = {}


def shortcut(*ops: OpOverload) -> Callable[[Function], Function]:
    """Register a function of the op's arguments that returns the result, or None to decline.

    An op's shortcuts are tried in the order of their registration.
    """

    def decorate(function: Function) -> Function:
        for op in ops:
            SHORTCUTS.setdefault(op, []).append(function)
        return function

    return decorate


def install() -> None:
    """Put the shortcuts in front of the rules, once all of those are in the table."""
    for op, shortcuts in SHORTCUTS.items():
        implementations[op] = _trying(shortcuts, implementations[op])


def _trying(shortcuts: list[Implementation], rule: Implementation) -> Implementation:
    def implementation(*args: Any, **kwargs: Any) -> Any:
        if not is_watched(MODES):
            for attempt in shortcuts:
                result = attempt(*args, **kwargs)
                if result is not None:
                    return result
        return rule(*args, **kwargs)

    return implementation
