"""Adding rules to the table."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import torch

from complex_tensor._compat.dispatch import (
    OpOverload,
    OpOverloadPacket,
    as_rule,
    is_composite,
    overloads_of,
    schema_of,
    tree_map,
)
from complex_tensor._core.operands import lifted
from complex_tensor._core.rule_table import (
    Implementation,
    Rule,
    add_rule,
    check_unregistered,
    remove_rule,
    rule_table,
)
from complex_tensor._rules.sparse import with_sparse_operands
from complex_tensor._rules.variants import DirectWrite, derive_variants

Op = OpOverload | OpOverloadPacket
Function = TypeVar("Function", bound=Callable[..., Any])

USERS_OPS: list[OpOverload] = []
"""The overloads for which a public function was asked to register a rule."""


def register(
    op: OpOverload, family: str, implementation: Implementation, direct: DirectWrite | None = None
) -> None:
    """Add a rule, and the in-place and ``out=`` variants that follow from it."""
    for same in _make_room(op):
        functional = Rule(same, family, implementation)
        for each in (functional, *derive_variants(functional, direct)):
            add_rule(with_sparse_operands(each))


def _make_room(op: OpOverload) -> list[OpOverload]:
    """Remove a user's rule. Gives ``op`` with its older definitions, which torch may still pass."""
    objects = list(dict.fromkeys([*(x for x in USERS_OPS if x.name() == op.name()), op]))
    if op in USERS_OPS and any(each in rule_table() for each in objects):
        for each in objects:
            remove_rule(each)
        if "torch._dynamo" in sys.modules:
            torch.compiler.reset()  # Compiled graphs hold the old rule's ops.
    return objects


def rule(family: str, *ops: OpOverload) -> Callable[[Function], Function]:
    """``register`` as a decorator."""

    def decorate(implementation: Function) -> Function:
        for op in ops:
            register(op, family, implementation)
        return implementation

    return decorate


def composite_rule(*ops: OpOverload) -> Callable[[Function], Function]:
    """Register a function written with torch ops, which gets every complex tensor as ours."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def on_ours(*args: Any, **kwargs: Any) -> Any:
            return function(*tree_map(lifted, args), **kwargs)

        for op in ops:
            register(op, "composite", as_rule(on_ours))
        return function

    return decorate


def free_overloads(op: Op) -> list[OpOverload]:
    """The overloads that a user's ``op`` argument means, checked to have no built-in rule."""
    if isinstance(op, OpOverloadPacket):
        overloads = overloads_of(op)
        ops = [each for each in overloads if not schema_of(each).is_mutable] or overloads
    elif isinstance(op, OpOverload):
        ops = [op]
    else:
        raise TypeError(f"op must be an operator such as torch.ops.aten.exp.default, not {op!r}")
    for each in ops:
        if each not in USERS_OPS:
            check_unregistered(each)
    if all(map(is_composite, ops)):
        raise ValueError(
            f"op {op} is defined by other ops, and autograd splits it up before a rule could run; "
            "register those, which the error under set_strict() names"
        )
    USERS_OPS.extend(ops)
    return [each for each in ops if not is_composite(each)]


def register_complex(op: Op, implementation: Implementation | None = None) -> Any:
    """Run ``implementation(*args, **kwargs)`` for ``op``; without one, return a decorator.

    It gets the op's own arguments and may use any torch function on them. It runs below autograd,
    so the op keeps its own derivative. In-place and ``out=`` variants are derived.
    """
    ops = free_overloads(op)
    if implementation is None:
        return lambda function: register_complex(op, function)
    if not callable(implementation):
        raise TypeError(f"implementation must be callable, not {implementation!r}")
    for each in ops:
        register(each, "custom", as_rule(implementation))
    return implementation
