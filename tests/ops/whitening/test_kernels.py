"""The kernels of whitening and of the modulus activations, against definitions by eigenvectors."""

import pytest
import torch

from complex_tensor import diffusion, nn, to_native
from complex_tensor._kernels.paths import record_paths
from tests.helpers import assert_matches, ours, randn


def whitened(z, dims, centre=True):
    pairs = torch.view_as_real(z - z.mean(dims, keepdim=True) if centre else z)
    covariance = (pairs[..., None] * pairs[..., None, :]).mean(dims, keepdim=True)
    values, vectors = torch.linalg.eigh(
        covariance + 1e-5 * torch.eye(2, dtype=pairs.dtype).to(pairs)
    )
    return (vectors * values.rsqrt()[..., None, :]) @ vectors.mT @ pairs[..., None]


def as_complex(columns):
    return torch.complex(*columns[..., 0].unbind(-1))


def batch_norm(z, weight, bias):
    layer = nn.BatchNorm1d(4, device=z.device, dtype=torch.float64)
    return torch.func.functional_call(
        layer, {"weight": weight.real.view(4, 2, 2), "bias": bias[:4]}, z
    )


CASES = {
    "batch": (
        batch_norm,
        lambda z, w, b: as_complex(w.real.view(4, 1, 2, 2) @ whitened(z, (0, 2))) + b[:4, None],
    ),
    "rms": (
        lambda z, w, b: diffusion.rms_norm(z.conj(), 5, w.real[:5] * b.real[:5], 1e-5, whiten=True),
        lambda z, w, b: (
            as_complex(whitened(z.conj().resolve_conj(), (2,), False)) * w.real[:5] * b.real[:5]
        ),
    ),
    "group": (
        lambda z, w, b: diffusion.group_norm(z, 1, w[:4], b[:4], whiten=True),
        lambda z, w, b: as_complex(whitened(z, (1, 2))) * w[:4, None] + b[:4, None],
    ),
    "modulus": (
        lambda z, w, b: nn.functional.cardioid(nn.functional.mod_relu(z * w[0], b.real[:5])),
        lambda z, w, b: (lambda y: y * (1 + y.sgn().real) / 2)(
            (z * w[0]).sgn() * ((z * w[0]).abs() + b.real[:5]).relu()
        ),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(device, layout, name):
    function, definition = CASES[name]
    natives = [randn(*s, device=device).requires_grad_() for s in ((3, 4, 5), (16,), (16,))]
    given = [ours(x, layout) for x in natives]
    with record_paths() as paths:
        found = function(*given)
    assert "triton" in paths
    expected = definition(*natives)
    assert_matches(found, expected)
    seed = torch.randn_like(expected)
    grads = (torch.autograd.grad(y, x, seed) for y, x in ((found, given), (expected, natives)))
    for got, want in zip(*grads, strict=True):
        assert_matches(got, want)


def test_a_mean_far_above_the_spread(device):
    native = (10000 + 10000j + 0.01 * randn(64, 2, 9, device=device)).cfloat()
    layer = nn.BatchNorm1d(2, affine=False, momentum=1.0, device=device)
    found = to_native(layer(ours(native, "interleaved")))
    assert_matches(
        found, as_complex(whitened(native.cdouble(), (0, 2))).cfloat(), atol=1e-3, rtol=0
    )
    assert_matches(layer.running_mean, native.cdouble().mean((0, 2)).cfloat())


@pytest.mark.parametrize("momentum", [0.25, None])
def test_running_statistics(device, layout, momentum):
    layer = nn.BatchNorm2d(3, momentum=momentum, device=device, dtype=torch.float64)
    mean, var = to_native(layer.running_mean).clone(), layer.running_var.clone()
    for step in range(1, 5):
        z = randn(2, 3, 4, 2, device=device) * step + 1j
        layer(ours(z, layout))
        share, rows = momentum or 1 / step, z.transpose(0, 1).flatten(1)
        mean = mean.lerp(rows.mean(1), share)
        var = var.lerp(torch.stack([torch.view_as_real(row).T.cov() for row in rows]), share)
        assert_matches(layer.running_mean, mean)
        assert_matches(layer.running_var, var)
