"""``ComplexTensorMode``: unchanged native complex code, run by our rules.

It is a function mode, which sees a call once, before torch takes it apart, and is off while the
call runs. So real code costs a glance at its arguments, and nothing in the backward pass. A
dispatch mode costs every op far more, and torch computes some real ops otherwise under one.
"""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from complex_tensor._adoption.native_ops import NativeOps
from complex_tensor._adoption.signals import FFTS, NARROW_DTYPES, signal_of, transform_widened
from complex_tensor._compat.autograd import in_forward_mode, needs_autograd
from complex_tensor._compat.dispatch import (
    INTERCEPTORS,
    intercept,
    never_compile,
    schema_of,
    tree_leaves,
)
from complex_tensor._compat.eager import has_memory
from complex_tensor._compat.modes import (
    DROPPED_ARGUMENTS,
    RecomputedMode,
    current_mode,
    dropped_argument,
    leave_to_eager,
)
from complex_tensor._compat.patching import PAIRS
from complex_tensor._compat.state import under_mode
from complex_tensor._compat.wrapper import stored_data
from complex_tensor._core.conversions import to_native
from complex_tensor._core.operands import is_complex, lifted
from complex_tensor._core.tensor import ComplexTensor
from complex_tensor._ops.fft.short_time import fused_stft
from complex_tensor._rules.real_operands import with_complex_powers

aten = torch.ops.aten
Function = Callable[..., Any]

# What a call's arguments hold: a ComplexTensor, another complex tensor, a complex number or dtype.
_OURS, _NATIVE, _LITERAL = 1, 2, 4
_NEVER_COMPLEX = frozenset((int, float, bool, str, slice, type(None)))
_POWERS = {
    **dict.fromkeys(("pow", "__pow__", "__rpow__", "float_power", "_foreach_pow"), False),
    **dict.fromkeys(("pow_", "__ipow__", "float_power_", "_foreach_pow_"), True),
}
"""With whether each writes to its base."""
_NATIVE_OPS = NativeOps()


class ComplexTensorMode(RecomputedMode):
    """Inside ``with ComplexTensorMode():`` complex arithmetic runs by our rules.

    New complex results are ``ComplexTensor``s. Views and copies of native tensors stay native,
    and writes to them land. ``torch.complex``, ``torch.polar``, ``torch.view_as_complex`` and the
    FFTs take bfloat16.
    """

    @never_compile
    def __torch_function__(
        self, function: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in _HANDLERS:
            return _HANDLERS[function](function, *args, **(kwargs or {}))
        found = _survey((*args, *kwargs.values()) if kwargs else args)
        if found and not found & _OURS:
            return _on_native_values(function, args, kwargs or {})
        result = function(*args, **kwargs) if kwargs else function(*args)
        if type(result) is Tensor and result.is_complex() and not found & _NATIVE:
            return result if _name(function) == "__get__" else _adopted(result)
        return result


def _survey(values: Iterable[Any]) -> int:
    found = 0
    for x in values:
        kind = type(x)
        if kind is Tensor or kind is Parameter:
            if x.is_complex():
                found |= _NATIVE
        elif kind in _NEVER_COMPLEX:
            continue
        elif kind is ComplexTensor:
            found |= _OURS
        elif isinstance(x, (list, tuple)):
            if x and isinstance(x[0], Tensor):
                found |= _survey(x)
        elif isinstance(x, complex) or (kind is torch.dtype and x.is_complex):
            found |= _LITERAL
        elif is_complex(x):
            found |= _NATIVE
    return found


def _name(function: Function) -> str:
    return getattr(function, "__name__", "")


def _on_native_values(function: Function, args: Any, kwargs: Any) -> Any:
    name = _name(function)
    if name == "__get__":  # such as `shape` or `mH`, which compute nothing
        return function(*args)
    leave_to_eager()
    if in_forward_mode() and (power := name.partition(".")[0]) in _POWERS:
        # Torch drops the imaginary part of a power's derivative for a real operand.
        given = with_complex_powers(*args, *kwargs.values(), writes=_POWERS[power])
        args, kwargs = given[: len(args)], dict(zip(kwargs, given[len(args) :], strict=True))
    is_our_own = (getattr(function, "__module__", None) or "").startswith("complex_tensor.")
    is_intercepted = _is_intercepted(name) and not kwargs.get("inplace")
    if (is_our_own or is_intercepted) and kwargs.get("out") is None:
        given = (*args, *kwargs.values())
        ours = _as_ours(given)
        if _survey(ours) & _OURS:
            result = function(
                *ours[: len(args)], **dict(zip(kwargs, ours[len(args) :], strict=True))
            )
            # A function that returns its argument, as dropout may, returns the caller's own.
            return next((x for x, y in zip(given, ours, strict=True) if y is result), result)
    return under_mode(_NATIVE_OPS, partial(function, **kwargs), *args)


@cache
def _is_intercepted(name: str) -> bool:
    """Whether the op of this name computes by a path that only a ``ComplexTensor`` is sent down."""
    return any(
        schema_of(op).name == f"aten::{name}" and not (op.is_view or schema_of(op).is_mutable)
        for op in INTERCEPTORS.handlers
    )


def _as_ours(x: Any) -> Any:
    if type(x) is tuple or type(x) is list:
        return type(x)(map(_as_ours, x))
    return ComplexTensor.from_interleaved(x, copy=False) if is_complex(x) and has_memory(x) else x


def _adopted(result: Tensor) -> Tensor:
    """A new native tensor that torch made from real ones, as a ``ComplexTensor``."""
    leave_to_eager()
    if not has_memory(result):
        return result
    if result.is_leaf and result.requires_grad:
        return lifted(result).requires_grad_()
    return _as_ours(result) if needs_autograd(result) else lifted(result)


def _unchanged(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _with_all_arguments(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    kwargs = dropped_argument(function) | kwargs
    if _survey((*args, *kwargs.values())) == _NATIVE:
        return _on_native_values(function, args, kwargs)
    return function(*args, **kwargs)


def _from_real(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if _survey((*args, *kwargs.values())) & _OURS:
        return function(*args, **kwargs)
    return _on_native_values(function, args, kwargs)


def _powers(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The exponents may be a list of numbers, which no other call has to search."""
    found = _survey(tree_leaves((args, kwargs)))
    if found and not found & _OURS:
        return _on_native_values(function, args, kwargs)
    return function(*args, **kwargs)


def _view_as_complex(function: Function, /, input: Tensor) -> Tensor:
    if input.dtype == torch.bfloat16:
        leave_to_eager()
        PAIRS.require()
    return function(input)


def _take_memory(function: Function, target: Tensor, source: Any) -> Any:
    """A native tensor can share only native memory."""
    is_mixed = isinstance(source, ComplexTensor) and not isinstance(target, ComplexTensor)
    return function(target, to_native(source) if is_mixed else source)


@intercept(aten.set_.source_Tensor)
def _set(proceed: Function, target: Tensor, source: Tensor) -> Tensor:
    """Torch shows ``set_`` to no function mode."""
    if isinstance(target, ComplexTensor) or current_mode() is None:
        return proceed(target, source)
    return _take_memory(Tensor.set_, target, source)


def _transform(function: Function, /, *args: Any, **kwargs: Any) -> Tensor:
    is_narrow = getattr(signal_of(args, kwargs), "dtype", None) in NARROW_DTYPES
    return (transform_widened if is_narrow else _from_real)(function, *args, **kwargs)


def _stft(function: Function, /, *args: Any, **kwargs: Any) -> Tensor:
    fused = fused_stft(*args, **kwargs)
    return _transform(function, *args, **kwargs) if fused is None else fused


_SPECIAL_CASES: list[tuple[Function, Iterable[Any]]] = [
    (_unchanged, (Tensor.backward, torch.autograd.backward, torch.autograd.grad)),
    (_from_real, (torch.complex, torch.polar, torch.linalg.eig)),
    (_powers, (torch._foreach_pow,)),
    (_view_as_complex, (torch.view_as_complex, aten.view_as_complex.default)),
    (_with_all_arguments, DROPPED_ARGUMENTS),
    (_take_memory, (stored_data.__set__,)),
    (_stft, (torch.stft, Tensor.stft)),
    (_transform, FFTS),
]
_HANDLERS = {each: handler for handler, functions in _SPECIAL_CASES for each in functions}
