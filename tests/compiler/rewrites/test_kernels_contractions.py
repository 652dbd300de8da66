"""Compiled code hands thin products to the contraction kernels, with no copy around them."""

import pytest
import torch

import complex_tensor
from complex_tensor._compile.rewrites import contractions
from tests.compiler.graphs import without_code_generation
from tests.compiler.programs import assert_same_step
from tests.helpers import randn
from tests.ops.compare import check, make


def ops_of(function, *inputs, **options):
    torch.compiler.reset()
    with without_code_generation() as graphs:
        assert_same_step(complex_tensor.compile(function, **options), function, inputs)
    return [
        str(node.target).split(".")[1]
        for g in graphs
        for node in g.nodes
        if "." in str(node.target)
    ]


def gate(matrix, state):
    return torch.einsum("ij,bajc->baic", matrix, state).reshape(len(state), -1)


@pytest.mark.parametrize(
    ("function", "shapes", "dynamic"),
    [
        (gate, [(2, 2), (3, 4, 2, 5)], False),
        (lambda a, b: a.mH @ b, [(2, 1, 4, 3), (5, 4, 6)], False),
        (lambda a, b: torch.einsum("baft,bcft->bfac", a, b.conj()), [(5, 3, 4, 6)] * 2, True),
    ],
)
def test_both_passes_are_contractions(device, monkeypatch, function, shapes, dynamic):
    monkeypatch.setattr(contractions, "_TINY_WORK", 0)
    inputs = [randn(*shape, device=device, requires_grad=True) for shape in shapes]
    if dynamic:
        for x in inputs:
            torch._dynamo.mark_dynamic(x, 0)
    ops = ops_of(function, *inputs)
    assert ops.count("contraction") == 3
    assert not {"matmul", "pack", "sum", "clone"} & set(ops), ops


def test_a_table_that_is_read_once_is_left_for_inductor_to_fuse(device, monkeypatch):
    def taps(weight, step, times):
        return torch.einsum(
            "hn,hnl->hl", weight.conj() / step, (step[..., None] * times).exp()
        ).real

    monkeypatch.setattr(contractions, "_TINY_WORK", 0)
    inputs = [randn(3, 4, device=device, requires_grad=True) for _ in range(2)]
    ops = ops_of(taps, *inputs, torch.rand(70, dtype=torch.float64, device=device))
    assert not {"contraction", "matmul", "bmm"} & set(ops)


def test_views_that_select_or_repeat_elements_are_not_seen_through(device):
    def function(a, b, real):
        windows = a.flatten().unfold(0, 4, 2)[1:4].contiguous()
        repeated = b[:, :1].expand(4, 5).conj_physical()
        mixed = real.to(a.dtype).mT @ a.view(6, 4).mT.reshape(3, 8)
        return (windows @ repeated).mT.sum(0), (a.view(4, 6) @ a.view(2, 3, 4).flatten(0, 1)), mixed

    inputs = [randn(*shape, device=device, requires_grad=True) for shape in ((2, 12), (4, 2))]
    real = torch.randn(3, 2, dtype=torch.float64, device=device, requires_grad=True)
    assert "matmul" not in ops_of(function, *inputs, real)


def test_a_complex_tensors_einsum_stays_whole(device):
    torch.compiler.reset()
    compiled = torch.compile(gate, fullgraph=True)
    matrix = make((2, 2), "planar", device=device, requires_grad=True)
    with without_code_generation() as graphs:
        for batch in (3, 7, 9):  # From the second on, the size is symbolic.
            state = make((batch, 4, 2, 5), "planar", device=device, requires_grad=True)
            check(compiled, matrix, state, oracle=gate)
    whole = torch.ops.complex_tensor.contraction.default
    assert [len(g.find_nodes(op="call_function", target=whole)) for g in graphs] == [1, 0, 1, 0]
