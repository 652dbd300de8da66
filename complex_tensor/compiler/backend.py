"""``complex_tensor.compile``: ``torch.compile`` for code written with native complex tensors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule

from complex_tensor._compat.inductor import (
    BACKEND_NAME,
    compile_with_backend,
    compile_with_inductor,
    inductor_backend,
)
from complex_tensor._compat.patching import ON_A_GPU
from complex_tensor._compat.tracing import prepare_tracing
from complex_tensor._compile.caching import rules_version
from complex_tensor._compile.lowering import is_lowered_whole, lower_for_running
from complex_tensor._compile.rewrites import preferred_decompositions, tracing_for_rewrites


@dataclass
class _Backend:
    """Dynamo reuses compiled code for backends that compare equal."""

    inner: Any
    settings: dict[str, Any]

    __name__ = BACKEND_NAME

    def __call__(self, module: GraphModule, inputs: list[Any], **options: Any) -> Any:
        if any(isinstance(x, torch.Tensor) and x.is_cuda for x in inputs):
            ON_A_GPU.require()  # A graph that is found in a cache makes no ComplexTensor.
        with tracing_for_rewrites(module):
            if self.inner != "inductor":
                return compile_with_backend(module, inputs, self.inner, options, lower_for_running)
            lowering = lower_for_running, is_lowered_whole, preferred_decompositions()
            return compile_with_inductor(module, inputs, self.settings, *lowering, rules_version())

    def reset(self) -> None:
        if self.inner == "inductor":
            inductor_backend(self.settings).reset()


def compile(
    model: Callable[..., Any] | None = None, *, backend: Any = "inductor", **kwargs: Any
) -> Any:
    """``torch.compile``, with the complex ops of both passes turned into real ones that fuse.

    It takes the arguments of ``torch.compile``, and the result takes and returns native tensors.
    Library calls and ops without a rule stay native: ``explain`` lists them.
    """
    if model is None:
        return lambda model: compile(model, backend=backend, **kwargs)
    if not callable(model):
        raise TypeError(f"model must be a function or a module, not {type(model).__name__}")
    settings = {name: kwargs.get(name) for name in ("mode", "options", "dynamic")}
    if backend == "inductor":
        inductor_backend(settings)  # a bad mode or option raises now, not at the first call
    compiled = torch.compile(model, backend=_Backend(backend, settings), **kwargs)
    prepare_tracing()
    return compiled
