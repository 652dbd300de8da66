"""What Inductor does with graphs that pack complex values."""

from typing import Any

from complex_tensor._compat.patching import INDUCTOR
from complex_tensor._compile.packs import cancel_packs
from complex_tensor._parts.layout import PACK

_MATH_FUNCTIONS = {"atan2", "cos", "cosh", "erf", "exp", "log", "log1p", "sin", "sinh", "tanh"}
_TESTS = "tests/compiler/test_inductor.py::"


@INDUCTOR.patch(
    "torch._inductor.fx_passes.joint_graph.patterns",
    test="tests/compiler/test_behaviour.py::test_a_chain_packs_only_its_result_and_its_gradients",
)
def _cancel_packs() -> None:
    """A chain of complex ops fuses once the packs between them are gone. A pattern removes them
    without a change to Inductor's configuration, which all graphs share."""
    from torch._inductor.fx_passes.joint_graph import patterns
    from torch._inductor.pattern_matcher import CallFunctionVarArgs, register_graph_pattern

    @register_graph_pattern(CallFunctionVarArgs(PACK), pass_dict=patterns)
    def rewrite_once(match: Any, *args: Any, **kwargs: Any) -> None:
        if not match.output_node().meta.get("complex_tensor_rewritten"):
            cancel_packs(match.graph)
            for node in match.graph.find_nodes(op="call_function", target=PACK):
                node.meta["complex_tensor_rewritten"] = True


@INDUCTOR.patch(
    "torch._inductor.lowering.lowerings",
    test=_TESTS + "test_the_triton_scheduler_makes_one_loop_of_the_chain",
)
def _lower_packs() -> None:
    """The loop that computes both parts should store both. For `torch.stack` Inductor prefers a
    loop over the result, which computes what the parts share twice."""
    from torch._inductor import ir
    from torch._inductor.lowering import clone, register_lowering
    from torch._inductor.virtualized import V

    @register_lowering(PACK, type_promotion_kind=None)
    def stack(tensors: list[Any], dim: int) -> Any:
        first = tensors[0]
        device, dtype, shape = first.get_device(), first.get_dtype(), first.get_size()
        stacked_shape = [*shape[:dim], len(tensors), *shape[dim:]]
        strides = list(ir.FlexibleLayout.contiguous_strides(stacked_shape))
        layout = ir.FixedLayout(device, dtype, stacked_shape, list(strides))
        kernel: Any = ir.ConcatKernel(name=None, layout=layout, inputs=[])
        storage = ir.StorageBox(kernel)
        step = strides.pop(dim)
        for index, tensor in enumerate(tensors):
            place = ir.FixedLayout(device, dtype, list(shape), strides, index * step)
            target = ir.ReinterpretView(data=storage, layout=place)
            kernel.inputs.append(ir.ConcatKernel.realize_into(clone(tensor), target))
        kernel.name = V.graph.register_buffer(kernel)
        kernel.inputs = ir.ConcatKernel.unwrap_storage(kernel.inputs)
        V.graph.register_operation(kernel)
        return ir.TensorBox(storage)


@INDUCTOR.patch(
    "torch._inductor.codegen.cpp.TilingSelect.select_tiling",
    test=_TESTS + "test_pairs_get_vector_code_on_the_cpu_and_other_graphs_do_not",
)
def _vectorise_costly_loops() -> None:
    """Inductor gives up the CPU's vector instructions where one access in eight is strided, as
    those of pairs are, and counts a sine as it does a sum."""
    from torch._inductor import config
    from torch._inductor.codegen.cpp import TilingSelect
    from torch._inductor.codegen.cpp_utils import _get_loop_body
    from torch._inductor.virtualized import V

    by_heuristics = TilingSelect.select_tiling

    def select_tiling(self: Any, functions: Any, *args: Any, **kwargs: Any) -> Any:
        graph: Any = V.graph.module.graph
        insists = graph.find_nodes(op="call_function", target=PACK) and any(
            not _MATH_FUNCTIONS.isdisjoint(body.op_counts) for body in _get_loop_body(functions)
        )
        with config.patch({"cpp.enable_tiling_heuristics": False} if insists else {}):
            return by_heuristics(self, functions, *args, **kwargs)

    TilingSelect.select_tiling = select_tiling  # type: ignore[method-assign, assignment]
