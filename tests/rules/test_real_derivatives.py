"""Where torch's derivative is wrong for native tensors too, ours is right or raises."""

import pytest
import torch
import torch.nn.functional as F

import complex_tensor
from tests.helpers import assert_matches, ours, randn
from tests.rules.test_real_operands import derivative


@pytest.mark.parametrize("way", ["dual", "jvp"])
@pytest.mark.parametrize("inplace", [False, True])
def test_the_tangent_of_silu(way, inplace, layout):
    native, x = randn(3), randn(3, dtype=torch.float64)
    z = ours(native, layout)
    expected = derivative(way, lambda x: native * x / (1 + (-native * x).exp()), x)
    assert_matches(derivative(way, lambda x: F.silu(z * x, inplace), x), expected)


@pytest.mark.parametrize(
    "write",
    [
        lambda z: F.silu(z, inplace=True),
        lambda z: z.scatter_reduce_(0, torch.tensor([[1], [1], [0]]), z * 2, "prod"),
        lambda z: z.index_reduce_(0, torch.tensor([1, 1, 0]), z * 2, "prod"),
    ],
)
def test_a_write_whose_gradient_would_lack_a_conjugate_raises(write, layout):
    native = randn(3, 2, requires_grad=True)
    z = ours(native, layout)
    with pytest.raises(RuntimeError, match="no complex gradient"):
        write(z * 1)
    with pytest.raises(RuntimeError, match="no complex gradient"):
        torch.func.grad(lambda z: write(z * 1).abs().sum())(z.detach())
    with torch.no_grad():
        assert_matches(write(z * 1), write(native * 1))


@pytest.mark.filterwarnings("ignore:Casting complex")
def test_a_cumulative_product_of_the_real_parts(layout):
    native = randn(4, requires_grad=True)
    z = ours(native, layout)
    (found,) = torch.autograd.grad(z.cumprod(0, dtype=torch.float64).sum(), z)
    assert_matches(found, *torch.autograd.grad(native.real.cumprod(0).sum(), native))


@pytest.mark.parametrize("function", [torch.xlogy, torch.special.xlog1py])
def test_a_number_does_not_get_past_the_refusal_of_a_kernel(function, layout):
    for z in (randn(3), ours(randn(3), layout)):
        for operands in ((z, 2), (2, z)):
            with complex_tensor.set_strict(False), pytest.raises(RuntimeError, match="Complex"):
                function(*operands)
