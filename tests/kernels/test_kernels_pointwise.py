"""Generated kernels."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

from complex_tensor._formulas.arithmetic import mul
from complex_tensor._kernels.paths import record_paths
from complex_tensor._kernels.pointwise import evaluate, source, tiling
from complex_tensor._parts.layout import Split
from tests.helpers import assert_matches, ours
from tests.kernels.operands import native, split, whole_numbers
from tests.kernels.pointwise_contract import *  # noqa: F403
from tests.kernels.pointwise_ops import EXACT_OPS, ROUNDED_OPS, all_of, special_pairs


def by_kernel(formula, operands, dtype, **options):
    with record_paths() as paths:
        results = evaluate(formula, operands, dtype, True, **options)
    assert paths == {"triton"}
    return results


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_exact_ops_equal_torchs_in_every_bit(device, dtype):
    x, y = special_pairs(dtype)
    results = by_kernel(all_of(EXACT_OPS), [x.to(device), y.to(device)], dtype)
    for (name, op), result in zip(EXACT_OPS.items(), results, strict=True):
        result, expected = result.cpu(), op(x, y)
        expected = expected.to(dtype) if expected.is_floating_point() else expected
        torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True, msg=name)
        assert ((result.signbit() == expected.signbit()) | expected.isnan()).all(), name


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rounded_ops_are_close_to_torchs(device, dtype):
    x, y = 2 * torch.randn(2, 256, dtype=dtype)
    results = by_kernel(all_of(ROUNDED_OPS), [x.to(device), y.to(device)], dtype)
    tolerance = 16 * torch.finfo(dtype).eps
    for (name, op), result in zip(ROUNDED_OPS.items(), results, strict=True):
        expected = op(x.double(), y.double()).to(dtype)
        torch.testing.assert_close(
            result.cpu(), expected, rtol=tolerance, atol=tolerance, equal_nan=True, msg=name
        )


def test_composite_ops_translate_below_autograd(device):
    x = torch.tensor([1.0, math.inf, -2.0], device=device)
    with torch.inference_mode():
        (result,) = by_kernel(lambda x: torch.where(x.isfinite(), x.square(), 0.0), [x], x.dtype)
    assert result.tolist() == [1, 0, 4]


def test_other_formulas_run_as_torch_ops(device):
    x, captured = torch.rand(2, 5, device=device)
    for formula in [
        lambda x: torch.special.i0e(x),
        lambda x: x * captured,
        lambda x: F.relu(x - 0.5, inplace=True),
        lambda x: x if (x > 0.999).all() else -x,
    ]:
        with record_paths() as paths:
            (result,) = evaluate(formula, [x], torch.float32, True)
        assert paths == {"torch"}
        assert torch.equal(result, formula(x))


def test_new_shapes_share_a_kernel(device):
    built = source.build.cache_info().misses
    for rows, columns in [(2, 8), (3, 16), (16, 40), (33, 4)]:
        x = torch.randn(rows, columns, device=device)
        assert torch.equal(by_kernel(torch.sub, [x, x[0]], torch.float32)[0], x - x[0])
    assert source.build.cache_info().misses == built + 1


def test_64_bit_offsets(device, layout, monkeypatch):
    monkeypatch.setattr(tiling, "INT32_LIMIT", 0)
    z = whole_numbers(7, 3, 12, device=device)
    (result,) = by_kernel(mul, [split(z, layout), split(z[:, :1], layout)], torch.float32)
    assert torch.equal(native(result), (z * z[:, :1]).cdouble())


@pytest.mark.cuda
def test_more_than_2_to_the_31_elements():
    parts = torch.ones(2, 2**20 + 1, 2**11, dtype=torch.bfloat16, device="cuda")
    row = torch.randn(2**11, device="cuda").bfloat16()
    evaluate(mul, [Split(parts, True), row], torch.bfloat16, True, [Split(parts, True)])
    for block in parts.view(-1, 2**11).split(2**18):
        assert (block == row).all()


@pytest.mark.cuda
def test_graph_replay_and_streams():
    x = torch.randn(1000, device="cuda")
    by_kernel(mul, [x, x], torch.float32)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        (result,) = by_kernel(mul, [x, x], torch.float32)
    x.normal_()
    graph.replay()
    assert torch.equal(result, x * x)


@pytest.mark.cuda
def test_threads_and_every_device():
    def run(size):
        x = torch.randn(size, device=f"cuda:{size % torch.cuda.device_count()}")
        return all(torch.equal(evaluate(mul, [x, x], x.dtype, True)[0], x * x) for _ in range(20))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(run, range(1, 17)))


UNARY = """abs angle sgn reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sigmoid sin cos
tan sinh cosh tanh asin acos atan asinh acosh atanh"""


@pytest.mark.parametrize("name", [*UNARY.split(), "add", "sub", "mul", "div", "pow"])
def test_an_op_on_a_complex_tensor_is_one_kernel(device, name):
    natives = torch.randn(1 if name in UNARY.split() else 2, 64, dtype=torch.cfloat, device=device)
    operands = [ours(z, "interleaved") for z in natives]
    with record_paths() as paths:
        result = getattr(torch, name)(*operands)
    assert paths == {"triton"}
    assert_matches(result, getattr(torch, name)(*natives.cdouble()).to(result.dtype))
