"""Eager ``stft`` and ``istft`` run our kernels, and agree with the CPU's in double precision."""

from contextlib import nullcontext

import pytest
import torch

from complex_tensor import ComplexTensor, ComplexTensorMode
from complex_tensor._kernels.paths import record_paths
from tests.helpers import ours, randn
from tests.ops.fft.chains import as_array, error_of

WAYS = ("planar", "interleaved", "mode")


def assert_same_step(function, way, *inputs):
    """The result, and the gradient of each input."""
    exact = [torch.from_numpy(as_array(x)).requires_grad_() for x in inputs]
    expected = function(*exact)
    seed = torch.randn_like(expected)
    inputs = [x.requires_grad_() for x in inputs]
    given = [ours(x, way) if x.is_complex() and way != "mode" else x for x in inputs]
    with ComplexTensorMode() if way == "mode" else nullcontext(), record_paths() as paths:
        result = function(*given)
    assert "triton" in paths
    assert "native" not in paths
    found = result, *torch.autograd.grad(result, given, seed.to(result.device, result.dtype))
    for got, wanted in zip(
        found, (expected, *torch.autograd.grad(expected, exact, seed)), strict=True
    ):
        assert error_of(got, as_array(wanted)) < 1e-6


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("bins", "options"),
    [(33, {}), (64, {"normalized": True, "length": 4000}), (64, {"return_complex": True})],
)
def test_istft(device, way, bins, options):
    spectrum = randn(2, bins, 260, dtype=torch.complex64, device=device)
    window = torch.hann_window(64, device=device)
    assert_same_step(lambda z, w: torch.istft(z, 64, window=w, **options), way, spectrum, window)


def test_istft_inside_transforms(device, layout):
    def energy(z):
        window = torch.hann_window(64, dtype=z.real.dtype, device=z.device)
        return torch.istft(z, 64, window=window).square().sum()

    spectra = randn(2, 33, 520, dtype=torch.complex64, device=device)
    with record_paths() as paths:
        found = torch.vmap(torch.func.grad(energy))(ours(spectra, layout))
    assert paths & {"triton", "native"}
    exact = spectra.cpu().cdouble().requires_grad_()
    assert error_of(found, as_array(*torch.autograd.grad(energy(exact), exact))) < 1e-6


@pytest.mark.cuda
@pytest.mark.parametrize("size", [1024, 1022])
@pytest.mark.parametrize("way", WAYS)
def test_istft_of_a_large_batch_ignores_the_parts_that_must_be_zero(way, size):
    spectrum = randn(64, size // 2 + 1, 129, dtype=torch.complex64)
    window = torch.hann_window(size)
    expected = torch.istft(spectrum.cdouble(), size, window=window.double())
    given = spectrum.cuda() if way == "mode" else ours(spectrum.cuda(), way)
    with ComplexTensorMode() if way == "mode" else nullcontext():
        found = torch.istft(given, size, window=window.cuda())
    assert error_of(found, as_array(expected)) < 1e-6


@pytest.mark.parametrize(
    ("shape", "size", "options"),
    [
        ((3, 1501), 64, {}),
        ((4099,), 45, {"hop_length": 7, "win_length": 30, "normalized": True, "center": False}),
        ((2, 9001), 16, {"hop_length": 17, "pad_mode": "constant", "onesided": True}),
    ],
)
def test_stft_under_the_mode(device, shape, size, options):
    def function(x):
        window = torch.linspace(0.5, 1, options.get("win_length", size)).to(x)
        return x.stft(size, window=window, return_complex=True, **options)

    signal = torch.randn(shape, device=device)
    for _ in range(3):  # The last is replayed.
        assert_same_step(function, "mode", torch.randn_like(signal))
    with ComplexTensorMode():
        spectrum = function(signal)
    assert type(spectrum) is ComplexTensor
    assert spectrum.stride() == function(signal).stride()


@pytest.mark.parametrize("trains_window", [False, True])
def test_second_derivatives_of_stft_under_the_mode(device, trains_window):
    def derivatives(*tensors):
        signal, window = (x.detach() for x in tensors)
        inputs = [x.requires_grad_() for x in (signal, window)[: 1 + trains_window]]
        spectrum = torch.stft(signal, 64, window=window, return_complex=True)
        first = torch.autograd.grad((spectrum**2).real.sum(), inputs, create_graph=True)
        return *first, *torch.autograd.grad(first[0].square().sum(), inputs)

    tensors = torch.randn(3, 1501, device=device), torch.rand(64, device=device)
    with ComplexTensorMode():
        found = derivatives(*tensors)
    for got, wanted in zip(found, derivatives(*(x.double() for x in tensors)), strict=True):
        assert error_of(got, as_array(wanted)) < 1e-5


@pytest.mark.parametrize(
    "options",
    [{"hop_length": 0}, {"win_length": 32}, {"return_complex": None}, {"pad_mode": "wrap"}],
)
def test_stft_under_the_mode_refuses_what_torch_refuses(device, options):
    signal = torch.randn(3, 1501, device=device)
    options = {"window": torch.ones(64, device=device), "return_complex": True, **options}
    with pytest.raises(RuntimeError) as native:
        torch.stft(signal, 64, **options)
    with ComplexTensorMode(), pytest.raises(native.type) as found:
        torch.stft(signal, 64, **options)
    assert str(found.value) == str(native.value)
