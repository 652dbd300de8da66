from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import view_as_complex, view_as_real
from torch.autograd import forward_ad, gradcheck, gradgradcheck

from complex_tensor import ComplexTensor
from tests.helpers import assert_matches, ours, randn

IDIOMS = {
    "round trip": lambda z: view_as_complex(view_as_real(z)),
    "scaled": lambda z: view_as_complex(view_as_real(z) * 2),
    "activation": lambda z: view_as_complex(view_as_real(z).tanh()),
    "cast": lambda z: view_as_complex(view_as_real(z).float().double()),
    "swapped": lambda z: view_as_complex(view_as_real(z).flip(-1)),
    "sliced": lambda z: view_as_complex(view_as_real(z)[1:, ::2]),
    "one element": lambda z: view_as_complex(view_as_real(z[1:, 2:].clone())),
    "broadcast": lambda z: view_as_complex(view_as_real(z) * torch.ones(4, 1, 1, 1)).exp(),
    "flattened": lambda z: view_as_complex(view_as_real(z).flatten(-2).unflatten(-1, (-1, 2))),
    "written": lambda z: (
        view_as_complex((pairs := view_as_real(z * 2))[0]).mul_(1j) + pairs[0, 0, 0]
    ),
}


def value_and_gradient(f, z):
    result = f(z)
    weights = torch.arange(1.0, result.numel() + 1).view(result.shape)
    return result, *torch.autograd.grad((result * weights * (2 + 1j)).real.sum(), z)


@pytest.mark.parametrize("name", IDIOMS)
def test_pairs_go_back_to_complex(name, layout):
    native = randn(2, 3, requires_grad=True)
    actual = value_and_gradient(IDIOMS[name], ours(native, layout))
    for pair in zip(actual, value_and_gradient(IDIOMS[name], native), strict=True):
        assert_matches(*pair)
    with torch.inference_mode():
        assert_matches(IDIOMS[name](ours(native, layout)), IDIOMS[name](native))


@pytest.mark.parametrize("name", ["scaled", "written"])
def test_pairs_go_back_to_complex_in_compiled_code(name):
    native = randn(2, 3, requires_grad=True)
    compiled = torch.compile(IDIOMS[name], backend="aot_eager", fullgraph=True)
    actual = value_and_gradient(compiled, ours(native, "planar"))
    for pair in zip(actual, value_and_gradient(IDIOMS[name], native), strict=True):
        assert_matches(*pair)


def test_bfloat16_pairs_go_back_as_a_view(layout):
    z = ours(torch.tensor([1 + 2j, 3j]), layout).cast_parts(torch.bfloat16)
    view = view_as_complex(view_as_real(z)).mul_(1j)
    assert view.part_dtype == torch.bfloat16 and z.tolist() == [-2 + 1j, -3]


def test_what_are_not_pairs_are_still_refused():
    view_as_real(ours(randn(2), "planar"))
    with pytest.raises(RuntimeError, match="last dimension of size 2"):
        view_as_complex(torch.ones(3, 2).t())
    with pytest.raises(RuntimeError, match="divisible by 2"):
        view_as_complex(torch.ones(3, 3)[:, :2])


def write_to_slices(z):
    y = z * z
    y.imag[1:, ::2].mul_(z.real[0, 0])
    y[0].real[1] = z.imag[1, 1]
    return y


def test_write_to_a_slice_of_a_part(layout):
    z = ours(randn(2, 3, requires_grad=True), layout)
    assert gradcheck(write_to_slices, z, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(write_to_slices, z, fast_mode=True)
    assert not torch._C._is_view_replay_enabled()


@pytest.mark.parametrize("transform", [torch.func.jacrev, torch.func.jacfwd, torch.func.hessian])
def test_write_to_a_slice_of_a_part_inside_a_transform(transform):
    def through(constructor):
        return transform(lambda x: write_to_slices(constructor(x, x.sin())).abs().sum(0))

    x = torch.randn(2, 3, dtype=torch.float64)
    assert_matches(through(ComplexTensor)(x), through(torch.complex)(x))
    assert not torch._C._is_view_replay_enabled()


def test_write_to_a_slice_of_a_part_under_functionalize(layout):
    native = randn(2, 3)
    actual = torch.func.functionalize(write_to_slices)(ours(native, layout))
    assert_matches(actual, write_to_slices(native))


def test_a_dual_number_written_to_a_slice_of_a_part(layout):
    def tangent(z):
        with forward_ad.dual_level():
            z.imag[1:] = forward_ad.make_dual(torch.ones(2).double(), torch.arange(1.0, 3).double())
            return forward_ad.unpack_dual(z).tangent

    native = randn(3)
    assert_matches(tangent(ours(native, layout)), tangent(native))


@pytest.mark.parametrize("seed_layout", ["native", "planar", "interleaved"])
def test_another_thread_slices_and_writes_a_part(seed_layout):
    def gradient(z, seed):
        y = z * z
        with ThreadPoolExecutor(1) as other:
            other.submit(lambda part: part[1:, ::2].mul_(3), y.imag).result()
        return torch.autograd.grad(y, z, seed)[0]

    native, seed = randn(3, 4, requires_grad=True), randn(3, 4)
    given = seed if seed_layout == "native" else ours(seed, seed_layout)
    assert_matches(gradient(ours(native, "planar"), given), gradient(native, seed))


def test_write_to_a_part_of_a_detached_slice(layout):
    def gradient(z):
        x = torch.ones(2, dtype=torch.float64, requires_grad=True)
        z = z[2:5].detach()
        z.imag[1:] = x
        return torch.autograd.grad((z * torch.arange(3) * (1 + 2j)).real.sum(), x)[0]

    assert gradient(ours(randn(7), layout)).tolist() == [-2, -4]


@pytest.mark.skipif(not hasattr(torch, "bcomplex32"), reason="needs torch.bcomplex32")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int16, torch.int32])
def test_pairs_of_bfloat16_are_viewed_as_another_dtype(dtype):
    native = randn(2, 4)
    z = ours(native, "interleaved").cast_parts(torch.bfloat16)
    expected = view_as_real(native).bfloat16().flatten(1).view(dtype)
    for _ in range(4):
        assert torch.equal(z.view(dtype), expected)
    z.view(dtype).zero_()
    assert not view_as_real(z).any()
