"""What Inductor does with graphs that pack complex values."""

from typing import Any

from complex_tensor._compat.patching import INDUCTOR
from complex_tensor._compile.packs import cancel_packs
from complex_tensor._parts.layout import PACK

_MATH_FUNCTIONS = {"atan2", "cos", "cosh", "erf", "exp", "log", "log1p", "sin", "sinh", "tanh"}
_LONGEST_UNLOOPED_SUM, _LONG_FORMULA = 64, 30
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
    from torch._inductor.lowering import register_lowering
    from torch._inductor.virtualized import V

    @register_lowering(PACK, type_promotion_kind=None)
    def stack(tensors: list[Any], dim: int) -> Any:
        first = tensors[0]
        device, dtype, shape = first.get_device(), first.get_dtype(), first.get_size()
        loaders = [tensor.make_loader() for tensor in tensors]

        def entry(index: int) -> Any:
            # Each loop reads what both need, since the scheduler fuses loops with common reads.
            return ir.Pointwise.create(
                device=device,
                dtype=dtype,
                inner_fn=lambda at: [load(at) for load in loaders][index],
                ranges=list(shape),
            )

        stacked_shape: Any = [*shape[:dim], len(tensors), *shape[dim:]]
        strides: Any = list(ir.FlexibleLayout.contiguous_strides(stacked_shape))
        layout = ir.FixedLayout(device, dtype, stacked_shape, list(strides))
        kernel: Any = ir.ConcatKernel(name=None, layout=layout, inputs=[])
        storage = ir.StorageBox(kernel)
        step = strides.pop(dim)
        for index in range(len(tensors)):
            place = ir.FixedLayout(device, dtype, list(shape), strides, index * step)
            target = ir.ReinterpretView(data=storage, layout=place)
            kernel.inputs.append(ir.ConcatKernel.realize_into(entry(index), target))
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

    by_heuristics = TilingSelect.select_tiling

    def select_tiling(self: Any, functions: Any, *args: Any, **kwargs: Any) -> Any:
        insists = _has_packs() and any(
            not _MATH_FUNCTIONS.isdisjoint(body.op_counts) for body in _get_loop_body(functions)
        )
        with config.patch({"cpp.enable_tiling_heuristics": False} if insists else {}):
            return by_heuristics(self, functions, *args, **kwargs)

    TilingSelect.select_tiling = select_tiling  # type: ignore[method-assign, assignment]


@INDUCTOR.patch(
    "torch._inductor.scheduler.Scheduler.score_fusion_memory",
    test=_TESTS + "test_the_triton_scheduler_reads_both_halves_of_a_pair_in_one_loop",
)
def _fuse_readers_of_pairs() -> None:
    """Inductor sees no gain in fusing a loop over real parts with one over imaginary parts, though
    each of them moves all the memory of both."""
    from torch._inductor.dependencies import MemoryDep
    from torch._inductor.scheduler import Scheduler

    by_equal_accesses = Scheduler.score_fusion_memory

    def score(self: Any, first: Any, second: Any, *args: Any, **options: Any) -> Any:
        result: Any = by_equal_accesses(self, first, second, *args, **options)
        if args or options.get("count_bytes") is False or not _has_packs():
            return result
        shared = sum(
            self.dep_size_hint(x)
            for x in first.read_writes.reads
            for y in second.read_writes.reads
            if x.name == y.name and type(x) is type(y) is MemoryDep
            if x.size == y.size and x.index - y.index in (1, -1)
        )
        return (result[0] + shared, *result[1:]) if isinstance(result, tuple) else result + shared

    Scheduler.score_fusion_memory = score  # type: ignore[method-assign, assignment]


@INDUCTOR.patch(
    "torch._inductor.scheduler.Scheduler.can_fuse",
    test=_TESTS + "test_the_triton_scheduler_keeps_a_long_formula_out_of_a_long_sum",
)
def _keep_formulas_out_of_long_sums() -> None:
    """Triton 3.6 can crash on a sum's loop that uses a long formula which is also stored before
    it. That formula is computed once a row, so a kernel of its own costs little."""
    from torch._inductor.scheduler import Scheduler
    from torch._inductor.virtualized import V

    plain = Scheduler.can_fuse

    def is_prologue(first: Any, second: Any) -> bool:
        if first.is_reduction() or not second.is_reduction() or first.is_template():
            return False
        if isinstance(second.group[1][0], tuple):  # C++ loops, which have lists of sizes
            return False
        rows, length = second.group[1]
        is_long = V.graph.sizevars.statically_known_gt(length, _LONGEST_UNLOOPED_SUM)
        if not is_long or first.group[1][0] != rows:
            return False
        ops = sum(sum(each._body.op_counts.values()) for each in first.get_nodes())
        return ops > _LONG_FORMULA and bool(first.get_operation_names() & second.ancestors)

    def can_fuse(self: Any, first: Any, second: Any, *args: Any, **options: Any) -> bool:
        fuses = plain(self, first, second, *args, **options)
        return fuses and not (_has_packs() and is_prologue(first, second))

    Scheduler.can_fuse = can_fuse  # type: ignore[method-assign, assignment]


def _has_packs() -> bool:
    from torch._inductor.virtualized import V

    graph: Any = V.graph.module.graph
    return bool(graph.find_nodes(op="call_function", target=PACK))


@INDUCTOR.patch(
    "torch._inductor.tiling_utils.find_coalesced_var",
    test=_TESTS + "test_the_triton_scheduler_tiles_a_transpose_of_pairs",
)
def _tile_loops_over_pairs() -> None:
    """Inductor tiles a loop whose operands lie in different orders only if their steps are 1. The
    step between pairs is 2, and without tiles such a loop is ten times slower."""
    from torch._inductor import tiling_utils

    with_step_one = tiling_utils.find_coalesced_var

    def find(index: Any, ranges: Any) -> Any:
        found = with_step_one(index, ranges)
        if found is None and _has_packs():
            return next((each for each in ranges if index.coeff(each) == 2), None)
        return found

    tiling_utils.find_coalesced_var = find  # type: ignore[assignment]
