"""Changing torch's thread-local state so that Ctrl-C, at any bytecode, leaves it as it was.

``with torch.no_grad()`` and its like are Python code, which an interrupt can cut short between the
change and the ``try``. A C++ guard is safe, if no name holds it: it is freed as the frame unwinds.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

inference_mode: Any = torch._C._InferenceMode
"""``with inference_mode(False)`` also enables gradients."""


def with_setting(
    get: Callable[[], Any],
    set: Callable[[Any], object],
    value: Any,
    function: Callable[..., Any],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """``function(*args, **kwargs)`` after ``set(value)``, which is then undone."""
    previous = get()
    if previous == value:
        return function(*args, **kwargs)
    try:
        set(value)
        result = function(*args, **kwargs)
        set(previous)  # not in a `finally`, which an interrupt could skip
    except BaseException:
        set(previous)
        raise
    return result


without_grad = partial(with_setting, torch.is_grad_enabled, torch._C._set_grad_enabled, False)
with_grad = partial(with_setting, torch.is_grad_enabled, torch._C._set_grad_enabled, True)
with_views_replayed = partial(
    with_setting, torch._C._is_view_replay_enabled, torch._C._set_view_replay_enabled, True
)
"""Autograd rebuilds the views that the function takes by their ops, and not by their strides."""
on_this_thread = partial(
    with_setting, torch._C._is_multithreading_enabled, torch._C._set_multithreading_enabled, False
)
"""Autograd runs the function's backward passes without its threads for devices."""


def under_mode(mode: Any, function: Callable[..., Any], /, *args: Any) -> Any:
    """``function(*args)`` under a dispatch mode. ``with mode`` would set flags for all threads."""

    def set_depth(depth: int) -> None:
        if depth > torch._C._len_torch_dispatch_stack():
            torch._C._push_on_torch_dispatch_stack(mode)
        elif depth < torch._C._len_torch_dispatch_stack():
            torch._C._pop_torch_dispatch_stack(None)

    depth = torch._C._len_torch_dispatch_stack
    return with_setting(depth, set_depth, depth() + 1, function, *args)
