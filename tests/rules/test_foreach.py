import pytest
import torch

from complex_tensor import ComplexTensor
from complex_tensor._compat.dispatch import TorchDispatchMode
from tests.helpers import assert_matches, ours, randn

SHAPES = [(3, 2), (1,), (), (0, 2)]
# Each takes the foreach function, three lists of tensors and a real tensor without dims.
CALLS = {
    "add list": lambda f, a, b, c, s: f(a, b, alpha=0.5),
    "add complex-alpha": lambda f, a, b, c, s: f(a, b, alpha=0.5j),
    "add number": lambda f, a, b, c, s: f(a, 2.0),
    "add conjugates": lambda f, a, b, c, s: f(a, [x.conj() for x in b]),
    "add reals": lambda f, a, b, c, s: f(a, [x.real for x in b]),
    "add broadcast": lambda f, a, b, c, s: f(a, [x.sum() for x in b]),
    "sub list": lambda f, a, b, c, s: f(a, b),
    "mul number": lambda f, a, b, c, s: f(a, 3),
    "mul complex": lambda f, a, b, c, s: f(a, 1j),
    "mul numbers": lambda f, a, b, c, s: f(a, [1.0, 2.0, 3.0, 4.0]),
    "mul mixed-numbers": lambda f, a, b, c, s: f(a, [1.0, 2j, 3.0, 4.0]),
    "mul tensor": lambda f, a, b, c, s: f(a, s),
    "mul list": lambda f, a, b, c, s: f(a, b),
    "div number": lambda f, a, b, c, s: f(a, 3.0),
    "div list": lambda f, a, b, c, s: f(a, b),
    "lerp number": lambda f, a, b, c, s: f(a, b, 0.3),
    "lerp list": lambda f, a, b, c, s: f(a, b, c),
    "addcmul number": lambda f, a, b, c, s: f(a, b, c, 0.3),
    "addcdiv number": lambda f, a, b, c, s: f(a, b, c, 0.3),
    "pow number": lambda f, a, b, c, s: f(a, 2),
    **{name: lambda f, a, b, c, s: f(a) for name in ["neg", "exp", "sqrt", "reciprocal"]},
}


@pytest.mark.parametrize("suffix", ["", "_"])
@pytest.mark.parametrize("name", CALLS)
def test_values_are_natives(name, suffix, layout, device):
    function = getattr(torch, f"_foreach_{name.split()[0]}{suffix}")
    native = [[randn(*shape, device=device) for shape in SHAPES] for _ in range(3)]
    lists = [[ours(x, layout) for x in each] for each in native]
    scalar = torch.tensor(1.5, device=device, dtype=torch.float64)
    expected, actual = (CALLS[name](function, *each, scalar) for each in (native, lists))
    for z, x in zip([*actual, *lists[0]], [*expected, *native[0]], strict=True):
        assert isinstance(z, ComplexTensor) and z.is_planar == (layout == "planar")
        assert_matches(z, x)


@pytest.mark.parametrize("order", [1, 2, torch.inf])
def test_norms(order, layout, device):
    native = [randn(3, 2, device=device), randn(device=device)]
    norms = torch._foreach_norm([ours(x, layout) for x in native], order)
    torch.testing.assert_close(norms, torch._foreach_norm(native, order))


def test_lists_may_mix_kinds_of_tensor():
    native = [randn(2), randn(2), randn(2), torch.randn(2)]
    mixed = [ours(native[0], "planar"), ours(native[1], "interleaved"), *native[2:]]
    for z, x in zip(torch._foreach_add(mixed, mixed), native, strict=True):
        assert_matches(z, 2 * x)


def test_gradients(layout):
    native = randn(3, requires_grad=True)
    z = ours(native, layout)
    for x in (native, z):
        torch._foreach_mul(torch._foreach_exp([x]), 2.0)[0].abs().sum().backward()
    assert_matches(z.grad, native.grad)


@pytest.mark.parametrize("factor", [2.0, 2j])
def test_autograd_sees_the_write(factor, layout):
    z, saved = ours(randn(2, requires_grad=True), layout), ours(randn(2), layout)
    loss = (z * saved).real.sum()
    torch._foreach_mul_([saved], factor)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_in_inference_mode(layout):
    with torch.inference_mode():
        z = ours(torch.tensor([1 + 2j]), layout)
        torch._foreach_mul_([z], 2.0)
    assert z.item() == 2 + 4j


def test_a_linear_op_is_one_real_foreach_call(layout):
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if types:
                return NotImplemented
            calls.append(op)
            return op(*args, **(kwargs or {}))

    calls, tensors = [], [ours(randn(3), layout) for _ in range(4)]
    with Recorder():
        torch._foreach_add_(tensors, tensors, alpha=0.5)
    assert calls == [torch.ops.aten._foreach_add_.List]
