"""``complex_tensor.compile``: ``torch.compile`` for code written with native complex tensors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule

from complex_tensor._compat.graphs import Decompositions
from complex_tensor._compat.inductor import (
    BACKEND_NAME,
    compile_with_backend,
    compile_with_inductor,
    inductor_backend,
)
from complex_tensor._compat.tracing import prepare_tracing
from complex_tensor._compile.aliasing import hide_bases
from complex_tensor._compile.caching import rules_version
from complex_tensor._compile.lowering import NativeOp, is_lowered_whole, lower
from complex_tensor._compile.rewrites import rewrite_graph, substitute_calls


def _lower_for_running(graph: Graph, decompositions: Decompositions) -> list[NativeOp]:
    rewrite_graph(graph, decompositions)
    native = lower(graph, decompositions)
    hide_bases(graph)
    return native


@dataclass
class _Backend:
    """Dynamo reuses compiled code for backends that compare equal."""

    inner: Any
    settings: dict[str, Any]

    __name__ = BACKEND_NAME

    def __call__(self, module: GraphModule, inputs: list[Any], **options: Any) -> Any:
        substitute_calls(module)
        if self.inner != "inductor":
            return compile_with_backend(module, inputs, self.inner, options, _lower_for_running)
        return compile_with_inductor(
            module, inputs, self.settings, _lower_for_running, is_lowered_whole, rules_version()
        )

    def reset(self) -> None:
        if self.inner == "inductor":
            inductor_backend(self.settings).reset()


def compile(
    model: Callable[..., Any] | None = None, *, backend: Any = "inductor", **kwargs: Any
) -> Any:
    """``torch.compile``, with the complex ops of both passes turned into real ones that fuse.

    It takes the arguments of ``torch.compile``, and the result takes and returns native tensors.
    FFTs, LAPACK calls and ops without a rule stay native: ``compiler.native_ops`` lists them.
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


def native_ops(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[NativeOp]:
    """The complex ops that ``compile`` leaves native in ``model(*args, **kwargs)``, and why.

    It makes that call once, and generates no code. Ops of the backward pass are included if the
    result requires grad. Ops that run eagerly, at a graph break, are not.
    """
    found: list[NativeOp] = []

    def record(graph: Graph, decompositions: Decompositions) -> None:
        found.extend(_lower_for_running(graph, decompositions))

    def backend(module: GraphModule, inputs: list[Any]) -> Any:
        substitute_calls(module)
        return compile_with_backend(module, inputs, "eager", {}, record)

    backend.__name__ = BACKEND_NAME
    compiled = torch.compile(model, backend=backend)
    prepare_tracing()
    compiled(*args, **kwargs)
    return found
