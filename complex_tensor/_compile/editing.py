"""Replacing nodes of a functional aten graph by a traced Python function of other nodes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from complex_tensor._compat.graphs import Decompositions, emit, emit_traced, value_of
from complex_tensor._compile.aliasing import (
    base_node,
    is_read_by_address,
    may_be_overwritten,
    reaches_caller,
    viewed_node,
)
from complex_tensor._compile.strides import in_order, is_dense, memory_order
from complex_tensor._core.conversions import to_native

decompositions: ContextVar[Decompositions] = ContextVar("decompositions")


@contextmanager
def tracing_with(table: Decompositions) -> Iterator[None]:
    token = decompositions.set(table)
    try:
        yield
    finally:
        decompositions.reset(token)


def laid_out_as(result: Any, model: Any) -> Any:
    """``result`` as a native tensor with the dtype, dim order and conjugate bit of ``model``."""
    if isinstance(model, list | tuple):
        return [laid_out_as(*pair) for pair in zip(result, model, strict=True)]
    if not isinstance(model, Tensor):
        return result
    result = to_native(result).to(model.dtype)
    memory = (result.conj() if model.is_conj() else result).resolve_conj().resolve_neg()
    memory = in_order(memory, memory_order(model))
    return memory.conj() if model.is_conj() else memory


def replace(old: Node | Sequence[Node], function: Callable[..., Any], *args: Any) -> bool:
    """Compute ``old`` as ``function(*args)``, or return False where that could be noticed.

    Nodes in ``args`` arrive as native tensors. The function runs below autograd, and may return
    ComplexTensors. For several nodes, or one with several results, it returns a sequence.
    """
    nodes = [old] if isinstance(old, Node) else list(old)
    first, found = min(nodes), dict[Node, None]()
    map_arg(args, found.setdefault)
    inputs = list(found)
    # The backward pass would read an input after the write to it.
    stale = any(may_be_overwritten(x) and x not in first.all_input_nodes for x in inputs)
    if stale or any(x >= first for x in inputs) or not all(map(_is_replaceable, nodes)):
        return False
    uses = [use for node in nodes for use in _values(node)]

    def run(*values: Any) -> list[Any]:
        results = function(*map_arg(args, dict(zip(inputs, values, strict=True)).__getitem__))
        given: Any = dict(zip(nodes, [results] if isinstance(old, Node) else results, strict=True))
        chosen = [given[x] if x in given else given[x.args[0]][x.args[1]] for x in uses]
        return laid_out_as(chosen, value_of(uses))  # type: ignore[no-any-return]

    results = emit_traced(first, run, inputs, decompositions.get())
    taken = set(map(base_node, inputs))
    for use, result in zip(uses, results, strict=True):
        if base_node(result) in taken and (reaches_caller(use) or is_read_by_address(use)):
            result = emit(first, torch.ops.aten.clone.default, result)
        taken.add(base_node(result))
        use.replace_all_uses_with(result)
    return True


def _values(node: Node) -> list[Node]:
    return list(node.users) if isinstance(value_of(node), list | tuple) else [node]


def _is_replaceable(node: Node) -> bool:
    """Whether a dense tensor with memory of its own can stand for ``node``."""
    if node.meta.get("unbacked_bindings"):
        return False
    if viewed_node(node) is None:
        return not any(is_read_by_address(x) and not is_dense(value_of(x)) for x in _values(node))
    if is_read_by_address(node):
        return False
    base = base_node(node)
    outputs = node.graph.output_node().all_input_nodes
    shared = base.op != "call_function" or sum(base_node(x) is base for x in outputs) > 1
    return not (shared and reaches_caller(node))
