"""Convolutions whose weights become blocks in a kernel, and whose channels come from a record."""

import pytest
import torch
import torch.nn.functional as F

from complex_tensor import to_native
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


@pytest.mark.parametrize(
    ("convolve", "shapes", "options"),
    [
        (F.conv2d, ((2, 8, 6, 5), (8, 4, 3, 3), (8,)), {"groups": 2, "padding": "same"}),
        (F.conv2d, ((2, 1, 6, 5), (3, 1, 1, 1), (3,)), {"stride": 2}),
        (F.conv2d, ((1, 3, 3, 3), (1, 3, 3, 3), (1,)), {}),
        (F.conv_transpose2d, ((2, 4, 3, 5), (4, 3, 2, 2), (3,)), {"stride": 2}),
        (F.conv3d, ((2, 2, 4, 3, 5), (3, 2, 2, 2, 2), (3,)), {"padding": 1}),
    ],
)
def test_channels_first_stays_so_on_tensor_cores(device, layout, convolve, shapes, options):
    for _ in range(3):
        given = [ours(randn(*s, device=device), layout).cast_parts(torch.bfloat16) for s in shapes]
        natives = [to_native(x).cdouble().requires_grad_() for x in given]
        found = convolve(*(x.requires_grad_() for x in given), **options)
        expected = convolve(*natives, **options)
        seed = torch.randn_like(found)
        mine = found, *torch.autograd.grad(found, given, seed)
        exact = expected, *torch.autograd.grad(expected, natives, to_native(seed).cdouble())
        for got, want in zip(mine, exact, strict=True):
            assert got.is_contiguous()
            assert got.is_planar == (layout == "planar")
            assert (to_native(got) - want).norm() < 1e-2 * want.norm()
