"""What became of each complex op in one call, and the fix for those that are slow."""

import inspect
import re
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, GraphModule, Node

from complex_tensor._adoption.native_ops import FROM_REAL, NativeOps, only_moves_memory
from complex_tensor._compat.autograd import in_compiled_backward
from complex_tensor._compat.dispatch import (
    OpOverload,
    as_rule,
    composite_kernel,
    is_composite,
    never_compile,
    overloads_of,
    tensors_in,
    tree_leaves,
)
from complex_tensor._compat.eager import OpInterceptor
from complex_tensor._compat.graphs import Decompositions, calls_behind, example_of
from complex_tensor._compat.inductor import BACKEND_NAME, compile_with_backend
from complex_tensor._compat.modes import current_mode
from complex_tensor._compile.lowering import LIBRARY, NativeOp, lower_for_running, native_nodes
from complex_tensor._compile.rewrites import tracing_for_rewrites
from complex_tensor._core.operands import is_complex
from complex_tensor._core.rule_table import rule_table
from complex_tensor._core.tensor import ComplexTensor, is_planar
from complex_tensor._fused.contract import FusedOp
from complex_tensor._kernels.paths import record_paths

aten = torch.ops.aten


class Fate(Enum):
    """A heading of the report, and its advice."""

    FUSED = "fused into generated code", ""
    KERNEL = "on real kernels", ""
    LIBRARY = "in torch's FFT or linear algebra library", ""
    FALLBACK = (
        "fell back to a native complex op",
        "Add a rule with complex_tensor.register_complex, or compute it with other ops.",
    )
    COPIED = (
        "copied between layouts for a library call",
        "Use the interleaved layout: ComplexTensor.from_interleaved(z), in float32 or float64.",
    )
    NATIVE = (
        "ran natively, outside any compiled graph",
        "Remove the graph break, or pass ComplexTensors, or call it under ComplexTensorMode().",
    )
    BREAK = "graph breaks", "Move that code out of the function; fullgraph=True gives details."


class Finding(NamedTuple):
    fate: Fate
    name: str
    reason: str = ""
    place: str = ""


class Record:
    def __init__(self) -> None:
        self.findings: Counter[Finding] = Counter()
        self.native_ops: list[NativeOp] = []
        self.in_graph = False
        self.in_mode = current_mode() is not None
        self.last_call: FrameType | None = None


_record: ContextVar[Record] = ContextVar("record")
_LIBRARIES = tuple(str(Path(path).parent) for path in (torch.__file__, Path(__file__).parent))
_GENERATED = ("<frozen", "<look-up of a record>")
_KERNELS = re.compile(r"complex_tensor\.(?!pack|copy_pairs)|aten\.(\w*mm|conv\w*|_scaled_dot\w*)\.")
_WRAPS = re.compile(r"detach|_(un)?wrap_for_grad|_(add|remove)_batch_dim")
_WRITES = re.compile(r"setitem|i(add|sub|mul|truediv|pow|matmul)|(?!detach|requires_grad)\w*[^_]_")


@contextmanager
def recording() -> Iterator[Record]:
    token = _record.set(Record())
    try:
        yield _record.get()
    finally:
        _record.reset(token)


def _place(frames: list[tuple[str, Any]]) -> str:
    """The innermost of these files and lines that is the user's."""
    own = [(path, line) for path, line in frames if not path.startswith((*_LIBRARIES, *_GENERATED))]
    return f"{Path(own[-1][0]).name}:{own[-1][1]}" if own else ""


def _traced_place(node: Node) -> str:
    return _place(re.findall(r'File "(.*)", line (\d+)', node.stack_trace or ""))


@dataclass(frozen=True)
class RecordingBackend:
    """Lowers as ``complex_tensor.compile`` does, and runs the result op by op.

    Dynamo reuses its graphs for an equal backend, so each reports what it holds whenever it runs.
    """

    rules: str

    __name__ = BACKEND_NAME

    def __call__(self, module: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        nodes = filter(_computes, _inlined(module))
        calls = {_call_of(node): _call_name(node) for node in nodes if calls_behind(node)}
        found: list[Finding] = []
        native: list[NativeOp] = []
        ending = getattr(module, "compile_subgraph_reason", None)
        if ending is not None and ending.graph_break:
            place = _place([(each.filename, each.lineno) for each in ending.user_stack])
            found.append(Finding(Fate.BREAK, ending.reason.strip().splitlines()[0], place=place))

        def lower(graph: Graph, decompositions: Decompositions) -> None:
            native.extend(lower_for_running(graph, decompositions))
            for node, reason in native_nodes(graph).items():
                if reason == LIBRARY:
                    found.append(Finding(Fate.LIBRARY, str(node.target)))
                else:
                    found.append(
                        Finding(Fate.FALLBACK, str(node.target), reason, _traced_place(node))
                    )
                calls.pop(_call_of(node), None)
            for node in graph.nodes:
                if _KERNELS.match(str(node.target)) and _call_of(node) in calls:
                    found.append(Finding(Fate.KERNEL, calls.pop(_call_of(node))))

        with tracing_for_rewrites(module):
            compiled = compile_with_backend(module, inputs, "eager", {}, lower)
        found.extend(Finding(Fate.FUSED, name) for name in calls.values())

        def run(*args: Any) -> Any:
            record = _record.get()
            record.findings.update(found)
            record.native_ops += native
            try:
                record.in_graph = True
                return compiled(*args)
            finally:
                record.in_graph = False

        return run


def _inlined(module: GraphModule) -> Iterator[Node]:
    """The nodes of Dynamo's graph, with those of a checkpointed function in place of its call."""
    for node in module.graph.nodes:
        if _call_name(node) == "tag_activation_checkpoint":
            yield from _inlined(getattr(module, node.args[0].target))
        else:
            yield node


def _call_of(node: Node) -> tuple[str, ...]:
    return tuple(calls_behind(node))


def _computes(node: Node) -> bool:
    results, operands = tensors_in(example_of(node)), tensors_in(example_of(node.all_input_nodes))
    if not (node.op.startswith("call") and any(map(is_complex, (*results, *operands)))):
        return False
    name = _call_name(node)
    if _WRITES.fullmatch(name):
        return not (hasattr(aten, name) and any(map(_is_view, overloads_of(getattr(aten, name)))))
    # A result may be a view of a tensor that the call itself made.
    bases = set(map(_base_id, operands))
    return not _WRAPS.fullmatch(name) and any(_base_id(x) not in bases for x in results)


def _base_id(x: torch.Tensor) -> int:
    return id(x if x._base is None else x._base)


def _is_view(op: OpOverload) -> bool:
    return op.is_view or op is aten._unsafe_view.default or torch.Tag.inplace_view in op.tags


def _call_name(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


class EagerOps(OpInterceptor):
    """Records the complex ops that run outside compiled graphs."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @never_compile
    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        record, kwargs = _record.get(None), kwargs or {}
        is_left_out = not isinstance(op, OpOverload) or _is_view(op) or in_compiled_backward()
        if record is None or record.in_graph or is_left_out:
            return as_rule(op)(*args, **kwargs)
        if is_composite(op) and op not in rule_table():  # which arrives whole in inference mode
            with self:
                return composite_kernel(op)(*args, **kwargs)
        with record_paths() as paths:
            result = as_rule(op)(*args, **kwargs)
        if values := [x for x in tree_leaves((args, kwargs, result)) if is_complex(x)]:
            finding = _eager_finding(op, values, paths)
            # The mode leaves it to torch to make and to copy native tensors.
            only_makes = only_moves_memory(op) or not tensors_in(args, kwargs)
            if not (record.in_mode and only_makes and finding.fate is not Fate.KERNEL):
                record.findings[finding] += 1
        elif (call := _call_on_parts()) is not None and call is not record.last_call:
            record.last_call = call
            if _is_complex_call(call):
                record.findings[Finding(Fate.KERNEL, _name_of(call))] += 1
        return result


def _call_on_parts() -> FrameType | None:
    """The outermost running call of which a dispatch mode sees only the real ops."""
    codes = (FusedOp.__call__.__code__, NativeOps.__torch_dispatch__.__code__)
    calls = [
        each for each, _ in traceback.walk_stack(inspect.currentframe()) if each.f_code in codes
    ]
    return calls[-1] if calls else None


def _is_complex_call(call: FrameType) -> bool:
    """The mode also sees the real ops of a composite such as ``F.normalize``."""
    given = call.f_locals
    if not isinstance(given["self"], NativeOps) or given["op"] in FROM_REAL:
        return True
    return any(is_complex(x) or isinstance(x, complex) for x in tree_leaves(given["args"]))


def _name_of(call: FrameType) -> str:
    owner = call.f_locals["self"]
    if isinstance(owner, NativeOps):
        return str(call.f_locals["op"])
    kind = re.sub(r"\B(?=[A-Z])", "_", type(owner).__name__).lower()
    return str(getattr(owner, "function", kind))


def _eager_finding(op: OpOverload, values: list[Any], paths: set[str]) -> Finding:
    ours = [z for z in values if isinstance(z, ComplexTensor)]
    if ours and "native" not in paths:
        return Finding(Fate.KERNEL, str(op))
    place = _place([(each.filename, each.lineno) for each in traceback.extract_stack()])
    rule, call = rule_table().get(op), _call_on_parts()
    in_mode = call is not None and isinstance(call.f_locals["self"], NativeOps)
    if not (ours or (in_mode and (rule is None or rule.family == "library"))):
        return Finding(Fate.NATIVE, str(op), place=place)
    if rule is None:
        return Finding(Fate.FALLBACK, str(op), "it has no rule", place)
    if any(is_planar(z) or z.part_dtype.itemsize < 4 for z in ours):
        return Finding(Fate.COPIED, str(op), place=place)
    return Finding(Fate.LIBRARY, str(op))
