"""The exponential of a batch of small matrices, in one kernel that never waits for the host."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from complex_tensor._compat.eager import holds
from complex_tensor._core.operands import Form
from complex_tensor._formulas.pair import Pair
from complex_tensor._fused.contract import FusedOp
from complex_tensor._fused.values import from_value, to_value
from complex_tensor._kernels.nvrtc import C_TYPES, runs_cuda_c
from complex_tensor._kernels.strided import launch_strided
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import Blank, Split

_KERNEL = Path(__file__).with_name("exponential.cu")
_MOST_ROWS = 32
_THREADS, _SHARED_BYTES = 128, 40_000
_TERMS = {torch.float32: 11, torch.float64: 19}
"""At a norm of one, the next term of the series and of its derivative is below the rounding."""


@dataclass(frozen=True)
class MatrixExponential(FusedOp):
    """It stands for the aten op below autograd, whose derivative is that op at twice the size."""

    name = "matrix_exponential"

    def plain(self, form: Form, a: Tensor) -> Tensor:
        """``A + iB`` adds and multiplies as the real matrix ``[[A, -B], [B, A]]`` does."""
        re, im = to_value(a, form.dtype)
        blocks = torch.cat((torch.cat((re, -im), -1), torch.cat((im, re), -1)), -2)
        column = torch.linalg.matrix_exp(blocks)[..., : a.shape[-1]]
        return from_value(Pair(*column.unflatten(-2, (2, a.shape[-1])).unbind(-3)), form)

    def fits(self, a: Split) -> bool:
        _, *batch, rows, _ = a.parts.shape
        count = math.prod(batch)
        is_small = runs_cuda_c(a.parts.device) and 2 <= rows <= _MOST_ROWS
        return bool(is_small) and holds(count > 0) and holds(count < 2**31)

    def fake(self, form: Form, a: Split) -> Sequence[Blank]:
        return [form.blank(a.parts.shape[1:])]

    def forward(self, form: Form, a: Split) -> Sequence[Split | Tensor]:
        result = self.fake(form, a)[0].empty(a.parts.device)
        _, *batch, rows, _ = a.parts.shape
        real, count = widened(form.dtype), math.prod(batch)
        side = min(max(-(-rows // 4), 2), 4)
        pieces = -(-rows // side)
        held = 2 * pieces * side * (pieces * side + 1) * 2 * real.itemsize
        matrices = min(_THREADS // pieces**2, _SHARED_BYTES // held)
        constants: dict[str, int | str] = {
            **{"Real": C_TYPES[real], "N": rows, "SIDE": side, "TERMS": _TERMS[real]},
            **{"MATRICES": matrices, "THREADS": 32 * -(-matrices * pieces**2 // 32)},
        }
        operands = {"a": a, "result": result}
        launch_strided(_KERNEL, constants, operands, batch, {"count": count}, -(-count // matrices))
        return [result]
