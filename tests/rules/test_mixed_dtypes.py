"""Gradients and casts where real, bfloat16 and float32 operands meet."""

import io
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import func

from complex_tensor import ComplexTensor, to_native
from tests.helpers import assert_matches, ours, randn


def narrow(native, layout):
    return ours(native, layout).cast_parts(torch.bfloat16)


def energy(z):
    return (z.conj().real * (z * 1).imag).sum() + torch.view_as_real(z * 1).square().sum()


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("mix", [torch.add, torch.Tensor.add_, torch.Tensor.copy_])
def test_float32_leaf_accumulates_in_float32_after_a_bfloat16_result(layout, native, mix):
    leaf = torch.tensor(1j)
    leaf = (leaf if native else ours(leaf, layout)).requires_grad_()
    for weight in (1, 2**-12):
        result = mix(narrow(randn(1), layout), leaf)
        assert result.part_dtype == torch.bfloat16
        (result.real * weight).sum().backward()
    assert leaf.grad.item() == 1 + 2**-12
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        torch.save(leaf, io.BytesIO())


def test_leaf_that_met_bfloat16_can_become_float64(layout):
    leaf = ours(torch.tensor([1j]), layout).requires_grad_()
    narrow(randn(1), layout).copy_(leaf)
    leaf.data = leaf.data.cast_parts(torch.float64)
    (leaf * 0.1).real.sum().backward()
    assert leaf.grad.item() == 0.1


def test_backward_goes_on_in_float32_before_a_write_to_bfloat16(layout):
    leaf, z = ours(torch.tensor([1j]), layout).requires_grad_(), narrow(randn(1), layout)
    z[:] = leaf * (1 + 2**-12)
    z.real.sum().backward()
    assert leaf.grad.item() == 1 + 2**-12


@pytest.mark.parametrize("method", ["to", "type_as"])
def test_cast_to_another_tensor_takes_its_part_dtype(layout, method):
    native = torch.tensor([1 + 2j])
    wide, z = ours(native, layout), narrow(native, layout)
    for source, other, dtype in [
        (wide, z, torch.bfloat16),
        (z, wide, torch.float32),
        (z, native, torch.float32),
    ]:
        result = getattr(source, method)(other)
        assert (result.part_dtype, result.tolist()) == (dtype, [1 + 2j])
    assert getattr(z, method)(z) is z


PRODUCTS = {
    "matmul": lambda z, x: z @ x,
    "vector": lambda z, x: x[0] @ z,
    "mm": lambda z, x: torch.mm(x, z.mH),
    "linear": lambda z, x: F.linear(x, z, x[0]),
    "addmm": lambda z, x: torch.addmm(x, z, z, alpha=2j),
    "einsum": lambda z, x: torch.einsum("ij,kj->ik", z, x),
    "vdot": lambda z, x: torch.vdot(z[0], x[0]),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_torch_func_differentiates_the_real_operand_of_a_product(layout, name):
    def gradients(product, z):
        per_sample = func.vmap(func.grad(lambda z, x: energy(product(z, x)), (0, 1)), (None, 0))
        summed = func.grad(lambda xs: energy(func.vmap(product, (None, 0))(z, xs)))
        forward = func.jacfwd(lambda x: energy(product(z, x)))
        return *per_sample(z, xs), summed(xs), forward(xs[0])

    z, xs = randn(3, 3), randn(2, 3, 3, dtype=torch.float64)
    expected = gradients(lambda z, x: PRODUCTS[name](z, x.to(z.dtype)), z)
    for actual, wanted in zip(gradients(PRODUCTS[name], ours(z, layout)), expected, strict=True):
        assert_matches(actual, wanted)


@pytest.mark.parametrize(
    "transform",
    [
        func.grad(energy),
        func.vmap(func.grad(energy)),
        func.grad(lambda z: func.vmap(energy)(z.conj()).sum()),
        func.grad(lambda z: energy(func.grad(energy)(z))),
    ],
)
def test_torch_func_differentiates_bfloat16_parts(layout, transform):
    z = torch.tensor([[1 + 2j, -1j], [3, 2 - 1j]])
    gradient = transform(narrow(z, layout))
    assert gradient.part_dtype == torch.bfloat16
    assert_matches(to_native(gradient), transform(z))


def test_torch_func_sees_that_bfloat16_parts_are_views(layout):
    def read_after_write(z):
        y = z * 1
        re = y.real
        y.mul_(2j)
        return re.sum()

    assert func.grad(read_after_write)(narrow(randn(1), layout)).tolist() == [-2j]


def test_constructor_refuses_sparse_parts():
    with pytest.raises(TypeError, match="im must be a dense tensor"):
        ComplexTensor(torch.ones(2), torch.ones(2).to_sparse())


def test_torch_func_keeps_the_sign_of_a_conjugated_bfloat16_part(layout):
    gradient = func.grad(lambda z: z.conj().imag.sum())(narrow(randn(1), layout))
    assert gradient.tolist() == [-1j]
