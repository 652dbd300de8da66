"""Torch's stack of function modes."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from complex_tensor._compat.patching import Feature

MODE = Feature("entering ComplexTensorMode")
DROPPED_ARGUMENTS: dict[Any, str] = {
    torch.nn.functional.l1_loss: "weight",
    torch.chain_matmul: "out",
    torch.Tensor.dim_order: "ambiguity_check",
}
"""Python functions of torch that hand a call to a function mode without one of its arguments."""


class RecomputedMode(TorchFunctionMode):
    """A function mode that activation checkpointing enters again when it repeats a forward pass."""

    def __enter__(self) -> Any:
        MODE.require()
        return super().__enter__()


def current_mode() -> RecomputedMode | None:
    modes = _get_current_function_mode_stack()
    return next((mode for mode in modes if isinstance(mode, RecomputedMode)), None)


def in_this_mode(function: Callable[..., Any]) -> Callable[..., Any]:
    """``function``, to be run later in the ``RecomputedMode`` that is on now, if one is."""
    if (mode := current_mode()) is None:
        return function

    def in_mode(*args: Any, **kwargs: Any) -> Any:
        with mode:
            return function(*args, **kwargs)

    return in_mode


def dropped_argument(function: Callable[..., Any]) -> dict[str, Any]:
    """That argument, from the frame of the call that was handed over."""
    if torch.compiler.is_dynamo_compiling():
        return {}  # Dynamo hands the call over itself, whole
    name, found, frame = DROPPED_ARGUMENTS[function], {}, inspect.currentframe()
    while frame is not None:  # The outermost is the user's; others come from modes above this one.
        if frame.f_code is function.__code__:
            found[name] = frame.f_locals[name]
        frame = frame.f_back
    return found


def leave_to_eager() -> None:
    """If Dynamo is tracing a call, have it end its graph and make the call eagerly."""
    if torch.compiler.is_dynamo_compiling():
        torch._dynamo.graph_break()
