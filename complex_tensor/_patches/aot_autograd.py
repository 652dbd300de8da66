"""How AOTAutograd passes a ComplexTensor into and out of a compiled graph."""

import importlib.util
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import allow_writes, in_transform
from complex_tensor._compat.dispatch import as_rule, intercept, never_compile, tree_leaves
from complex_tensor._compat.patching import TRACING
from complex_tensor._compat.tracing import is_functionalised
from complex_tensor._compile.caching import stable_hash
from complex_tensor._compile.results import Place, returned_place, view_like
from complex_tensor._compile.strides import may_overlap_itself
from complex_tensor._compile.tangents import coerce_tangent
from complex_tensor._core.tensor import ComplexTensor, wrap

_AOT = "torch._functorch._aot_autograd."
_BEHAVIOUR = "tests/compiler/test_behaviour.py::"
_INDUCTOR = "tests/compiler/test_inductor.py::"


@TRACING.patch(
    "torch.Tensor.__coerce_same_metadata_as_tangent__",
    test="tests/compiler/test_subclass.py::test_values_and_gradients_with_any_kind_of_gradient",
)
def _accept_native_gradients() -> None:
    """A compiled backward pass would refuse a native gradient for a `ComplexTensor`."""
    Tensor.__coerce_same_metadata_as_tangent__ = coerce_tangent  # type: ignore[attr-defined]


@TRACING.patch(
    _AOT + "autograd_cache.AOTAutogradCachePickler",
    test=_INDUCTOR + "test_a_second_process_finds_both_passes_in_the_cache",
)
def _hash_inputs() -> None:
    """Where the cache does not ask a subclass for its hash, it would pickle the tensor."""
    from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCachePickler

    pickler: Any = AOTAutogradCachePickler
    if not hasattr(pickler, "reducer_override"):
        pickler.reducer_override = lambda _, x: (
            (str, (stable_hash(x),)) if isinstance(x, ComplexTensor) else NotImplemented
        )


@TRACING.patch(
    _AOT + "runtime_wrappers.gen_alias_from_base",
    test=_BEHAVIOUR + "test_outputs_alias_as_in_eager_code",
)
def _rebuild_views() -> None:
    """Outputs that are views are taken anew from their bases, for a subclass by strides alone."""
    from torch._functorch._aot_autograd import runtime_wrappers

    plain = runtime_wrappers.gen_alias_from_base

    def alias(
        base: Tensor, traced: Tensor, requires_grad: bool, place: Any = None, **kwargs: Any
    ) -> Any:
        if type(place) is not Place:
            if not isinstance(base, ComplexTensor) and not isinstance(traced, ComplexTensor):
                return plain(base, traced, requires_grad, place, **kwargs)
            place = returned_place(base, traced)
        view = view_like(base, traced, place)
        if view.requires_grad == requires_grad:
            return view
        return view.requires_grad_() if requires_grad else view.detach()

    runtime_wrappers.gen_alias_from_base = alias  # type: ignore[assignment]


def _part(index: int, proceed: Callable[..., Tensor], z: Tensor) -> Tensor:
    """``z.real`` or ``z.imag``.

    With a subclass about, AOTAutograd returns two views of one intermediate, as in
    ``z.real, z.imag``, only if they come from an op with several results.
    """
    traced = isinstance(z, ComplexTensor) and is_functionalised(z._parts)
    if not traced or not z.requires_grad or z.is_conj() or in_transform():
        return proceed(z)
    pairs = torch.view_as_real(z)
    part = pairs.unbind(-1)[index]
    allow_writes(part, pairs)
    return part


TRACING.defer(lambda: intercept(torch.ops.aten.real.default)(partial(_part, 0)))
TRACING.defer(lambda: intercept(torch.ops.aten.imag.default)(partial(_part, 1)))


@TRACING.patch(
    _AOT + "runtime_wrappers._AnalyzeCustomOpInputOutputMode",
    test=_BEHAVIOUR + "test_a_library_call_is_right_the_first_time",
)
def _honour_conjugation_on_first_calls() -> None:
    """A graph's first call runs under this mode, where native kernels ignore their own lazy
    conjugates, so that `pinv` is wrong."""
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


@TRACING.patch(
    _AOT + "runtime_wrappers.runtime_unwrap_tensor_subclasses",
    test=_BEHAVIOUR + "test_a_call_skips_the_general_code_for_subclasses",
)
def _shorten_wrappers() -> None:
    """Where torch generates no code to unwrap and rebuild a subclass, its general loops take
    longer than a large GPU kernel. They still serve symbolic sizes and other subclasses."""
    from torch._functorch._aot_autograd import runtime_wrappers, schemas

    if importlib.util.find_spec(_AOT + "subclass_codegen"):
        return
    creation: Any = schemas.SubclassCreationMeta
    general_unwrap = runtime_wrappers.runtime_unwrap_tensor_subclasses
    general_create = creation.creation_fn
    plain = (Tensor, torch.nn.Parameter, int)

    def unwrap(arguments: Any, **options: Any) -> list[Any]:
        traced, flat = options.get("subclass_metas"), []
        for position, x in enumerate(arguments):
            if type(x) is ComplexTensor and traced is not None:
                meta = traced[position]
                if None not in meta.outer_size and None not in meta.outer_stride:
                    x = x._parts
            if type(x) not in plain:
                return general_unwrap(arguments, **options)
            flat.append(x)
        return flat

    def create(meta: Any, flat: Any, *, is_runtime: bool) -> Tensor:
        if is_runtime and meta.original_subclass_type is ComplexTensor:
            tensor = flat[meta.flat_tensor_start_idx]
            if type(tensor) is Tensor and type(meta.attrs["_parts"]) is not creation:
                return wrap(tensor, *meta.meta)
        return general_create(meta, flat, is_runtime=is_runtime)

    runtime_wrappers.runtime_unwrap_tensor_subclasses = unwrap  # type: ignore[assignment]
    creation.creation_fn = create


@TRACING.patch(
    _AOT + "graph_compile.compute_inner_mutated_inp_indices_from_subclass_meta",
    test=_INDUCTOR + "test_training_through_a_write_to_an_input",
)
def _count_outputs() -> None:
    """For a subclass, the count of a graph's outputs lacks the new values of written inputs, and
    has bases of views that are not returned. Saved tensors then get the strides of others."""
    from torch._functorch._aot_autograd import graph_compile

    find_written = graph_compile.compute_inner_mutated_inp_indices_from_subclass_meta

    def find_and_count(outer: Any, inner: Any) -> list[int]:
        written = find_written(outer, inner)
        border = (*outer.subclass_inp_meta, *outer.subclass_fw_graph_out_meta)
        if any(isinstance(getattr(x, "original_subclass", None), ComplexTensor) for x in border):
            missed = len(written) - inner.num_mutated_inp_runtime_indices
            inner.num_mutated_inp_runtime_indices += missed
            inner.num_forward_returns += missed - inner.num_intermediate_bases
            inner.num_forward += missed - inner.num_intermediate_bases
            inner.num_intermediate_bases = 0
        return written

    graph_compile.compute_inner_mutated_inp_indices_from_subclass_meta = find_and_count  # type: ignore[assignment]


@TRACING.patch(
    _AOT + "runtime_wrappers.AOTDispatchSubclassWrapper.post_compile",
    test="tests/compiler/test_writes.py::test_a_native_view_of_an_input_crosses_a_graph_break",
)
def _hide_parts_from_native_results() -> None:
    """A native view of a `ComplexTensor` input would have the parts for its base, and Dynamo could
    not take it as the input of another graph."""
    from torch._functorch._aot_autograd.runtime_wrappers import AOTDispatchSubclassWrapper

    plain = AOTDispatchSubclassWrapper.post_compile

    def without_base(x: Any) -> Any:
        return x.detach() if type(x) is Tensor and x.is_complex() and x._is_view() else x

    def post_compile(self: Any, *args: Any, runtime_metadata: Any, **kwargs: Any) -> Any:
        compiled = plain(self, *args, runtime_metadata=runtime_metadata, **kwargs)
        # Torch replaces the traced tensor by its type at some point, which depends on the caller.
        if not any(
            getattr(x, "original_subclass_type", None) is ComplexTensor
            or isinstance(getattr(x, "original_subclass", None), ComplexTensor)
            for x in runtime_metadata.subclass_inp_meta
        ):
            return compiled

        @wraps(compiled)  # the cache reads its attributes
        def run(inputs: list[Any]) -> list[Any]:
            return list(map(without_base, compiled(inputs)))

        return run

    AOTDispatchSubclassWrapper.post_compile = post_compile  # type: ignore[method-assign, assignment]


@TRACING.patch(
    _AOT + "schemas.MemoryFormatMeta.from_tensor",
    test="tests/compiler/test_writes.py::test_a_result_may_overlap_itself",
)
def _keep_gradients_from_overlapping() -> None:
    """A result's gradient is copied to the strides of that result. If those overlap, as after
    `unfold`, the copy loses values. That holds for real results too, such as `z.real.unfold`."""
    from torch._functorch._aot_autograd.schemas import MemoryFormatMeta

    plain = MemoryFormatMeta.from_tensor

    def from_tensor(t: Tensor, *args: Any, **kwargs: Any) -> Any:
        meta = plain(t, *args, **kwargs)
        if meta is not None and meta.stride is not None and may_overlap_itself(t):
            return MemoryFormatMeta(memory_format=torch.contiguous_format)
        return meta

    MemoryFormatMeta.from_tensor = staticmethod(from_tensor)  # type: ignore[method-assign]
