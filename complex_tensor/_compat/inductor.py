"""Extending Inductor. It is imported only when these are called."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, GraphModule

from complex_tensor._compat.dispatch import OpOverload
from complex_tensor._compat.graphs import Decompositions

Lowering = Callable[[Graph, Decompositions], object]

_MATH_FUNCTIONS = {"atan2", "cos", "cosh", "erf", "exp", "log", "log1p", "sin", "sinh", "tanh"}


def rewrite_graphs_that_call(op: OpOverload, rewrite: Callable[[Graph], None]) -> None:
    """Run ``rewrite`` on each graph with ``op`` in it, before it is cut into forward and backward.

    A pattern does this without a change to Inductor's configuration, which all graphs share.
    """
    from torch._inductor.fx_passes.joint_graph import patterns
    from torch._inductor.pattern_matcher import CallFunctionVarArgs, register_graph_pattern

    @register_graph_pattern(CallFunctionVarArgs(op), pass_dict=patterns)
    def rewrite_once(match: Any, *args: Any, **kwargs: Any) -> None:
        if not match.output_node().meta.get("complex_tensor_rewritten"):
            rewrite(match.graph)
            for node in match.graph.find_nodes(op="call_function", target=op):
                node.meta["complex_tensor_rewritten"] = True


def lower_as_stack(op: OpOverload) -> None:
    """Lower ``op(tensors, dim)`` so that the loop that computes the tensors also stores them all.

    For ``torch.stack`` Inductor prefers a loop over the result, which computes what the tensors
    share once for each of them.
    """
    from torch._inductor import ir
    from torch._inductor.lowering import clone, register_lowering
    from torch._inductor.virtualized import V

    @register_lowering(op, type_promotion_kind=None)
    def stack(tensors: list[Any], dim: int) -> Any:
        device, dtype, shape = (
            tensors[0].get_device(),
            tensors[0].get_dtype(),
            tensors[0].get_size(),
        )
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


def vectorise_costly_loops_beside(op: OpOverload) -> None:
    """In graphs that call ``op``, use the CPU's vector instructions in each loop of math functions.

    Inductor gives them up where one access in eight is strided, as those of pairs are, and counts
    a sine as it does a sum.
    """
    from torch._inductor import config
    from torch._inductor.codegen.cpp import TilingSelect
    from torch._inductor.codegen.cpp_utils import _get_loop_body
    from torch._inductor.virtualized import V

    by_heuristics = TilingSelect.select_tiling

    def select_tiling(self: Any, functions: Any, *args: Any, **kwargs: Any) -> Any:
        graph: Any = V.graph.module.graph
        insists = graph.find_nodes(op="call_function", target=op) and any(
            not _MATH_FUNCTIONS.isdisjoint(body.op_counts) for body in _get_loop_body(functions)
        )
        with config.patch({"cpp.enable_tiling_heuristics": False} if insists else {}):
            return by_heuristics(self, functions, *args, **kwargs)

    TilingSelect.select_tiling = select_tiling  # type: ignore[method-assign, assignment]


class _UnhashedTable(dict[OpOverload, Any]):
    """Decompositions that the cache's key, a pickle, leaves out: its other entries fix them."""

    def __reduce__(self) -> Any:
        return dict, ()


def compile_with_inductor(
    module: GraphModule,
    inputs: list[Any],
    settings: dict[str, Any],
    lower: Lowering,
    keeps_whole: Callable[..., bool],
    version: str | None,
) -> Any:
    """Compile as ``torch.compile(**settings)`` does, with ``lower`` run first on each aten graph.

    Calls for which ``keeps_whole(op, args, kwargs)`` reach it undecomposed. Cached results are
    reused for the same ``version``, and never if that is None.
    """
    from torch._inductor import config
    from torch._inductor.compile_fx import compile_fx
    from torch._inductor.custom_graph_pass import CustomGraphPass
    from torch._inductor.decomposition import select_decomp_table

    patches = inductor_backend(settings).config
    with config.patch(patches):
        table, others = select_decomp_table(), config.joint_custom_pre_pass or []
    users_passes = list(others) if isinstance(others, list | tuple) else [others]

    def unless_kept(op: OpOverload, decompose: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: (
            NotImplemented if keeps_whole(op, args, kwargs) else decompose(*args, **kwargs)
        )

    careful = _UnhashedTable({op: unless_kept(op, each) for op, each in table.items()})

    class LoweringPass(CustomGraphPass):
        def __call__(self, graph: Graph) -> None:
            lower(graph, careful)
            for each in users_passes:
                each(graph)

        def uuid(self) -> Any:
            ids = [getattr(each, "uuid", lambda: None)() for each in users_passes]
            return None if None in (version, *ids) else (version, *ids)

    return compile_fx(
        module,
        inputs,
        config_patches={
            # By default CUDA's math functions would take subnormal numbers for zero.
            "eager_numerics.disable_ftz": True,
            "unsafe_marked_cacheable_functions": {
                **config.unsafe_marked_cacheable_functions,
                "complex_tensor._compile.rewrites.stand_in": version,
            },
            **patches,
            "joint_custom_pre_pass": LoweringPass(),
        },
        decompositions=careful,
    )


def inductor_backend(settings: dict[str, Any]) -> Any:
    """Torch's own backend for these arguments of ``torch.compile``, which it checks."""
    return torch._TorchCompileInductorWrapper(
        settings.get("mode"), settings.get("options"), settings.get("dynamic")
    )


def op_by_op(graph: GraphModule) -> Any:
    """``graph`` as AOTAutograd calls it. Some kernels refuse a strided view that requires grad."""

    def run(inputs: list[Any]) -> Any:
        return graph.forward(*(x.detach() if isinstance(x, torch.Tensor) else x for x in inputs))

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def compile_with_backend(
    module: GraphModule, inputs: list[Any], backend: Any, options: dict[str, Any], lower: Lowering
) -> Any:
    """Give any other backend the forward and backward aten graphs, after ``lower``."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._dynamo.backends.registry import lookup_backend
    from torch._functorch.aot_autograd import make_boxed_func
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    def lowered(graph: GraphModule) -> GraphModule:
        lower(graph.graph, {})
        graph.recompile()
        return graph

    def partition(joint: GraphModule, *args: Any, **kwargs: Any) -> Any:
        return min_cut_rematerialization_partition(lowered(joint), *args, **kwargs)

    def finish(graph: GraphModule, examples: list[Any]) -> Any:
        if backend in ("eager", "aot_eager"):  # the work of AOTAutograd is done
            return op_by_op(graph)
        compiled = lookup_backend(backend)(graph, examples, **options)
        return compiled if getattr(compiled, "_boxed_call", False) else make_boxed_func(compiled)

    return aot_autograd(
        fw_compiler=finish,
        inference_compiler=lambda graph, examples: finish(lowered(graph), examples),
        partition_fn=partition,
    )(module, inputs)
