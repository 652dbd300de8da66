"""The op with which ``GradScaler`` unscales gradients and looks for overflow."""

from collections.abc import Sequence

import torch
from torch import Tensor

from complex_tensor._core.tensor import split
from complex_tensor._parts.dtypes import widened
from complex_tensor._rules.register import rule

_unscale_ = torch.ops.aten._amp_foreach_non_finite_check_and_unscale_.default


@rule("foreach", _unscale_)
def _unscale_parts(grads: Sequence[Tensor], found_inf: Tensor, inverse_scale: Tensor) -> None:
    # The scaler groups by dtype, and complex64 may stand for float32 and bfloat16 parts alike.
    by_dtype: dict[torch.dtype, list[Tensor]] = {}
    for grad in grads:
        memory = split(grad).parts if grad.is_complex() else grad
        by_dtype.setdefault(memory.dtype, []).append(memory)
    for dtype, memories in by_dtype.items():
        # CUDA has no bfloat16 kernel for this op.
        wide = [x.to(widened(dtype)) for x in memories] if dtype == torch.bfloat16 else memories
        _unscale_(wide, found_inf, inverse_scale)
        if wide is not memories:
            torch.ops.aten._foreach_copy_.default(memories, wide)
