"""Inductor's tracing and graph passes, with its slow code generation left out."""

from contextlib import contextmanager
from functools import partial
from unittest import mock

import torch
from torch._inductor import compile_fx
from torch._inductor.fx_passes.post_grad import view_to_reshape

from complex_tensor._compat.inductor import op_by_op


@contextmanager
def without_code_generation():
    """Run the graphs that Inductor would generate code for op by op, and collect them."""
    graphs = []

    def run_as_it_is(module, inputs, **options):
        view_to_reshape(module)
        module.recompile()
        graphs.append(module.graph)
        return op_by_op(module)

    with (
        mock.patch.object(
            compile_fx, "compile_fx", partial(compile_fx.compile_fx, inner_compile=run_as_it_is)
        ),
        mock.patch.object(compile_fx, "compile_fx_inner", run_as_it_is),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        yield graphs
