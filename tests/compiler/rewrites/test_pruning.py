"""Transforms of which few modes are given or kept become products, however they are spelt."""

import pytest
import torch
import torch.nn.functional as F
from torch import fft

import complex_tensor
from tests.helpers import assert_matches


def assigned(x, w):
    spectrum = fft.rfft2(x)
    kept = torch.zeros_like(spectrum)
    kept[..., :3, :3] = spectrum[..., :3, :3] * w
    kept[..., -3:, :3] = spectrum[..., -3:, :3] * w.conj()
    return fft.irfft2(kept, s=x.shape[-2:])


def shifted(x, w):
    spectrum = fft.fftshift(fft.rfftn(x, dim=(1, 2), norm="forward"), 1)
    kept = torch.zeros(spectrum.shape, dtype=w.dtype)
    kept[:, 14:17, :3] = spectrum[:, 14:17, :3] * w
    return fft.irfftn(fft.ifftshift(kept, 1), x.shape[1:], (1, 2), norm="forward")


def joined(x, w):
    low = fft.fft(x * 1j, dim=1, norm="ortho").narrow(1, 2, 3) * w[0, :, None]
    return fft.ifft(torch.cat((low.new_zeros(len(x), 20, 16), low), 1), dim=1)


def with_the_highest_bin(x, w):
    return fft.irfft(F.pad(fft.rfft(x)[..., -3:] * w[0], (6, 0)), 16)


PRUNED = {
    "assigned": assigned,
    "shifted": shifted,
    "joined": joined,
    "highest bin": with_the_highest_bin,
    "by n": lambda x, w: fft.irfft(fft.rfft(x, dim=1)[:, :3] * w[:, :1], 37, dim=1),
    "both sides": lambda x, w: fft.fft(x[..., :3] * w[0], 29).roll(2, -1)[..., :5],
    "mixed with another": lambda x, w: (fft.fft(x).roll(1, -1) + 2 * x * w[0, 0])[..., :3],
}
PARTLY = {
    "halved across": lambda x, w: fft.rfftn(x[0, :3], dim=(1, 0))[:, -2:].flatten() * w[0, 0],
    "one dim of two": lambda x, w: fft.irfft2(fft.rfft2(x)[:, :3] * w[:, :1], (31, 16)),
    "the halved dim of two": lambda x, w: fft.irfft2(fft.rfft2(x)[..., :3] * w[0], (31, 16)),
    "also read whole": lambda x, w: (lambda s: s[:, :3, :3] * w + s.sum())(fft.fft2(x)),
    "a step": lambda x, w: fft.fft2(x)[:, :6:2, :3] * w,
    "padded with ones": lambda x, w: fft.ifft(F.pad(x[..., :3] * w[0], (0, 20), value=1.0)),
}


def compiled(function, transforms):
    def backend(graph, inputs):
        targets = (str(node.target) for node in graph.graph.nodes)
        transforms.extend(target for target in targets if "fft" in target or "fourier" in target)
        return graph

    return complex_tensor.compile(function, backend=backend, fullgraph=True)


def transforms_left(function, dynamic=False):
    transforms = []
    x = torch.randn(2, 31, 16, dtype=torch.float64, requires_grad=True)
    w = torch.randn(3, 3, dtype=torch.complex128, requires_grad=True)
    if dynamic:
        torch._dynamo.mark_dynamic(x, 0)
    found = compiled(function, transforms)(x, w)
    expected = function(x, w)
    seed = torch.randn_like(expected)
    assert found.dim_order() == expected.dim_order()
    results = ((y, *torch.autograd.grad(y, (x, w), seed)) for y in (found, expected))
    for got, want in zip(*results, strict=True):
        assert_matches(got, want, rtol=1e-12, atol=1e-11)
    return transforms


@pytest.mark.parametrize("name", PRUNED)
def test_no_transform_is_left(name):
    assert transforms_left(PRUNED[name], dynamic=name == "shifted") == []


@pytest.mark.parametrize("name", PARTLY)
def test_what_needs_a_transform_keeps_one(name):
    assert transforms_left(PARTLY[name])


def test_generated_code(device):
    x = torch.randn(2, 31, 16, dtype=torch.float64, device=device)
    assert_matches(
        complex_tensor.compile(lambda x: fft.rfft(x)[..., :2] * 2)(x), fft.rfft(x)[..., :2] * 2
    )


def test_neuraloperator_is_one_pruned_graph():
    models = pytest.importorskip("neuralop.models")
    model, transforms = models.FNO((6, 6), 1, 1, hidden_channels=2, n_layers=1), []
    x = torch.randn(2, 1, 25, 25)
    results = [f(x) for f in (compiled(model, transforms), model)]
    found, expected = (
        (y, *torch.autograd.grad(y.square().sum(), [*model.parameters()])) for y in results
    )
    torch.testing.assert_close(found, expected)
    assert transforms == []
