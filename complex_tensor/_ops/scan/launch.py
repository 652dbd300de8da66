"""How sequences are cut into tiles, and the launch of ``scan.cu``."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complex_tensor._kernels.nvrtc import C_TYPES
from complex_tensor._kernels.pointwise.operands import memory
from complex_tensor._kernels.strided import launch_strided, viewed
from complex_tensor._parts.layout import Blank, Split

_KERNEL = Path(__file__).with_name("scan.cu")
_OPERANDS = ("a", "b", "initial", "h", "states", "grad_a", "grad_initial")

THREADS = 256
MOST_STEPS = 16
MOST_SEQUENCES = 32
RESIDENT = 2


class Tiling(NamedTuple):
    """A thread holds ``steps`` steps, and ``segments`` threads a tile of one sequence."""

    steps: int
    segments: int
    tiles: int
    time_first: bool
    """Whether neighbouring threads hold neighbouring segments, and not neighbouring sequences."""

    @classmethod
    def of(cls, shape: Sequence[int], dim: int, held: int, real: torch.dtype) -> "Tiling":
        """For a contiguous result, and ``held`` complex numbers in registers for each step."""
        length, inner = shape[dim], math.prod(shape[dim:][1:])
        reach = _power_of_two(length)
        steps = max(MOST_STEPS // (2 if held > 1 else 1) // (2 if real == torch.float64 else 1), 1)
        # Where it can, a sequence takes enough threads to move whole sectors of memory.
        steps = min(steps, max(reach * min(_power_of_two(inner), 4) // 4, 1))
        segments = min(reach // steps, THREADS // min(_power_of_two(inner), MOST_SEQUENCES))
        return cls(steps, segments, -(-length // (steps * segments)), inner == 1)


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def launch_scan(
    operands: Mapping[str, Split | Tensor | None],
    shape: Sequence[int],
    dim: int,
    tiling: Tiling,
    real: torch.dtype,
    reverse: bool,
    start: int,
    gradient: bool = False,
) -> None:
    """``dim`` is negative, and the operands broadcast to ``shape`` in the other dims."""
    batch = list(shape)
    length, count = batch.pop(dim), math.prod(batch)
    sequences = THREADS // tiling.segments
    groups = -(-count // sequences)
    views = {name: _time_last(operands.get(name), dim) for name in _OPERANDS}
    a, b = views["a"], views["b"]
    summaries, levels, tiles = None, 0, tiling.tiles
    while tiles > 1:
        levels, tiles = levels + tiles, -(-tiles // tiling.segments)
    if levels:
        words = levels * 2 * ((a is not None) + (b is not None)) * groups * sequences
        device = memory(a if b is None else b).device
        summaries = torch.full((1, words), -1, dtype=torch.int64, device=device)
    constants = {
        "Real": C_TYPES[real],
        # Without `b` nothing damps an error, and a stretch may overflow where no prefix does.
        "State": "double" if b is None else C_TYPES[real],
        "THREADS": THREADS,
        "RESIDENT": RESIDENT,
        "STEPS": tiling.steps,
        "SEGMENTS": tiling.segments,
        "TIME_FIRST": tiling.time_first,
        "STAGED": tiling.steps > 1 and (tiling.time_first or sequences < 8),
        "CONSTANT": a is not None and memory(a).shape[-2] == 1,
        "REVERSE": reverse,
        "START": start,
        "GRADIENT": gradient,
    }
    integers = {"count": count, "tiles": tiling.tiles, "length": length}
    operands = {**views, "summaries": summaries}
    launch_strided(_KERNEL, constants, operands, batch, integers, groups * tiling.tiles)


def _time_last(x: Split | Tensor | None, dim: int) -> Any:
    """A view with the other dims as its batch, and with a sequence as its one column."""
    if x is not None and len(Blank.like(x).shape) < -dim:
        return viewed(x, lambda memory: memory[..., None, None])
    return viewed(x, lambda memory: memory.movedim(dim, -1)[..., None])
