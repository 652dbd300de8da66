"""Teaching Dynamo and AOTAutograd about a subclass. They are imported only by these calls."""

import importlib.util
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import as_rule, never_compile, tree_leaves

View = Callable[[Tensor], Tensor]


def _example(variable: Any) -> Any:
    return variable.as_proxy().node.meta.get("example_value") if variable.is_tensor() else None


def _trace_call(tracer: Any, function: Callable[..., Any], *variables: Any) -> Any:
    from torch._dynamo.variables.builder import wrap_fx_proxy

    proxies = tuple(variable.as_proxy() for variable in variables)
    return wrap_fx_proxy(tracer, tracer.output.create_proxy("call_function", function, proxies, {}))


def trace_view_getter(cls: type[Tensor], name: str, view: View) -> None:
    """Trace ``x.name`` as ``view(x)``. Dynamo would take it for a constant or a new input."""
    from torch._dynamo.variables import TensorVariable

    def getter(variable: Any, tracer: Any) -> Any:
        return _trace_call(tracer, view, variable) if isinstance(_example(variable), cls) else None

    setattr(TensorVariable, f"method_attr_{name}", getter)


def trace_view_setters(
    views: Mapping[str, View], applies: Callable[[Any, str, str | None], bool]
) -> None:
    """Trace ``x.name = value`` as a write to a view, where ``applies(x, name, backend_name)``.

    Dynamo would break the graph there, or put the write off until after the graph.
    """
    from torch._dynamo.variables import builtin

    owner: Any = getattr(builtin, "SetAttrBuiltinVariable", builtin.BuiltinVariable)
    plain_call = owner.call_function

    def call_function(variable: Any, tracer: Any, args: Any, kwargs: Any) -> Any:
        is_setattr = variable.as_python_constant() is setattr and len(args) == 3
        if is_setattr and args[1].is_python_constant():
            target, name, value = args[0], args[1].as_python_constant(), args[2]
            backend = getattr(tracer.output.compiler_fn, "_compiler_name", None)
            if name in views and applies(_example(target), name, backend):
                part = _trace_call(tracer, views[name], target)
                return part.call_method(
                    tracer, "copy_" if value.is_tensor() else "fill_", [value], {}
                )
        return plain_call(variable, tracer, args, kwargs)

    owner.call_function = call_function


def coerce_plain_tangents(coerce: Callable[..., Tensor | None]) -> None:
    """Let ``coerce(gradient, metadata, type)`` turn a plain gradient into the traced subclass.

    Where it returns None, AOTAutograd raises its usual error.
    """
    torch.Tensor.__coerce_same_metadata_as_tangent__ = coerce  # type: ignore[attr-defined]


def hash_for_caching(cls: type[Tensor], stable_hash: Callable[[Any], str]) -> None:
    """Have AOTAutograd's cache know an input of ``cls`` by its ``stable_hash``."""
    from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCachePickler

    cls._stable_hash_for_caching = stable_hash  # type: ignore[attr-defined]
    pickler: Any = AOTAutogradCachePickler
    if not hasattr(pickler, "reducer_override"):  # torch 2.11 would pickle the tensor
        pickler.reducer_override = lambda _, x: (
            (str, (stable_hash(x),)) if isinstance(x, cls) else NotImplemented
        )


def rebuild_views_with(rebuild: Callable[[Tensor, Tensor], Tensor | None]) -> None:
    """Let ``rebuild(base, traced_view)`` make the outputs that are views, unless it returns None.

    AOTAutograd takes them anew from their bases, so that autograd knows of them. For a subclass it
    goes by strides alone.
    """
    from torch._functorch._aot_autograd import runtime_wrappers

    plain = runtime_wrappers.gen_alias_from_base

    def alias(base: Tensor, traced: Tensor, requires_grad: bool, *args: Any, **kwargs: Any) -> Any:
        view = rebuild(base, traced)
        if view is None:
            return plain(base, traced, requires_grad, *args, **kwargs)
        if view.requires_grad == requires_grad:
            return view
        return view.requires_grad_() if requires_grad else view.detach()

    runtime_wrappers.gen_alias_from_base = alias  # type: ignore[assignment]


def honour_conjugation_on_first_calls() -> None:
    """Keep native complex kernels right in the first call of a compiled graph.

    Torch makes that call under a dispatch mode, where a kernel's own lazy conjugates are ignored.
    ``pinv``, for one, then returns wrong values.
    """
    from torch._functorch._aot_autograd import runtime_wrappers

    mode: Any = getattr(runtime_wrappers, "_AnalyzeCustomOpInputOutputMode", None)
    if mode is None:
        return
    plain = mode.__torch_dispatch__

    @never_compile
    def dispatch(self: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        has_complex = any(isinstance(x, Tensor) and x.is_complex() for x in tree_leaves(args))
        return (as_rule(plain) if has_complex else plain)(self, op, types, args, kwargs)

    mode.__torch_dispatch__ = dispatch


def shorten_subclass_wrappers(cls: type[Tensor], inner: str, wrap: Callable[..., Tensor]) -> None:
    """Unwrap a ``cls`` by reading its one ``inner`` tensor, and rebuild it by ``wrap(it, *meta)``.

    Until torch generated code for this, its general loops took longer than a large GPU kernel.
    They still serve symbolic sizes, fake tensors and other subclasses.
    """
    from torch._functorch._aot_autograd import runtime_wrappers, schemas

    if importlib.util.find_spec("torch._functorch._aot_autograd.subclass_codegen"):
        return
    creation: Any = schemas.SubclassCreationMeta
    general_unwrap, general_create = (
        runtime_wrappers.runtime_unwrap_tensor_subclasses,
        creation.creation_fn,
    )
    plain = (Tensor, torch.nn.Parameter, int)

    def unwrap(arguments: Any, **options: Any) -> list[Any]:
        traced, flat = options.get("subclass_metas"), []
        for position, x in enumerate(arguments):
            if type(x) is cls and traced is not None:
                meta = traced[position]
                if None not in meta.outer_size and None not in meta.outer_stride:
                    x = getattr(x, inner)
            if type(x) not in plain:
                return general_unwrap(arguments, **options)
            flat.append(x)
        return flat

    def create(meta: Any, flat: Any, *, is_runtime: bool) -> Tensor:
        if is_runtime and meta.original_subclass_type is cls:
            tensor = flat[meta.flat_tensor_start_idx]
            if type(tensor) is Tensor and type(meta.attrs[inner]) is not creation:
                return wrap(tensor, *meta.meta)
        return general_create(meta, flat, is_runtime=is_runtime)

    runtime_wrappers.runtime_unwrap_tensor_subclasses = unwrap  # type: ignore[assignment]
    creation.creation_fn = create


def count_written_inputs(cls: type[Tensor]) -> None:
    """Correct where a forward graph's own outputs start, if it has an input of ``cls``.

    The new value of a written input that requires grad comes first. AOTAutograd leaves it out of
    its count for a subclass, and then gives each saved tensor the strides of another.
    """
    from torch._functorch._aot_autograd import graph_compile

    find_written = graph_compile.compute_inner_mutated_inp_indices_from_subclass_meta

    def find_and_count(outer: Any, inner: Any) -> list[int]:
        written = find_written(outer, inner)
        inputs = [getattr(meta, "original_subclass", None) for meta in outer.subclass_inp_meta]
        if any(isinstance(x, cls) for x in inputs):
            missed = len(written) - inner.num_mutated_inp_runtime_indices
            inner.num_mutated_inp_runtime_indices += missed
            inner.num_forward_returns += missed
            inner.num_forward += missed
        return written

    graph_compile.compute_inner_mutated_inp_indices_from_subclass_meta = find_and_count  # type: ignore[assignment]
