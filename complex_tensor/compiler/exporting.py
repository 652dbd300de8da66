"""Export as a graph of standard real aten ops."""

import copy
import functools
import warnings
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.fx import Graph

from complex_tensor._compat.dispatch import tree_leaves, tree_map
from complex_tensor._compat.tracing import prepare_tracing, substituted_state
from complex_tensor._compile.lowering import lower
from complex_tensor._compile.portable import PORTABLE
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
    as from ``torch.view_as_real``. In ``dynamic_shapes``, give the dims of such an input as a dict.
    Ops that stay complex, such as FFTs, are named in a ``FallbackWarning``.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be an nn.Module, not {type(module).__name__}")
    if not isinstance(args, tuple):
        raise TypeError(f"args must be a tuple, not {type(args).__name__}")
    inputs = (args, kwargs or {})
    examples = tree_map(lambda x: _example_pairs(x) if is_complex(x) else x, inputs)
    real_module = _on_pairs(module, tree_leaves(inputs))
    prepare_tracing()
    traced = torch.export.export(real_module, *examples, dynamic_shapes=dynamic_shapes)
    functional: Any = traced.run_decompositions(dict(PORTABLE)).module()
    # Export keeps composite ops, and the first pass turns some of them into native ones.
    lower(functional.graph, PORTABLE)
    native = lower(functional.graph, PORTABLE)
    _negate_eagerly(functional.graph)
    functional.recompile()
    if native:
        listed = "; ".join(f"{op} ({reason})" for op, reason in dict.fromkeys(native))
        warnings.warn(f"these exported ops stay complex: {listed}", FallbackWarning, stacklevel=2)
    _drop_complex_constants(functional)
    return torch.export.export(functional, *examples, dynamic_shapes=dynamic_shapes)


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
