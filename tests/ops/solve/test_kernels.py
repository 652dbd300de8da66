"""Small solves against LAPACK on the CPU: values, pivots, ``info``, errors and strides."""

from functools import partial

import pytest
import torch
from torch import linalg

import complex_tensor
from complex_tensor import to_native
from complex_tensor._kernels import runtime
from complex_tensor._kernels.paths import record_paths
from complex_tensor._ops.solve import launch
from tests.compiler.graphs import without_code_generation
from tests.helpers import assert_matches, ours, randn
from tests.ops.solve.calls import CALLS, definite, factors, leaves

C64 = torch.complex64


@pytest.fixture(autouse=True)
def _other_ops_skip_the_interpreter(monkeypatch):
    monkeypatch.setattr(runtime, "interpret_on_cpu", False)


def on_kernel(function, *natives, device, layout="interleaved"):
    """The results as native tensors on the CPU, with their strides."""
    inputs = [ours(x.to(device), layout) if x.is_complex() else x.to(device) for x in natives]
    with record_paths() as paths:
        results = leaves(function(*inputs))
    assert "cuda" in paths and "native" not in paths
    return [to_native(x).cpu() for x in results]


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("n", [3, 19])
def test_values_gradients_and_strides(name, n, device):
    layout = "planar" if len(name) % 2 else "interleaved"
    # The condition number of a random triangle grows exponentially with its size.
    a = randn(2, 3, n, n)
    a += n // 8 * a.sgn() * torch.eye(n)
    natives = [a.requires_grad_(), randn(2, 3, n, 2, requires_grad=True)]
    inputs = [ours(x.to(device), layout) for x in natives]
    with record_paths() as paths:
        actual, expected = leaves(CALLS[name](*inputs)), leaves(CALLS[name](*natives))
        seed = torch.randn_like(expected[0])
        given = ours(seed.to(device), layout) if seed.is_complex() else seed.to(device)
        actual += torch.autograd.grad(actual[0], inputs, given, materialize_grads=True)
    # The derivative of `lu_solve` unpacks the factors with torch's kernel.
    assert "cuda" in paths and ("native" not in paths or name.startswith("lu_"))
    assert actual[0].stride() == expected[0].stride()
    expected += torch.autograd.grad(expected[0], natives, seed, materialize_grads=True)
    with torch.no_grad():
        actual += leaves(CALLS[name](*inputs))
        expected += leaves(CALLS[name](*natives))
    for ours_, native in zip(actual, expected, strict=True):
        assert_matches(ours_.cpu(), native)


def backward_errors(a, x, b):
    a, x, b = a.cdouble(), x.cdouble(), b.cdouble()
    return linalg.matrix_norm(a @ x - b) / (linalg.matrix_norm(a) * linalg.matrix_norm(x))


def hard_batches(n, count):
    a = randn(count, n, n)
    u, v = linalg.qr(a).Q, linalg.qr(a.mT).Q
    scales = 10 ** (torch.rand(count, n, 1) * 24 - 12)
    graded = u * torch.logspace(0, -5, n) @ v
    return [x.to(C64) for x in (a, graded, a * scales, a * scales.mT, a * 1e30, a * 1e-30)]


@pytest.mark.parametrize("n", [1, 2, 4, 7, 16, 17, 34, 64])
def test_backward_error_is_at_most_twice_lapacks(n, device):
    count = 40 if n <= 16 else 6
    b = randn(count, n, 1, dtype=C64)
    for a in hard_batches(n, count):
        for function, side in ((linalg.solve, b), (lambda a, _: linalg.inv(a), torch.eye(n))):
            (x,) = on_kernel(function, a, b, device=device)
            errors, lapack = (backward_errors(a, y, side) for y in (x, function(a, b)))
            assert errors.mean() <= 2 * lapack.mean()
            assert errors.max() <= max(2 * lapack.max(), torch.finfo(C64).eps)


@pytest.mark.parametrize("n", [5, 16, 45])
def test_cholesky_is_as_accurate_as_lapack(n, device):
    scales = 10 ** (torch.rand(20, n, 1) * 12 - 6)
    a, b = (definite(randn(20, n, n)) * scales * scales.mT).to(C64), randn(20, n, 1, dtype=C64)

    def solve(a, b):
        return torch.cholesky_solve(b, linalg.cholesky(a))

    (x,) = on_kernel(solve, a, b, device=device)
    exact = solve(a.cdouble(), b.cdouble())
    errors, lapack = (((y - exact) / exact).abs().median() for y in (x, solve(a, b)))
    assert errors <= 2 * lapack


def test_ties_zero_columns_and_info_are_lapacks(device):
    # With entries that are units or zero, elimination of three rows is exact.
    units = torch.tensor([0, 0, 1, -1, 1j, -1j], dtype=C64)
    a = units[torch.randint(6, (300, 3, 3))]
    a[:, :, 1] = a[:, :, 1].real.abs()
    a[:, :, 0] = a[:, :, 0].real
    for function in (factors, linalg.det, linalg.slogdet):
        torch.testing.assert_close(on_kernel(function, a, device=device), leaves(function(a)))
    assert set(linalg.lu_factor_ex(a).info.tolist()) == {0, 1, 2, 3}


def test_ties_and_zero_columns_past_32_rows_are_lapacks(device):
    # Shuffled 2×2 blocks of units are eliminated exactly.
    blocks = torch.tensor([[1, 1], [1, -1]], dtype=C64) * 1j ** torch.randint(4, (21, 2, 1))
    a = torch.stack([torch.block_diag(*blocks)[torch.randperm(42)] for _ in range(4)])
    a = a.real.round() + 1j * a.imag.round()
    a[1, :, 37], a[2, :, 0], a[2, :, 9] = 0, 0, 0
    for function in (factors, linalg.det, linalg.slogdet):
        torch.testing.assert_close(on_kernel(function, a, device=device), leaves(function(a)))
    assert linalg.lu_factor_ex(a).info.tolist() == [0, 38, 1, 0]


@pytest.mark.parametrize("n", [6, 40])
def test_no_partial_product_of_a_determinant_overflows(n, device):
    sizes = torch.ones(50, n, dtype=torch.float64)
    sizes[:, :2], sizes[:, 2:4] = 2.0**600, 2.0**-600
    phases = randn(50, n).sgn()
    a = torch.diag_embed(sizes.gather(1, torch.rand(50, n).argsort()) * phases)
    assert_matches(on_kernel(linalg.det, a, device=device)[0], phases.prod(-1))


@pytest.mark.parametrize("enough_blocks", [1, 4, 1024])
def test_columns_are_shared_among_tiles_and_blocks(enough_blocks, device, monkeypatch):
    monkeypatch.setattr(launch, "_ENOUGH_BLOCKS", enough_blocks)
    a, b = randn(2, 18, 18), randn(2, 18, 71)
    assert_matches(on_kernel(linalg.solve, a, b, device=device)[0], linalg.solve(a, b))


@pytest.mark.parametrize("n", [3, 18])
@pytest.mark.parametrize(
    ("matrices", "sides", "columns"), [((), (37,), 1), ((2, 1), (5,), 2), ((1, 2), (7, 1), 3)]
)
def test_a_batch_of_sides_shares_one_matrix(n, matrices, sides, columns, device):
    a, b = randn(*matrices, n, n), randn(*sides, n, columns)
    for function in (
        torch.ops.aten._linalg_solve_ex,
        lambda a, b: linalg.solve(a, b.mH, left=False),
    ):
        torch.testing.assert_close(on_kernel(function, a, b, device=device), leaves(function(a, b)))


@pytest.mark.parametrize(("n", "upper"), [(33, True), (33, False), (launch.MOST_ROWS + 1, None)])
def test_the_library_takes_what_the_kernels_leave(n, upper, device):
    function = linalg.solve if upper is None else partial(linalg.solve_triangular, upper=upper)
    a, b = definite(randn(2, n, n)), randn(2, n, 3)
    with record_paths() as paths:
        x = function(*(ours(z.to(device), "interleaved") for z in (a, b)))
    assert "native" in paths
    assert_matches(x.cpu(), function(a, b))


@pytest.mark.parametrize("n", [4, 22])
def test_a_bad_matrix_is_not_finite_and_leaves_its_neighbours_alone(n, device):
    a, b = definite(randn(9, n, n)).to(C64), randn(9, n, 1, dtype=C64)
    good = [0, 2, 4, 6, 8]
    a[1, 2, 1], a[3, 3, 0], a[5, 2] = torch.nan, torch.inf, a[5, 1]
    a[7] = 0
    x, info = on_kernel(linalg.solve_ex, a, b, device=device)
    assert_matches(x[good], linalg.solve(a[good], b[good]))
    assert not x[1::2].isfinite().any() and info[[5, 7]].tolist() == [n, 1]
    a[5] = torch.diag(torch.tensor([1, 4, -1, *[1] * (n - 3)]))
    factor, info = on_kernel(linalg.cholesky_ex, a, device=device)
    assert_matches(factor[good], linalg.cholesky(a[good]))
    assert info.tolist() == [0, 3, 0, 4, 0, 3, 0, 1, 0]
    assert factor[5].diagonal().real.nan_to_num(-1).tolist() == [1, 2, *[-1] * (n - 2)]


@pytest.mark.parametrize("n", [3, 21])
def test_the_other_triangle_is_not_read(n, device):
    a, b = definite(randn(2, n, n)), randn(2, n, 2)
    spoilt = a + torch.full((n, n), torch.nan).triu(1)
    for function in (
        lambda a, b: linalg.cholesky(a),
        lambda a, b: torch.cholesky_solve(b, a),
        lambda a, b: linalg.solve_triangular(a, b, upper=False),
    ):
        assert_matches(on_kernel(function, spoilt, b, device=device)[0], function(a, b))


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize(
    "function",
    [
        lambda a: linalg.solve(a, a),
        lambda a: linalg.solve_ex(a, a, check_errors=True),
        linalg.inv,
        lambda a: linalg.inv_ex(a, check_errors=True),
        linalg.cholesky,
        lambda a: linalg.cholesky_ex(a, check_errors=True),
        lambda a: linalg.solve(a, a.new_ones(5, 2)),
        lambda a: linalg.solve(a, a.real),
        lambda a: linalg.solve(a, a.new_ones(3), left=False),
        lambda a: linalg.det(a[..., :2]),
    ],
)
def test_errors_are_natives(function, batch, device):
    a = torch.diag(torch.tensor([1, 0, 1], dtype=torch.cdouble)).expand(*batch, 3, 3).to(device)
    with pytest.raises(RuntimeError) as expected:
        function(a)
    for _ in range(3):
        with pytest.raises(expected.type) as actual:
            function(ours(a, "interleaved"))
        assert str(actual.value) == str(expected.value)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("n", [4, 17])
def test_16_bit_parts_are_rounded_once(dtype, n, device):
    a, b = (ours(randn(5, n, k).to(device), "planar").cast_parts(dtype) for k in (n, 1))
    x = linalg.solve(a, b)
    exact = linalg.solve(*(to_native(z.cast_parts(torch.float64)) for z in (a, b)))
    assert x.real.dtype == dtype
    assert_matches(x.cast_parts(torch.float64), exact, rtol=torch.finfo(dtype).eps, atol=0)


def receiver(a, b):
    x = torch.cholesky_solve(b, linalg.cholesky(a))
    return linalg.solve(a, x) * linalg.det(a)[..., None, None]


@pytest.mark.parametrize("kind", ["native", "subclass"])
def test_compiled_code_runs_the_kernel_and_checks_nothing_on_the_host(kind, device):
    a, b = definite(randn(4, 3, 3)).to(device).requires_grad_(), randn(4, 3, 2).to(device)
    inputs = [x if kind == "native" else ours(x, "planar") for x in (a, b)]
    compiled = (complex_tensor if kind == "native" else torch).compile(receiver, fullgraph=True)
    with without_code_generation() as graphs:
        actual, expected = compiled(*inputs), receiver(a, b)
        assert_matches(actual, expected)
        gradients = (
            torch.autograd.grad(y.real.sum(), x) for y, x in ((actual, inputs[0]), (expected, a))
        )
        assert_matches(*(each for (each,) in gradients))
        with torch.no_grad():
            inputs[0][1] = 0
        assert to_native(compiled(*inputs))[1].isnan().all()
    text = "".join(map(str, graphs))
    assert "small_solve" in text and "linalg" not in text and "cholesky_solve" not in text


@pytest.mark.cuda
def test_a_cuda_graph_captures_the_forms_that_check():
    a, b = definite(randn(4, 3, 3)).cuda(), randn(4, 3, 2).cuda()
    inputs = [ours(x.clone(), "interleaved") for x in (a, b)]
    receiver(*inputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = receiver(*inputs)
    inputs[1].mul_(2)
    graph.replay()
    assert_matches(result, receiver(a, 2 * b))
