"""The table of rules, keyed by aten overload."""

from collections.abc import Callable
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from complex_tensor._compat.dispatch import OpOverload

Implementation = Callable[..., Any]


@dataclass(frozen=True)
class Rule:
    """How one overload runs on a ``ComplexTensor``."""

    op: OpOverload
    family: str
    implementation: Implementation
    derived_from: OpOverload | None = None
    """For an in-place or ``out=`` variant, the functional overload whose rule it uses."""


class _Implementations(dict[OpOverload, Implementation]):
    """A table that fills its gaps with stand-ins."""

    stand_in: Callable[[OpOverload], Implementation]

    def __missing__(self, op: OpOverload) -> Implementation:
        implementation = self[op] = self.stand_in(op)
        return implementation


_rules: dict[OpOverload, Rule] = {}
implementations = _Implementations()
"""The rules, and what runs for ops that have none."""
plans = _Implementations()
"""What dispatch calls: the same behind their records, as functions of ``(args, kwargs)``."""
epoch = [0]


def forget_plans() -> None:
    """Call this after a change of a setting that rules read."""
    epoch[0] += 1
    plans.clear()


def rule_table() -> MappingProxyType[OpOverload, Rule]:
    """A live, read-only mapping from each overload that has a rule to that rule."""
    return MappingProxyType(_rules)


def check_unregistered(op: OpOverload) -> None:
    rule = _rules.get(op)
    if rule is not None and rule.derived_from is None:
        raise ValueError(f"op {op} already has a rule, in the {rule.family} family")


def add_rule(rule: Rule) -> None:
    """Add a rule. One written for an op takes precedence over one derived for it."""
    if rule.derived_from is None:
        check_unregistered(rule.op)
    elif rule.op in _rules:
        return
    _rules[rule.op] = rule
    implementations[rule.op] = rule.implementation
    forget_plans()


def remove_rule(op: OpOverload) -> None:
    """Remove the rule of ``op``, and those derived from it."""
    for each in [each for each, rule in _rules.items() if op in (each, rule.derived_from)]:
        del _rules[each], implementations[each]
    forget_plans()
