"""Convolutions whose weights become blocks in a kernel, and whose channels come from a record."""

import pytest
import torch
import torch.nn.functional as F

from tests.helpers import assert_matches, ours, randn


@pytest.mark.parametrize("convolve", [F.conv2d, F.conv_transpose2d])
@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
def test_repeated_calls(device, layout, convolve, order):
    for _ in range(3):
        shapes = ((2, 3, 4, 4), (3, 3, 2, 2))
        natives = [
            randn(*s, device=device).to(memory_format=order).requires_grad_() for s in shapes
        ]
        given = [ours(x, layout) for x in natives]
        found, expected = (convolve(x, weight.conj()) for x, weight in (given, natives))
        assert_matches(found, expected)
        seed = torch.randn_like(expected)
        grads = (torch.autograd.grad(y, x, seed) for y, x in ((found, given), (expected, natives)))
        for got, want in zip(*grads, strict=True):
            assert_matches(got, want)


def test_second_derivatives(device):
    x, weight = (ours(randn(1, 2, 2, device=device).requires_grad_(), "interleaved") for _ in "xw")
    assert torch.autograd.gradgradcheck(F.conv1d, (x, weight), fast_mode=True, nondet_tol=1e-10)
