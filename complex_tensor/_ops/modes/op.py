"""Real rows times a constant table, with float32's accuracy whatever torch's TF32 flag says."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.eager import holds
from complex_tensor._core.operands import Form
from complex_tensor._fused.contract import FusedOp
from complex_tensor._kernels.nvrtc import runs_cuda_c
from complex_tensor._kernels.pointwise.operands import memory
from complex_tensor._kernels.runtime import runs_triton
from complex_tensor._ops.contraction.run import Value, contract
from complex_tensor._ops.matmul.real import LONGEST_SUM, summed_products
from complex_tensor._parts.layout import Blank, Split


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
        matrix, shape = rows.reshape(-1, len(table)), (*rows.shape[:-1], table.shape[1])
        if _suits_contraction(table):
            return [_as_contraction(matrix, table).view(shape)]
        return [summed_products(matrix[None], table[None], shape)]

    def reads(self, needed: Sequence[bool], outputs: int) -> list[int]:
        return [1]

    def backward(self, wanted: Any, grads: Any, _: Any, table: Tensor, *out: Any) -> list[Any]:
        return [*self.forward(None, grads[0], table.T), None]


def _suits_contraction(table: Tensor) -> bool:
    """Triton is slow on rows of odd lengths. A contraction adds a row's terms one by one."""
    is_odd = any(size % 16 for size in table.shape)
    return is_odd and len(table) <= LONGEST_SUM and runs_cuda_c(table.device)


def _as_contraction(rows: Tensor, table: Tensor) -> Tensor:
    """The kernel holds complex numbers, so it is quicker with two terms or results in each."""
    depth, width = table.shape

    def product(left: Value, right: Value, columns: int, planar: bool | None) -> Tensor:
        blank = Blank((len(rows), columns), rows.dtype, planar)
        return memory(contract([(0, 2), (2, 1), (), (0, 1)], left, right, None, blank))

    if depth % 2 == 0:  # ac + bd = Re((a + ib)(c − id))
        return product(_in_pairs(rows, 1), _in_pairs(table, 0)._replace(conj=True), width, None)
    if width % 2 == 0:
        return product(rows, _in_pairs(table, 1), width // 2, False).movedim(0, -1)
    return product(rows, table, width, None)


def _in_pairs(matrix: Tensor, dim: int) -> Split:
    """Neighbours along ``dim`` as the parts of one number."""
    return Split(matrix.unflatten(dim, (-1, 2)).movedim(dim + 1, 0), matrix.stride(dim) != 1)
