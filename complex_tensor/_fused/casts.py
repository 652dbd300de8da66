"""The dtype that a product computes in, and the casts of its operands."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autocast import autocast_policy
from complex_tensor._compat.dispatch import OpOverload
from complex_tensor._compat.products import is_any_autocast_enabled
from complex_tensor._core.conversions import repack
from complex_tensor._core.operands import Form, form_of, visible_part_dtype
from complex_tensor._core.tensor import is_planar


def product_form(tensors: Sequence[Any]) -> Form:
    """``form_of``, but like native's products it refuses complex128 with less."""
    dtypes = {x.dtype: None for x in tensors if isinstance(x, Tensor) and x.is_complex()}
    if len(dtypes) > 1 and torch.complex128 in dtypes:
        found = " and ".join(map(str, dtypes))
        raise RuntimeError(
            f"expected complex operands to have the same dtype, but got {found}; cast the input to "
            "the weights' precision, as in z.to(torch.complex128) or z.cast_parts(torch.float64)"
        )
    return form_of(tensors)


def autocast_dtype(op: OpOverload, tensors: Sequence[Tensor]) -> torch.dtype | None:
    """The 16-bit dtype in which autocast would now run ``op`` on real operands, if it would."""
    if not is_any_autocast_enabled():
        return None
    device = tensors[0].device.type
    if autocast_policy(op, device) != "lower" or not torch.is_autocast_enabled(device):
        return None
    if any(visible_part_dtype(x) == torch.float64 for x in tensors):
        return None
    return torch.get_autocast_dtype(device)


def with_dtype(values: Sequence[Any], dtype: torch.dtype) -> tuple[Any, ...]:
    """``values``, with the tensors among them cast to the part ``dtype``. Differentiable."""

    def cast(x: Tensor) -> Tensor:
        if visible_part_dtype(x) == dtype:
            return x
        return repack(x, is_planar(x), dtype) if x.is_complex() else x.to(dtype)

    return tuple([cast(x) if isinstance(x, Tensor) else x for x in values])
