"""Torch's functions with several complex meanings name our layer, and those with one have it."""

import re

import pytest
import torch
import torch.nn.functional as F

import complex_tensor
from complex_tensor import nn
from tests.helpers import assert_matches, ours, randn

LAYERS = {
    "ReLU": [F.relu, F.relu_, torch.nn.ReLU()],
    "LeakyReLU": [F.leaky_relu],
    "PReLU": [torch.nn.PReLU()],
    "ELU": [F.elu, F.selu, F.celu],
    "GELU": [F.gelu],
    "GLU": [F.glu],
    "Softshrink": [F.softshrink],
    "ClampModulus": [F.relu6, lambda z: z.clamp(0), lambda z: z.clip(z.real), F.hardtanh_],
    "MaxPool1d": [lambda z: F.max_pool1d(z[0], 2), torch.nn.MaxPool2d(2), torch.nn.MaxPool3d(2)],
    "AdaptiveMaxPool1d": [torch.nn.AdaptiveMaxPool2d(1)],
    "BatchNorm1d": [torch.nn.BatchNorm2d(2), torch.nn.BatchNorm2d(2, affine=False).eval()],
    "MultiheadAttention": [lambda z: z.softmax(1)],
    "OnParts": [F.mish, F.hardswish, F.softplus, F.logsigmoid, F.rrelu, torch.nn.LPPool2d(2, 2)],
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("grad", [False, True])
def test_the_error_names_our_layer(layer, strict, grad):
    assert hasattr(nn, layer)
    z = ours(randn(2, 2, 2, 2, dtype=torch.complex64, requires_grad=grad), "planar")
    for function in LAYERS[layer]:
        with (
            complex_tensor.set_strict(strict),
            pytest.raises(RuntimeError, match=re.escape(f"use complex_tensor.nn.{layer}")),
        ):
            function(z.clone())


@pytest.mark.parametrize("dropout", [F.dropout, F.dropout1d])
@pytest.mark.parametrize("inplace", [False, True])
def test_dropout_has_one_mask_for_both_parts(dropout, inplace, layout):
    native = randn(4, 5, 3, requires_grad=True)
    z = ours(native, layout)
    torch.manual_seed(0)
    mask = dropout(torch.ones(4, 5, 3, dtype=torch.float64), 0.3)
    torch.manual_seed(0)
    result = dropout(z.clone(), 0.3, inplace=inplace)
    assert_matches(result, native * mask)
    assert_matches(torch.autograd.grad(result.imag.sum(), z)[0], mask * 1j)
    assert F.dropout(z, training=False) is z
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        torch.dropout(z, 2, False)


def test_weighted_mse_loss_takes_the_modulus(layout):
    native, target, weight = randn(4), randn(4), randn(4).abs()
    expected = ((native - target).abs() ** 2 * weight).sum() / weight.sum()
    torch.testing.assert_close(F.mse_loss(ours(native, layout), target, weight=weight), expected)
    torch.testing.assert_close(nn.functional.mse_loss(native, target, weight=weight), expected)


def real_loss(x: torch.Tensor) -> torch.Tensor:
    return F.mse_loss(F.local_response_norm(x, 2), x)


def test_real_programs_trace_through_the_patched_functions():
    x = ours(randn(1, 3, 2), "planar").real.clone()
    compiled = torch.compile(real_loss, backend="eager", fullgraph=True)
    scripted = [torch.jit.script(real_loss)] if hasattr(torch.jit, "script") else []
    for function in (torch.fx.symbolic_trace(real_loss), compiled, *scripted):
        torch.testing.assert_close(function(x), real_loss(x))


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 4)])
@pytest.mark.parametrize("grad", [False, True])
def test_a_likelihood_asks_for_real_scores(shape, grad):
    z = ours(randn(*shape, requires_grad=grad), "planar")
    with pytest.raises(RuntimeError, match="nll_loss needs real scores"):
        F.nll_loss(z, torch.zeros(2, *shape[2:], dtype=torch.int64))
