"""The circular complex normal distribution."""

import math
from collections.abc import Sequence
from numbers import Complex, Real
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints, register_kl

from complex_tensor._compat.patching import TENSORS
from complex_tensor._compat.tracing import called_while_tracing
from complex_tensor._core.conversions import join
from complex_tensor._core.operands import is_complex, result_dtype
from complex_tensor._fused.linear_maps import like_parts


@called_while_tracing
def _prepare_wrappers() -> None:
    """With a native ``loc``, a program may never make a ``ComplexTensor``."""
    TENSORS.require()


class ComplexNormal(Distribution):
    """Density ``exp(−|z − loc|² / scale²) / (π·scale²)``: each part has variance ``scale² / 2``.

    ``scale`` is real. Samples are ``ComplexTensor``s, unless ``loc`` is a native complex tensor.
    """

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}  # noqa: RUF012
    support = constraints.real  # which only refuses NaN
    has_rsample = True

    def __init__(
        self, loc: Tensor | complex, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        _prepare_wrappers()
        if is_complex(scale) or (isinstance(scale, Complex) and not isinstance(scale, Real)):
            raise TypeError("scale must be real: it is the root of E|z − loc|²")
        tensors = [x for x in (loc, scale) if isinstance(x, Tensor)] or [torch.zeros(())]
        dtype = result_dtype(tensors)
        dtype = dtype if dtype.is_floating_point else torch.get_default_dtype()
        device = tensors[-1 if tensors[-1].dim() > tensors[0].dim() else 0].device
        options: Any = {"dtype": dtype, "device": device}
        if not (isinstance(loc, Tensor) and loc.is_complex()):
            re, im = (loc, 0) if isinstance(loc, Tensor) else (loc.real, loc.imag)
            loc = join(torch.as_tensor(re, **options), torch.as_tensor(im, **options), False)
        self.loc, self.scale = torch.broadcast_tensors(loc, torch.as_tensor(scale, **options))
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        """``E|z − loc|²``."""
        return self.scale.square()

    @property
    def stddev(self) -> Tensor:
        return self.scale

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "ComplexNormal":
        new = self._get_checked_instance(ComplexNormal, _instance)
        ComplexNormal.__init__(
            new, self.loc.expand(batch_shape), self.scale.expand(batch_shape), False
        )
        new._validate_args = self._validate_args
        return new

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = (2, *sample_shape, *self.batch_shape)
        noise = torch.randn(shape, dtype=self.scale.dtype, device=self.scale.device)
        re, im = noise * (self.scale * math.sqrt(0.5))
        return self.loc + like_parts(re, im, self.loc)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return 1 - self.entropy() - _squared_modulus((value - self.loc) / self.scale)

    def entropy(self) -> Tensor:
        return 2 * self.scale.log() + (1 + math.log(math.pi))


@register_kl(ComplexNormal, ComplexNormal)
def _divergence(p: ComplexNormal, q: ComplexNormal) -> Tensor:
    ratio = p.scale / q.scale
    return ratio.square() - 1 - 2 * ratio.log() + _squared_modulus((p.loc - q.loc) / q.scale)


def _squared_modulus(z: Tensor) -> Tensor:
    """Unlike ``abs() ** 2``, it has its second derivative at 0."""
    return z.real.square() + z.imag.square()
