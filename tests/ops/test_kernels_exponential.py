"""The exponential of small matrices, against native complex128 on the CPU."""

import pytest
import torch
from torch import linalg

import complex_tensor
from complex_tensor import to_native
from complex_tensor._kernels import runtime
from complex_tensor._kernels.paths import record_paths
from tests.compiler.graphs import without_code_generation
from tests.compiler.programs import assert_same_step
from tests.helpers import assert_matches, ours, randn


@pytest.fixture(autouse=True)
def _other_ops_skip_the_interpreter(monkeypatch):
    monkeypatch.setattr(runtime, "interpret_on_cpu", False)


def on_kernel(native, device, layout="interleaved"):
    with record_paths() as paths:
        result = linalg.matrix_exp(ours(native.to(device), layout))
    assert "cuda" in paths and "native" not in paths
    return to_native(result).cpu()


def errors(found, expected):
    return linalg.matrix_norm(found - expected) / linalg.matrix_norm(expected)


@pytest.mark.parametrize("n", [2, 7, 11, 32])
def test_the_error_is_about_natives(n, device):
    a = randn(37 if n < 32 else 5, n, n) / n**0.5
    a = a * torch.logspace(-2, 1, len(a))[:, None, None]
    for kind in (a, 1j * (a + a.mH), a.triu(), a - 30 * torch.eye(n)):
        single = kind.to(torch.complex64)
        expected = linalg.matrix_exp(single.cdouble())
        allowed = 2 * errors(linalg.matrix_exp(single), expected).max()
        assert errors(on_kernel(single, device), expected).max() < allowed


def test_values_and_gradients_of_a_strided_conjugate(device, layout):
    def function(a):
        return linalg.matrix_exp(a[:, ::2].mH)

    native = randn(2, 3, 3, 3, device=device, requires_grad=True)
    assert_same_step(function, function, [native], lambda z: ours(z, layout))


def test_a_large_gradient_loses_no_digits(device):
    """It is part of the matrix whose exponential gives the derivative, and so sets the scaling."""
    native, seed = randn(4, 3, 3, requires_grad=True), randn(4, 3, 3)
    (expected,) = torch.autograd.grad(linalg.matrix_exp(native), native, seed)
    a = ours(native.to(device, torch.complex64), "interleaved")
    (found,) = torch.autograd.grad(linalg.matrix_exp(a), a, 1e9 * seed.to(device, a.dtype))
    assert errors(to_native(found).cpu() / 1e9, expected).max() < 2e-6


def test_a_matrix_that_is_not_finite_spoils_no_other(device):
    a = randn(4, 2, 2, dtype=torch.complex64)
    a[0, 0, 1], a[1, 1, 1], a[2] = torch.nan, torch.inf, 0
    found = on_kernel(a, device)
    assert found[:2].isnan().all()
    assert_matches(found[2:], linalg.matrix_exp(a[2:]))


def test_compiled_native_code_runs_it_in_both_passes(device):
    native = randn(5, 3, 3, device=device, requires_grad=True)
    with without_code_generation() as graphs:
        assert_same_step(complex_tensor.compile(linalg.matrix_exp), linalg.matrix_exp, [native])
    whole = torch.ops.complex_tensor.matrix_exponential.default
    assert [len(x.find_nodes(op="call_function", target=whole)) for x in graphs] == [1, 1]


@pytest.mark.cuda
@pytest.mark.parametrize("n", [3, 4, 8, 16, 17, 29, 32, 33])
def test_many_blocks_in_double_precision(n):
    a = randn(2000, n, n, device="cuda") * torch.rand(2000, 1, 1, device="cuda")
    found = to_native(linalg.matrix_exp(ours(a, "planar")))
    assert errors(found, linalg.matrix_exp(a)).max() < 1e-13


def test_export_has_only_real_ops():
    class Propagator(torch.nn.Module):
        def forward(self, a):
            return linalg.matrix_exp(a)

    a = randn(2, 3, 3)
    program = complex_tensor.compiler.export(Propagator(), (a,))
    values = [node.meta.get("val") for node in program.graph.nodes]
    assert not any(x.is_complex() for x in values if isinstance(x, torch.Tensor))
    pairs = program.module()(torch.view_as_real(a))
    assert_matches(torch.view_as_complex(pairs), linalg.matrix_exp(a))
