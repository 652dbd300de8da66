"""What every public function of fused ops does on entry."""

import functools
from typing import Any

import numpy as np

from complex_tensor._compat.tracing import in_graph
from complex_tensor._fused.replay import Function, replayed


def public(function: Function, *, writes: bool = False) -> Function:
    """Take NumPy's numbers, skip the argument checks of a repeated call, and hide from Dynamo."""

    @functools.wraps(function)
    def on_python_numbers(*args: Any, **kwargs: Any) -> Any:
        return function(*_python(args), **{name: _python(x) for name, x in kwargs.items()})

    return in_graph(replayed(on_python_numbers, writes=writes))  # type: ignore[return-value]


def public_with_writes(function: Function) -> Function:
    """``public``, for a function that may write to an argument and return it."""
    return public(function, writes=True)


def _python(x: Any) -> Any:
    if type(x) in (tuple, list):
        return type(x)(map(_python, x))
    return x.item() if isinstance(x, np.generic) else x
