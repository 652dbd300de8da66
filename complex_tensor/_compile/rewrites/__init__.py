"""Rewrites that ``complex_tensor.compile`` makes while a graph still has native complex ops.

Every module here whose name has no leading underscore is one, and defines any of:

- ``rewrite(graph)``, which edits the functional aten graph of both passes, mostly by
  ``editing.replace``. Modules run by rising ``ORDER``, which is 50 unless they set it. Export
  runs those that set ``IN_EXPORT = True``.
- ``CALLS``, a dict from torch functions or method names to stand-ins, for ops such as ``einsum``
  that torch takes apart above autograd. A stand-in gets each call that takes or gives a complex
  tensor. It is differentiable, and returns ``NotImplemented`` to decline.
- ``DECOMPOSITIONS``, a dict from aten ops to what Inductor's tracer tries before its own
  decomposition. These decline in the same way.
"""

import importlib
import pkgutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from types import ModuleType
from typing import Any

from torch.fx import Graph, GraphModule, Node

from complex_tensor._compat.autograd import needs_autograd
from complex_tensor._compat.dispatch import tree_leaves, tree_map
from complex_tensor._compat.graphs import Decompositions, example_of
from complex_tensor._compile.editing import laid_out_as, tracing_with
from complex_tensor._core.conversions import to_native
from complex_tensor._core.operands import is_complex
from complex_tensor._core.tensor import ComplexTensor
from complex_tensor._rules.postponed import postponing


@cache
def _modules() -> list[ModuleType]:
    names = [each.name for each in pkgutil.iter_modules(__path__) if not each.name.startswith("_")]
    modules = [importlib.import_module(f"{__name__}.{name}") for name in sorted(names)]
    return sorted(modules, key=lambda module: getattr(module, "ORDER", 50))


def rewrite_graph(graph: Graph, decompositions: Decompositions, exporting: bool = False) -> None:
    with tracing_with(decompositions):
        for module in _modules():
            if hasattr(module, "rewrite") and getattr(module, "IN_EXPORT", not exporting):
                module.rewrite(graph)
                graph.eliminate_dead_code()


def preferred_decompositions() -> Decompositions:
    tables = (getattr(module, "DECOMPOSITIONS", {}) for module in _modules())
    return {op: function for table in tables for op, function in table.items()}


@cache
def _stand_ins() -> list[tuple[Any, Callable[..., Any]]]:
    return [entry for module in _modules() for entry in getattr(module, "CALLS", {}).items()]


def tracing_for_rewrites(root: GraphModule) -> AbstractContextManager[None]:
    """Prepare Dynamo's graph, and return the context in which to trace it to aten ops."""
    modules = [module for module in root.modules() if isinstance(module, GraphModule)]
    nodes = [node for module in modules for node in module.graph.nodes]
    has_ours = any(isinstance(x, ComplexTensor) for x in tree_leaves(example_of(nodes)))
    has_transform = any(map(_is_transform, nodes))
    for module in modules:
        _substitute_calls(module)
    return postponing(has_ours and has_transform)


def _is_transform(node: Node) -> bool:
    name = str(getattr(node.target, "__name__", node.target))
    return node.op in ("call_function", "call_method") and ("fft" in name or "stft" in name)


def _substitute_calls(module: GraphModule) -> None:
    """Send the calls of Dynamo's graph that have a stand-in through ``stand_in``."""
    targets = [target for target, _ in _stand_ins()]
    for node in module.graph.nodes:
        if node.op not in ("call_function", "call_method") or node.target not in targets:
            continue
        if any(map(is_complex, tree_leaves(example_of([node, *node.all_input_nodes])))):
            node.args = (targets.index(node.target), *node.args)
            node.op, node.target = "call_function", stand_in
    module.recompile()


def stand_in(position: int, /, *args: Any, **kwargs: Any) -> Any:
    """A call of the target at ``position``, with torch's own errors, dtype and strides."""
    target = _stand_ins()[position][0]
    if isinstance(target, str):
        plain = getattr(args[0], target)(*args[1:], **kwargs)
    else:
        plain = target(*args, **kwargs)
    args, kwargs = tree_map(_with_native_gradient, (args, kwargs))
    for each, function in _stand_ins():
        result = function(*args, **kwargs) if each == target else NotImplemented
        if result is not NotImplemented:
            return laid_out_as(result, plain)
    return plain


def _with_native_gradient(x: Any) -> Any:
    if type(x) is ComplexTensor or not is_complex(x) or not needs_autograd(x):
        return x
    x = x.view_as(x)
    x.register_hook(lambda gradient: gradient if gradient is None else to_native(gradient))
    return x
