"""Choose the kernel for a size of matrix, and share the work among its blocks."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from complex_tensor._kernels.nvrtc import C_TYPES
from complex_tensor._kernels.runtime import power_of_two
from complex_tensor._kernels.strided import launch_strided
from complex_tensor._ops.solve.plain import Steps
from complex_tensor._parts.layout import Split

MOST_ROWS = 64
"""In float64, such a matrix and its tile of right-hand sides fit the smallest card's 99 KB."""

_MOST_IN_REGISTERS = 16
_IN_REGISTERS = Path(__file__).with_name("solve.cu")
_BY_PANELS = Path(__file__).with_name("solve_by_panels.cu")
_ENOUGH_BLOCKS = 1024


def most_rows(steps: Steps, real: torch.dtype) -> int:
    """Past 32 rows in float64, the library solves with one triangle sooner."""
    is_one_triangle = steps.factor == "skip" and "skip" in (steps.forward, steps.backward)
    return 32 if is_one_triangle and real == torch.float64 else MOST_ROWS


def launch(
    steps: Steps,
    real: torch.dtype,
    operands: Mapping[str, Split | Tensor | None],
    shape: Sequence[int],
) -> None:
    """``shape`` is that of the solution as columns, or has one column if there is none."""
    *batch, rows, columns = shape
    matrices, is_double = math.prod(batch), real == torch.float64
    constants: dict[str, int | str] = {"Real": C_TYPES[real]}
    constants |= {name.upper(): step.upper() for name, step in steps._asdict().items()}
    if rows <= _MOST_IN_REGISTERS:
        group, threads = power_of_two(rows), 64 if is_double else 128
        width = min(group, power_of_two(columns))
        tiles = -(-columns // width)
        constants |= {"N": rows, "GROUP": group, "WIDTH": width, "THREADS": threads}
        integers = {"count": matrices * tiles, "tiles": tiles, "columns": columns}
        blocks = -(-matrices * tiles * group // threads)
        launch_strided(_IN_REGISTERS, constants, operands, batch, integers, blocks)
        return
    width = min(columns, 16 if is_double else 32)
    tiles = -(-columns // width)
    # Each block factors its matrix anew, so columns are shared out only to fill the card.
    span = width * -(-tiles // -(-_ENOUGH_BLOCKS // matrices))
    spans = -(-columns // span)
    shared = 2 * real.itemsize * rows * ((rows | 1) + (width | 1))
    # One warp is quickest, until shared memory leaves room for too few of them.
    threads = 32 if shared < 12_000 else 64 if shared < 24_000 else 128
    constants |= {"MOST_ROWS": MOST_ROWS, "WIDE": width >= 16, "THREADS": threads}
    integers = {"rows": rows, "columns": columns, "width": width, "span": span, "spans": spans}
    launch_strided(_BY_PANELS, constants, operands, batch, integers, matrices * spans, shared)
