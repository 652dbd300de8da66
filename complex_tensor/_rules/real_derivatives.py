"""Ops whose derivative in torch is the real one, which lacks a conjugate.

Torch refuses their complex gradients, but not those of their in-place forms, nor their tangents.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import in_forward_mode
from complex_tensor._compat.dispatch import INTERCEPTORS, OpOverload, schema_of
from complex_tensor._compat.transforms import TRANSFORM_INTERCEPTORS, holds_ours, is_differentiated

aten = torch.ops.aten
Proceed = Callable[..., Tensor]


def _silu(op: OpOverload, proceed: Proceed, z: Tensor) -> Tensor:
    writes = schema_of(op).is_mutable
    if not holds_ours((z,)):
        return proceed(z)
    if writes and is_differentiated(z):
        raise RuntimeError(
            "silu_ has no complex gradient: use complex_tensor.nn.SiLU, which acts on each part, "
            "or z * z.sigmoid()"
        )
    if not in_forward_mode():
        return proceed(z)
    return z.copy_(z.clone() * z.sigmoid()) if writes else z * z.sigmoid()


def _scatter(op: OpOverload, proceed: Proceed, /, *args: Any, **kwargs: Any) -> Tensor:
    z, _, _, source, reduce = args
    if reduce == "prod" and holds_ours(args) and any(map(is_differentiated, (z, source))):
        raise RuntimeError(
            f"{op.overloadpacket.__name__} has no complex gradient for reduce='prod': gather the "
            "factors and call prod(), or add their logarithms with scatter_add"
        )
    return proceed(*args, **kwargs)


for _op, _handler in (
    (aten.silu.default, _silu),
    (aten.silu_.default, _silu),
    (aten.scatter_reduce_.two, _scatter),
    (aten.index_reduce_.default, _scatter),
):
    for _interceptors in (INTERCEPTORS, TRANSFORM_INTERCEPTORS):
        _interceptors.add(_op, partial(_handler, _op))
