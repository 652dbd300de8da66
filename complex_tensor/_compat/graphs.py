"""Editing the graphs of aten ops that AOTAutograd traces."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import is_fake
from torch._subclasses.functional_tensor import dispatch_functionalize
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._python_dispatch import _disable_current_modes

from complex_tensor._compat.dispatch import OpOverload

Decompositions = Mapping[OpOverload, Callable[..., Any]]

# What the partitioner and error messages need to know of where a node came from.
_INHERITED = (
    "ac_graph_id",
    "custom",
    "nn_module_stack",
    "original_aten",
    "partitioner_tag",
    "recompute",
    "seq_nr",
    "source_fn_stack",
    "stack_trace",
    "torch_fn",
)


def value_of(argument: Any) -> Any:
    """``argument`` with each node in it replaced by the fake value that it was traced with."""
    return map_arg(argument, lambda node: node.meta.get("val"))


def example_of(argument: Any) -> Any:
    """``value_of`` for the nodes of Dynamo's graph."""
    return map_arg(argument, lambda node: node.meta.get("example_value"))


def inherit(node: Node, origin: Node) -> None:
    node.meta.update({key: origin.meta[key] for key in _INHERITED if key in origin.meta})


def _fake_mode(node: Node) -> Any:
    return detect_fake_mode(value_of([node, *node.all_input_nodes]))


def _fake_call(origin: Node, op: Any, args: Any, kwargs: Any) -> Any:
    with _fake_mode(origin), enable_python_dispatcher(), torch.no_grad():
        return op(*value_of(args), **value_of(kwargs))


def evaluate_again(node: Node) -> None:
    """Bring the value of ``node`` up to date with the strides of its inputs."""
    node.meta["val"] = _fake_call(node, node.target, node.args, node.kwargs)
    node.meta.pop("tensor_meta", None)


def emit(origin: Node, op: Callable[..., Any], *args: Any, **kwargs: Any) -> Node:
    """A new call of ``op``, just before ``origin``, whose work it does a part of."""
    value = _fake_call(origin, op, args, kwargs)
    with origin.graph.inserting_before(origin):
        node = origin.graph.call_function(op, args, kwargs)
    inherit(node, origin)
    node.meta["val"] = value
    return node


def known_to_be(size: Any, number: Any) -> bool:
    """Whether a size that may be symbolic equals ``number`` in every call of the graph."""
    # Imported late because it loads SymPy.
    from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    # Export's tracer refuses a size that it has not seen computed.
    with disable_proxy_modes_tracing():
        return statically_known_true(size == number)


def usual(size: Any) -> float:
    """A size in the call that is being traced, read without tying the graph to that call."""
    hint = size if isinstance(size, int) else size.node.hint
    return float("inf") if hint is None else hint


def usual_strides(tensor: Tensor) -> list[float]:
    return list(map(usual, tensor.stride()))


def usual_size(tensor: Tensor) -> float:
    return usual(tensor.numel())


def trace_function(
    origin: Node,
    function: Callable[..., Sequence[Any]],
    inputs: Sequence[Node],
    decompositions: Decompositions,
) -> GraphModule:
    """The functional ops of ``function(*inputs)``, for the graph of ``origin``."""
    # Imported late because it loads SymPy.
    from torch.fx.experimental.proxy_tensor import make_fx

    values = [value_of(node) for node in inputs]
    with (
        _fake_mode(origin),
        enable_python_dispatcher(),
        torch.no_grad(),
        torch._C._DisableAutocast(),
    ):
        # The tracer tells its inputs apart by identity.
        values = [x.detach() if isinstance(x, Tensor) else x for x in values]
        functional = dispatch_functionalize(function)
        traced = make_fx(lambda *args: functional(*args), decompositions)(*values)
    traced.graph.eliminate_dead_code()
    return traced


def emit_traced(
    origin: Node,
    function: Callable[..., Sequence[Any]],
    inputs: Sequence[Node],
    decompositions: Decompositions,
) -> list[Any]:
    return emit_graph(origin, trace_function(origin, function, inputs, decompositions), inputs)


def emit_graph(
    origin: Node, traced: GraphModule, inputs: Sequence[Node], is_repeat: bool = False
) -> list[Any]:
    """Put the ops of ``traced`` before ``origin``, and return its results.

    A repeat gets fake values of its own, since passes tell by those which nodes share memory.
    """
    copies = dict(zip(traced.graph.find_nodes(op="placeholder"), inputs, strict=True))
    with origin.graph.inserting_before(origin):
        for node in traced.graph.nodes:
            if node.op == "get_attr":
                copies[node] = emit_constant(origin, getattr(traced, node.target))
            elif node.op == "call_function":
                args, kwargs = map_arg((node.args, node.kwargs), copies.__getitem__)
                copies[node] = origin.graph.call_function(node.target, args, kwargs)
                copies[node].meta.update(
                    {
                        key: x
                        for key, x in node.meta.items()
                        if not (is_repeat and key in _INHERITED)
                    }
                )
                inherit(copies[node], origin)
                if is_repeat:
                    copies[node].meta["val"] = _fake_call(origin, node.target, args, kwargs)
    results: Any = traced.graph.output_node().args[0]
    return list(map_arg(results, copies.__getitem__))


def emit_constant(origin: Node, tensor: Tensor) -> Node:
    module: Any = origin.graph.owning_module
    name = f"_complex_tensor_constant{len(module._buffers)}"
    module.register_buffer(name, tensor)
    with origin.graph.inserting_before(origin):
        node = origin.graph.get_attr(name)
    inherit(node, origin)
    with _disable_current_modes():
        node.meta["val"] = _fake_mode(origin).from_tensor(tensor, static_shapes=True)
    return node


def constant_pairs(node: Node) -> Tensor | None:
    """``view_as_real`` of a complex constant of the graph, or None if ``node`` is not one."""
    if node.op != "get_attr":
        return None
    tensor = getattr(node.graph.owning_module, str(node.target), None)
    if tensor is None or is_fake(tensor):
        return None
    with _disable_current_modes():
        return torch.view_as_real(tensor.detach().resolve_conj()).clone()


def is_constant_zeros(node: Node) -> bool:
    """Whether it is a literal zero that tracing made a tensor of, as for ``x[1:] = 0``."""
    if node.op != "get_attr":
        return False
    tensor = getattr(node.graph.owning_module, str(node.target), None)
    is_literal = all(user.target is torch.ops.aten.lift_fresh_copy.default for user in node.users)
    if not is_literal or type(tensor) is not Tensor or tensor.is_meta:
        return False
    with _disable_current_modes():
        return not tensor.any()


def is_incoming_gradient(node: Node) -> bool:
    return node.op == "placeholder" and "tangents" in str(node.target)


def ask_to_store(node: Node) -> None:
    """Have Inductor write the value of ``node`` to memory."""
    node.meta["inductor_realize_to_strides"] = True


def recorded_arguments(node: Node) -> Sequence[Any]:
    """The fake arguments whose strides Inductor gives the custom op ``node``, if it has any."""
    return node.meta.get("eager_input_vals", [()])[0]


def set_recorded_arguments(node: Node, *args: Any) -> None:
    node.meta["eager_input_vals"] = (args, node.meta["eager_input_vals"][1])


def calls_behind(node: Node) -> list[str]:
    """Names for the calls that Dynamo traced this node from, the innermost last."""
    return [name for name, _ in node.meta.get("source_fn_stack", ())]


def is_in_backward_pass(node: Node) -> bool:
    return node.meta.get("partitioner_tag") in ("is_backward", "must_be_in_backward")


def cache_key_of(tensor: Tensor) -> object:
    """What torch's compile caches note of a plain tensor."""
    from torch._inductor.codecache import extract_tensor_metadata_for_cache_key

    return extract_tensor_metadata_for_cache_key(tensor)


def returns_input_updates(graph: Graph) -> bool:
    """Whether AOTAutograd will write some outputs of ``graph`` to its inputs, after it has run."""
    return "InputMutationAOTOutput" in repr(graph.output_node().meta.get("desc"))
