"""Pointwise ops on their way to autograd: gradients in one kernel, and conjugates without a copy.

Below autograd, torch resolves the conjugate bit before a rule could see it. The kernels read the
bit as a sign, so these ops, which are also what derivatives are made of, go past that step.
"""

from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import saved_tensors_are_hooked
from complex_tensor._compat.detours import DETOURS, resume
from complex_tensor._compat.dispatch import OpOverload
from complex_tensor._compat.eager import has_memory, is_watched
from complex_tensor._compat.products import is_any_autocast_enabled
from complex_tensor._core.tensor import ComplexTensor
from complex_tensor._kernels import runtime
from complex_tensor._kernels.pointwise.operands import broadcast_shape
from complex_tensor._ops.pointwise.op import CALLS, Pointwise

aten = torch.ops.aten

HUGE = 2**22
"""Elements. From here on, a pass over memory takes longer than a fused op's host time."""

_OURS = (ComplexTensor,)
_WITH_A_NUMBER = {aten.mul.Tensor: aten.mul.Scalar, aten.div.Tensor: aten.div.Scalar}


def _register(op: OpOverload) -> None:
    fused = {numbers: Pointwise(name) for name, (own, numbers) in CALLS.items() if own is op}
    count = next(iter(fused.values())).fusion.data

    def pointwise(proceed: Any, *args: Any) -> Tensor:
        if is_watched() or is_any_autocast_enabled():
            return resume(op, proceed, args)
        needs_grad = False
        for x in args:
            if type(x) is ComplexTensor or (isinstance(x, Tensor) and has_memory(x)):
                needs_grad = needs_grad or x.requires_grad
            elif isinstance(x, Tensor):
                return resume(op, proceed, args)
        if not (needs_grad and torch.is_grad_enabled()):
            return ComplexTensor.__torch_dispatch__(op, _OURS, args)
        operands, function = args[:count], fused.get(args[count:])
        if function is not None and _is_worth_fusing(op, operands):
            return function(*operands)
        if op in _WITH_A_NUMBER and isinstance(args[1], int | float | complex):
            return resume(_WITH_A_NUMBER[op], proceed, args, keeps_conjugates=True)
        return resume(op, proceed, args, keeps_conjugates=True)

    DETOURS.add(op, pointwise)


def _is_worth_fusing(op: OpOverload, operands: tuple[Any, ...]) -> bool:
    """A fused op takes more host time than one of torch's, and less than three."""
    for x in operands:
        if not (isinstance(x, Tensor) and runtime.runs_triton(x.device)):
            return False
    # A checkpoint pairs what two runs save by its order, and only one of them may be watched.
    if saved_tensors_are_hooked():
        return False
    if len(operands) == 1:
        return operands[0].numel() >= HUGE
    z, w = operands
    if w.requires_grad:
        if z.requires_grad or op is aten.div.Tensor:
            return True
        z, w = w, z
    # With no real part to take and no broadcast to sum, torch's derivative is one op.
    return not z.is_complex() or broadcast_shape(z.shape, w.shape) != z.shape


for _op in dict.fromkeys(op for op, _ in CALLS.values()):
    _register(_op)
