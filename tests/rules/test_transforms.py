"""torch.func, activation checkpointing and inference mode."""

import copy
from functools import partial

import pytest
import torch
from torch import func, nn
from torch.utils.checkpoint import checkpoint

from complex_tensor import ComplexTensor, convert, to_native
from tests.helpers import assert_matches, ours, randn


def arithmetic(z):
    return (z * z.conj().exp() + 1j) / (2 + z.abs())


def reads_parts(z):
    return z * z.real + z.imag * torch.view_as_real(z).sum(-1)


def writes_parts(z):
    y = z * z
    y.real.mul_(2)
    y.imag[0] = z.real[1]
    return y


def assigns_parts(z):
    y = z.clone()
    y.imag = z.real * 3
    return y * y


def writes_a_slice(z):
    y = z.clone()
    y[1:].mul_(z[:1] * 1j)
    return y


def products(z):
    return torch.fft.fft(torch.outer(z, z.conj()) @ z)


def through_native(z):
    return to_native(z * z).sin() * z


FUNCTIONS = [
    arithmetic,
    reads_parts,
    writes_parts,
    assigns_parts,
    writes_a_slice,
    products,
    through_native,
]


def loss(f):
    return lambda x: (f(x) - 1j).abs().square().sum()


def as_pairs(f):
    return lambda x: torch.view_as_real(f(x))


TRANSFORMS = {
    "grad": lambda f, x, v: func.grad(loss(f))(x),
    "vjp": lambda f, x, v: func.vjp(f, x)[1](f(v))[0],
    "jvp": lambda f, x, v: func.jvp(f, (x,), (v,))[1],
    "vmap": lambda f, x, v: func.vmap(f, in_dims=1)(torch.stack((x, v), 1)),
    "vmap of grad": lambda f, x, v: func.vmap(func.grad(loss(f)))(torch.stack((x, v))),
    "grad of vmap": lambda f, x, v: func.grad(loss(func.vmap(f)))(torch.stack((x, v))),
    "jvp of grad": lambda f, x, v: func.jvp(func.grad(loss(f)), (x,), (v,))[1],
    "grad of grad": lambda f, x, v: func.grad(loss(func.grad(loss(f))))(x),
}
# Torch takes Jacobians of real functions only.
REAL_TRANSFORMS = {
    **TRANSFORMS,
    "jacrev": lambda f, x, v: func.jacrev(as_pairs(f))(x),
    "jacfwd": lambda f, x, v: func.jacfwd(as_pairs(f))(x),
    "hessian": lambda f, x, v: func.hessian(loss(f))(x),
}
CONSTRUCTORS = {
    "planar": ComplexTensor,
    "interleaved": lambda re, im: ComplexTensor.from_interleaved(torch.complex(re, im)),
    "shared": lambda re, im: ComplexTensor.from_interleaved(torch.complex(re, im), copy=False),
}


@pytest.mark.parametrize("f", FUNCTIONS)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transform_of_a_complex_argument(transform, f, layout, device):
    x, v = randn(3, device=device), randn(3, device=device)
    run = partial(TRANSFORMS[transform], f)
    assert_matches(run(ours(x, layout), ours(v, layout)), run(x, v))


@pytest.mark.parametrize("constructor", CONSTRUCTORS)
@pytest.mark.parametrize("f", [arithmetic, writes_parts, through_native])
@pytest.mark.parametrize("transform", REAL_TRANSFORMS)
def test_transform_through_the_constructor(transform, f, constructor, device):
    x, v = torch.randn(2, 3, dtype=torch.float64, device=device)

    def run(build):
        return REAL_TRANSFORMS[transform](lambda re: f(build(re, re.cos())), x, v)

    assert_matches(run(CONSTRUCTORS[constructor]), run(torch.complex))


@pytest.mark.parametrize("transform", REAL_TRANSFORMS)
def test_transform_with_a_captured_tensor(transform, layout):
    weight, (x, v) = randn(3), torch.randn(2, 3, dtype=torch.float64)

    def run(w):
        return REAL_TRANSFORMS[transform](lambda x: writes_parts(w * x) * w.imag, x, v)

    assert_matches(run(ours(weight, layout)), run(weight))


@pytest.mark.parametrize("transform", ["grad", "vmap", "jacrev", "jacfwd"])
def test_conversions_of_a_captured_tensor(transform, layout):
    native, (x, v) = randn(3), torch.randn(2, 3, dtype=torch.float64)
    z = ours(native, layout)
    conversions = [
        z.as_interleaved,
        z.to_planar,
        lambda: z.cast_parts(torch.float32),
        lambda: ComplexTensor.from_interleaved(native, copy=False),
    ]
    expected = REAL_TRANSFORMS[transform](lambda x: native * x, x, v)
    for conversion in conversions:
        actual = REAL_TRANSFORMS[transform](lambda x, get=conversion: get() * x, x, v)
        assert_matches(actual, expected, rtol=1e-6, atol=1e-6)


def test_per_sample_gradients_of_a_module(device):
    native = nn.Linear(3, 2, dtype=torch.complex128, device=device)
    batch = randn(4, 3, device=device)

    def gradients(module):
        def run(parameters, x):
            return func.functional_call(module, parameters, (x,)).abs().sum()

        return func.vmap(func.grad(run), (None, 0))(dict(module.named_parameters()), batch)

    actual, expected = gradients(convert(copy.deepcopy(native))), gradients(native)
    assert_matches(actual["weight"], expected["weight"])


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("f", FUNCTIONS)
def test_checkpointing(f, reentrant, layout, device):
    native = randn(3, device=device, requires_grad=True)
    z = ours(native, layout)
    loss(f)(native).backward()
    loss(lambda x: checkpoint(f, x, use_reentrant=reentrant))(z).backward()
    assert_matches(z.grad, native.grad)


def test_saving_activations_on_the_cpu(layout, device):
    native = randn(3, device=device, requires_grad=True)
    z = ours(native, layout)
    with torch.autograd.graph.save_on_cpu(pin_memory=device == "cuda"):
        sum(loss(arithmetic)(x) for x in (native, z)).backward()
    assert_matches(z.grad, native.grad)


@pytest.mark.parametrize("made_inside", [False, True])
@pytest.mark.parametrize("f", FUNCTIONS)
def test_inference_mode(f, made_inside, layout, device):
    native = randn(3, device=device)
    with torch.inference_mode(made_inside):
        z = ours(native, layout)
    with torch.inference_mode():
        result = f(z)
        assert result.is_inference() and result.tolist() == to_native(result).tolist()
    assert_matches(result, f(native))
    assert_matches(f(z), f(native))


def test_inference_tensors_are_read_only_outside_the_mode(layout):
    with torch.inference_mode():
        z = ours(randn(2), layout)
    for target in (z, z.real):
        with pytest.raises(RuntimeError, match="inference tensor"):
            target.mul_(2)


@pytest.mark.parametrize("strategy", ["forward-mode", "reverse-mode"])
def test_vectorized_jacobian(strategy, layout):
    weight, x = randn(3), torch.randn(3, dtype=torch.float64)

    def jacobian(w):
        return torch.autograd.functional.jacobian(
            lambda x: (w * x * (x + 1j)).imag, x, vectorize=True, strategy=strategy
        )

    assert_matches(jacobian(ours(weight, layout)), jacobian(weight))


def test_parts_of_a_primal_with_a_batch_of_tangents():
    def run(z, tangents):
        return func.vmap(lambda v: func.jvp(torch.real, (z,), (v,))[1])(tangents)

    z, tangents = randn(3), randn(2, 3)
    assert_matches(run(ours(z, "interleaved"), ours(tangents, "interleaved")), run(z, tangents))
    for layout in ("planar", "interleaved"):
        with pytest.raises(RuntimeError, match="from_interleaved"):
            run(ours(z, layout), ours(tangents, "planar"))


def test_linearize_is_refused(layout):
    with pytest.raises(NotImplementedError, match=r"use torch\.func\.jvp"):
        func.linearize(torch.exp, ours(randn(2), layout))
