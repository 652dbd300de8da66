"""Rewriting the native complex ops of a functional aten graph by our rules, one node at a time.

A complex value is represented by a node for its interleaved parts, so memory is laid out as the
native tensor's was. The native value stays available as a view of that memory, for whatever
cannot be lowered and for the caller; where nothing reads it, it is dropped.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from complex_tensor._compat.dispatch import (
    OpOverload,
    decomposition,
    is_composite,
    schema_of,
    tree_leaves,
)
from complex_tensor._compat.graphs import (
    Decompositions,
    constant_pairs,
    emit,
    emit_constant,
    emit_graph,
    is_incoming_gradient,
    trace_function,
    value_of,
)
from complex_tensor._compile.aliasing import (
    base_node,
    hide_bases,
    is_overwritten,
    is_read_by_address,
    viewed_node,
)
from complex_tensor._compile.factories import from_real
from complex_tensor._compile.gaps import close_gaps
from complex_tensor._compile.rewrites import rewrite_graph
from complex_tensor._compile.strides import (
    emit_complex_view,
    in_order,
    is_dense,
    memory_order,
)
from complex_tensor._core.operands import is_complex, parts_of
from complex_tensor._core.rule_table import rule_table
from complex_tensor._core.tensor import split, wrap
from complex_tensor._parts.dtypes import PART_DTYPE
from complex_tensor._parts.layout import COPY_PAIRS, pack
from complex_tensor._rules.fallback import may_conjugate
from complex_tensor._rules.postponed import postponing
from complex_tensor._rules.solves import has_strides_by_conjugate

aten = torch.ops.aten

_REASON = "complex_tensor_reason"
LIBRARY = "a library call"


class NativeOp(NamedTuple):
    """A complex op that was not lowered."""

    op: str
    reason: str


class _Parts(NamedTuple):
    node: Node
    conj: bool = False


def lower(graph: Graph, decompositions: Decompositions) -> list[NativeOp]:
    """Lower ``graph`` in place, and return what stayed native."""
    lowering = _Lowering(decompositions)
    for node in list(graph.nodes):
        if node.op != "call_function" or node.target is operator.getitem:
            continue
        if node.target is aten._conj.default and isinstance(node.args[0], complex):
            _replace_by_number(node, node.args[0].conjugate())
        elif _involves_complex(node):
            lowering.visit(node)
    graph.eliminate_dead_code()
    return [NativeOp(str(node.target), reason) for node, reason in native_nodes(graph).items()]


def lower_for_running(graph: Graph, decompositions: Decompositions) -> list[NativeOp]:
    """All that ``complex_tensor.compile`` does to an aten graph."""
    with postponing(False):
        rewrite_graph(graph, decompositions)
        native = lower(graph, decompositions)
    hide_bases(graph)
    close_gaps(graph)
    return native


def native_nodes(graph: Graph) -> dict[Node, str]:
    """The complex ops of a lowered graph, with the reason for each."""
    return {
        node: node.meta.get(_REASON, LIBRARY)
        for node in graph.nodes
        if node.op == "call_function" and _involves_complex(node) and _computes(node)
    }


def is_lowered_whole(op: OpOverload, args: Any, kwargs: Any) -> bool:
    """Whether this call is complex and has a rule, which is more careful than a decomposition."""
    return op in rule_table() and not _is_library_call(op) and _has_complex((args, kwargs))


def _is_library_call(op: OpOverload) -> bool:
    rule = rule_table().get(op)
    return op is aten._fft_r2c.default or (rule is not None and rule.family == "library")


def _has_complex(values: Any) -> bool:
    return any(is_complex(x) or isinstance(x, complex) for x in tree_leaves(values))


def _involves_complex(node: Node) -> bool:
    return _has_complex(value_of((node, node.args, node.kwargs)))


def _computes(node: Node) -> bool:
    op = node.target
    if op in (operator.getitem, COPY_PAIRS) or viewed_node(node):
        return False
    return not isinstance(op, OpOverload) or not _reads_only_metadata(node)


def _reads_only_metadata(node: Node) -> bool:
    return node.target in (
        aten.sym_size.int,
        aten.sym_stride.int,
        aten.sym_numel.default,
        aten.sym_storage_offset.default,
    )


def _replace_by_number(node: Node, number: complex) -> None:
    """Autograd conjugates a literal as a tensor, whose conjugate bit the tracer then loses."""
    for user in list(node.users):
        user.args = map_arg(user.args, lambda x: number if x is node else x)


def _obstacle(node: Node) -> str | None:
    """Why ``node`` must stay native, if that is known before its rule is tried."""
    op = node.target
    if not isinstance(op, OpOverload):
        return "not an aten op; graphs inside it are lowered on their own"
    if _is_library_call(op) and not has_strides_by_conjugate(op, value_of(node.args)):
        return LIBRARY
    if schema_of(op).is_mutable:
        return "a write to an input"
    if node.meta.get("unbacked_bindings"):
        return "the size or value of its result depends on data"
    tensors = [x for x in tree_leaves(value_of((node, node.args))) if is_complex(x)]
    if any(x.is_neg() or x.layout != torch.strided for x in tensors):
        return "a lazily negated or sparse tensor"
    result = value_of(node)
    keeps_gaps = isinstance(result, Tensor) and not viewed_node(node) and not is_dense(result)
    if keeps_gaps and is_read_by_address(node):
        return "as_strided reads its result, which has gaps in memory"
    return None


def _implementation(node: Node) -> Callable[..., Any] | None:
    op: Any = node.target
    if not any(map(is_complex, value_of(node.all_input_nodes))):
        result = next(filter(is_complex, tree_leaves(value_of(node))), None)
        if result is not None:
            return from_real(op, result.dtype)
        return rule_table()[op].implementation if op in rule_table() else None
    if op is aten._assert_tensor_metadata.default:
        return lambda *args, **kwargs: None
    return op if op in rule_table() or is_composite(op) or decomposition(op) else None


def _as_traced(result: Any, traced: Any) -> Any:
    """``result`` with the dtype and dim order of ``traced``; a complex one as its parts."""
    if not isinstance(traced, Tensor):
        return result
    order = memory_order(traced)
    if not traced.is_complex():
        return in_order(result.to(traced.dtype), order)
    parts = parts_of(result.conj() if traced.is_conj() else result, PART_DTYPE[traced.dtype])
    if parts.permute(*(dim + 1 for dim in order), 0).is_contiguous():
        return parts
    return pack(parts[0], parts[1], False, order)


class _Lowering:
    def __init__(self, decompositions: Decompositions) -> None:
        self.decompositions = decompositions
        self.traces: dict[str, GraphModule] = {}
        self.parts: dict[Node, _Parts] = {}

    def visit(self, node: Node) -> None:
        if _reads_only_metadata(node):
            self._measure_parts(node)
            return
        reason = _obstacle(node)
        implementation = None if reason else _implementation(node)
        if implementation is None:
            node.meta[_REASON] = reason or "it has no rule"
            return
        try:
            results = self._emit(node, implementation)
        except Exception as error:  # whatever plain torch.compile runs must still run
            node.meta[_REASON] = f"its rule cannot be traced: {type(error).__name__}: {error}"
            return
        if value_of(node) is None:
            node.graph.erase_node(node)
        elif isinstance(value_of(node), list | tuple):
            for user in list(node.users):
                position: Any = user.args[1]
                self._adopt(user, results[position])
        else:
            self._adopt(node, results[0])

    def _measure_parts(self, node: Node) -> None:
        z: Any
        dim: Any
        if node.target is aten.sym_size.int and node.args[0] in self.parts:
            z, dim = node.args
            node.args = (self.parts[z].node, dim % value_of(z).dim() + 1)

    def _emit(self, node: Node, implementation: Callable[..., Any]) -> list[Any]:
        sources = {
            x: self._parts_of(x, node) if is_complex(value_of(x)) else _Parts(x)
            for x in node.all_input_nodes
        }
        traced, is_view = value_of(node), viewed_node(node) is not None

        def run(*values: Any) -> list[Any]:
            given = {
                x: wrap(value, False, source.conj) if is_complex(value_of(x)) else value
                for (x, source), value in zip(sources.items(), values, strict=True)
            }
            args, kwargs = map_arg((node.args, node.kwargs), given.__getitem__)
            results = implementation(*args, **kwargs)
            if not isinstance(traced, list | tuple):
                results = [results]
            if is_view:
                return [split(x).parts if is_complex(x) else x for x in results]
            expected = traced if isinstance(traced, list | tuple) else [traced]
            return [_as_traced(*pair) for pair in zip(results, expected, strict=True)]

        inputs = [source.node for source in sources.values()]
        key = _signature(node, sources)
        if key in self.traces:
            return emit_graph(node, self.traces[key], inputs, is_repeat=True)
        trace = trace_function(node, run, inputs, self.decompositions)
        if key is not None:
            self.traces[key] = trace
        return emit_graph(node, trace, inputs)

    def _adopt(self, node: Node, result: Any) -> None:
        """Make ``result`` stand for ``node``, which has one value."""
        traced = value_of(node)
        if not is_complex(traced):
            for user in list(node.users):
                user.args, user.kwargs = map_arg(
                    (user.args, user.kwargs), lambda x: result if x is node else x
                )
            return
        if viewed_node(node) is None:
            native = _native_view(node, result)
            node.replace_all_uses_with(native)
            node = native
        self.parts[node] = _Parts(result, traced.is_conj())

    def _parts_of(self, z: Node, reader: Node) -> _Parts:
        if z not in self.parts:
            pairs, conj = _pairs_of_native(z, reader)
            rank = value_of(z).dim()
            self.parts[z] = _Parts(
                emit(reader, aten.permute.default, pairs, [rank, *range(rank)]), conj
            )
        return self.parts[z]


def _signature(node: Node, sources: dict[Node, _Parts]) -> str | None:
    """Equal for nodes whose rules would be traced alike. None for symbolic sizes and constants."""
    facts: list[Any] = []
    for x in tree_leaves(value_of([node, *(each.node for each in sources.values())])):
        if not isinstance(x, Tensor) or getattr(x, "constant", None) is not None:
            return None
        numbers = (*x.shape, *x.stride(), x.storage_offset())
        if not all(type(number) is int for number in numbers):
            return None
        facts.append((numbers, x.dtype, x.device, x.is_conj(), x.is_neg()))
    places = {x: ("input", place, each.conj) for place, (x, each) in enumerate(sources.items())}
    kinds = [value_of(x).dtype for x in sources]
    return repr((node.target, map_arg((node.args, node.kwargs), places.get), kinds, facts))


def _native_view(node: Node, parts: Node) -> Node:
    pairs = emit(node, aten.permute.default, parts, [*range(1, value_of(parts).dim()), 0])
    native = emit_complex_view(node, pairs, memory_order(value_of(node)))
    return emit(node, aten._conj.default, native) if value_of(node).is_conj() else native


def _may_be_conjugated(z: Node) -> bool:
    source: Any = z.args[0] if z.target is operator.getitem else z
    return may_conjugate(source.target, source.kwargs)


def _pairs_of_native(z: Node, reader: Node) -> tuple[Node, bool]:
    """``view_as_real`` of an input or a native op's result, and whether it is to be conjugated."""
    conj = value_of(z).is_conj()
    constant = constant_pairs(z)
    if constant is not None and not conj:
        return emit(reader, aten.lift_fresh_copy.default, emit_constant(reader, constant)), False
    if conj:
        z = emit(reader, aten._conj.default, z)
    # Inductor orders a write after the reads of its target, but not after those of a view that a
    # native kernel made. So an input that is written to is read through a copy it cannot remove.
    if is_overwritten(z) or _may_be_conjugated(base_node(z)):
        return emit(reader, COPY_PAIRS, z), conj
    # Guards fix the conjugate bit of an input, but nothing fixes that of a gradient.
    if is_incoming_gradient(base_node(z)):
        z = emit(reader, aten.resolve_conj.default, z)
    return emit(reader, aten.view_as_real.default, z), conj
