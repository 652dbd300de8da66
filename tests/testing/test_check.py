"""`check` accepts right functions, and names what is wrong with planted faults."""

import copy
import re

import pytest
import torch

from complex_tensor import ComplexTensor, nn, set_real_kernels
from complex_tensor.testing import CheckError, check
from complex_tensor.testing.jacobians import jacobians
from complex_tensor.testing.values import Call, in_form
from tests.helpers import ours, randn


def product_with(grad_of_weight=None, tangent=None):
    """``x * weight``, with one derivative replaced."""

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, weight)
            ctx.save_for_forward(x, weight)
            return x * weight

        @staticmethod
        def backward(ctx, grad):
            x, weight = ctx.saved_tensors
            second = grad_of_weight(grad, x) if grad_of_weight else grad * x.conj()
            return grad * weight.conj(), second

        @staticmethod
        def jvp(ctx, dx, dweight):
            x, weight = ctx.saved_tensors
            return dx * weight + (tangent(dweight, x) if tangent else dweight * x)

    def product(x, weight):
        return Product.apply(x, weight)

    return product


def failures_of(fn, *inputs, **options):
    with pytest.raises(CheckError) as caught:
        check(fn, *inputs, **options)
    return str(caught.value)


def test_a_right_function_passes_in_both_layouts(device):
    reports = check(product_with(), randn(3, device=device), randn(3, device=device))
    assert [report.kind for report in reports] == ["planar", "interleaved"]
    assert {(report.gradcheck, report.gradgradcheck) for report in reports} == {("ok", "ok")}


def test_the_function_sees_complex_tensors_and_the_inputs_are_untouched():
    seen = set()

    def fn(z, gain, power):
        seen.add(z.is_planar if isinstance(z, ComplexTensor) else "native")
        return (z * gain) ** power, z.abs().argmax()

    z = ours(randn(3), "planar").cast_parts(torch.float32)
    gain = torch.randn(3, requires_grad=True)
    assert 0 < check(fn, z, gain, 2)[0].errors["float32"] < 1e-6
    assert seen == {True, False, "native"}
    assert gain.grad is None
    assert not z.requires_grad


def test_a_wrong_backward_is_named_with_its_input_and_size():
    wrong = product_with(lambda grad, x: 1.01 * grad * x.conj())
    message = failures_of(wrong, randn(3), randn(3))
    for layout in ("planar", "interleaved"):
        assert f"product [{layout}, gradcheck]: fast mode: for weight, 1.0e-02 from" in message


def test_a_missing_conjugate_fails_the_oracle_and_gradcheck():
    wrong = product_with(lambda grad, x: grad * x)
    message = failures_of(wrong, randn(3), randn(3), oracle=torch.mul)
    assert re.search(r"float64\]: the gradient of weight is \d\.\de[+-]0[01] from native", message)
    assert "gradcheck]: fast mode: for weight" in message
    assert "gradient of x" not in message


def test_a_wrong_tangent_fails_forward_mode_alone():
    message = failures_of(product_with(tangent=lambda d, x: d * x.conj()), randn(3), randn(3))
    assert message.count("forward mode: for weight") == len(message.splitlines()) == 2


def test_a_detached_backward_fails_gradgradcheck_alone():
    message = failures_of(
        product_with(lambda grad, x: grad * x.detach().conj()), randn(3), randn(3)
    )
    assert message.count("second derivative: for x") == len(message.splitlines()) == 2


@pytest.mark.parametrize(
    ("oracle", "expected"),
    [
        (lambda z: z * 2, "output 0 is 5.0e-01 from native"),
        (lambda z: z * torch.nan, "output 0 is inf from native"),
        (lambda z: z[None], "is complex (3,), but native's is complex (1, 3)"),
        (lambda z: z.real, "but native's is real (3,)"),
        (lambda z: (z, z), "but native's is complex (3,); complex (3,)"),
    ],
)
def test_wrong_values(oracle, expected):
    assert expected in failures_of(torch.clone, randn(3), oracle=oracle, forward_only=True)


def test_a_fault_in_one_layout_is_found():
    def planar_bug(z):
        return z.conj() if getattr(z, "is_planar", False) else z.clone()

    message = failures_of(planar_bug, randn(3))
    assert "[planar, float64]" in message
    assert "interleaved" not in message


def test_an_exception_is_reported_with_its_stage():
    assert "float64]: raised IndexError" in failures_of(lambda z: z[7], randn(3))


def test_a_check_keeps_the_cpu_to_real_kernels():
    with set_real_kernels(False):
        reports = check(torch.mul, randn(3), randn(3), forward_only=True)
    assert [report.paths for report in reports] == [{"float64": ["torch"]}] * 2


def test_bad_arguments():
    with pytest.raises(TypeError, match="fn must be callable"):
        check(randn(3))
    with pytest.raises(TypeError, match="inputs must include"):
        check(torch.neg, torch.arange(3))


@pytest.mark.parametrize("kind", ["native", "planar", "interleaved"])
def test_the_jacobians_are_torchs_own(kind, device):
    def function(z, gain):
        return (z * gain).exp().conj(), z.abs().sum() * gain, z[0]

    def on_parts(parts, gain):
        outputs = function(torch.complex(*parts), gain)
        flat = [torch.stack((y.real, y.imag)) if y.is_complex() else y for y in outputs]
        return torch.cat([y.flatten() for y in flat])

    z, gain = randn(2, 3, device=device), randn(dtype=torch.float64, device=device)
    call = Call.of(function, {"z": in_form(z, kind, torch.float64), "gain": gain}, ["z", "gain"])
    expected = torch.autograd.functional.jacobian(on_parts, (torch.stack((z.real, z.imag)), gain))
    for (found, slopes), matrix in zip(jacobians(call, 1e-6), expected, strict=True):
        torch.testing.assert_close(found, matrix.view(len(matrix), -1))
        torch.testing.assert_close(slopes, found, rtol=1e-6, atol=1e-7)


def test_slow_mode_finds_one_wrong_element_that_fast_mode_lets_pass():
    nudge = torch.ones(60, dtype=torch.float64).index_fill(0, torch.tensor(7), 1 + 1e-4)
    wrong = product_with(lambda grad, x: grad * x.conj() * nudge)
    message = failures_of(wrong, randn(60), randn(60))
    assert message.count("gradcheck]: slow mode: for weight") == len(message.splitlines()) == 2


class OnlyBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, z):
        ctx.save_for_backward(z)
        return z * z

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad * ctx.saved_tensors[0].detach().conj()


def test_modes_choose_the_derivatives():
    z = torch.randn(2, dtype=torch.complex128)
    report = check(OnlyBackward.apply, z, modes=["reverse"])[0]
    assert (report.gradcheck, report.gradgradcheck) == ("ok", "skipped")
    for mode in ("forward", "second"):
        with pytest.raises(CheckError, match=mode):
            check(OnlyBackward.apply, z, modes=[mode])
    with pytest.raises(ValueError, match="modes must be"):
        check(OnlyBackward.apply, z, modes=["backward"])


def test_a_module_is_checked_with_its_parameters_and_keeps_its_state():
    model = torch.nn.Sequential(nn.Linear(2, 1, bias=False), nn.BatchNorm1d(1))
    z = torch.randn(5, 2, dtype=torch.complex64)
    before = copy.deepcopy(model.state_dict())
    check(model, z, modes=["reverse"])
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    check(model[0], z, oracle=lambda z, weight: z @ weight.T)
    with pytest.raises(CheckError, match="the gradient of weight"):
        check(model[0], z, oracle=lambda z, weight: z @ (2 * weight - weight.detach()).T)


def test_a_function_that_native_tensors_refuse_asks_for_an_oracle():
    pool, z = torch.nn.AvgPool1d(2), torch.randn(1, 2, dtype=torch.complex128)
    with pytest.raises(CheckError, match="on native tensors: pass an oracle="):
        check(pool, z, forward_only=True)
    check(pool, z, oracle=lambda z: z.mean(1, keepdim=True), modes=["reverse"])
