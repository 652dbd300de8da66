"""A complex transform of a length that has no tiling, as a convolution of a length that has one.

This is Bluestein's form (1970). With c[j] = exp(-πi·j² / n), and 2jk = j² + k² − (k − j)²,
X[k] = c[k] · Σ_j (c[j] · x[j]) · conj(c[k − j]). One pass over memory does all of it.
"""

import functools
import math
from collections.abc import Sequence

import torch

from complex_tensor._ops.fft.butterflies import initialiser
from complex_tensor._ops.fft.schedule import transforms_in
from complex_tensor._ops.fft.steps import Chirp, Resize, Step, Transform
from complex_tensor._ops.fft.tiling import has_tiling, quickest_length

_LENGTHS = range(11, 4097)


def has_kernels(steps: Sequence[Step], shared_memory: int) -> bool:
    transforms = transforms_in(with_chirps(steps, shared_memory))
    return all(has_tiling(step, shared_memory) for step in transforms)


def with_chirps(steps: Sequence[Step], shared_memory: int) -> list[Step]:
    """``steps``, with that form for each transform that needs it and may have it."""
    return [each for step in steps for each in _expanded(step, shared_memory)]


def _expanded(step: Step, shared_memory: int) -> list[Step]:
    if type(step) is not Transform or has_tiling(step, shared_memory) or step.size not in _LENGTHS:
        return [step]
    dim, length = step.dim, step.size
    size = quickest_length(2 * length - 1)
    chirp, response = (Chirp(dim, size, length, step.forward, kind) for kind in (False, True))
    there = Transform(dim, size, True)
    pad = Resize(dim, length, 0, size)
    return [pad, chirp, there, response, *there.adjoint(), chirp, *pad.adjoint()]


@functools.lru_cache(maxsize=64)
def chirp_table(length: int, size: int, is_response: bool) -> str:
    """An initialiser with the values of a forward ``Chirp``; those of ``c`` stop at ``length``."""
    places = torch.arange(size, dtype=torch.float64, device="cpu")
    distances = torch.minimum(places, size - places)
    angles = distances.square().remainder(2 * length) * (-math.pi / length)
    parts = torch.stack((angles.cos(), angles.sin()), -1)
    if not is_response:
        return initialiser(parts[:length].tolist())
    # Each part of conj(c) is even, and so has a real spectrum.
    parts = torch.fft.fft(parts * (distances < length)[:, None], dim=0, norm="forward").real
    return initialiser((re, -im) for re, im in parts.tolist())
