"""Export as a graph of standard real aten ops."""

import copy
import functools
import inspect
import warnings
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.fx import Graph

from complex_tensor._compat.dispatch import tree_leaves, tree_map
from complex_tensor._compat.patching import TRACING
from complex_tensor._compat.tracing import still_exporting, substituted_state
from complex_tensor._compile.lowering import lower
from complex_tensor._compile.portable import PORTABLE
from complex_tensor._compile.rewrites import rewrite_graph
from complex_tensor._core.operands import is_complex
from complex_tensor._core.tensor import ComplexTensor, wrap
from complex_tensor._rules.fallback import FallbackWarning

aten = torch.ops.aten


def export(
    module: nn.Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
) -> ExportedProgram:
    """``torch.export.export`` with no complex dtype in the graph, for tensors of either kind.

    Each complex input, output, parameter and buffer becomes a real tensor with a last dim of two,
    as from ``torch.view_as_real``. Ops that stay complex, such as ``svd``, are named in a
    ``FallbackWarning``.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be an nn.Module, not {type(module).__name__}")
    if not isinstance(args, tuple):
        raise TypeError(f"args must be a tuple, not {type(args).__name__}")
    inputs = (args, kwargs or {})
    examples = tree_map(lambda x: _example_pairs(x) if is_complex(x) else x, inputs)
    real_module = _on_pairs(module, tree_leaves(inputs))
    by_name = _by_parameter(module, args, kwargs or {}, dynamic_shapes)
    TRACING.require()
    traced = torch.export.export(real_module, *examples, dynamic_shapes=by_name)
    functional: Any = traced.run_decompositions(dict(PORTABLE)).module()
    with still_exporting():
        # Export keeps composite ops, and the first pass turns some of them into native ones.
        lower(functional.graph, PORTABLE)
        rewrite_graph(functional.graph, PORTABLE, exporting=True)
        native = lower(functional.graph, PORTABLE)
    _negate_eagerly(functional.graph)
    functional.recompile()
    if native:
        listed = "; ".join(f"{op} ({reason})" for op, reason in dict.fromkeys(native))
        warnings.warn(f"these exported ops stay complex: {listed}", FallbackWarning, stacklevel=2)
    _drop_complex_constants(functional)
    flat = by_name and _by_argument(module, functional, len(args), by_name)
    return torch.export.export(functional, *examples, dynamic_shapes=flat)


def _by_parameter(module: nn.Module, args: Any, kwargs: Any, shapes: Any) -> Any:
    """Any form of ``dynamic_shapes`` as a dict for the pairs, by the parameters of ``forward``."""
    if hasattr(shapes, "dynamic_shapes"):  # a ShapesCollection or AdditionalInputs
        shapes = shapes.dynamic_shapes(module, args, kwargs)
    bound = inspect.signature(module.forward).bind(*args, **kwargs).arguments
    if isinstance(shapes, list | tuple) and len(shapes) == len(bound):
        shapes = dict(zip(bound, shapes, strict=True))
    return _with_pair_dims(dict(bound), shapes)


def _with_pair_dims(value: Any, shapes: Any) -> Any:
    """``shapes`` with a fixed last dim for each complex tensor. Torch reports any mismatch."""
    if isinstance(value, dict) and isinstance(shapes, dict):
        return {key: _with_pair_dims(value.get(key), each) for key, each in shapes.items()}
    if type(shapes) not in (list, tuple):
        return shapes
    if is_complex(value) and len(shapes) == value.dim():
        return [*shapes, None]
    if isinstance(value, list | tuple) and len(value) == len(shapes):
        return type(shapes)(map(_with_pair_dims, value, shapes))
    return shapes


def _by_argument(module: nn.Module, graph: nn.Module, count: int, shapes: Any) -> dict[str, Any]:
    """The same for an exported ``graph``, which has a parameter for each argument of the call."""
    spread: list[tuple[str, Any]] = []
    for name, parameter in inspect.signature(module.forward).parameters.items():
        if name in shapes and parameter.kind is parameter.VAR_POSITIONAL:
            spread += [(name, each) for each in shapes[name]]
        elif name in shapes:
            is_named = parameter.kind is parameter.VAR_KEYWORD
            spread += shapes[name].items() if is_named else [(name, shapes[name])]
    positional = list(inspect.signature(graph.forward).parameters)[:count]
    return dict(zip(positional, (each for _, each in spread), strict=False)) | dict(spread[count:])


def _pairs(z: Any) -> Any:
    return torch.view_as_real(z.resolve_conj()) if is_complex(z) else z


def _example_pairs(z: Tensor) -> Tensor:
    return _pairs(z.detach()).clone(memory_format=torch.contiguous_format)


def _complex_like(pairs: Tensor, original: Any) -> Any:
    """The complex tensor that ``pairs`` stands for, of the kind that ``original`` was."""
    if not is_complex(original):
        return pairs
    if not isinstance(original, ComplexTensor):
        return torch.view_as_complex(pairs)
    # Interleaved even for a planar original, since only a view passes writes on.
    return wrap(pairs.movedim(-1, 0), planar=False)


def _on_pairs(module: nn.Module, inputs: list[Any]) -> nn.Module:
    """A copy of ``module`` that holds, takes and returns pairs, and shares its real tensors."""
    state = dict(chain(module.named_parameters(), module.named_buffers()))
    originals = {name: x for name, x in state.items() if x.is_complex()}
    replacements: dict[int, Any] = {id(x): x for x in state.values()}
    for z in originals.values():
        pairs = _example_pairs(z)
        is_parameter = isinstance(z, nn.Parameter)
        replacements[id(z)] = nn.Parameter(pairs, z.requires_grad) if is_parameter else pairs
    result = copy.deepcopy(module, replacements)
    complex_forward = result.forward

    @functools.wraps(complex_forward)
    def forward(*args: Any, **kwargs: Any) -> Any:
        kinds = iter(inputs)
        args, kwargs = tree_map(lambda x: _complex_like(x, next(kinds)), (args, kwargs))
        held = dict(chain(result.named_parameters(), result.named_buffers()))
        views = {name: _complex_like(held[name], z) for name, z in originals.items()}
        final = dict(views)
        with substituted_state(result, final, tie_weights=True):
            outputs = complex_forward(*args, **kwargs)
        for name, view in views.items():
            if final[name] is not view:  # `forward` assigned a new tensor to the buffer
                setattr(*_owner(result, name), _pairs(final[name]))
        return tree_map(_pairs, outputs)

    result.forward = forward
    return result


def _negate_eagerly(graph: Graph) -> None:
    """Other runtimes know no lazy negation, and in a functional graph a copy is as good."""
    for node in graph.find_nodes(op="call_function", target=aten._neg_view.default):
        node.target = aten.neg.default


def _drop_complex_constants(module: Any) -> None:
    """Export keeps every buffer, also those whose pairs the graph now reads."""
    used = {node.target for node in module.graph.find_nodes(op="get_attr")}
    for name, buffer in list(module.named_buffers()):
        if buffer.is_complex() and name not in used:
            delattr(*_owner(module, name))


def _owner(module: nn.Module, name: str) -> tuple[nn.Module, str]:
    path, _, attribute = name.rpartition(".")
    return module.get_submodule(path), attribute
