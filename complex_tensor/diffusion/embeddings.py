"""Sines and cosines of time."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from complex_tensor._compat.tracing import in_graph
from complex_tensor._fused.entry import public
from complex_tensor._fused.fusion import Fusion
from complex_tensor._fused.fusion_op import constant_beside, run
from complex_tensor._ops.diffusion import formulas
from complex_tensor.diffusion._checks import check_count, check_rank, check_tensor, shape_error
from complex_tensor.diffusion.conditioning import mixed_matmul


@in_graph
def sinusoid(t: Tensor, freqs: Tensor) -> Tensor:
    """``sin(t @ freqs)`` and ``cos(t @ freqs)``, joined on the last dim.

    ``t`` is (..., K) and ``freqs`` is (K, H), so the result is (..., 2H).
    """
    check_tensor("t", t, integers=True)
    check_tensor("freqs", freqs, t)
    if t.ndim == 0 or freqs.ndim != 2 or freqs.shape[0] != t.shape[-1]:
        raise shape_error("freqs", freqs, "be (K, H)", "t (..., K)", t)
    if not (t.is_floating_point() or t.is_complex()):
        t = t.to(freqs.real.dtype)
    return run(formulas.SINUSOID, (mixed_matmul(t, freqs),))


@public
def timestep_embedding(
    t: Tensor,
    dim: int,
    *,
    flip_sin_to_cos: bool = False,
    downscale_freq_shift: float = 1,
    scale: float = 1,
    max_period: float = 10000,
) -> Tensor:
    """The (B, dim) sines and cosines of the angles of ``timestep_phasor``, as diffusers has them.

    An odd ``dim`` ends in a column of zeros. The result is float32, or float64 if ``t`` is.
    """
    fusion = formulas.COS_SIN if flip_sin_to_cos else formulas.SIN_COS
    embedding = _of_angles(fusion, t, dim, downscale_freq_shift, scale, max_period)
    return F.pad(embedding, (0, 1)) if dim % 2 else embedding


@public
def timestep_phasor(
    t: Tensor,
    dim: int,
    *,
    downscale_freq_shift: float = 1,
    scale: float = 1,
    max_period: float = 10000,
) -> Tensor:
    """``exp(iθ)`` of shape (B, H), for ``t`` of shape (B,) and H = dim // 2.

    θ = scale · t · max_period ^ (−k / (H − downscale_freq_shift)), for k from 0 to H − 1.
    """
    return _of_angles(formulas.PHASOR, t, dim, downscale_freq_shift, scale, max_period)


def _of_angles(
    fusion: Fusion, t: Any, dim: int, shift: float, scale: float, period: float
) -> Tensor:
    check_rank("t", t, "(B,)", integers=True)
    check_count("dim", dim)
    if not period > 0:
        raise ValueError(f"max_period must be positive, not {period}")
    half = dim // 2
    if half > 1 and half == shift:
        raise ValueError(f"downscale_freq_shift must not equal dim // 2, which is {half}")
    dtype = torch.float64 if t.dtype in (torch.float64, torch.complex128) else torch.float32
    # A single frequency is 1, where the formula would divide 0 by 0.
    span, decay = half - shift if half > 1 else 1, -math.log(period)

    def make() -> Tensor:
        index = torch.arange(half, dtype=dtype, device=t.device)
        return run(formulas.FREQUENCY, (index, decay, span))

    key = ("frequencies", half, decay, span, dtype)
    frequencies = make() if isinstance(span, Tensor) else constant_beside(t, key, make)
    return run(fusion, (t.unsqueeze(1), frequencies, scale), dtype)
