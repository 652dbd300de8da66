"""A complex weight as the real one that acts on channels of pairs."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from complex_tensor._core.operands import Form
from complex_tensor._formulas.pair import Pair
from complex_tensor._fused.channels import as_channels, pairs_of
from complex_tensor._fused.contract import FusedOp
from complex_tensor._kernels.pointwise import evaluate
from complex_tensor._kernels.pointwise.operands import shape_of
from complex_tensor._kernels.runtime import runs_triton
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import Blank, Split, channels_last_order


@dataclass(frozen=True)
class RealBlocks(FusedOp):
    """Each entry ``c + id`` as the block ``[[c, -d], [d, c]]``, from input to output channels."""

    transposed: bool
    dtype: torch.dtype
    moves: bool = False
    """Whether a kernel writes a channels-first weight channels-last, and its gradient back."""

    def plain(self, form: Form, weight: Tensor) -> Tensor:
        first, second, *kernel = weight.shape
        channel = 1 - weight.dim()
        c, d = pairs_of(as_channels(weight, channel, self.dtype), channel).unbind(-1)
        entries = (c, d, -d, c) if self.transposed else (c, -d, d, c)
        blocks = torch.stack(entries, -1).unflatten(-1, (2, 2)).movedim(-2, 1)
        if weight.stride(1) != 1 or weight.is_contiguous():
            return blocks.movedim(-1, 3).reshape(2 * first, 2 * second, *kernel)
        return blocks.movedim(2, -2).reshape(2 * first, *kernel, 2 * second).movedim(-1, 1)

    def fits(self, weight: Split) -> bool:
        return runs_triton(weight.parts.device) and weight.parts.numel() > 0

    def fake(self, form: Form, weight: Split) -> list[Blank]:
        first, second, *kernel = shape_of(weight)
        is_dense = Blank.like(weight).describes(weight._replace(conj=False))
        is_last = weight.parts.stride(2) == 2 - weight.planar and not is_dense
        order = channels_last_order(2 + len(kernel)) if is_last or self.moves else None
        return [Blank((2 * first, 2 * second, *kernel), self.dtype, None, order)]

    def forward(self, form: Form, weight: Split) -> list[Tensor]:
        out = self.fake(form, weight)[0].empty(weight.parts.device)
        evaluate(_block, (weight,), widened(form.dtype), False, self._entries(out))
        return [out]

    def reads(self, needed: Any, outputs: int) -> tuple[()]:
        return ()

    def backward(self, wanted: Any, grads: Any, *saved: Any) -> list[Any]:
        dtype, planar = wanted[0][1:3]
        out = [wanted[0].empty(grads[0].device)] if self.moves else None
        return evaluate(_of_block, self._entries(grads[0]), dtype, planar, out)

    def stays_whole(self, weight: Split) -> bool:
        return False

    def _entries(self, blocks: Tensor) -> list[Tensor]:
        entries = [blocks[row::2, column::2] for row in (0, 1) for column in (0, 1)]
        return [entries[i] for i in (0, 2, 1, 3)] if self.transposed else entries


def _block(w: Pair) -> tuple[Tensor, ...]:
    return w.re, -w.im, w.im, w.re


def _of_block(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Pair:
    return Pair(a + d, c - b)
