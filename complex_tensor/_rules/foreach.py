"""The ``_foreach_*`` ops: one real foreach call on parts where linear, and otherwise a loop."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import bump_versions
from complex_tensor._compat.dispatch import (
    OpOverload,
    backend_free_kernel,
    foreach_overloads,
    schema_of,
)
from complex_tensor._core.operands import wrap_new
from complex_tensor._core.rule_table import Implementation, Rule, add_rule
from complex_tensor._core.tensor import ComplexTensor
from complex_tensor._rules.writes import show_writes

aten = torch.ops.aten

# Linear in their lists of tensors, provided that all other arguments are real.
_LINEAR = {
    "add": {"List"},
    "sub": {"List"},
    "mul": {"Scalar", "ScalarList", "Tensor"},
    "div": {"Scalar", "ScalarList", "Tensor"},
    "lerp": {"Scalar", "ScalarList"},
    "neg": {"default"},
    "zero": {"default"},
    "copy": {"default"},
}
_LINEAR_OVERLOADS = {
    f"aten._foreach_{name}{suffix}.{overload}"
    for name, overloads in _LINEAR.items()
    for overload in overloads
    for suffix in ("", "_")
}


def _parts_like(tensors: Sequence[Any], first: Sequence[ComplexTensor]) -> list[Tensor] | None:
    """The parts of ``tensors``, if they hold the values and line up with those of ``first``."""
    if len(tensors) != len(first):
        return None
    for z, like in zip(tensors, first, strict=True):
        if not isinstance(z, ComplexTensor) or z.is_conj() or z.is_neg():
            return None
        if z is not like and (z._planar != like._planar or z.shape != like.shape):
            return None
    return [z._parts for z in tensors]


def _is_real(value: Any) -> bool:
    if isinstance(value, Tensor):
        return not value.is_complex() and not value.is_neg() and value.dim() == 0
    if isinstance(value, list):
        return all(map(_is_real, value))
    return not isinstance(value, complex)


def _real_arguments(op: OpOverload, args: Sequence[Any], kwargs: Any) -> list[Any] | None:
    """The arguments for the same op on parts, if that gives the result."""
    real_args = []
    for argument, value in zip(schema_of(op).arguments, args, strict=False):
        if str(argument.type) == "List[Tensor]":
            value = _parts_like(value, args[0])
            if value is None:
                return None
        elif not _is_real(value) or (isinstance(value, Tensor) and _widens(value, args[0])):
            return None
        real_args.append(value)
    return real_args if all(map(_is_real, kwargs.values())) else None


def _widens(scalar: Tensor, tensors: Sequence[ComplexTensor]) -> bool:
    """Parts always have a dim, so they would not be promoted as a tensor without dims is."""
    return any(z.dim() == 0 and z.part_dtype != scalar.dtype for z in tensors)


def _looping(op: OpOverload) -> Implementation:
    """Torch's own loop over the tensors, which reaches the rule of each single op."""
    loop = backend_free_kernel(op)
    if not schema_of(op).is_mutable:
        return loop

    def in_place(targets: list[Tensor], /, *args: Any, **kwargs: Any) -> None:
        loop(targets, *args, **kwargs)
        show_writes(targets)
        bump_versions(targets)

    return in_place


def _linear(op: OpOverload) -> Implementation:
    loop = _looping(op)

    def linear(*args: Any, **kwargs: Any) -> Any:
        real_args = _real_arguments(op, args, kwargs)
        if real_args is None:
            return loop(*args, **kwargs)
        results = op(*real_args, **kwargs)
        if results is None:
            return bump_versions(args[0])
        return [wrap_new(parts, z._planar) for parts, z in zip(results, args[0], strict=True)]

    return linear


def _norm(op: OpOverload) -> Implementation:
    loop = _looping(op)

    def norm(tensors: list[Any], order: Any = 2, dtype: torch.dtype | None = None) -> Any:
        parts = _parts_like(tensors, tensors) if order == 2 and dtype is None else None
        return loop(tensors, order, dtype) if parts is None else op(parts, 2)

    return norm


for _op in foreach_overloads():
    if str(_op) in _LINEAR_OVERLOADS:
        add_rule(Rule(_op, "foreach", _linear(_op)))
    elif _op is aten._foreach_norm.Scalar:
        add_rule(Rule(_op, "foreach", _norm(_op)))
    else:
        add_rule(Rule(_op, "foreach", _looping(_op)))
