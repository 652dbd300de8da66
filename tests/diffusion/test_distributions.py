"""``ComplexNormal`` against SciPy's normal distribution of the two parts."""

import numpy as np
import pytest
import torch
from torch import distributions
from torch.distributions import Independent, Normal, TransformedDistribution, kl_divergence

from complex_tensor import ComplexTensor
from complex_tensor.diffusion import ComplexNormal
from complex_tensor.testing import check
from tests.helpers import ours, randn
from tests.patches.test_manifest import output_of

stats = pytest.importorskip("scipy.stats")


def test_density_and_entropy(layout):
    loc, value = randn(), randn(5)
    normal = ComplexNormal(ours(loc, layout), 1.5).expand((5,))
    reference = stats.multivariate_normal(torch.view_as_real(loc).numpy(), 1.5**2 / 2)
    expected = torch.from_numpy(reference.logpdf(torch.view_as_real(value).numpy()))
    torch.testing.assert_close(normal.log_prob(ours(value, layout)), expected)
    torch.testing.assert_close(Independent(normal, 1).log_prob(value), expected.sum())
    assert normal.entropy().tolist() == pytest.approx([reference.entropy()] * 5)


def test_samples_are_circular(layout):
    normal = ComplexNormal(ours(torch.tensor(1 - 2j), layout), 3.0)
    samples = normal.sample((4000,))
    assert samples.is_planar == (layout == "planar")
    centred = samples - normal.mean
    power, angle = (centred.abs() ** 2 / normal.variance).numpy(), centred.angle().numpy()
    assert stats.kstest(power, stats.expon().cdf).pvalue > 1e-3
    assert stats.kstest(angle, stats.uniform(-torch.pi, 2 * torch.pi).cdf).pvalue > 1e-3


def test_divergence_and_its_derivatives():
    def of_parts(*parameters):
        pairs = zip(parameters[::2], parameters[1::2], strict=True)
        p, q = (Normal(torch.view_as_real(z), s[:, None] / 2**0.5) for z, s in pairs)
        return kl_divergence(p, q).sum(-1)

    def divergence(a, s, b, t):
        return kl_divergence(ComplexNormal(a, s), ComplexNormal(b, t))

    s, t = randn(2, 2).abs() + 0.5
    check(divergence, randn(2), s, randn(2), t, oracle=of_parts, modes=["reverse"])


def test_rsample_is_differentiable():
    loc, scale = (
        ours(randn(3, requires_grad=True), "planar"),
        torch.tensor(2.0).double().requires_grad_(),
    )
    samples = ComplexNormal(loc, scale).rsample((2,))
    samples.imag.sum().backward()
    assert loc.grad.tolist() == [2j] * 3
    torch.testing.assert_close(scale.grad, (samples - loc).imag.sum() / 2)


def test_kinds_of_parameters():
    assert ComplexNormal(1j, 1).sample((2,)).part_dtype == torch.float32
    assert ComplexNormal(0, torch.ones(2).bfloat16()).sample().part_dtype == torch.bfloat16
    assert ComplexNormal(torch.arange(2), 1).mean.tolist() == [0, 1]
    assert not isinstance(ComplexNormal(randn(2), 1).sample(), ComplexTensor)
    for scale in (1j, np.complex64(1 + 1j)):
        with pytest.raises(TypeError, match="scale must be real"):
            ComplexNormal(0, scale)
    with pytest.raises(ValueError, match="scale"):
        ComplexNormal(0, -1.0, validate_args=True)


@pytest.mark.parametrize("scale", [3.0, -0.5, 1 + 2j, torch.tensor(1 + 2j).cdouble()])
@pytest.mark.parametrize("inverse", [False, True])
def test_an_affine_map_has_the_density_of_its_parts(scale, inverse, layout):
    loc, value = randn(), randn(2, 3)
    affine = distributions.AffineTransform(1j, scale, event_dim=0)
    maps = [
        affine.inv if inverse else affine,
        distributions.ReshapeTransform((6,), (2, 3)),
        distributions.identity_transform,
    ]
    mapped = TransformedDistribution(ComplexNormal(ours(loc, layout), 1.5).expand((6,)), maps)
    mean = (loc - 1j) / scale if inverse else 1j + scale * loc
    variance = 1.5**2 / 2 * float(abs(scale)) ** (-2 if inverse else 2)
    reference = stats.multivariate_normal(torch.view_as_real(mean).numpy(), variance)
    expected = torch.tensor(reference.logpdf(torch.view_as_real(value).numpy()).sum())
    torch.testing.assert_close(mapped.log_prob(ours(value, layout)), expected)


def test_a_real_value_is_a_point_of_the_plane():
    normal = Independent(ComplexNormal(0, torch.ones(1).double()), 1)
    mapped = TransformedDistribution(normal, distributions.AffineTransform(0, 0.5).inv)
    found = mapped.log_prob(torch.ones(1).double())
    assert found.item() == pytest.approx(stats.multivariate_normal([0, 0], 2).logpdf([1, 0]))


def test_a_map_that_is_not_one_to_one_has_no_density():
    normal = ComplexNormal(0, 1)
    for kind in (distributions.ExpTransform, distributions.TanhTransform):
        mapped = TransformedDistribution(normal, kind(), validate_args=False)
        with pytest.raises(TypeError, match="not one-to-one"):
            mapped.log_prob(mapped.sample())
    found = distributions.LogNormal(0.0, 1.0).log_prob(torch.tensor(2.0))
    assert found.item() == pytest.approx(stats.lognorm(1).logpdf(2))


def test_a_mixture_has_the_variance_of_both_parts(layout):
    loc, scale = randn(2, 3, 4), randn(2, 3, 4).abs()
    weights = distributions.Categorical(randn(2, 3).abs())

    def variance(components):
        return distributions.MixtureSameFamily(weights, Independent(components, 1)).variance

    expected = sum(variance(Normal(part, scale / 2**0.5)) for part in (loc.real, loc.imag))
    torch.testing.assert_close(variance(ComplexNormal(ours(loc, layout), scale)), expected)


def test_a_native_location_is_enough_also_in_compiled_code():
    program = """
import torch
from torch.distributions import AffineTransform, TransformedDistribution
from complex_tensor.diffusion import ComplexNormal
def density(z):
    return TransformedDistribution(ComplexNormal(z, 1.0), AffineTransform(0, 2.0)).log_prob(z)
print(torch.compile(density, backend="eager", fullgraph=True)(torch.tensor(0j)).exp().item())
"""
    assert float(output_of("-c", program)) == pytest.approx(1 / (4 * torch.pi))
