"""Real rows times a constant table, with float32's accuracy whatever torch's TF32 flag says."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.eager import holds
from complex_tensor._core.operands import Form
from complex_tensor._fused.contract import FusedOp
from complex_tensor._kernels.paths import note_path
from complex_tensor._kernels.runtime import Launch, forbid_replay, runs_triton
from complex_tensor._parts.layout import Blank

TILE_ROWS, WIDEST_TILE, WARPS = 128, 64, 4
_ENOUGH_PROGRAMS = 512
_LONGEST_SUM = 64
"""The error of more terms, added one after the other, would be well above an FFT's."""


@dataclass(frozen=True)
class TableProduct(FusedOp):
    """``rows @ table``, for rows of any number of dims. The table gets no gradient."""

    name = "table_product"

    def plain(self, form: Form, rows: Tensor, table: Tensor) -> Tensor:
        return rows @ table

    def fits(self, rows: Tensor, table: Tensor) -> bool:
        is_small = holds(table.numel() < 2**31) and not holds(rows.numel() == 0)
        return rows.dtype == torch.float32 and is_small and runs_triton(rows.device)

    def fake(self, form: Form, rows: Tensor, table: Tensor) -> list[Blank]:
        return [Blank((*rows.shape[:-1], table.shape[1]), rows.dtype)]

    def forward(self, form: Form | None, rows: Tensor, table: Tensor) -> list[Tensor]:
        if _library_is_quicker(rows, table):
            note_path("gemm")
            return [rows @ table]
        note_path("triton")
        matrix = rows.reshape(-1, table.shape[0])
        matrix = matrix if matrix.stride(1) == 1 else matrix.contiguous()
        launch = _plan(len(matrix), *table.shape, (matrix.stride(0), *table.stride()), rows.device)
        shape = (*rows.shape[:-1], table.shape[1])
        sums = rows.new_empty(shape if launch.grid[1] == 1 else (launch.grid[1], *shape))
        launch((matrix, table, sums), (1.0,))
        return [sums if launch.grid[1] == 1 else sums.sum(0)]

    def reads(self, needed: Sequence[bool], outputs: int) -> list[int]:
        return [1]

    def backward(self, wanted: Any, grads: Any, _: Any, table: Tensor, *out: Any) -> list[Any]:
        return [*self.forward(None, grads[0], table.T), None]


def _library_is_quicker(rows: Tensor, table: Tensor) -> bool:
    """Triton is slow on rows of odd lengths. The library adds a row's terms one by one."""
    if not rows.is_cuda or len(table) > _LONGEST_SUM or not any(size % 16 for size in table.shape):
        return False
    forbid_replay()
    return torch.backends.cuda.matmul.fp32_precision != "tf32"


@functools.lru_cache(maxsize=256)
def _plan(count: int, depth: int, width: int, strides: Sequence[int], device: Any) -> Launch:
    from complex_tensor._ops.modes.triton_kernel import table_product  # Imports Triton.

    units = math.gcd(depth, strides[0], 4), math.gcd(width, strides[1], 4)
    # Rows that move one number at a time need an address for each, and so a shallower tile.
    tile_depth, stages = (32, 3) if units[0] > 1 else (16, 4)
    tile_width = min(max(1 << (width - 1).bit_length(), 16), WIDEST_TILE)
    tiles = -(-count // TILE_ROWS) * -(-width // tile_width)
    # Few long rows are cut along their depth, to keep the card busy.
    steps = -(-depth // tile_depth)
    busy = min(-(-steps * tiles // _ENOUGH_PROGRAMS), _LONGEST_SUM)
    span = tile_depth * max(busy, -(-steps // _ENOUGH_PROGRAMS), 16)
    fixed = (count, depth, width, span, *strides, TILE_ROWS, tile_depth, tile_width, *units)
    grid = (tiles, -(-depth // span))
    return Launch(table_product, device, grid, fixed, num_warps=WARPS, num_stages=stages)
