"""Native's errors for a product of operands whose shapes do not fit."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload


def refuse_shapes(op: OpOverload, *args: Any) -> NoReturn:
    """Raise torch's own error for a call of ``op`` whose shapes do not fit."""
    blank = torch.zeros((), device="cpu")
    op(*(blank.expand(x.shape) if isinstance(x, Tensor) else x for x in args))
    shapes = ", ".join(str(tuple(x.shape)) for x in args if isinstance(x, Tensor))
    raise RuntimeError(f"{op} cannot take operands of shapes {shapes}")
