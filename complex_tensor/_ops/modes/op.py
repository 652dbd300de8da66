"""Real rows times a constant table, with float32's accuracy whatever torch's TF32 flag says."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.eager import holds
from complex_tensor._core.operands import Form
from complex_tensor._fused.contract import FusedOp
from complex_tensor._kernels.paths import note_path
from complex_tensor._kernels.runtime import forbid_replay, runs_triton
from complex_tensor._ops.matmul.real import LONGEST_SUM, summed_products
from complex_tensor._parts.layout import Blank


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
        matrix = rows.reshape(1, -1, table.shape[0])
        return [summed_products(matrix, table[None], (*rows.shape[:-1], table.shape[1]))]

    def reads(self, needed: Sequence[bool], outputs: int) -> list[int]:
        return [1]

    def backward(self, wanted: Any, grads: Any, _: Any, table: Tensor, *out: Any) -> list[Any]:
        return [*self.forward(None, grads[0], table.T), None]


def _library_is_quicker(rows: Tensor, table: Tensor) -> bool:
    """Triton is slow on rows of odd lengths. The library adds a row's terms one by one."""
    if not rows.is_cuda or len(table) > LONGEST_SUM or not any(size % 16 for size in table.shape):
        return False
    forbid_replay()
    return torch.backends.cuda.matmul.fp32_precision != "tf32"
