"""Beside a transform, a pointwise convolution's weight gradient is one split sum."""

import pytest
import torch
import torch.nn.functional as F

import complex_tensor
from complex_tensor._ops.conv import mixing
from tests.compiler.graphs import without_code_generation


def takes_the_kernel(convolve, x, weight, transform=torch.fft.rfft, **options):
    """Also compares every gradient with that in float64."""

    def layer(x, weight, bias):
        return transform(convolve(x, weight, bias)).abs().square()

    def gradients(function, *inputs):
        inputs = [each.detach().requires_grad_() for each in inputs]
        return torch.autograd.grad(function(*inputs).sum(), inputs)

    bias = torch.randn(len(weight), device=x.device)
    torch.compiler.reset()
    with without_code_generation() as graphs:
        found = gradients(complex_tensor.compile(layer, **options), x, weight, bias)
    expected = gradients(layer, x.double(), weight.double(), bias.double())
    for ours, exact in zip(found, expected, strict=True):
        assert ours.shape == exact.shape and (ours - exact).norm() < 2e-6 * exact.norm()
    return any("mixing_gradient" in str(node.target) for g in graphs for node in g.nodes)


@pytest.fixture(autouse=True)
def small_and_exact(monkeypatch, set_flag):
    monkeypatch.setattr(mixing, "FEWEST_POSITIONS", 16)
    set_flag(torch.backends.cudnn.conv, "fp32_precision", "ieee")


@pytest.mark.parametrize(
    ("convolve", "shape", "outputs", "dynamic"),
    [
        (F.conv1d, (2, 5, 301), 1, False),
        (F.conv2d, (3, 70, 6, 10), 19, False),
        (F.conv3d, (1, 1, 3, 5, 8), 130, False),
        (F.conv1d, (3, 4, 50), 6, True),
    ],
)
def test_the_gradients_are_right(device, convolve, shape, outputs, dynamic):
    x = torch.randn(shape, device=device)
    weight = torch.randn(outputs, shape[1], *[1] * (len(shape) - 2), device=device)
    assert takes_the_kernel(convolve, x, weight, dynamic=dynamic)


@pytest.mark.parametrize(
    ("settings", "shape"),
    [
        ({"stride": 2}, (4, 4, 1)),
        ({"padding": 1}, (4, 4, 1)),
        ({"groups": 2}, (4, 2, 1)),
        ({}, (4, 4, 3)),
    ],
)
def test_other_convolutions_stay(device, settings, shape):
    x, weight = torch.randn(2, 4, 40, device=device), torch.randn(shape, device=device)
    assert not takes_the_kernel(lambda *args: F.conv1d(*args, **settings), x, weight)


def test_transposed_ones_stay_and_so_does_a_graph_with_no_transform(device):
    x, weight = torch.randn(2, 4, 40, device=device), torch.randn(4, 4, 1, device=device)
    assert not takes_the_kernel(F.conv_transpose1d, x, weight)
    assert not takes_the_kernel(F.conv1d, x, weight, torch.clone)
