"""The rows for the backward passes of norms, with their targets."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, bfloat16

from benchmarks.diffusion_rows import KINDS, group_norm, layer_norm, rms_norm
from benchmarks.workload import Data, Row, Workload
from complex_tensor import nn


def _whitened(z: Tensor) -> Tensor:
    """``(2V)^(-1/2) (z − μ)``, by ``√V = (V + s·I) / √(tr V + 2s)`` with ``s² = det V``."""
    mean = partial(torch.mean, dim=(0, 2, 3), keepdim=True)
    re, im = torch.view_as_real(z - mean(z)).unbind(-1)
    rr, ri, ii = mean(re * re) + 1e-5, mean(re * im), mean(im * im) + 1e-5
    s = (rr * ii - ri * ri).sqrt()
    scale = (2 * (rr + ii + 2 * s)).rsqrt() / s
    a, b, c = (ii + s) * scale, -ri * scale, (rr + s) * scale
    return torch.complex(a * re + b * im, b * re + c * im)


def batch_norm(data: Data) -> Workload:
    shape = (8, data.size(64, 4), data.size(256, 32), data.size(256, 32))
    layer = nn.BatchNorm2d(shape[1], device=data.device)
    return Workload((data(*shape), data(*shape)), layer, _whitened)


def _with_gradient(data: Data, build: Callable[[Data], Workload]) -> Workload:
    work = build(data)
    return replace(work, inputs=(*work.inputs, data(*work.inputs[0].shape)))


_row = partial(Row, group="norms", baselines=("native",), backward=True, profiled=True, weight=2)

NORM_ROWS = [
    # The limit, for two tensors read and two written, is the time of two copies.
    _row("batch_norm", build=batch_norm, targets={"limit": 2 / 7}),
    *(
        _row(
            f"norm_backward.{build.__name__}.{kind}",
            build=partial(_with_gradient, build=build),
            dtype=bfloat16,
            is_complex=is_complex,
            targets={"gpu_limit": 0.6},
            forward=False,
        )
        for build in (layer_norm, rms_norm, group_norm)
        for kind, is_complex in KINDS
    ),
]
