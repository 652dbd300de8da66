"""``complex_tensor.fft``, and what torch's own inverse real transforms must give."""

import numpy as np
import pytest
import scipy.signal
import torch

import complex_tensor
from complex_tensor import ComplexTensor, ComplexTensorMode, fft
from complex_tensor._ops.fft.steps import real_signal_by_library, with_real_ends
from tests.compiler.graphs import without_code_generation
from tests.helpers import assert_matches, ours, randn
from tests.ops.fft.chains import as_array, error_of


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("mode", ["full", "same", "valid", "causal"])
def test_convolve_agrees_with_direct_sums(mode, dtype):
    for n in (1, 2, 5, 16, 23):
        for k in range(1, n + 1 if mode == "valid" else 27, 3):
            x, kernel = randn(n, 3, dtype=dtype), randn(k, 2, dtype=dtype)
            expected = scipy.signal.convolve(x, kernel, mode.replace("causal", "full"), "direct")
            expected = expected[:n, :3] if mode == "causal" else expected
            assert error_of(fft.convolve(x, kernel, (0, 1), mode), expected) < 1e-13


def test_apply_filter_pads_and_crops():
    x, response = randn(5, 4, 3, dtype=torch.float64), randn(6, 1, 4)
    spectrum = np.fft.rfftn(x, (6, 7), (0, 2)) * response.numpy()
    expected = np.fft.irfftn(spectrum, (6, 7), (0, 2))[:5, :, :3]
    result = fft.apply_filter(x, response, (0, 2), size=(6, np.int64(7)), onesided=True)
    assert error_of(result, expected) < 1e-14


def test_apply_filter_takes_a_boolean_mask(layout):
    z, mask = ours(randn(3, 8), layout), torch.arange(8) < 3
    result = fft.apply_filter(z, mask)
    assert result.is_planar == z.is_planar
    assert error_of(result, np.fft.ifft(np.fft.fft(as_array(z)) * mask.numpy())) < 1e-14


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
def test_centred_transforms(norm):
    x = randn(5, 2, 6)
    for function, transform in ((fft.centered_fft, np.fft.fftn), (fft.centered_ifft, np.fft.ifftn)):
        centred = transform(np.fft.ifftshift(x, (0, 2)), axes=(0, 2), norm=norm)
        assert error_of(function(x, (0, -1), norm), np.fft.fftshift(centred, (0, 2))) < 1e-14


def test_a_16_bit_signal_keeps_its_precision():
    x = torch.randn(2, 8, dtype=torch.bfloat16)
    assert fft.convolve(x, x[0]).dtype == torch.bfloat16
    assert fft.centered_fft(x).part_dtype == torch.bfloat16
    assert fft.apply_filter(x, torch.ones(8)).part_dtype == torch.bfloat16


def test_the_functions_compile_whole():
    def function(z, kernel):
        return fft.centered_ifft(fft.apply_filter(fft.convolve(z, kernel, mode="same"), z[0]))

    z, kernel = ours(randn(2, 6), "planar"), randn(3, dtype=torch.float64)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_matches(compiled(z, kernel), function(z, kernel))


X = torch.ones(2, 6)
REFUSED = [
    (TypeError, "x must be a tensor", lambda: fft.centered_fft([1.0])),
    (TypeError, "dim must be an integer", lambda: fft.centered_fft(X, 1.0)),
    (IndexError, "out of range", lambda: fft.centered_fft(X, 2)),
    (ValueError, "with elements", lambda: fft.centered_fft(X[:, :0])),
    (ValueError, "norm must be", lambda: fft.centered_ifft(X, norm="unit")),
    (ValueError, "mode must be", lambda: fft.convolve(X, X, mode="circular")),
    (ValueError, "kernel has shape", lambda: fft.convolve(X, X[0], 0)),
    (ValueError, "kernel has shape", lambda: fft.convolve(X, torch.ones(3, 2))),
    (ValueError, "no longer than x", lambda: fft.convolve(X, torch.ones(7), mode="valid")),
    (ValueError, "size 1 or 4", lambda: fft.apply_filter(X, X, onesided=True)),
    (ValueError, "size must give", lambda: fft.apply_filter(X, X, size=5)),
    (TypeError, "x must be real", lambda: fft.apply_filter(X * 1j, X, onesided=True)),
]


@pytest.mark.parametrize(("error", "message", "call"), REFUSED)
def test_bad_arguments_are_named(error, message, call):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("samples", [8, 9])
def test_the_form_for_cufft_has_the_values_of_torchs_own(samples):
    z = randn(3, 5, 4)
    for dims in ([1], [2, 0, 1]):
        expected = torch.ops.aten._fft_c2r(z, dims, 1, samples)
        assert_matches(real_signal_by_library(z, dims, 1, samples), expected)


def test_clearing_the_ends_is_differentiable():
    assert torch.autograd.gradcheck(
        lambda z: with_real_ends(z, -1, 4), randn(3, requires_grad=True)
    )


def _in_the_mode(function, z):
    with ComplexTensorMode():
        return function(z)


def _compiled(function, z, **settings):
    torch.compiler.reset()
    with without_code_generation():
        return complex_tensor.compile(function, **settings)(z)


WAYS = {
    "interleaved": lambda function, z: function(ComplexTensor.from_interleaved(z)),
    "planar": lambda function, z: function(ours(z, "planar")),
    "mode": _in_the_mode,
    "compiled": _compiled,
    "dynamic": lambda function, z: _compiled(function, z, dynamic=True),
    "compiled subclass": lambda function, z: _compiled(function, ours(z, "planar")),
}


@pytest.mark.cuda
@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize(
    ("shape", "dims"),
    [((20000, 129), 1), ((20000, 12), 1), ((64, 65537), 1), ((64, 256, 129), 2)],
)
def test_inverse_real_transforms_skip_the_parts_that_a_real_signal_cannot_have(way, shape, dims):
    def function(z):
        return torch.fft.irfftn(z, dim=tuple(range(-dims, 0)))

    z = torch.randn(shape, dtype=torch.complex64)
    assert error_of(way(function, z.cuda()), as_array(function(z.cdouble()))) < 1e-6


def test_istft_of_a_complex_tensor_compiles(layout):
    def function(z):
        return torch.istft(z, 16, window=torch.hann_window(16, dtype=torch.float64))

    z = randn(2, 9, 7)
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    assert_matches(compiled(ours(z, layout).requires_grad_()), function(z))
