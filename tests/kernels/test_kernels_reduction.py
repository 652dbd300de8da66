"""Reductions by a generated kernel, against native complex128."""

import math

import pytest
import torch

from complex_tensor._formulas.arithmetic import mul
from complex_tensor._kernels.paths import record_paths
from complex_tensor._kernels.pointwise import evaluate_sums, reduction, tiling
from tests.helpers import assert_matches, ours
from tests.kernels.operands import native, split, whole_numbers


@pytest.fixture
def short_chunks(monkeypatch):
    """Small inputs then take the second launch too. Their shapes appear in no other test."""
    monkeypatch.setattr(reduction, "MOST_STEPS", 2)


def by_kernel(function, z):
    with record_paths() as paths:
        result = function(z)
    assert paths == {"triton"}
    return result


@pytest.mark.parametrize(
    ("shape", "view", "dims"),
    [
        ((5, 70), lambda z: z, (1,)),
        ((70, 6), lambda z: z, (0,)),
        ((3, 5, 7), lambda z: z, (0, 1, 2)),
        ((3, 4, 5, 8), lambda z: z, (0, 2, 3)),
        ((3, 4, 5, 8), lambda z: z, (1, 3)),
        ((3, 4, 5, 8), lambda z: z.permute(0, 3, 1, 2), (2,)),
        ((4, 1, 9), lambda z: z.permute(2, 1, 0), (1, 2)),
        ((6, 21), lambda z: z[1:, 1::2], (0,)),
        ((1, 12), lambda z: z.expand(5, 12), (0,)),
        ((300, 2), lambda z: z.conj(), (1,)),
    ],
)
def test_sums_over_any_dims(device, layout, shape, view, dims):
    z = whole_numbers(*shape, device=device)
    source = view(ours(z, layout))
    for keepdim in (False, True):
        result = by_kernel(lambda z, keepdim=keepdim: z.sum(dims, keepdim), source)
        assert_matches(result, view(z).sum(dims, keepdim), rtol=0, atol=0)
        assert result.is_contiguous() and result.is_planar == source.is_planar


REDUCTIONS = {
    "mean": lambda z, dim: z.mean(dim),
    "prod": lambda z, dim: z.prod(dim),
    "var": lambda z, dim: z.var(dim),
    "std_mean": lambda z, dim: torch.std_mean(z, dim, correction=0),
    **{
        f"norm {order}": lambda z, dim, order=order: torch.linalg.vector_norm(z, order, dim)
        for order in (0, 1, 2, 3, -0.5, math.inf, -math.inf)
    },
}


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize(("layout", "dim"), [("planar", 0), ("interleaved", 1)])
def test_other_reductions(device, layout, dim, name):
    z = torch.randn(11, 6, dtype=torch.complex128, device=device)
    z[2, 3] = 0
    function = REDUCTIONS[name]
    torch.testing.assert_close(
        as_natives(by_kernel(lambda z: function(z, dim), ours(z, layout))), function(z, dim)
    )


def as_natives(result):
    if isinstance(result, tuple):
        return tuple(map(as_natives, result))
    return result.as_interleaved() if result.is_complex() else result


@pytest.mark.parametrize("name", ["mean", "prod", "std_mean", "norm 3"])
@pytest.mark.parametrize(("shape", "dim"), [((2, 2102), 1), ((1103, 3), 0)])
def test_a_second_launch_joins_the_chunks(device, short_chunks, name, shape, dim):
    z = torch.randn(shape, dtype=torch.complex128, device=device).mul(0.05).exp()
    function = REDUCTIONS[name]
    result = by_kernel(lambda z: function(z, dim), ours(z, "interleaved"))
    torch.testing.assert_close(as_natives(result), function(z, dim))


def test_variance_does_not_cancel_or_overflow(device):
    z = torch.randn(3, 200, dtype=torch.complex64, device=device) + (1e4 - 1e4j)
    z[1], z[2, 0] = 1e30, 0
    result = by_kernel(lambda z: z.var(1), ours(z, "interleaved"))
    torch.testing.assert_close(result, z.cdouble().var(1).float(), rtol=1e-3, atol=0)


def test_values_that_are_not_finite(device):
    z = torch.ones(3, 5, dtype=torch.complex64, device=device)
    z[0, 1], z[1, 4] = complex(math.inf, 1), complex(1, math.nan)
    source = ours(z, "interleaved")
    assert source.var(1).isnan().tolist() == [True, True, False]
    mean = source.mean(1)[0].item()
    assert (mean.real, mean.imag) == (math.inf, pytest.approx(0.2))
    assert source.nansum(1)[1].item() == 4
    largest = torch.linalg.vector_norm(source, math.inf, 1)
    torch.testing.assert_close(largest, z.abs().amax(1), equal_nan=True)


def test_16_bit_parts_are_summed_in_float32(device, layout):
    z = ours(torch.full((3000,), 1 + 2j, device=device), layout).cast_parts(torch.bfloat16)
    result = by_kernel(torch.mean, z)
    assert result.part_dtype == torch.bfloat16 and result.item() == 1 + 2j


@pytest.mark.parametrize("transposed", [False, True])
def test_sums_to_several_shapes(device, layout, short_chunks, transposed):
    z, w = whole_numbers(2, 150, 18, device=device), whole_numbers(2, 150, 18, device=device)
    w = w.mT.contiguous().mT if transposed else w
    shapes = [(18,), (2, 150, 18), (2, 150, 1), (18,)]
    results = evaluate_sums(
        lambda z, w: (mul(z, w), z, w, w.re),
        [split(z, layout), split(w, layout)],
        torch.float32,
        layout == "planar",
        shapes,
        (torch.float32,) * 4,
    )
    for result, terms, shape in zip(results, (z * w, z, w, w.real), shapes, strict=True):
        assert (native(result) == terms.sum_to_size(shape)).all()
        assert native(result).shape == shape


def test_64_bit_offsets(device, layout, monkeypatch):
    monkeypatch.setattr(tiling, "INT32_LIMIT", 0)
    z = whole_numbers(3, 13, 10, device=device)
    assert_matches(by_kernel(lambda z: z.sum((0, 2)), ours(z, layout)), z.sum((0, 2)))


@pytest.mark.cuda
@pytest.mark.parametrize("shape", [(2**24,), (2**20, 6), (3, 2**21 + 1), (700, 33, 700)])
def test_large_sums_keep_their_digits(layout, shape):
    z = torch.randn(shape, dtype=torch.complex64, device="cuda") + 1
    for dim in range(len(shape)):
        expected = z.cdouble().sum(dim)
        error = (ours(z, layout).sum(dim).as_interleaved() - expected).norm() / expected.norm()
        assert error < 4e-7


@pytest.mark.parametrize("name", ["any", "all"])
@pytest.mark.parametrize("args", [(), (1,), ((0,), True)])
def test_tests_for_zero(device, layout, name, args):
    z = torch.tensor([[0, 0, -0j], [1j, 0, 0], [1e-40, math.nan, 2]], device=device)
    result = by_kernel(lambda z: getattr(z, name)(*args), ours(z, layout))
    assert result.dtype == torch.bool and result.equal(getattr(z, name)(*args))
