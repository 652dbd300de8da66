"""Calling Inductor and other backends. Each is imported only when these are called."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.fx import Graph, GraphModule

from complex_tensor._compat.dispatch import OpOverload
from complex_tensor._compat.graphs import Decompositions

BACKEND_NAME = "complex_tensor"

Lowering = Callable[[Graph, Decompositions], object]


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
    preferred: Decompositions,
    version: str | None,
) -> Any:
    """Compile as ``torch.compile(**settings)`` does, with ``lower`` run first on each aten graph.

    Calls for which ``keeps_whole(op, args, kwargs)`` reach it undecomposed. Others go to Inductor's
    decompositions if the ``preferred`` ones decline. Cached results are reused for the same
    ``version``, and never if that is None.
    """
    from torch._inductor import config
    from torch._inductor.compile_fx import compile_fx, compile_fx_inner
    from torch._inductor.custom_graph_pass import CustomGraphPass
    from torch._inductor.decomposition import select_decomp_table

    patches = inductor_backend(settings).config
    with config.patch(patches):
        table = select_decomp_table()
        others: Any = config.joint_custom_pre_pass or []
    users_passes = list(others) if isinstance(others, list | tuple) else [others]

    def unless_kept(op: OpOverload, decompose: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if keeps_whole(op, args, kwargs):
                return NotImplemented
            result = preferred[op](*args, **kwargs) if op in preferred else NotImplemented
            return decompose(*args, **kwargs) if result is NotImplemented else result

        return call

    careful = _UnhashedTable({op: unless_kept(op, each) for op, each in table.items()})

    class LoweringPass(CustomGraphPass):
        def __call__(self, graph: Graph) -> None:
            lower(graph, careful)
            for each in users_passes:
                each(graph)

        def uuid(self) -> Any:
            ids = [getattr(each, "uuid", lambda: None)() for each in users_passes]
            return None if None in (version, *ids) else (version, *ids)

    def compile_graph(*args: Any, **kwargs: Any) -> Any:
        kwargs["get_decomp_fn"] = partial(dict, careful)
        return compile_fx_inner(*args, **kwargs)

    # That version's own closure for the table cannot be pickled for the cache's key.
    hooks: Any = {"inner_compile": compile_graph} if torch.__version__.startswith("2.12.") else {}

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
        **hooks,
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
