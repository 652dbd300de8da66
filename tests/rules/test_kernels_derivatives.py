"""Pointwise gradients in one kernel, and conjugates as signs, against native complex128."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from complex_tensor._compat import wrapper
from complex_tensor._compat.eager import RECORDING, is_watched
from complex_tensor._core.rule_table import forget_plans
from complex_tensor._kernels import runtime
from complex_tensor._rules import derivatives
from tests.helpers import assert_matches, ours, randn


@pytest.fixture(autouse=True)
def _every_size_is_large(monkeypatch):
    monkeypatch.setattr(wrapper, "takes_detours", lambda parts, conj: True)
    monkeypatch.setattr(derivatives, "HUGE", 0)
    forget_plans()
    yield
    forget_plans()


@pytest.fixture
def launches(monkeypatch):
    """The names of the kernels that run."""
    names, launch = [], runtime.Launch.__call__

    def noting(self, *args):
        if not is_watched(RECORDING):  # A recording comes back here to launch.
            names.append(self.kernel.fn.__name__)
        launch(self, *args)

    monkeypatch.setattr(runtime.Launch, "__call__", noting)
    return names


def leaves(natives, layout):
    natives = [x.requires_grad_() for x in natives]
    return [ours(x, layout) if x.is_complex() else x.detach().requires_grad_() for x in natives]


def compare_gradients(function, natives, layout, launches):
    mine = leaves(natives, layout)
    result, expected = function(*mine), function(*natives)
    assert_matches(result, expected)
    grad = torch.randn_like(expected)
    seed = ours(grad, layout) if grad.is_complex() else grad
    launches.clear()
    gradients = torch.autograd.grad(result, mine, seed)
    kernels = list(launches)
    for ours_, theirs in zip(gradients, torch.autograd.grad(expected, natives, grad), strict=True):
        assert_matches(ours_, theirs)
    return kernels


UNARY = {
    **{
        name: getattr(torch, name)
        for name in ["abs", "angle", "sgn", "sin", "cos", "sinh", "cosh", "exp", "log"]
    },
    "square": torch.square,
    "cube": lambda z: z**3,
    "scale": lambda z: z * 2j,
}


@pytest.mark.parametrize("name", UNARY)
def test_a_unary_gradient_is_one_kernel(device, layout, launches, name):
    z = randn(3, 4, device=device)
    z[0, 0] = name == "log"
    assert len(compare_gradients(UNARY[name], [z], layout, launches)) == 1


@pytest.mark.parametrize("function", [torch.mul, torch.div])
@pytest.mark.parametrize(
    ("shapes", "real", "kernels"),
    [
        ([(3, 4), (3, 4)], None, 1),
        ([(2, 3, 4), (4,)], None, 1),
        ([(3, 1), (1, 3, 4)], 0, 1),
        ([(3, 4), ()], 1, 1),
        ([(3, 1), (4,)], None, 2),
    ],
)
def test_both_gradients_with_their_sums(device, layout, launches, function, shapes, real, kernels):
    natives = [randn(*shape, device=device) for shape in shapes]
    if real is not None:
        natives[real] = natives[real].real.clone()
    assert len(compare_gradients(function, natives, layout, launches)) == kernels


def test_a_conjugate_is_not_copied(device, layout, launches):
    z, w = randn(2, 5, device=device)
    a, b = ours(z, layout), ours(w, layout)
    for needs_grad in (False, True):
        launches.clear()
        result = a.requires_grad_(needs_grad).conj() * b.conj() / 2
        assert launches == ["pointwise_mul", "pointwise_div"]
        assert_matches(result, (z * w).conj().resolve_conj() / 2)


def program(z, w, x):
    return (z.conj() * w / x).sgn().sin() * (z * z).abs() + w.angle() * z**3


def operands(device):
    return [randn(2, 3, device=device), randn(3, device=device), randn(2, 1, device=device).real]


def test_second_derivatives(device, layout):
    def second(inputs):
        loss = program(*inputs).abs().sum()
        first = torch.autograd.grad(loss, inputs, create_graph=True)
        return torch.autograd.grad(sum(x.abs().square().sum() for x in first), inputs)

    natives = operands(device)
    for mine, theirs in zip(second(leaves(natives, layout)), second(natives), strict=True):
        assert_matches(mine, theirs)


def test_forward_mode_and_checkpoints(device, layout):
    def derivatives_of(z, w, x):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(z, z * 1j)
            tangent = forward_ad.unpack_dual(program(dual, w, x)).tangent
        loss = checkpoint(program, z, w, x, use_reentrant=False).abs().sum()
        return tangent, *torch.autograd.grad(loss, (z, w, x))

    natives = operands(device)
    pairs = zip(derivatives_of(*leaves(natives, layout)), derivatives_of(*natives), strict=True)
    for mine, theirs in pairs:
        assert_matches(mine, theirs)


def test_only_what_native_saves_is_saved(device):
    z, x = ours(randn(3, 4, device=device), "planar"), torch.ones(4, device=device).double()
    scale = x.requires_grad_() * 2
    result = z * scale
    scale.add_(1)
    result.real.sum().backward(retain_graph=True)
    assert_matches(x.grad, 2 * z.real.sum(0))
    z.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.real.sum().backward()
