"""The paths of ``evaluate`` that run torch ops."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from complex_tensor._formulas.arithmetic import mul
from complex_tensor._kernels.cache import BoundedCache
from complex_tensor._kernels.pointwise import dispatch, evaluate, torch_plans
from complex_tensor._parts.layout import Split
from tests.kernels.operands import native, split, strides, whole_numbers
from tests.kernels.pointwise_contract import *  # noqa: F403


@pytest.mark.parametrize("chunk", [50, 1000])
def test_chunks_cover_the_result(layout, chunk, monkeypatch):
    monkeypatch.setattr(torch_plans, "CHUNK_PER_THREAD", chunk)
    z, w = whole_numbers(5, 70, 13, device="cpu").mT, whole_numbers(13, 1, device="cpu")
    operands = [split(z, layout), split(w, layout)]
    (result,) = evaluate(mul, operands, torch.float32, layout == "planar")
    evaluate(mul, operands, torch.float32, True, operands[:1])
    assert strides(result) == (z * w).stride()
    assert torch.equal(native(result), (z * w).cdouble())
    assert torch.equal(native(operands[0]), (z * w).cdouble())


@pytest.mark.parametrize("in_place", [False, True])
def test_a_symbolic_trace_holds_for_other_sizes(layout, in_place):
    planar = layout == "planar"

    def product(parts, row):
        z = Split(parts, planar)
        return evaluate(mul, [z, row], torch.float32, planar, [z] if in_place else None)[0].parts

    def inputs(rows, columns):
        z = whole_numbers(columns, rows, device="cpu").T
        return z, split(z, layout).parts, torch.arange(columns)

    graph = make_fx(product, tracing_mode="symbolic")(*inputs(3, 4)[1:])
    writes = [
        n.target
        for n in graph.graph.nodes
        if "aten." in str(n.target) and n.target._schema.is_mutable
    ]
    assert writes == [torch.ops.aten.copy_.default] * in_place
    z, parts, row = inputs(5, 7)
    result = Split(graph(parts, row), planar)
    assert torch.equal(native(result), (z * row).cdouble())
    assert strides(result) == (z * row).stride()


def test_the_cache_of_plans_is_bounded(monkeypatch):
    monkeypatch.setattr(dispatch, "plans", BoundedCache(3))
    for size in range(10):
        evaluate(mul, [torch.ones(size), 2.0], torch.float32, True)
    assert len(dispatch.plans) == 3
