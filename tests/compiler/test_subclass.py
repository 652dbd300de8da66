"""Plain torch.compile on code that uses ComplexTensor, without Inductor's slow code generation."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import complex_tensor
from complex_tensor import ComplexTensor, nn, to_native
from tests.compiler.programs import assert_same_step
from tests.helpers import assert_matches, ours, randn


def compiled(function, **options):
    return torch.compile(function, backend="aot_eager", fullgraph=True, **options)


def product(x, y):
    return (x * y.conj() + 1j) * x.real


@pytest.mark.parametrize("dynamic", [False, True])
def test_values_and_gradients_with_any_kind_of_gradient(layout, dynamic):
    function = compiled(product, dynamic=dynamic)
    x, y = randn(3, 4, requires_grad=True), randn(4, requires_grad=True)
    inputs = ours(x, layout), ours(y, layout)
    native = randn(4, 3).mT
    planar, interleaved = ours(native, "planar"), ours(native, "interleaved")
    for gradient in (native, native.conj(), planar, interleaved.conj(), interleaved):
        strides = torch.view_as_real(gradient.resolve_conj()).stride()
        result = function(*inputs)
        assert result.is_planar == (layout == "planar")
        assert_matches(result, product(x, y))
        expected = torch.autograd.grad(product(x, y), (x, y), to_native(gradient))
        for pair in zip(torch.autograd.grad(result, inputs, gradient), expected, strict=True):
            assert_matches(*pair)
        assert torch.view_as_real(gradient.resolve_conj()).stride() == strides


USES = {
    "constructor": lambda z: ComplexTensor(z.imag, z.real * 2),
    "from_interleaved": lambda z: ComplexTensor.from_interleaved(z.as_interleaved() * 2),
    "shared": lambda z: ComplexTensor.from_interleaved(z.as_interleaved() * 2, copy=False) * z,
    "as_interleaved": lambda z: z.as_interleaved() + 1,
    "to_native": lambda z: to_native(z.conj()) + 1,
    "to_planar": lambda z: z.to_planar() * 2,
    "cast_parts": lambda z: z.cast_parts(torch.bfloat16).cast_parts(torch.float64) * 2,
    "parts": lambda z: z.re * 2 + z.im,
    "properties": lambda z: z * (2 if z.is_planar else 3) * torch.ones(1, dtype=z.part_dtype),
    "isinstance": lambda z: z * (2 if isinstance(z, ComplexTensor) else 3),
}


@pytest.mark.parametrize("use", USES)
def test_methods_on_inputs_and_intermediates(layout, use):
    def function(z):
        return USES[use](z), USES[use](z * z)

    z = ours(randn(2, 3, requires_grad=True), layout)
    actual, expected = compiled(function)(z), function(z)
    for result, eager in zip(actual, expected, strict=True):
        assert type(result) is type(eager)
        assert_matches(result, eager)
    gradients = [torch.randn_like(each) for each in expected]
    assert_matches(*(torch.autograd.grad(y, z, gradients)[0] for y in (actual, expected)))


def test_assignments_to_parts_land_in_order(layout):
    def function(z, x):
        z.imag = x
        w = z * z
        z.re = 2
        w.im = z.re + x
        w.real = w.im * 3
        return w + z

    native, x = randn(2, 3), torch.randn(3, dtype=torch.float64)
    z, eager = ours(native, layout), ours(native, layout)
    assert_matches(compiled(function)(z, x), function(eager, x))
    assert_matches(z, torch.complex(torch.full_like(x, 2), x).expand(2, 3))


def test_an_assignment_may_be_the_first_thing_compiled():
    script = """
import torch
from complex_tensor import ComplexTensor
z, w = (ComplexTensor(torch.ones(2), x) for x in (torch.ones(2), torch.zeros(2)))
def replace(z, w):
    z.data = w
torch.compile(replace, backend="aot_eager")(z, w)
assert z.tolist() == [1, 1]
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])


@pytest.mark.parametrize("kind", ["planar", "interleaved", "native"])
def test_assignments_to_data_land(kind):
    def replace(z, w):
        z.data = z.data - w
        return z * 2

    def update(z, w):
        z.data -= w
        return z * 2

    for function in (replace, update):
        torch.compiler.reset()
        native, w = randn(2, 3), randn(3)
        z = torch.nn.Parameter(native.clone() if kind == "native" else ours(native, kind))
        compiler = complex_tensor.compile if kind == "native" else torch.compile
        step = compiler(function, backend="aot_eager", fullgraph=function is update)
        for count in (1, 2):
            torch.testing.assert_close(to_native(step(z, w)), (native - count * w) * 2)
            torch.testing.assert_close(to_native(z), native - count * w)


@pytest.mark.parametrize("name", ["ReLU", "GELU", "SiLU"])
def test_writes_to_the_result_of_an_activation(layout, name):
    ours_layer, real_layer = getattr(nn, name)(), getattr(torch.nn, name)()
    x, seed = randn(3, 4, requires_grad=True), randn(3, 4)
    z = ours(x, layout)
    torch.compiler.reset()
    result = compiled(lambda z: ours_layer(z).add_(1 + 1j))(z).sub_(3)
    expected = torch.complex(real_layer(x.real), real_layer(x.imag)) + (-2 + 1j)
    assert_matches(result, expected)
    assert_matches(
        torch.autograd.grad(result, z, seed)[0], torch.autograd.grad(expected, x, seed)[0]
    )


def test_a_result_keeps_no_symbol_of_the_trace(layout):
    function = compiled(lambda z: torch.view_as_complex(torch.view_as_real(z * 2)), dynamic=True)
    native = randn(4, 4)
    result = function(ours(native, layout))
    assert getattr(result, "is_planar", False) is (layout == "planar")
    assert_matches(result, native * 2)


@pytest.mark.parametrize("dynamic", [None, True])
def test_views_as_inputs_of_dynamic_shape(layout, dynamic):
    def on_views(function):
        return lambda z: tuple(
            map(function, (*z.split(8), z[1:, 1:], z[::2, ::2], z.mH, z.view(-1)))
        )

    square = compiled(lambda z: z * z, dynamic=dynamic)
    inputs = [randn(20, 4, requires_grad=True)]
    assert_same_step(on_views(square), on_views(torch.square), inputs, lambda z: ours(z, layout))
