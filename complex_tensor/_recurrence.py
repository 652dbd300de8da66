"""``complex_tensor.linear_recurrence``."""

import numbers
import operator
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.tracing import in_graph
from complex_tensor._core.operands import wrap_dim
from complex_tensor._fused.replay import replayed
from complex_tensor._ops.scan.op import Recurrence
from complex_tensor.diffusion._checks import broadcasts_to, check_tensor


@in_graph
@replayed
def linear_recurrence(
    a: Tensor | complex,
    b: Tensor,
    dim: int,
    initial: Tensor | complex | None = None,
    reverse: bool = False,
) -> Tensor:
    """``h[t] = a[t] * h[t - 1] + b[t]`` along ``dim``, or from ``h[t + 1]`` with ``reverse``.

    ``a`` and ``b`` broadcast together, so a gate that is constant in time has size one in ``dim``,
    or lacks it. ``initial`` is the state before the first step, by default zero. It broadcasts to
    the result's shape without ``dim``. Any operand may be real, and the state has at least 32 bits.
    """
    check_tensor("b", b)
    gate, state = _operand("a", a, b), None if initial is None else _operand("initial", initial, b)
    if isinstance(dim, bool) or not isinstance(dim, numbers.Integral):
        raise TypeError(f"dim must be an integer, not {type(dim).__name__}")
    try:
        shape = list(torch.broadcast_shapes(gate.shape, b.shape))
    except RuntimeError:
        shapes = f"{tuple(gate.shape)} and {tuple(b.shape)}"
        raise ValueError(f"a and b have shapes {shapes}, which do not broadcast") from None
    if not shape:
        raise ValueError("a and b have no dims, but need one to run along")
    dim = wrap_dim(operator.index(dim), len(shape)) - len(shape)
    del shape[dim]
    if state is not None and not broadcasts_to(state.shape, shape):
        raise ValueError(
            f"initial has shape {tuple(state.shape)}, but must broadcast to {tuple(shape)}, "
            "the result's shape without dim"
        )
    if state is not None and state.dim() >= -dim:
        state = state.unsqueeze(dim)
    return Recurrence(dim, bool(reverse))(gate, b, state)


def _operand(name: str, value: Any, b: Tensor) -> Tensor:
    """A tensor on the device of ``b``. One without dims does not widen the result."""
    if isinstance(value, numbers.Complex | torch.SymFloat):
        dtype = torch.float64 if isinstance(value, numbers.Real | torch.SymFloat) else torch.cdouble
        return torch.full((), value, dtype=dtype, device=b.device)  # type: ignore[call-overload]
    check_tensor(name, value)
    if value.device != b.device and (value.dim() or not value.is_cpu):
        raise ValueError(f"{name} is on {value.device}, but b is on {b.device}")
    return value.to(b.device)
