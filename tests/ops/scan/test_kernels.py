"""The scan kernel against a loop, for each way to cut sequences into tiles."""

import pytest
import torch

import complex_tensor
from complex_tensor import linear_recurrence, to_native
from complex_tensor._core.rule_table import forget_plans
from complex_tensor._kernels.paths import record_paths
from complex_tensor._ops.scan import launch
from tests.compiler.graphs import without_code_generation
from tests.helpers import assert_matches, ours, randn
from tests.ops.scan.loop import gates, loop

C64 = torch.complex64


def assert_same_step(function, oracle, natives, device, layout, **tolerances):
    natives = [x.requires_grad_() for x in natives]
    moved = [x.detach().to(device).requires_grad_() for x in natives]
    inputs = [ours(x, layout) if x.is_complex() and layout else x for x in moved]
    expected = oracle(*natives)
    seed = torch.randn_like(expected)
    with record_paths() as paths:
        actual = function(*inputs)
        gradients = torch.autograd.grad(actual, inputs, seed.to(device))
    assert "cuda" in paths and actual.is_contiguous()
    wanted = torch.autograd.grad(expected, natives, seed)
    for each, native in zip((actual, *gradients), (expected, *wanted), strict=True):
        assert_matches(each.cpu(), native, **tolerances)


@pytest.mark.parametrize(
    ("shape", "dim", "gate", "initial", "reverse", "layout"),
    [
        ((2, 300, 33), 1, (33,), (2, 33), False, "interleaved"),
        ((2, 300, 33), 1, (2, 300, 33), (33,), True, "planar"),  # two levels of summaries
        ((2, 2500), -1, (2, 1), (), True, None),
        ((2500,), 0, (2500,), (), False, "planar"),
        ((700, 3), 0, (700, 1), (3,), False, "interleaved"),
        ((70, 13), 1, (70, 13), (70,), False, "interleaved"),
        ((5, 3, 9), 1, (), (5, 1), True, "planar"),
        ((3, 1, 2), 1, (3, 1, 2), (3, 2), False, None),
    ],
)
@pytest.mark.parametrize("enough_blocks", [1, 2**20], ids=["walking", "summaries"])
def test_values_and_gradients(
    shape, dim, gate, initial, reverse, layout, enough_blocks, device, monkeypatch
):
    monkeypatch.setattr(launch, "ENOUGH_BLOCKS", enough_blocks)
    forget_plans()
    assert_same_step(
        lambda a, b, state: linear_recurrence(a, b, dim, state, reverse),
        lambda a, b, state: loop(a, b, dim, state, reverse),
        [gates(*gate), randn(*shape), randn(*initial)],
        device,
        layout,
    )


@pytest.mark.parametrize("real", ["a", "b", "ab"])
def test_real_operands(real, device):
    a, b = gates(9, 4), randn(2, 1, 4)
    natives = [a.real.clone() if "a" in real else a, b.real.clone() if "b" in real else b]
    assert_same_step(
        lambda a, b: linear_recurrence(a.conj(), b, 1),
        lambda a, b: loop(a.conj(), b, 1),
        natives,
        device,
        "planar",
    )


@pytest.mark.parametrize("function", [torch.cumsum, torch.cumprod])
@pytest.mark.parametrize(("shape", "dim"), [((2, 4500), 1), ((150, 20), 0)])
def test_sums_and_products(function, shape, dim, device):
    z = gates(*shape)
    z[-1, 3] = 0

    def run(z):
        return function(z.conj(), dim)

    assert_same_step(run, run, [z], device, "planar" if dim else "interleaved")


@pytest.mark.parametrize("shape", [(1,), (3000, 8)])
def test_float32_is_as_accurate_as_a_loop(shape, device):
    a, b = gates(*shape, dtype=C64), randn(3000, 8, dtype=C64)
    exact = loop(a.cdouble(), b.cdouble(), 0)
    actual = linear_recurrence(a.to(device), b.to(device), 0).cpu()
    assert (actual - exact).norm() <= (loop(a, b, 0) - exact).norm()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_results_are_rounded_once(dtype, device):
    a, b = (ours(x.to(device), "planar").cast_parts(dtype) for x in (gates(8), randn(300, 8)))
    exact = loop(*(to_native(x.cast_parts(torch.float64)) for x in (a, b)), 0)
    h = linear_recurrence(a, b, 0)
    assert h.real.dtype == dtype
    assert_matches(h.cast_parts(torch.float64), exact, rtol=torch.finfo(dtype).eps, atol=0)


def test_extreme_values_go_only_where_a_loop_takes_them(device):
    z = torch.tensor([1e-30j, 1e30j, 1e30, 1e-30]).repeat(40)
    assert_matches(ours(z.to(device), "planar").cumprod(0).cpu(), z.cdouble().cumprod(0).to(C64))
    b = torch.zeros(3000, 8, dtype=C64)
    b[-3:], b[1500, 2] = 1, torch.nan
    a = torch.tensor([4 + 0j])
    h = linear_recurrence(a.to(device), b.to(device), 0).cpu()
    assert torch.equal(h.isnan(), loop(a, b, 0).isnan())
    assert torch.equal(h[:, 0], loop(a, b, 0)[:, 0])


def test_lru_by_the_kernel_equals_its_steps(device):
    layer, u = complex_tensor.nn.LRU(4, 8, device=device), torch.randn(2, 5, 4, device=device)
    with record_paths() as paths:
        whole, last = layer(u, return_state=True)
    state = None
    for t in range(5):
        output, state = layer.step(u[:, t], state)
        assert_matches(whole[:, t], output)
    assert_matches(last, state)
    assert "cuda" in paths


def test_second_derivatives(device):
    inputs = [x.to(device).requires_grad_() for x in (gates(2), randn(3, 2), randn(2))]
    assert torch.autograd.gradgradcheck(lambda a, b, h: linear_recurrence(a, b, 0, h), inputs)


@pytest.mark.parametrize("layout", [None, "planar"])
def test_compiled_code_runs_the_kernel_both_ways(layout, device):
    compiler = torch.compile if layout else complex_tensor.compile
    function = compiler(lambda a, b: linear_recurrence(a, b * 2, 0).cumprod(1), fullgraph=True)
    with without_code_generation() as graphs:
        assert_same_step(
            function,
            lambda a, b: loop(a, b * 2, 0).cumprod(1),
            [gates(3), randn(9, 3)],
            device,
            layout,
        )
    calls = [str(node.target) for graph in graphs for node in graph.nodes]
    assert sum("linear_recurrence" in call for call in calls) == 4


@pytest.mark.cuda
@pytest.mark.parametrize(("shape", "dim"), [((2**24 + 5,), 0), ((300_000, 40), 0), ((9, 10**6), 1)])
def test_long_sequences_repeat_exactly(shape, dim):
    z = ours(torch.randint(-2, 3, shape, device="cuda") * (1 + 2j), "interleaved")
    assert_matches(z.cumsum(dim), to_native(z).cdouble().cumsum(dim).to(C64), rtol=0, atol=0)
    first, *others = (to_native(linear_recurrence(0.6 + 0.8j, z, dim)) for _ in range(20))
    assert all(torch.equal(first, other) for other in others)
