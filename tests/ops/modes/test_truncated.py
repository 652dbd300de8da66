"""Truncated transforms and spectral layers, against NumPy's whole transforms."""

import numpy as np
import pytest
import torch

from complex_tensor import ComplexTensor, nn, to_native
from complex_tensor._ops.modes import truncated as t
from tests.helpers import assert_matches, ours, randn

# The shape, the modes and the dims. Some dims are products and some are whole transforms.
SIZES = [
    ((3, 31), (5,), (1,)),
    ((2, 12, 9), (4, 3), (1, 2)),
    ((8, 2, 10), (2, 5), (2, 0)),
    ((2, 7, 150), (7, 70), (1, 2)),
    ((2, 6, 5, 16), (6, 1, 9), (1, 2, 3)),
]


def low(shape, modes, dims, is_real):
    index = [np.arange(n) for n in shape]
    for d, m in zip(dims, modes, strict=True):
        halved = is_real and d == dims[-1]
        index[d] = np.arange(m) if halved else np.fft.fftfreq(m, 1 / m).round().astype(int)
    return np.ix_(*index)


@pytest.mark.parametrize("kind", ["real", "native", "planar", "interleaved"])
@pytest.mark.parametrize(("shape", "modes", "dims"), SIZES)
def test_there_and_back(device, kind, shape, modes, dims):
    is_real, norm = kind == "real", ("backward", "ortho", "forward")[len(shape) % 3]
    x = randn(*shape, dtype=torch.float64 if is_real else torch.complex128, device=device)
    there, back = (
        (t.truncated_rfft, t.truncated_irfft) if is_real else (t.truncated_fft, t.truncated_ifft)
    )
    whole = (np.fft.rfftn if is_real else np.fft.fftn)(x.cpu().numpy(), axes=dims, norm=norm)
    index, size = low(shape, modes, dims, is_real), [shape[d] for d in dims]
    kept = there(x if kind in ("real", "native") else ours(x, kind), modes, dims, norm)
    assert isinstance(kept, ComplexTensor) == (kind in ("planar", "interleaved"))
    assert getattr(kept, "is_planar", False) == (kind == "planar")
    assert_matches(kept.cpu(), torch.tensor(whole[index]))
    spectrum = np.zeros_like(whole)
    spectrum[index] = whole[index] * 1j  # with parts that a real signal cannot have
    expected = (np.fft.irfftn if is_real else np.fft.ifftn)(spectrum, size, dims, norm)
    assert_matches(back(kept * 1j, size, dims, norm).cpu(), torch.tensor(expected))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: t.truncated_rfft(x, 6), "6 modes of 8 points"),
        (lambda x: t.truncated_ifft(x, 4), "8 modes of 4 points"),
        (lambda x: t.truncated_fft(x, (2, 2), 0), "an entry for each dim"),
        (lambda x: t.truncated_fft(x, 2.0), "modes must be an integer"),
        (lambda x: t.truncated_rfft(x * 1j, 2), "x must be real"),
        (lambda x: nn.SpectralConv1d(3, 1, 2)(x[None] * 1j), "complex_data=True"),
        (lambda x: nn.SpectralConv1d(3, 1, 2)(x[None], (4, 4)), "size must be 1 integers"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(torch.ones(3, 8))


@pytest.mark.parametrize("complex_data", [False, True])
def test_spectral_layer(device, complex_data):
    layer = nn.SpectralConv2d(2, 3, (4, 3), complex_data=complex_data, dtype=torch.float64)
    torch.nn.init.normal_(layer.bias)
    x = randn(2, 2, 9, 8, dtype=torch.complex128 if complex_data else torch.float64)
    there, back = (np.fft.fft2, np.fft.ifft2) if complex_data else (np.fft.rfft2, np.fft.irfft2)
    whole, weight = there(x.numpy()), to_native(layer.weight.detach()).numpy()
    mixed = np.zeros((2, 3, *whole.shape[2:]), complex)
    given, kept = (low(each.shape, (4, 3), (2, 3), not complex_data) for each in (whole, mixed))
    mixed[kept] = np.einsum("bixy,ioxy->boxy", whole[given], weight)
    expected = torch.tensor(back(mixed, (9, 8))) + to_native(layer.bias.detach())[:, None, None]
    layer, x = layer.to(device), x.to(device).requires_grad_()
    assert_matches(layer(x).cpu(), expected)
    assert_matches(layer(x, (18, 16))[..., ::2, ::2].cpu(), expected)
    assert torch.autograd.gradcheck(layer, x, fast_mode=True, check_forward_ad=True)
