"""The stock optimizers that take complex memory for contiguous pairs."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# These end their step with `view_as_complex`, which refuses planar and bfloat16 pairs.
_VIEW_PAIRS_AS_COMPLEX = ("adadelta", "adagrad", "adam")


def step_on_real_views(cls: type[Tensor]) -> None:
    """Where a step has tensors of ``cls``, hand it real views, as the foreach code does."""
    for name in _VIEW_PAIRS_AS_COMPLEX:
        module = importlib.import_module(f"torch.optim.{name}")
        step = f"_single_tensor_{name}"
        setattr(module, step, _on_real_views(getattr(module, step), cls))


def _on_real_views(step: Callable[..., None], cls: type[Tensor]) -> Callable[..., None]:
    @functools.wraps(step)
    def step_on_views(*args: Any, **options: Any) -> None:
        if any(isinstance(x, cls) for each in args if isinstance(each, list) for x in each):
            args = tuple(_real_views(each) if isinstance(each, list) else each for each in args)
        step(*args, **options)

    # torch.distributed.optim scripts these steps.
    step_on_views.__prepare_scriptable__ = lambda: step  # type: ignore[attr-defined]
    return step_on_views


def _real_views(tensors: list[Tensor]) -> list[Tensor]:
    return [torch.view_as_real(x) if x.is_complex() else x for x in tensors]


def before_lbfgs_flattens(prepare: Callable[[Tensor], None]) -> None:
    """Call ``prepare(parameter)`` before LBFGS takes a flat view of each gradient's pairs."""
    flatten = torch.optim.LBFGS._gather_flat_grad

    @functools.wraps(flatten)
    def prepare_and_flatten(self: Any) -> Tensor:
        for parameter in self._params:
            prepare(parameter)
        return flatten(self)

    torch.optim.LBFGS._gather_flat_grad = prepare_and_flatten  # type: ignore[method-assign]
