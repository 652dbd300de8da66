"""The pointwise family: how a formula on ``(re, im)`` becomes a rule."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload, schema_of
from complex_tensor._compat.wrapper import shares_storage
from complex_tensor._core.operands import (
    as_operand,
    as_tensor,
    is_complex,
    result_dtype,
    result_is_planar,
)
from complex_tensor._core.tensor import ComplexTensor, split
from complex_tensor._formulas.composite import padded
from complex_tensor._formulas.pair import Pair
from complex_tensor._kernels.pointwise import Formula, Operand, evaluate
from complex_tensor._parts.layout import Split
from complex_tensor._rules.differentiable import differentiate_pointwise
from complex_tensor._rules.register import Op, free_overloads, register
from complex_tensor._rules.writes import takes_direct_writes

Choice = Callable[..., tuple[Formula, Sequence[Any]]]
"""From an op's arguments to the formula to run and its operands."""


def _prepare(values: Sequence[Any]) -> tuple[list[Operand], torch.dtype, bool]:
    """Operands for the kernels, then the part dtype and layout of the result."""
    operands: list[Operand] = []
    dtype, planar, alike = None, True, True
    for value in values:
        if type(value) is ComplexTensor and not value.is_neg():
            parts = value._parts
            operands.append(Split(parts, value._planar, value.is_conj()))
            alike = alike and dtype in (None, parts.dtype)
            dtype, planar = parts.dtype, planar and value._planar
        else:
            operands.append(as_operand(value))
            alike = alike and not isinstance(value, Tensor)
    if alike and dtype is not None:
        return operands, dtype, planar
    return operands, result_dtype(values), result_is_planar(values)


def apply_formula(formula: Formula, values: Sequence[Any]) -> Any:
    """``formula`` on tensors of any kind and numbers, with native's promotion and broadcasting."""
    results = evaluate(formula, *_prepare(values))
    return as_tensor(results[0]) if len(results) == 1 else tuple(map(as_tensor, results))


def _can_stream_into(target: Split, operand: Operand) -> bool:
    """Whether ``operand`` broadcasts to the target, and no store changes it before it is read."""
    if isinstance(operand, Split):
        memory, shape = operand.parts, operand.parts.shape[1:]
    elif isinstance(operand, Tensor):
        memory, shape = operand, operand.shape
    else:
        return True
    if memory is target.parts:
        return True
    wanted = target.parts.shape[1:]
    return (
        len(shape) <= len(wanted)
        and all(m == n or m == 1 for m, n in zip(shape[::-1], wanted[::-1], strict=False))
        and memory.device == target.parts.device
        and not shares_storage(memory, target.parts)
    )


def streams_into(target: Tensor, formula: Formula, values: Sequence[Any]) -> bool:
    """Compute a complex result straight into ``target``, or return False if that is unsafe."""
    if not target.is_complex() or not any(
        is_complex(x) and x.shape == target.shape for x in values
    ):
        return False
    into = split(target)
    operands, dtype, _ = _prepare(values)
    if into.conj or dtype != into.parts.dtype or not takes_direct_writes(into.parts):
        return False
    if not all(_can_stream_into(into, operand) for operand in operands):
        return False
    evaluate(formula, operands, dtype, into.planar, [into])
    return True


def register_choice(op: OpOverload, choose: Choice, complex_result: bool = True) -> None:
    """Register ``op`` as whichever formula ``choose`` picks for its arguments."""

    def pointwise(*args: Any, **kwargs: Any) -> Any:
        return apply_formula(*choose(*args, **kwargs))

    def direct(target: Tensor, *args: Any, **kwargs: Any) -> bool:
        return streams_into(target, *choose(*args, **kwargs))

    register(op, "pointwise", pointwise, direct if complex_result else None)


@lru_cache(maxsize=1024)
def on_pairs(formula: Formula, **options: Any) -> Formula:
    """``formula`` with its real operands padded to pairs. Cached: kernels are keyed by formula."""

    def on_padded(*values: Any) -> Any:
        return formula(*map(padded, values), **options)

    return on_padded


@lru_cache(maxsize=1024)
def _with_options(formula: Formula, **options: Any) -> Formula:
    return partial(formula, **options) if options else formula


def register_pointwise(op: Op, formula: Formula | None = None, *, pad_real: bool = True) -> Any:
    """Register a pointwise op by its formula; without one, return a decorator.

    The formula gets an ``(re, im)`` pair of real tensors for each ``Tensor`` or ``Scalar``
    argument of the op, and the other arguments by keyword. With ``pad_real=False`` a real operand
    comes as one tensor. It uses pointwise torch ops, and returns a pair, or one tensor for a real
    result. On CUDA it runs as one generated kernel.
    """
    ops = free_overloads(op)
    if formula is None:
        return lambda function: register_pointwise(op, function, pad_real=pad_real)
    if not callable(formula):
        raise TypeError(f"formula must be callable, not {formula!r}")

    def returning_pair(*values: Any, **options: Any) -> Any:
        result = formula(*values, **options)
        return result if isinstance(result, Tensor) else Pair(*result)

    bind = partial(on_pairs if pad_real else _with_options, returning_pair)
    for each in ops:
        register_choice(each, _choice_by_schema(each, bind), complex_result=False)
        differentiate_pointwise(each, _choice_by_schema(each, bind))
    return formula


def _choice_by_schema(op: OpOverload, bind: Callable[..., Formula]) -> Choice:
    arguments = schema_of(op).arguments
    defaults = {argument.name: argument.default_value for argument in arguments}
    operand_names = [arg.name for arg in arguments if str(arg.type) in ("Tensor", "number")]

    def choose(*args: Any, **kwargs: Any) -> tuple[Formula, Sequence[Any]]:
        given = {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}
        operands = [given.pop(name) for name in operand_names]
        options = {name: tuple(x) if isinstance(x, list) else x for name, x in given.items()}
        return bind(**options), operands

    return choose
