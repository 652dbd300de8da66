"""Optimizers, gradient clipping and data loading."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch.optim import optimizer
from torch.utils import _foreach_utils
from torch.utils.data._utils.collate import default_collate_fn_map

from complex_tensor._compat.dispatch import tree_map
from complex_tensor._compat.patching import TENSORS
from complex_tensor._core.tensor import ComplexTensor, is_planar


@TENSORS.patch(
    "the lists `_foreach_supported_types`",
    test="tests/patches/test_optimizers.py::test_foreach_is_a_default_for_the_class",
)
def _allow_foreach() -> None:
    """Optimizers and gradient clipping choose their faster code only for the classes listed."""
    optimizer._foreach_supported_types.append(ComplexTensor)
    _foreach_utils._foreach_supported_types.append(ComplexTensor)


@TENSORS.patch(
    "the check of dtypes for `fused=True` in Adam, AdamW and SGD",
    test="tests/patches/test_optimizers.py::test_fused_steps_are_natives_unfused_ones",
)
def _allow_fused() -> None:
    """It refuses complex parameters, whose parts the fused kernels can take."""

    def check(p: Any, *args: Any, **kwargs: Any) -> None:
        shard = getattr(p, "_local_tensor", p)
        real = shard._parts if isinstance(shard, ComplexTensor) else p
        optimizer._device_dtype_check_for_fused(real, *args, **kwargs)

    for name in ("adam", "sgd"):
        vars(import_module(f"torch.optim.{name}"))["_device_dtype_check_for_fused"] = check


def _before_step(stepping: Any, args: Any, kwargs: Any) -> tuple[Any, Any] | None:
    if not isinstance(stepping, torch.optim.LBFGS):
        return None

    def interleaving(closure: Callable[[], Any]) -> Any:
        loss = closure()
        for parameter in stepping.param_groups[0]["params"]:
            if is_planar(parameter.grad):
                parameter.grad = ComplexTensor.from_interleaved(parameter.grad)
        return loss

    return tree_map(lambda x: partial(interleaving, x) if callable(x) else x, (args, kwargs))


@TENSORS.patch(
    "a global step hook for optimizers (public)",
    test="tests/patches/test_optimizers.py::test_lbfgs",
)
def _interleave_for_lbfgs() -> None:
    """LBFGS takes a flat view of each gradient's pairs, so planar gradients are copied first."""
    optimizer.register_optimizer_step_pre_hook(_before_step)


@TENSORS.patch(
    "an entry in `default_collate_fn_map` (public)",
    test="tests/core/protocols/test_memory.py::test_data_loader",
)
def _collate_by_stacking() -> None:
    """A `DataLoader` worker would build its batch in a raw storage."""
    default_collate_fn_map[ComplexTensor] = lambda batch, **_: torch.stack(batch)
