"""The public norms with their kernels under autograd."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from complex_tensor._kernels.paths import record_paths
from complex_tensor.diffusion.norms import layer_norm_modulate
from tests.diffusion import test_norms as public


@pytest.mark.parametrize(
    ("name", "first", "rest"),
    [
        ("rms_norm", "real", "native"),
        ("group_norm", "native", "planar"),
        ("modulate", "planar", "real"),
    ],
)
def test_kernels_run_both_ways(device, name, first, rest):
    function, oracle, _ = public.CASES[name]
    inputs = public.inputs_of(name, first, rest, device)
    with record_paths() as paths:
        out = public.results(function(*inputs))[0]
    assert "triton" in paths
    seed = torch.ones_like(out)
    with record_paths() as paths:
        gradients = torch.autograd.grad(out, inputs, seed)
    assert "triton" in paths
    assert [g.is_complex() for g in gradients] == [x.is_complex() for x in inputs]
    public.assert_values_and_gradients(function, oracle, inputs)


def test_higher_and_batched_derivatives_with_one_tensor_as_every_operand(device):
    def function(x):
        return layer_norm_modulate(x, x, x).mul_(2)

    x = public.make("interleaved", (1, 2, 3), device).requires_grad_()
    checks = {"fast_mode": True, "check_batched_grad": True}
    assert gradcheck(function, x, check_forward_ad=True, **checks)
    assert gradgradcheck(function, x, fast_mode=True, check_undefined_grad=False)
    fused, plain = (
        torch.autograd.grad(function(x).abs().sum(), x, create_graph=again)[0]
        for again in (False, True)
    )
    public.assert_matches(plain.detach(), public.exact(fused))
