"""The wrappers of ``torch.distributions`` that count a complex value as one real dimension."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from torch import Tensor
from torch.distributions import MixtureSameFamily, TransformedDistribution, transforms

from complex_tensor._compat.patching import TENSORS
from complex_tensor._core.operands import is_complex

_TESTS = "tests/diffusion/test_distributions.py::"
Jacobian = Callable[[Any, Tensor, Tensor], Tensor]


def _of_both_parts(real: Jacobian, transform: Any, x: Tensor, y: Tensor) -> Tensor:
    """The real Jacobian of a holomorphic map has the determinant ``|f′|²``."""
    if isinstance(transform.scale, complex):  # which torch does not take for a number
        transform = transforms.AffineTransform(0, abs(transform.scale), transform.event_dim)
    return 2 * real(transform, x.real, y.real)


def _as_real(real: Jacobian, transform: Any, x: Tensor, y: Tensor) -> Tensor:
    return real(transform, x, y).real


def _refused(real: Jacobian, transform: Any, x: Tensor, y: Tensor) -> Tensor:
    raise TypeError(
        f"{type(transform).__name__} is not one-to-one on complex values, so it gives them no "
        "density; write a Transform whose log_abs_det_jacobian is log|f′(z)|², or transform a "
        "real distribution of the parts"
    )


_JACOBIANS: dict[Any, Callable[..., Tensor]] = {
    transforms.AffineTransform: _of_both_parts,
    transforms.ReshapeTransform: _as_real,
    transforms.ComposeTransform: _as_real,
    transforms.ExpTransform: _refused,
    transforms.PowerTransform: _refused,
    transforms.SigmoidTransform: _refused,
    transforms.TanhTransform: _refused,
}


def _with_complex_case(real: Jacobian, handler: Callable[..., Tensor]) -> Jacobian:
    @wraps(real)
    def log_abs_det_jacobian(self: Any, x: Tensor, y: Tensor) -> Tensor:
        return (partial(handler, real) if is_complex(x) else real)(self, x, y)

    return log_abs_det_jacobian


@TENSORS.patch(
    "`log_abs_det_jacobian` of torch's transforms",
    test=_TESTS + "test_an_affine_map_has_the_density_of_its_parts",
)
def _count_both_parts() -> None:
    """A complex value has two real dimensions, and `exp` and its kin are not one-to-one on it."""
    for kind, handler in _JACOBIANS.items():
        kind.log_abs_det_jacobian = _with_complex_case(kind.log_abs_det_jacobian, handler)


def _stays_complex(transform: Any) -> bool:
    """A user's own transform may map complex values to real ones, such as their pairs."""
    if isinstance(transform, transforms.ComposeTransform):
        return all(map(_stays_complex, transform.parts))
    kinds = (type(transform), type(transform.inv))
    return any(kind in _JACOBIANS for kind in kinds)


def _draws_complex_values(distribution: Any) -> bool:
    if isinstance(distribution, MixtureSameFamily):
        return _draws_complex_values(distribution.component_distribution)
    if not hasattr(distribution, "base_dist"):
        return is_complex(getattr(distribution, "loc", None))
    maps = getattr(distribution, "transforms", ())
    return _draws_complex_values(distribution.base_dist) and all(map(_stays_complex, maps))


@TENSORS.patch(
    "`TransformedDistribution.log_prob`",
    test=_TESTS + "test_a_real_value_is_a_point_of_the_plane",
)
def _score_in_the_plane() -> None:
    """Transforms go by the dtype of the value, which may be real for a complex distribution."""
    real = TransformedDistribution.log_prob

    @wraps(real)
    def log_prob(self: Any, value: Any) -> Any:
        if isinstance(value, Tensor) and not value.is_complex() and _draws_complex_values(self):
            value = value + 0j
        return real(self, value)

    TransformedDistribution.log_prob = log_prob  # type: ignore[method-assign]


@TENSORS.patch(
    "`MixtureSameFamily.variance`",
    test=_TESTS + "test_a_mixture_has_the_variance_of_both_parts",
)
def _spread_by_modulus() -> None:
    """It squares the differences of complex means, where their squared modulus is meant."""
    real = vars(MixtureSameFamily)["variance"].fget

    def variance(self: Any) -> Tensor:
        components = self.component_distribution
        if not components.mean.is_complex():
            return real(self)
        offset = components.mean - self._pad(self.mean)
        spread = components.variance + offset.real.square() + offset.imag.square()
        weights = self._pad_mixture_dimensions(self.mixture_distribution.probs)
        return (weights * spread).sum(-1 - len(self.event_shape))

    MixtureSameFamily.variance = property(variance)  # type: ignore[method-assign, assignment]
