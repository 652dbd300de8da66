"""Initial values for complex tensors of either kind, under the names of ``torch.nn.init``.

The variance ``E|w|²`` is what the namesake gives a real weight, half of it in each part.
"""

import math
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn

from complex_tensor._core.tensor import part_dtype_of
from complex_tensor._parts.dtypes import widened

__all__ = [
    "kaiming_normal_",
    "kaiming_uniform_",
    "rayleigh_",
    "unitary_",
    "xavier_normal_",
    "xavier_uniform_",
]


def _real_like(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, Tensor) or not tensor.is_complex():
        raise TypeError(f"tensor must be complex, not {getattr(tensor, 'dtype', type(tensor))}")
    return torch.empty(tensor.shape, dtype=widened(part_dtype_of(tensor)), device=tensor.device)


def _on_each_part(real: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @torch.no_grad()
    def fill(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        re, im = (real(_real_like(tensor), *args, **kwargs) for _ in range(2))
        return tensor.copy_(torch.complex(re, im) * math.sqrt(0.5))

    fill.__doc__ = f"``torch.nn.init.{real.__name__}`` on each part, with half the variance."
    return fill


xavier_uniform_ = _on_each_part(nn.init.xavier_uniform_)
xavier_normal_ = _on_each_part(nn.init.xavier_normal_)
kaiming_uniform_ = _on_each_part(nn.init.kaiming_uniform_)
kaiming_normal_ = _on_each_part(nn.init.kaiming_normal_)


def rayleigh_(
    tensor: Tensor,
    criterion: Literal["glorot", "he"] = "glorot",
    generator: torch.Generator | None = None,
) -> Tensor:
    """A Rayleigh modulus and a uniform phase (Trabelsi et al., arXiv 1705.09792).

    That is a circular normal, of variance ``2 / (fan_in + fan_out)`` or ``2 / fan_in``.
    """
    if criterion not in ("glorot", "he"):
        raise ValueError(f'criterion must be "glorot" or "he", not {criterion!r}')
    return (xavier_normal_ if criterion == "glorot" else kaiming_normal_)(
        tensor, generator=generator
    )


@torch.no_grad()
def unitary_(tensor: Tensor, gain: float = 1.0, generator: torch.Generator | None = None) -> Tensor:
    """``gain`` times a uniform draw of orthonormal rows or columns, whichever are fewer.

    Dims after the first are flattened. The draw is that of Mezzadri (arXiv math-ph/0609050).
    """
    re, im = (_real_like(tensor).normal_(generator=generator) for _ in range(2))
    if tensor.dim() < 2:
        raise ValueError(f"tensor has shape {tuple(tensor.shape)}, but must have two dims or more")
    matrix = torch.complex(re, im).flatten(1)
    is_wide = matrix.shape[0] < matrix.shape[1]
    q, r = torch.linalg.qr(matrix.T if is_wide else matrix)
    q = q * r.diagonal().sgn() * gain
    return tensor.copy_((q.T if is_wide else q).reshape(tensor.shape))
