"""Batch norm's running mean and covariance after one more batch, in one launch."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from complex_tensor._core.operands import Form, form_of, result_dtype
from complex_tensor._formulas.pair import Pair
from complex_tensor._fused.contract import FusedOp
from complex_tensor._fused.values import from_value, to_value
from complex_tensor._kernels.pointwise import evaluate
from complex_tensor._kernels.runtime import runs_triton
from complex_tensor._ops.whitening.op import entries_of
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import Blank, Split


@dataclass(frozen=True)
class RunningAverages(FusedOp):
    """Of the old mean (C,) and covariance (C, 2, 2), and a batch's statistics, count and share."""

    results, general = 2, True

    def form(self, *tensors: Any) -> Form:
        return form_of(tensors[:1], widened(result_dtype(tensors[:3])))

    def plain(self, form: Form, mean: Tensor, var: Tensor, statistics: Tensor, *rest: Any) -> Any:
        old = (to_value(mean, form.dtype), *var.flatten(1).to(form.dtype).unbind(1))
        mean, *entries = _blend(*rest, *statistics.flatten(1)[:5].unbind(), *old)
        return from_value(mean, form), torch.stack(entries, 1).view(-1, 2, 2)

    def fits(self, mean: Any, var: Tensor, *rest: Any) -> bool:
        return isinstance(mean, Split) and runs_triton(var.device)

    def fake(self, form: Form, mean: Split, var: Tensor, *rest: Any) -> list[Blank]:
        return [form.blank(var.shape[:1]), Blank(tuple(var.shape), form.dtype)]

    def forward(self, form: Form, mean: Split, var: Tensor, statistics: Tensor, *rest: Any) -> Any:
        results = [blank.empty(var.device) for blank in self.fake(form, mean, var)]
        old, new = (entries_of(x, 2)[:, 0].unbind() for x in (var, results[1]))
        operands = (*rest, *statistics.flatten(1)[:5].unbind(), mean, *old)
        evaluate(_blend, operands, form.dtype, form.planar, (results[0], *new))
        return results

    def stays_whole(self, *operands: Any) -> bool:
        return False


def _blend(count: Any, share: Any, *values: Any) -> tuple[Any, ...]:
    re, im, rr, ri, ii, mean, *var = values
    kept, unbiased = 1 - share, share * count / (count - 1)
    return (
        Pair(mean.re * kept + re * share, mean.im * kept + im * share),
        *(old * kept + new * unbiased for old, new in zip(var, (rr, ri, ri, ii), strict=True)),
    )
