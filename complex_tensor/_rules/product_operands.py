"""What all products share: the dtype they compute in, and native's errors for bad shapes."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload
from complex_tensor._compat.products import is_any_autocast_enabled, is_autocast_op
from complex_tensor._core.tensor import part_dtype_of
from complex_tensor._parts.dtypes import promote


def product_dtype(tensors: Sequence[Tensor]) -> torch.dtype:
    """The part dtype that operands promote to. Like native, it refuses complex128 with less."""
    dtypes = [part_dtype_of(x) for x in tensors]
    dtype = promote(dtypes) or dtypes[0]
    if dtype == torch.float64 and dtypes.count(dtype) != len(dtypes):
        named = list(dict.fromkeys(str(x.dtype) for x in tensors if x.is_complex()))
        if len(named) > 1 and "torch.complex128" in named:
            raise RuntimeError(
                f"expected complex operands to have the same dtype, but got {' and '.join(named)}"
            )
    return dtype


def autocast_dtype(op: OpOverload, tensors: Sequence[Tensor]) -> torch.dtype | None:
    """The 16-bit dtype in which autocast would now run ``op`` on real operands, if it would."""
    if not is_any_autocast_enabled():
        return None
    device = tensors[0].device.type
    if not is_autocast_op(op, device) or not torch.is_autocast_enabled(device):
        return None
    if any(part_dtype_of(x) == torch.float64 for x in tensors):
        return None
    return torch.get_autocast_dtype(device)


def refuse_shapes(op: OpOverload, *args: Any) -> NoReturn:
    """Raise torch's own error for a call of ``op`` whose shapes do not fit."""
    blank = torch.zeros((), device="cpu")
    op(*(blank.expand(x.shape) if isinstance(x, Tensor) else x for x in args))
    shapes = ", ".join(str(tuple(x.shape)) for x in args if isinstance(x, Tensor))
    raise RuntimeError(f"{op} cannot take operands of shapes {shapes}")
