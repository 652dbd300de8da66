"""A transform of a length that has no tiling, as a convolution of a length that has one.

This is Bluestein's form (1970). With c[j] = exp(-πi·j² / n), and 2jk = j² + k² − (k − j)²,
X[k] = c[k] · Σ_j (c[j] · x[j]) · conj(c[k − j]). One pass over memory does all of it.
"""

import functools
import math
from collections.abc import Sequence

import torch

from complex_tensor._kernels.nvrtc import runs_cuda_c
from complex_tensor._kernels.runtime import shared_memory
from complex_tensor._ops.fft.butterflies import PRIMES, initialiser
from complex_tensor._ops.fft.schedule import transforms_in
from complex_tensor._ops.fft.steps import (
    Chirp,
    RealEnds,
    RealPart,
    Resize,
    Step,
    Transform,
    weigh_mirrored,
)
from complex_tensor._ops.fft.tiling import has_tiling, quickest_length, rough_part

_LENGTHS = range(11, 4097)


def has_kernels(steps: Sequence[Step], device: torch.device) -> bool:
    if not runs_cuda_c(device):
        return False
    return not untiled_lengths(with_chirps(steps, shared_memory(device)), device)


def untiled_lengths(steps: Sequence[Step], device: torch.device) -> set[int]:
    room = shared_memory(device)
    return {step.length for step in transforms_in(steps) if not has_tiling(step, room)}


def with_chirps(steps: Sequence[Step], room: int) -> list[Step]:
    """``steps``, with that form for each transform that needs it and may have it.

    ``room`` is the shared memory of a block.
    """
    return [each for step in steps for each in _expanded(step, room)]


def outruns_library(length: int) -> bool:
    """cuFFT runs at the copy rate for primes up to 31, and three to seven times slower beyond."""
    return length in _LENGTHS and rough_part(length, PRIMES) > 1


def _expanded(step: Step, room: int) -> list[Step]:
    if not isinstance(step, Transform) or has_tiling(step, room):
        return [step]
    if type(step) is Transform:
        return _by_convolution(step) if step.size in _LENGTHS else [step]
    # A real signal takes the arithmetic of a complex one.
    if not outruns_library(step.length):
        return [step]
    dim, length = step.dim, step.length
    whole = _by_convolution(Transform(dim, length, step.forward))
    if step.forward:
        return [*whole, Resize(dim, length, 0, step.new_size)]
    half = RealEnds(dim, step.size, length), weigh_mirrored(dim, length, 2.0)
    return [*half, Resize(dim, step.size, 0, length), *whole, RealPart()]


def _by_convolution(step: Transform) -> list[Step]:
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
