"""The steps of a sampler. A coefficient is a number or a tensor that broadcasts."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from complex_tensor._core.operands import visible_part_dtype
from complex_tensor._fused.entry import public, public_with_writes
from complex_tensor._fused.fusion_op import run, run_into
from complex_tensor._ops.diffusion import formulas
from complex_tensor.diffusion._checks import (
    as_coefficient,
    check_out,
    check_rank,
    check_same_shape,
    check_tensor,
    shape_error,
)

Coefficient = complex | Tensor


@public_with_writes
def euler_step(
    latent: Tensor, velocity: Tensor, dt: Coefficient, *, out: Tensor | None = None
) -> Tensor:
    """``latent + velocity * dt``."""
    check_tensor("latent", latent)
    check_same_shape("velocity", velocity, "latent", latent)
    dt = as_coefficient("dt", dt, "latent", latent)
    check_out(out, latent.shape, latent)
    return run_into(out, formulas.EULER_STEP, (latent, velocity, dt))


@public_with_writes
def cfg_combine_(residual: Tensor, v_cond: Tensor, v_uncond: Tensor, beta: Coefficient) -> Tensor:
    """Set ``residual`` to ``residual + v_uncond + beta * (v_cond − v_uncond)``, and return it."""
    check_tensor("residual", residual)
    check_same_shape("v_cond", v_cond, "residual", residual)
    check_same_shape("v_uncond", v_uncond, "residual", residual)
    beta = as_coefficient("beta", beta, "residual", residual)
    return run_into(
        residual, formulas.CFG_COMBINE, (residual, v_cond, v_uncond, beta), name="residual"
    )


@public
def unipc_step(
    sample: Tensor,
    velocity: Tensor,
    prev_m1: Tensor | None,
    prev_m2: Tensor | None,
    prev_last: Tensor | None,
    sigma: Coefficient,
    corrector_order: int,
    predictor_order: int,
    c: Sequence[Coefficient] | Tensor,
    p: Sequence[Coefficient] | Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """One step of UniPC (Zhao et al., arXiv 2302.04867); returns ``(next, m, last)``.

    ``m = sample − velocity·sigma``, the product rounded to the dtype of a real ``velocity``.
    ``last = c0·sample + c4·m``, plus ``c1·prev_last + c2·prev_m1`` from corrector order 1, plus
    ``c3·prev_m2`` at order 2. ``next = p0·last + p1·m``, plus ``p2·prev_m1`` at predictor order 2.
    History that the orders do not use may be None.
    """
    check_tensor("sample", sample)
    check_same_shape("velocity", velocity, "sample", sample)
    if corrector_order not in (0, 1, 2):
        raise ValueError(f"corrector_order must be 0, 1 or 2, not {corrector_order}")
    if predictor_order not in (1, 2):
        raise ValueError(f"predictor_order must be 1 or 2, not {predictor_order}")
    history = (prev_m1, prev_last, prev_m2)
    names = formulas.unipc_history(corrector_order, predictor_order)
    for name, value in zip(names, history, strict=False):
        check_same_shape(name, value, "sample", sample)
    sigma = as_coefficient("sigma", sigma, "sample", sample)
    coefficients = []
    for name, values, count in (("c", c, 5), ("p", p, 3)):
        if len(values) != count:
            raise ValueError(f"{name} must hold {count} coefficients, not {len(values)}")
        for coefficient in values.tolist() if isinstance(values, np.ndarray) else values:
            coefficients.append(as_coefficient(name, coefficient, "sample", sample))
    operands = (sample, velocity, *history[: len(names)], sigma, *coefficients)
    following, m, last = run(formulas.UNIPC[corrector_order][predictor_order - 1], operands)
    return following, m, last


@public_with_writes
def teacher_force_first_frame_(video: Tensor, cond: Tensor) -> Tensor:
    """Set frame 0 of ``video``, (B, C, F, H, W), to ``cond``, and return ``video``.

    ``cond`` is (B, C, 1, H, W) or (B, C, H, W), and is cast.
    """
    _check_video("video", video)
    check_tensor("cond", cond, video)
    frame = video.narrow(2, 0, 1)
    source = cond.unsqueeze(2) if cond.ndim == 4 else cond
    if source.shape != frame.shape:
        raise shape_error("cond", cond, "be (B, C, 1, H, W) or (B, C, H, W)", "video", video)
    if cond.is_complex() and not video.is_complex():
        raise TypeError(f"cond is complex, but video is {video.dtype}")
    if cond.is_complex() == video.is_complex():
        run_into(frame, formulas.COPY, (source,), visible_part_dtype(video))
    else:
        frame.copy_(source)
    return video


@public_with_writes
def decode_postprocess(decoded: Tensor, *, out: Tensor | None = None) -> Tensor:
    """``(x + 1) / 2`` in [0, 1] for all frames of (B, C, F, H, W) but the first, in float32."""
    _check_video("decoded", decoded)
    if decoded.is_complex():
        raise TypeError("decoded must be real; pass decoded.abs() or decoded.real")
    frames = decoded[:, :, 1:]
    check_out(out, frames.shape, decoded)
    return run_into(out, formulas.DECODE_POSTPROCESS, (frames,), torch.float32)


def _check_video(name: str, video: Tensor) -> None:
    check_rank(name, video, "(B, C, F, H, W)")
    if video.shape[2] == 0:
        raise ValueError(f"{name} has shape {tuple(video.shape)}, but must have a frame")
