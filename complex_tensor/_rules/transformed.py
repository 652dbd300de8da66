"""Inside torch.func: the ops whose own derivative fails for a ``ComplexTensor``.

The interceptors that see to these elsewhere are hidden by the transform's wrappers.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import (
    in_forward_mode,
    is_transformed,
)
from complex_tensor._compat.dispatch import OpOverload, tensors_in, tree_map
from complex_tensor._compat.transforms import (
    intercept_in_transforms,
    is_differentiated,
)
from complex_tensor._core.conversions import join
from complex_tensor._core.operands import result_is_planar

aten = torch.ops.aten


def _needs_real_gradient(x: Any) -> bool:
    if not (isinstance(x, Tensor) and x.is_floating_point()):
        return False
    return is_differentiated(x) or (in_forward_mode() and is_transformed(x))


def _on_complex_operands(op: OpOverload, *args: Any, **kwargs: Any) -> Tensor:
    """Torch's derivative of a product gives a real operand a complex gradient, and then raises."""
    planar = result_is_planar(tensors_in(args))
    args = tree_map(
        lambda x: join(x, torch.zeros_like(x), planar) if _needs_real_gradient(x) else x, args
    )
    return op(*args, **kwargs)


for _op in (
    aten.mm.default,
    aten.bmm.default,
    aten.mv.default,
    aten.dot.default,
    aten.vdot.default,
    aten.addmm.default,
    aten.baddbmm.default,
    aten.addbmm.default,
    aten.addmv.default,
    aten.addr.default,
    aten.matmul.default,
    aten.einsum.default,
    aten.tensordot.default,
    aten.inner.default,
    aten.linalg_matmul.default,
    aten.linalg_multi_dot.default,
):
    intercept_in_transforms(
        _op,
        partial(_on_complex_operands, _op),
        when=lambda *args: any(map(_needs_real_gradient, tensors_in(args))),
    )
