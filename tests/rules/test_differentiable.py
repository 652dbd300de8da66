"""A user's rule gives its op a derivative, and can be replaced."""

import pytest
import torch
import torch.nn.functional as F

import complex_tensor
from complex_tensor._core.rule_table import remove_rule
from complex_tensor.testing import check
from tests.helpers import assert_matches, ours, randn
from tests.rules.test_registration import define

aten = torch.ops.aten


@pytest.fixture
def register():
    """Registers a rule for one test."""
    ops = []

    def add(registrar, op, *args):
        ops.append(op)
        registrar(op, *args)

    yield add
    for op in ops:
        remove_rule(op)


def on_parts(function):
    return lambda z: torch.complex(function(z.real), function(z.imag))


def split_relu(z):
    return z[0].relu(), z[1].relu()


def test_an_aten_op_gets_the_derivative_of_its_formula(register):
    register(complex_tensor.register_pointwise, aten.relu.default, split_relu)
    check(F.relu, randn(4), oracle=on_parts(F.relu))
    check(lambda z: F.relu(z.clone(), inplace=True), randn(4), oracle=on_parts(F.relu))


def test_the_derivative_in_transforms_compiled_code_and_16_bits(register, layout):
    register(complex_tensor.register_pointwise, aten.relu.default, split_relu)

    def loss(z):
        return (z.conj().relu() * z).real.sum()

    native = randn(2, 3, requires_grad=True)
    (expected,) = torch.autograd.grad((on_parts(F.relu)(native.conj()) * native).real.sum(), native)
    z = ours(native, layout)
    assert_matches(torch.vmap(torch.func.grad(loss))(z.detach()), expected)
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    assert_matches(torch.autograd.grad(compiled(z), z)[0], expected)
    result = z.cast_parts(torch.bfloat16).relu()
    assert (result.part_dtype, result.is_planar) == (torch.bfloat16, z.is_planar)


def test_a_linear_aten_op(register):
    op = aten.upsample_nearest1d.default
    register(complex_tensor.register_simple, op)
    check(lambda z: op(z, [5]), randn(1, 1, 2), oracle=on_parts(lambda x: op(x, [5])))


def test_custom_ops_without_an_autograd_formula():
    shift = define("(Tensor z, Tensor x, int by) -> Tensor", lambda z, x, by: z.roll(by) - x)
    complex_tensor.register_simple(shift)
    check(shift, randn(3), randn(3).real, 1, oracle=lambda z, x, by: z.roll(by) - x)

    kron = define("(Tensor z, Tensor w) -> Tensor", torch.kron)
    complex_tensor.register_binary_nonlinear(kron)
    check(kron, randn(2), randn(2), oracle=torch.kron)
    check(kron, randn(2).real, randn(2), oracle=torch.kron)

    gain = define("(Tensor z, Scalar by) -> Tensor", lambda z, by: (z * by).real)
    complex_tensor.register_pointwise(gain, lambda z, by: z[0] * by[0] - z[1] * by[1])
    check(gain, randn(3), 2 + 1j, oracle=lambda z, by: (z * by).real)


def test_custom_ops_with_one_kernel_for_all_devices():
    for factor in (2, 3):

        @torch.library.custom_op("notebook::running_sum", mutates_args=())
        def running_sum(z: torch.Tensor) -> torch.Tensor:
            return factor * z.cumsum(0)  # noqa: B023

        @torch.library.custom_op("notebook::outer", mutates_args=())
        def outer(z: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
            return factor * z.outer(w)  # noqa: B023

        complex_tensor.register_simple(torch.ops.notebook.running_sum)
        complex_tensor.register_binary_nonlinear(torch.ops.notebook.outer)
        check(running_sum, randn(3), oracle=lambda z, k=factor: k * z.cumsum(0))
        check(outer, randn(2), randn(2), oracle=lambda z, w, k=factor: k * z.outer(w))


@pytest.mark.parametrize(
    "kernel", [lambda x: torch.from_numpy(2 * x.numpy()), lambda x: x + x.detach()]
)
def test_a_kernel_that_hides_from_autograd_is_refused(kernel):
    op = define("(Tensor z) -> Tensor", kernel)
    complex_tensor.register_simple(op)
    native = randn(3)
    assert_matches(op(ours(native, "planar")), 2 * native)
    with pytest.raises(RuntimeError, match="register_autograd"):
        op(ours(native, "planar").requires_grad_())


def test_a_real_autograd_formula_gets_its_conjugates():
    op = define("(Tensor z, Tensor w) -> Tensor", torch.mul)
    torch.library.register_autograd(
        op,
        lambda ctx, grad: tuple(grad * x for x in ctx.saved_tensors[::-1]),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    complex_tensor.register_binary_nonlinear(op)
    check(op, randn(2), randn(2), oracle=torch.mul, modes=["reverse", "second"])


def test_a_pointwise_custom_op_keeps_its_declared_derivative(layout):
    op = define("(Tensor z) -> Tensor", on_parts(torch.round))
    complex_tensor.register_pointwise(op, lambda z: (z[0].round(), z[1].round()))
    torch.library.register_autograd(op, lambda ctx, grad: grad)
    z, seed = ours(randn(3, requires_grad=True), layout), randn(3)
    assert_matches(torch.autograd.grad(op(z), z, ours(seed, layout))[0], seed)


def test_a_cell_that_defines_an_op_and_its_rule_runs_again(layout):
    native = randn(3)
    for factor in (2, 3, 4):

        @torch.library.custom_op(f"notebook::{layout}", mutates_args=())
        def scale(z: torch.Tensor) -> torch.Tensor:
            raise NotImplementedError

        op = getattr(torch.ops.notebook, layout).default
        complex_tensor.register_pointwise(op, lambda z, k=factor: (k * z[0], k * z[1]))
        z = ours(native, layout)
        assert_matches(scale(z), factor * native)
        scale(z.requires_grad_()).real.sum().backward()
        assert_matches(z.grad, torch.full_like(native, factor))


def test_a_replaced_rule_leaves_records_variants_and_graphs(register):
    native = randn(3)
    compiled = torch.compile(lambda z: z.relu(), backend="aot_eager")
    for factor in (2, 3):
        register(
            complex_tensor.register_pointwise,
            aten.relu.default,
            lambda z, k=factor: (k * z[0], k * z[1]),
        )
        for function in [torch.relu] * 3 + [torch.relu_, compiled]:
            assert_matches(function(ours(native, "planar")), factor * native)
    with pytest.raises(TypeError, match="must be callable"):
        complex_tensor.register_pointwise(aten.relu.default, 1)
    assert_matches(ours(native, "planar").relu(), 3 * native)
    register(complex_tensor.register_complex, aten.relu.default, torch.neg)
    with pytest.raises(RuntimeError, match="does not support automatic differentiation"):
        ours(native, "planar").requires_grad_().relu()
