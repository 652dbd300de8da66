"""The generated kernels against NumPy in double precision."""

import random

import numpy as np
import pytest
import torch

from complex_tensor import ComplexTensor
from complex_tensor._kernels import runtime
from complex_tensor._kernels.paths import record_paths
from complex_tensor._ops.fft import steps as s
from complex_tensor._ops.fft.op import FourierChain
from complex_tensor._ops.fft.tiling import is_smooth
from complex_tensor._parts.layout import Blank
from complex_tensor._rules import fft as fft_rules
from tests.helpers import ours
from tests.ops.fft.chains import RandomChain, as_array, by_numpy, error_of

EVERY_LENGTH = [n for n in range(2, 16385) if is_smooth(n)]


@pytest.fixture(autouse=True)
def _room_for_the_longest_line(monkeypatch):
    monkeypatch.setattr(runtime, "shared_memory_on_cpu", 227 * 1024)


def assert_agrees(op, *tensors, tolerance=4e-7):
    assert op.takes(*tensors)
    result = op(*tensors)
    assert error_of(result, by_numpy(op, *tensors)) < tolerance
    return result


def complex_noise(*shape, device):
    return torch.randn(shape, dtype=torch.complex64, device=device)


def assert_filters(length, device):
    steps = (s.Transform(-1, length, True), s.Multiply(0), s.Transform(-1, length, False))
    x, response = complex_noise(3, length, device=device), complex_noise(length, device=device)
    assert_agrees(FourierChain(steps), x, response)


def assert_filters_real(length, device):
    steps = (s.FromReal(-1, length), s.Multiply(0), s.to_real(-1, length))
    x = torch.randn(3, length, device=device)
    assert_agrees(FourierChain(steps), x, complex_noise(length // 2 + 1, device=device))


@pytest.mark.parametrize("length", [7, 246, 320, 372, 640, 2401, 4093, 16384])
def test_a_filter(device, length):
    assert_filters(length, device)


@pytest.mark.parametrize("length", [2, 45, 74, 400, 510, 8192])
def test_a_real_filter(device, length):
    assert_filters_real(length, device)


@pytest.mark.cuda
@pytest.mark.parametrize("length", [*EVERY_LENGTH[::48], 14406, 15625, 260, 171, 368, 464, 3300])
def test_lengths_of_every_kind(length):
    assert_filters(length, "cuda")
    assert_filters_real(length, "cuda")


@pytest.mark.cuda
@pytest.mark.parametrize("length", [48, 368, 512, 2048])
def test_many_blocks_at_once(length):
    """A missing barrier shows only when warps drift apart."""
    x, response = (
        complex_noise(2**22 // length, length, device="cuda"),
        complex_noise(length, device="cuda"),
    )
    steps = (s.Transform(-1, length, True), s.Multiply(0), s.Transform(-1, length, False))
    assert_agrees(FourierChain(steps), x, response)
    assert_agrees(FourierChain((s.FromReal(-1, length), s.to_real(-1, length))), x.real)


@pytest.mark.parametrize("seed", range(9, 19))
def test_a_random_chain(device, seed):
    chain = RandomChain(random.Random(seed), device)
    assert_agrees(
        FourierChain(tuple(chain.steps), 0.5), chain.source, *chain.factors, tolerance=1e-6
    )


@pytest.mark.parametrize("forward", [True, False])
def test_a_prime_length_beside_a_real_transform(device, forward):
    steps = (s.to_real(-1, 12), s.Roll(-2, 67, 5), s.Transform(-2, 67, forward), s.Multiply(0))
    x, factor = complex_noise(67, 7, device=device), complex_noise(67, 1, device=device)
    assert_agrees(FourierChain(steps), x, factor)


@pytest.mark.cuda
@pytest.mark.parametrize("length", [41, 143, 257, 1021, 2046, 4093])
def test_lengths_with_large_primes(length):
    assert_filters(length, "cuda")
    if length not in (143, 2046):
        assert_filters_real(length, "cuda")
    x = complex_noise(length, 19, device="cuda")
    assert_agrees(FourierChain((s.Transform(-2, length, False),)), x)


def test_eager_calls_build_for_only_a_few_prime_lengths(device, monkeypatch):
    monkeypatch.setattr(fft_rules, "_chirp_lengths", set(range(1001, 1008)))
    for length, builds in ((37, True), (41, False), (37, True)):
        x = complex_noise(500, length, device=device)
        with record_paths() as paths:
            result = torch.fft.fft(ours(x, "interleaved"))
        assert ("native" not in paths) == builds
        assert error_of(result, np.fft.fft(as_array(x))) < 4e-7


def test_masks_on_samples_and_on_bins(device):
    steps = (s.Mask(0), s.FromReal(-1, 12), s.Mask(1), s.to_real(-1, 12))
    x, *masks = (torch.randn(shape, device=device).relu() for shape in ((3, 12), (3, 12), 7))
    assert_agrees(FourierChain(steps), x.masked_fill(masks[0] == 0, torch.nan), *masks)


@pytest.mark.parametrize("subtracts", [False, True])
def test_a_sum_between_two_transforms(device, subtracts):
    steps = (s.Transform(-1, 20, True), s.Add(0, True, subtracts, 0.25), s.Transform(-1, 20, False))
    x, term = torch.randn(2, 7, 20, dtype=torch.complex64, device=device)
    assert_agrees(FourierChain(steps, scale=0.5), x, term)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_long_strided_line_in_either_order(device, order):
    op = FourierChain((s.Transform(-2, 1000, True),), order=order)
    assert assert_agrees(op, complex_noise(1000, 11, device=device)).permute(order).is_contiguous()


@pytest.mark.parametrize(("hop", "offset"), [(4, 0), (3, 0), (4, 1)])
def test_frames_at_odd_addresses(device, hop, offset):
    op = FourierChain((s.Frames(16, hop), s.Multiply(0), s.FromReal(-1, 16), s.Modulus()), -2.0)
    wave = torch.randn(2, 62, device=device)[:, offset:]
    assert_agrees(op, wave, torch.hann_window(16, device=device))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_parts_are_rounded_once(device, layout, dtype):
    z = ours(complex_noise(6, 20, device=device), layout).cast_parts(dtype)
    op = FourierChain((s.Transform(-1, 20, True), s.Transform(-2, 6, True)))
    exact, result = by_numpy(op, z), op(z)
    assert (result.part_dtype, result.is_planar) == (dtype, z.is_planar)
    for got, wanted in ((as_array(result).real, exact.real), (as_array(result).imag, exact.imag)):
        np.testing.assert_allclose(got, wanted, rtol=torch.finfo(dtype).eps / 2, atol=1e-5)


def test_a_long_filter_of_16_bit_parts(device, layout):
    steps = (s.Transform(-1, 4096, True), s.Multiply(0), s.Transform(-1, 4096, False))
    x, response = (
        ours(complex_noise(rows, 4096, device=device), layout).cast_parts(torch.bfloat16)
        for rows in (3, 1)
    )
    assert_agrees(FourierChain(steps), x, response, tolerance=2e-3)


@pytest.mark.parametrize("samples", [8, 9, 74])
def test_an_inverse_real_transform_never_reads_the_parts_that_must_be_zero(device, samples):
    spectrum = complex_noise(3, samples // 2 + 1, device=device)
    op = FourierChain((s.to_real(-1, samples),))
    expected = by_numpy(op, spectrum)
    spectrum.imag[:, [0] if samples % 2 else [0, -1]] = torch.nan
    assert error_of(op(spectrum), expected) < 4e-7


def test_a_line_that_is_not_finite_spoils_no_other(device):
    x = torch.randn(4, 12, device=device)
    x[1, 3] = torch.inf
    finite = FourierChain((s.FromReal(-1, 12),))(x).isfinite().all(1)
    assert finite.tolist() == [True, False, True, True]


EAGER = {
    "fft": lambda z: torch.fft.fft(z.conj()),
    "ifft along a strided dim": lambda z: torch.fft.ifft(z, dim=1),
    "fft2": lambda z: torch.fft.fft2(z.mT, norm="ortho"),
    "irfft2": lambda z: torch.fft.irfft2(z),
    "hfft": lambda z: torch.fft.hfft(z, 35, norm="forward"),
}


@pytest.mark.parametrize("function", EAGER.values(), ids=EAGER)
def test_eager_transforms_of_planar_parts_run_the_kernel(device, function):
    native = complex_noise(56, 12, 25, device=device).repeat(2, 1, 1)
    z = ComplexTensor(native.real, native.imag)
    with record_paths() as paths:
        results = [function(z) for _ in range(3)]
    assert "native" not in paths
    for result in results:
        assert error_of(result, as_array(function(native.cpu().cdouble()))) < 4e-7
    if device == "cuda":
        assert result.stride() == function(native).stride()


@pytest.mark.parametrize(
    "shape", [(3, 12, 10), (2, 5, 4, 6), pytest.param((33, 320, 500), marks=pytest.mark.cuda)]
)
def test_later_passes_overwrite_the_first_ones_result(device, shape, monkeypatch):
    steps = tuple(s.Transform(-dim, shape[-dim], False) for dim in range(1, len(shape)))
    x, made, empty = complex_noise(*shape, device=device), [], Blank.empty
    monkeypatch.setattr(Blank, "empty", lambda *args: made.append(None) or empty(*args))
    before = x.clone()
    assert_agrees(FourierChain(steps, 0.25), x)
    assert len(made) == 1
    assert torch.equal(x, before)
