"""How sequences are cut into tiles, and the launch of ``scan.cu``."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complex_tensor._kernels.nvrtc import C_TYPES
from complex_tensor._kernels.pointwise.operands import memory
from complex_tensor._kernels.runtime import power_of_two
from complex_tensor._kernels.strided import launch_strided, viewed
from complex_tensor._parts.layout import Blank, Split

_KERNEL = Path(__file__).with_name("scan.cu")
_OPERANDS = ("a", "b", "initial", "h", "states", "grad_a", "grad_initial")

ENOUGH_BLOCKS = 128
"""With fewer, blocks that each walk along whole sequences would leave a large card idle."""


class Block(NamedTuple):
    """The sizes that measured best on Hopper cards."""

    threads: int
    resident: int
    """How many blocks a multiprocessor is to hold, which limits their registers."""
    most_sequences: int
    most_steps: int
    """For a thread that holds one float32 operand."""


_WALKING = Block(256, 2, 32, 16)
# A block that waits for earlier tiles is small, so that others can use the memory meanwhile.
_WAITING = Block(128, 4, 16, 16)


class Tiling(NamedTuple):
    """A thread holds ``steps`` steps, and ``segments`` threads a tile of one sequence."""

    block: Block
    steps: int
    segments: int
    tiles: int
    time_first: bool
    """Whether neighbouring threads hold neighbouring segments, and not neighbouring sequences."""
    blocks: int
    """How many share a sequence: one that walks along it, or one for each tile."""

    @classmethod
    def of(
        cls, shape: Sequence[int], dim: int, real: torch.dtype, gate: str, others: int
    ) -> "Tiling":
        """For a contiguous result. The gate is "absent", "constant" or "varying".

        ``others`` counts the further operands that are read at each step.
        """
        length, inner = shape[dim], power_of_two(math.prod(shape[dim:][1:]))
        count, reach = math.prod(shape) // length, power_of_two(length)
        is_single = others + (gate == "varying") == 1

        def cut(block: Block, sequences: int) -> Tiling:
            steps = block.most_steps * 4 // real.itemsize // (1 if is_single else 2)
            # Where it can, a sequence takes enough threads to move whole sectors of memory.
            steps = min(steps, max(reach * min(inner, 4) // 4, 1))
            segments = min(reach // steps, block.threads // sequences)
            tiles = -(-length // (steps * segments))
            return cls(block, steps, segments, tiles, inner == 1, tiles)

        sequences = min(inner, _WALKING.most_sequences)
        # With more operands a thread holds fewer steps, so it takes more blocks to fill memory.
        while sequences > 8 and count < (1 if is_single else 2) * ENOUGH_BLOCKS * sequences:
            sequences //= 2
        walking = cut(_WALKING, sequences)
        if walking.tiles == 1 or count * walking.segments >= ENOUGH_BLOCKS * _WALKING.threads:
            return walking._replace(blocks=1)
        # A varying gate's products are formed in double, and leave no registers for more steps.
        block = _WAITING._replace(most_steps=32) if is_single and gate != "varying" else _WAITING
        return cut(block, min(inner, block.most_sequences))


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
    sequences = tiling.block.threads // tiling.segments
    groups = -(-count // sequences)
    views = {name: _time_last(operands.get(name), dim) for name in _OPERANDS}
    a, b = views["a"], views["b"]
    summaries, levels, tiles = None, 0, tiling.blocks
    while tiles > 1:
        levels, tiles = levels + tiles, -(-tiles // tiling.segments)
    if levels:
        words = levels * 2 * ((a is not None) + (b is not None)) * groups * sequences
        device = memory(a if b is None else b).device
        summaries = torch.full((1, words), -1, dtype=torch.int64, device=device)
    constants: dict[str, int | str] = {
        "Real": C_TYPES[real],
        # Without `b` nothing damps an error, and a stretch may overflow where no prefix does.
        "State": "double" if b is None else C_TYPES[real],
        "THREADS": tiling.block.threads,
        "RESIDENT": tiling.block.resident,
        "WALKS": tiling.blocks == 1,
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
    launch_strided(_KERNEL, constants, operands, batch, integers, groups * tiling.blocks)


def _time_last(x: Split | Tensor | None, dim: int) -> Any:
    """A view with the other dims as its batch, and with a sequence as its one column."""
    if x is not None and len(Blank.like(x).shape) < -dim:
        return viewed(x, lambda memory: memory[..., None, None])
    return viewed(x, lambda memory: memory.movedim(dim, -1)[..., None])
