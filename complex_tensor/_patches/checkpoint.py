"""Activation checkpointing under ``ComplexTensorMode``."""

from collections.abc import Callable
from typing import Any

from complex_tensor._compat.modes import MODE, in_this_mode


@MODE.patch(
    "`CheckpointFunction.forward` and `_CheckpointFrame` in `torch.utils.checkpoint`",
    test="tests/adoption/test_mode.py::test_checkpointing_recomputes_in_the_mode",
)
def _recompute_in_the_mode() -> None:
    """Torch turns function modes off for the backward pass, so a forward pass that it repeats
    there would run other ops than the first time."""
    from torch.utils.checkpoint import CheckpointFunction, _CheckpointFrame

    forward, initialise = CheckpointFunction.forward, _CheckpointFrame.__init__

    def reentrant(ctx: Any, function: Callable[..., Any], *args: Any) -> Any:
        results = forward(ctx, function, *args)
        ctx.run_function = in_this_mode(ctx.run_function)
        return results

    def framed(frame: Any, *args: Any, **kwargs: Any) -> None:
        initialise(frame, *args, **kwargs)
        frame.recompute_fn = in_this_mode(frame.recompute_fn)

    CheckpointFunction.forward = staticmethod(reentrant)  # type: ignore[method-assign,assignment]
    _CheckpointFrame.__init__ = framed  # type: ignore[method-assign,assignment]
