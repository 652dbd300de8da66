"""Writes to complex tensors inside compiled code, and to those that it saved."""

from functools import wraps
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.patching import TRACING
from complex_tensor._compat.tracing import refuse_graph
from complex_tensor._compile.results import memory_of, with_known_views, with_places
from complex_tensor._compile.strides import is_dense
from complex_tensor._core.conversions import to_native
from complex_tensor._core.operands import is_complex
from complex_tensor._core.tensor import ComplexTensor, parts_or_self

_AOT = "torch._functorch._aot_autograd."
_TESTS = "tests/compiler/test_writes.py::"


def _storage(x: Tensor) -> int:
    return torch._C._storage_address(parts_or_self(x))  # type: ignore[attr-defined]


def _has_storage(x: Any) -> bool:
    return type(x) in (Tensor, torch.nn.Parameter, ComplexTensor) and x.layout == torch.strided


def _save_sources_too(function: Any) -> None:
    """Have ``function`` also save each argument and result whose memory it saves."""
    plain_forward, node = function.forward, function._backward_cls
    all_saved = node.saved_tensors

    def forward(ctx: Any, *args: Any) -> Any:
        results = plain_forward(ctx, *args)
        boundary = [x for x in (*args, *results) if _has_storage(x)]
        if not any(x.is_complex() for x in boundary):
            function.forward = staticmethod(plain_forward)
            return results
        saved = ctx.to_save or ()
        storages, themselves = {_storage(x) for x in saved if _has_storage(x)}, set(map(id, saved))
        sources = [x for x in boundary if id(x) not in themselves and _storage(x) in storages]
        # Under hooks autograd checks nothing, and each saved tensor may cost a copy.
        if sources and torch._C._autograd._top_saved_tensors_default_hooks(True) is None:
            ctx.save_for_backward(*saved, *sources)
            ctx.own_saved_count = len(saved)
            node.saved_tensors = own_saved
        return results

    own_saved = property(
        lambda ctx: all_saved.__get__(ctx)[: getattr(ctx, "own_saved_count", None)]
    )
    function.forward = staticmethod(forward)


@TRACING.patch(
    _AOT + "runtime_wrappers.RuntimeWrapper.post_compile",
    test=_TESTS + "test_a_write_to_a_saved_input_or_result_is_noticed",
)
def _notice_writes_to_saved_tensors() -> None:
    """A compiled graph saves the parts of a complex tensor, which do not count writes to it. With
    the tensor saved as well, the backward pass raises after a write, as in eager mode."""
    from torch._functorch._aot_autograd.runtime_wrappers import RuntimeWrapper

    plain = RuntimeWrapper.post_compile

    def post_compile(self: Any, compiled: Any, *args: Any, **kwargs: Any) -> Any:
        if self.trace_joint:
            _save_sources_too(compiled.__self__)
        return plain(self, compiled, *args, **kwargs)

    RuntimeWrapper.post_compile = post_compile  # type: ignore[method-assign, assignment]


@TRACING.patch(
    _AOT + "graph_capture_wrappers.maybe_to_fresh_input",
    test=_TESTS + "test_a_view_crosses_a_graph_break",
)
def _keep_the_form_of_inputs() -> None:
    """The copy that stands for a written input would lose its conjugate bit, and a native input
    could get a `ComplexTensor` gradient that the graph has no way to return."""
    from torch._functorch._aot_autograd import graph_capture_wrappers

    plain = graph_capture_wrappers.maybe_to_fresh_input

    def fresh(position: int, x: Any, metadata: Any) -> Any:
        if is_complex(x) and x.requires_grad and not hasattr(x, "__tensor_flatten__"):
            x.register_hook(lambda gradient: gradient if gradient is None else to_native(gradient))
        result = plain(position, x, metadata)
        if isinstance(x, ComplexTensor) and x.is_conj() and not result.is_conj():
            return x.conj().clone().conj()
        return result

    graph_capture_wrappers.maybe_to_fresh_input = fresh  # type: ignore[assignment]


def _obstacle(inputs: list[Any], metadata: Any) -> str | None:
    """Why AOTAutograd would refuse this graph for its complex tensors, or get it wrong."""
    from torch.multiprocessing.reductions import StorageWeakRef

    results = [getattr(x, "original_subclass", None) for x in metadata.subclass_fw_graph_out_meta]
    has_ours = any(isinstance(x, ComplexTensor) for x in (*inputs, *results))
    if has_ours and metadata.num_intermediate_bases:
        return "it returns several views of one ComplexTensor that requires grad; clone them"
    tensors = [x for x in inputs if isinstance(x, Tensor) and x.layout == torch.strided]
    views = [x for x in metadata.output_info if x.output_type.name == "alias_of_input"]
    for position, (x, use) in enumerate(zip(inputs, metadata.input_info, strict=True)):
        if not use.mutates_data or x.layout != torch.strided:
            continue
        kinds = {view.raw_type for view in views if view.base_idx == position}
        is_viewed_copy = kinds and ComplexTensor in (type(x), *kinds)
        # Such a view comes from a dense copy, and is taken anew by its strides.
        if is_viewed_copy and not is_dense(parts_or_self(x)):
            return "it writes to a slice of a ComplexTensor, and returns a view of that"
        memory = StorageWeakRef(memory_of(x))
        sharers = [each for each in tensors if StorageWeakRef(memory_of(each)) == memory]
        is_odd = has_ours or any(y.is_conj() or y.is_neg() or y.dtype != x.dtype for y in sharers)
        is_odd = is_odd or (is_complex(x._base) and not x.is_complex())
        if len(sharers) > 1 and is_odd and any(map(is_complex, (*sharers, x._base))):
            return "it writes to a complex input, and has another view of that as an input too"
    return None


@TRACING.patch(
    "torch._functorch.aot_autograd.run_functionalized_fw_and_collect_metadata",
    test=_TESTS + "test_a_view_crosses_a_graph_break",
)
def _leave_shared_memory_to_eager_mode() -> None:
    """Where complex inputs or results share memory, AOTAutograd may miss that, drop a conjugate
    bit or raise. It is shown such results as views, and code that it cannot take runs eagerly."""
    from torch._functorch import aot_autograd

    plain = aot_autograd.run_functionalized_fw_and_collect_metadata

    def collector(function: Any, **options: Any) -> Any:
        borders: list[Any] = []

        @wraps(function)
        def traced(*inputs: Any) -> list[Any]:
            borders[:] = inputs, with_known_views(function(*inputs), inputs)
            return borders[1]

        def collect(*inputs: Any) -> Any:
            metadata = with_places(plain(traced, **options)(*inputs), *borders)
            if obstacle := _obstacle(list(inputs), metadata):
                refuse_graph(obstacle)
            return metadata

        return collect

    aot_autograd.run_functionalized_fw_and_collect_metadata = collector  # type: ignore[assignment]
