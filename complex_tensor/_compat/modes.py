"""Torch's stack of function modes."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from complex_tensor._compat.patching import Feature

MODE = Feature("entering ComplexTensorMode")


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


def leave_to_eager() -> None:
    """If Dynamo is tracing a call, have it end its graph and make the call eagerly."""
    if torch.compiler.is_dynamo_compiling():
        torch._dynamo.graph_break()
