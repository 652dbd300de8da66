"""``F.scaled_dot_product_attention`` of a ``ComplexTensor``."""

import functools
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import intercept
from complex_tensor._compat.transforms import intercept_in_transforms
from complex_tensor._ops.attention.op import attend
from complex_tensor._rules.product_operands import refuse_shapes

_SDPA = torch.ops.aten.scaled_dot_product_attention.default


@intercept(_SDPA)
def _scaled_dot_product_attention(
    _: Any, q: Tensor, k: Tensor, v: Tensor, *args: Any, **kwargs: Any
) -> Tensor:
    if min(q.dim(), k.dim(), v.dim()) < 2 or q.shape[-1] != k.shape[-1]:
        refuse_shapes(_SDPA, q, k, v)
    return attend(q, k, v, *args, **kwargs)


intercept_in_transforms(_SDPA, functools.partial(_scaled_dot_product_attention, None))
