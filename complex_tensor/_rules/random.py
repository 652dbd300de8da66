"""Random fills, which give the same draws as native tensors do for a seed."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from complex_tensor._core.tensor import split, wrap
from complex_tensor._parts.layout import empty_parts
from complex_tensor._rules.like import empty_like
from complex_tensor._rules.register import rule
from complex_tensor._rules.writes import write

aten = torch.ops.aten


def _fill_pairs(z: Tensor, fill: Callable[[Tensor], Tensor]) -> Tensor:
    """Draws depend on strides, so they go into pairs with the strides a native tensor has."""
    parts, planar, conj = split(z)
    if not planar and not conj:
        fill(parts.movedim(0, -1))
        return z
    drawn = empty_parts(z.shape, z.stride(), parts.dtype, parts.device, planar=False)
    fill(drawn.movedim(0, -1))
    return write(z, wrap(drawn, False))


@rule("random", aten.normal_.default)
def _normal_(z: Tensor, mean: float = 0, std: float = 1, *, generator: Any = None) -> Tensor:
    if std < 0:
        raise RuntimeError(f"normal expects std >= 0.0, but found std {std}")
    # Each part holds half of the variance.
    return _fill_pairs(z, lambda x: x.normal_(mean, std / math.sqrt(2), generator=generator))


@rule("random", aten.uniform_.default)
def _uniform_(z: Tensor, low: float = 0, high: float = 1, *, generator: Any = None) -> Tensor:
    return _fill_pairs(z, lambda x: x.uniform_(low, high, generator=generator))


@rule("random", aten.randn_like.default, aten.randn_like.generator)
def _randn_like(z: Tensor, *, generator: Any = None, **options: Any) -> Tensor:
    return empty_like(z, **options).normal_(generator=generator)


@rule("random", aten.rand_like.default, aten.rand_like.generator)
def _rand_like(z: Tensor, *, generator: Any = None, **options: Any) -> Tensor:
    return empty_like(z, **options).uniform_(generator=generator)


@rule("random", aten.normal.Tensor_float)
def _normal(mean: Tensor, std: float = 1, *, generator: Any = None) -> Tensor:
    noise = empty_like(mean, memory_format=torch.contiguous_format)
    return _normal_(noise, 0, std, generator=generator).add_(mean)


@rule("random", aten.randint_like.default, aten.randint_like.low_dtype)
def _randint_like(z: Tensor, *bounds: int, dtype: torch.dtype | None = None, **options: Any) -> Any:
    if (dtype or z.dtype).is_complex:
        raise NotImplementedError("randint_like is not implemented for complex dtypes")
    return torch.randint_like(split(z).parts[0], *bounds, dtype=dtype, **options)
