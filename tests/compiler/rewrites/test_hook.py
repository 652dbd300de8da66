"""The two ways to rewrite a graph, tried with rewrites that are made up here."""

from types import SimpleNamespace

import pytest
import torch

import complex_tensor
from complex_tensor import ComplexTensor
from complex_tensor._compile import rewrites
from complex_tensor._compile.editing import replace
from tests.compiler.graphs import without_code_generation
from tests.compiler.programs import assert_same_step
from tests.helpers import randn

aten = torch.ops.aten


@pytest.fixture
def only_rewrite(monkeypatch):
    def install(**names):
        monkeypatch.setattr(rewrites, "_modules", lambda: [SimpleNamespace(**names)])
        monkeypatch.setattr(rewrites, "_stand_ins", lambda: list(names.get("CALLS", {}).items()))

    return install


def _calls(graphs, op):
    return sum(len(graph.find_nodes(op="call_function", target=op)) for graph in graphs)


def _by_sums(a, b):
    return (ComplexTensor.from_interleaved(a)[:, :, None] * b).sum(1).mT.contiguous().mT


def test_a_node_of_either_pass_is_replaced_and_keeps_its_strides(only_rewrite):
    def rewrite(graph):
        for node in graph.find_nodes(op="call_function", target=aten.mm.default):
            assert replace(node, _by_sums, *node.args)

    def function(a, b):
        return (a @ b.mH).view(-1)

    only_rewrite(rewrite=rewrite)
    inputs = [randn(3, 4, requires_grad=True), randn(5, 4, requires_grad=True)]
    with without_code_generation() as graphs:
        assert_same_step(complex_tensor.compile(function), function, inputs)
    assert _calls(graphs, aten.mm.default) == 0


def test_a_replacement_changes_no_aliasing(only_rewrite):
    done = []

    def rewrite(graph):
        for op in (aten.mul.Tensor, aten.slice.Tensor):
            (node,) = graph.find_nodes(op="call_function", target=op)
            done.append(replace(node, lambda z: z, node.args[0]))

    only_rewrite(rewrite=rewrite)
    z = randn(3)
    product, view = complex_tensor.compile(lambda z: (z * 1, z[1:]), backend="aot_eager")(z)
    assert done == [True, False]
    assert product.data_ptr() != z.data_ptr() and view.data_ptr() == z[1:].data_ptr()


def test_a_stand_in_sees_complex_calls_whole(only_rewrite):
    seen = set()

    def einsum(equation, a, b):
        seen.add(equation)
        return _by_sums(a, b) if equation == "ij,jk" else NotImplemented

    def function(a, b):
        product = torch.einsum("ij,jk", a, b).view(-1)
        return product * torch.einsum("ij,ij", a, a) * torch.einsum("ij,kj", a.real, a.imag).sum()

    only_rewrite(CALLS={torch.einsum: einsum})
    inputs = [randn(3, 4, requires_grad=True), randn(4, 5, requires_grad=True)]
    assert_same_step(complex_tensor.compile(function, backend="aot_eager"), function, inputs)
    assert seen == {"ij,jk", "ij,ij"}
