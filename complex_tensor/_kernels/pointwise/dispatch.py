"""Choose how a formula runs, once for each signature of operands."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from complex_tensor._compat.eager import MODES, has_memory, is_watched
from complex_tensor._kernels.cache import BoundedCache, tensor_signature
from complex_tensor._kernels.pointwise.operands import (
    Formula,
    Operand,
    Plan,
    Request,
    Result,
    memory,
    result_geometry,
)
from complex_tensor._kernels.pointwise.partwise import plan_partwise
from complex_tensor._kernels.pointwise.torch_plans import EagerPlan, FunctionalPlan
from complex_tensor._kernels.pointwise.triton_plan import has_kernel_dtypes, plan_kernel
from complex_tensor._kernels.runtime import runs_triton
from complex_tensor._parts.layout import Split

plans: BoundedCache[Plan | None] = BoundedCache(4096)


def evaluate(
    formula: Formula,
    operands: Sequence[Operand],
    dtype: torch.dtype,
    planar: bool,
    out: Sequence[Result] | None = None,
    *,
    result_dtypes: tuple[torch.dtype, ...] | None = None,
) -> list[Result]:
    """The results of ``formula(*operands)``, broadcast to one shape. Not differentiable.

    The formula gets a ``Pair`` for each complex operand or number and a tensor for each real one,
    all in the widened ``dtype``. It returns a ``Pair``, a tensor, or a plain tuple of those. It
    must not write to its arguments, and must do the same ops on every call with the same dtypes.

    Floating results are rounded once to ``dtype``, or each to its entry in ``result_dtypes``, and
    complex ones are laid out as ``planar`` says. They are new tensors with the strides of a native
    op's result. With ``out``, they are rounded to its dtypes and written there; an ``out`` may be
    an operand, but may not overlap one in part.
    """
    key = None if is_watched(MODES) else signature(operands, out)
    if key is None:
        request = Request(formula, dtype, planar, result_dtypes)
        return FunctionalPlan(request, result_geometry(operands, out))(operands, out)
    key += (formula, dtype, planar, result_dtypes)
    plan = plans.get(key)
    if plan is None:
        plan = make_plan(Request(formula, dtype, planar, result_dtypes), operands, out)
        plans.remember(key, plan)
    return plan(operands, out)


def kernel_plan(
    operands: Sequence[Operand], settings: tuple[Any, ...], make: Callable[[], Plan | None]
) -> Plan | None:
    """What ``make`` gave for this signature and these settings. None where no kernel may run."""
    key = None if is_watched(MODES) else signature(operands, None)
    if key is None:
        return None
    key += settings
    plan = plans.get(key)
    if plan is None and key not in plans:
        tensors = [memory(x) for x in operands if isinstance(x, Split | Tensor)]
        has_values = all(has_memory(tensor) and tensor.numel() for tensor in tensors)
        if has_values and has_kernel_dtypes(operands):
            # A CPU scalar goes with any device.
            device = next((x.device for x in tensors if not x.is_cpu), tensors[0].device)
            plan = make() if runs_triton(device) else None
        plans.remember(key, plan)
    return plan


def signature(operands: Sequence[Operand], out: Sequence[Result] | None) -> tuple[Any, ...] | None:
    """All about the operands but their values and addresses; None if one belongs to a tracer."""
    key: list[Any] = [len(operands)]
    x: Any
    for x in operands if out is None else (*operands, *out):
        kind = type(x)
        if kind is Split:
            key += x[1:]
            x = x[0]
            kind = type(x)
        if (kind is Tensor or kind is Parameter) and (own := tensor_signature(x)):
            key.append(own)
        elif isinstance(x, (float, complex, int)):
            key.append(kind)
        else:
            return None
    return tuple(key)


def make_plan(request: Request, operands: Sequence[Operand], out: Sequence[Result] | None) -> Plan:
    geometry = result_geometry(operands, out)
    tensors = [memory(x) for x in (*operands, *(out or ())) if isinstance(x, Split | Tensor)]
    if not all(map(has_memory, tensors)):
        return FunctionalPlan(request, geometry)
    if runs_triton(geometry.device) and 0 not in geometry.shape:
        plan = plan_kernel(request, geometry, operands, out)
        if plan is not None:
            return plan
    return plan_partwise(request, geometry, operands, out) or EagerPlan(request, geometry, operands)
