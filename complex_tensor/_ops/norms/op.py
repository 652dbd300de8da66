"""The norms as fused ops."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import needs_autograd
from complex_tensor._compat.dispatch import LIBRARY
from complex_tensor._compat.eager import MODES, is_watched
from complex_tensor._compat.tracing import inductor_is_tracing
from complex_tensor._core.operands import Form, as_tensor, form_of, result_dtype, stacked, unstacked
from complex_tensor._core.tensor import ComplexTensor, split
from complex_tensor._fused.contract import FusedOp
from complex_tensor._kernels.pointwise.operands import memory, shape_of
from complex_tensor._kernels.runtime import runs_triton
from complex_tensor._ops.norms import groups, plain, rows
from complex_tensor._ops.norms.plan import execute
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import Blank, Split


def _like(x: Any, form: Form, operands: Sequence[Any]) -> Blank:
    return Blank(shape_of(x), form.dtype, form.planar if Split in map(type, operands) else None)


def _needed(wanted: Sequence[Blank | None]) -> tuple[bool, ...]:
    return tuple(map(bool, wanted))


LIBRARY.define("snapshot(Tensor x) -> Tensor", tags=(torch.Tag.flexible_layout,))
LIBRARY.impl(
    "snapshot",
    lambda x: x.clone(memory_format=torch.contiguous_format),
    "CompositeExplicitAutograd",
)


class _Snapshot(torch.autograd.Function):
    """A copy that no compiler removes."""

    @staticmethod
    def forward(ctx: Any, z: Tensor) -> Tensor:
        parts, planar, conj = split(z)
        copy = unstacked(torch.ops.complex_tensor.snapshot(stacked(parts, planar)), planar)
        return as_tensor(Split(copy, planar, conj), isinstance(z, ComplexTensor))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


@dataclass(frozen=True)
class RowNorm(FusedOp):
    """A norm over the last ``dims`` dims, of ``x, weight, bias, scale, shift``."""

    name = "row_norm"
    dims: int
    centre: bool
    eps: float
    whiten: bool

    def __call__(self, *tensors: Any) -> Any:
        given = [x for x in tensors if x is not None]
        if is_watched(MODES) and needs_autograd(*given) and self.takes(*tensors):
            # The plain definition saves copies, so compiled code may write `x += norm(x)`.
            tensors = (
                _Snapshot.apply(tensors[0]),
                *(x if x is None else x.clone() for x in tensors[1:]),
            )
        return super().__call__(*tensors)

    def form(self, *tensors: Any) -> Form:
        return form_of(tensors, result_dtype((tensors[0], *tensors[3:])))

    def plain(self, form: Form, *tensors: Any) -> Tensor:
        return plain.row_norm(tensors, self.dims, self.centre, self.eps, self.whiten, form)

    def fits(self, *operands: Any) -> bool:
        shape = shape_of(operands[0])
        count, width = math.prod(shape[: -self.dims]), math.prod(shape[-self.dims :])
        usable = not self.whiten and runs_triton(memory(operands[0]).device)
        return usable and rows.fits(count, width, Split in map(type, operands))

    def fake(self, form: Form, *operands: Any) -> list[Blank]:
        return [_like(operands[0], form, operands)]

    def forward(self, form: Form, *operands: Any) -> list[Any]:
        return execute(rows.plan_forward, operands, self.dims, self.centre, self.eps, form.dtype)

    def backward(self, wanted: Any, grads: Any, *saved: Any) -> list[Any]:
        settings = (_needed(wanted), self.dims, self.centre, self.eps)
        return execute(rows.plan_backward, (*grads, *saved[:5]), *settings)

    def stays_whole(self, x: Any, *others: Any) -> bool:
        # Inductor reads each part of a complex row in several reductions, with a launch for each.
        # The kernel's result is contiguous, and Dynamo has seen one with the strides of `x`.
        if not (isinstance(x, Split) and inductor_is_tracing()):
            return False
        return Blank.like(x).describes(x._replace(conj=False))


@dataclass(frozen=True)
class SelectedNorm(FusedOp):
    """``out, total, gate`` of ``x, index, *mods0, *mods1, weight, bias, residual`` and its gate."""

    results = 3
    eps: float
    whiten: bool
    forms: tuple[Form, Form]
    """Those of ``total`` and ``gate``."""

    def form(self, *tensors: Any) -> Form:
        deciding = [tensors[i] for i in (0, 2, 3, 5, 6, 10, 11)]
        return form_of((*deciding, *tensors[8:10]), result_dtype(deciding))

    def plain(self, form: Form, x: Tensor, index: Tensor, *rest: Any) -> tuple[Any, ...]:
        weight, bias, residual, residual_gate = rest[6:]
        scale, shift, gate = (plain.per_token(index, rest[i], rest[i + 3]) for i in range(3))
        if residual is not None:
            x = plain.gated_sum(residual, residual_gate, x, self.forms[0])
        out = RowNorm(1, True, self.eps, self.whiten and x.is_complex())(
            x, weight, bias, scale, shift
        )
        return out, None if residual is None else x, gate

    def fits(self, *operands: Any) -> bool:
        return RowNorm(1, True, self.eps, self.whiten).fits(*operands)

    def fake(self, form: Form, x: Any, *rest: Any) -> list[Blank | None]:
        total = None if rest[-1] is None else _like(x, self.forms[0], (x, *rest[-2:]))
        out = _like(x, form, (x, *rest[1:3], *rest[4:6], *rest[7:]))
        return [out, total, _like(x, self.forms[1], (rest[3], rest[6]))]

    def forward(self, form: Form, *operands: Any) -> list[Any]:
        dtypes = tuple(each.dtype for each in (form, *self.forms))
        return execute(rows.plan_select, operands, self.eps, dtypes)

    def stays_whole(self, *operands: Any) -> bool:
        return False


@dataclass(frozen=True)
class GroupNorm(FusedOp):
    """A group norm of ``x, weight, bias``. Its second output is the statistics of each group."""

    groups: int
    eps: float

    def form(self, *tensors: Any) -> Form:
        return form_of(tensors, result_dtype(tensors[:1]))

    def plain(self, form: Form, *tensors: Any) -> Tensor:
        return plain.group_norm(tensors, self.groups, self.eps, form)

    def fits(self, x: Any, *affine: Any) -> bool:
        return runs_triton(memory(x).device) and groups.fits(shape_of(x), self.groups)

    def fake(self, form: Form, *operands: Any) -> list[Blank]:
        statistics = Blank((shape_of(operands[0])[0], self.groups, 3), widened(form.dtype))
        return [_like(operands[0], form, operands), statistics]

    def forward(self, form: Form, *operands: Any) -> list[Any]:
        return execute(groups.plan_forward, operands, self.groups, self.eps, form.dtype)

    def backward(self, wanted: Any, grads: Any, *saved: Any) -> list[Any]:
        return execute(groups.plan_backward, (*grads, *saved[:3], saved[4]), _needed(wanted))

    def stays_whole(self, *operands: Any) -> bool:
        return False


def instance_norm(
    x: Tensor, mean: Any, var: Any, weight: Any, bias: Any, own: bool, momentum: float, eps: float
) -> Tensor:
    """``F.instance_norm``, where ``var`` is the mean square modulus. ``own`` uses each sample's."""
    if x.dim() < 3 or any(
        p is not None and p.shape != x.shape[1:2] for p in (mean, var, weight, bias)
    ):
        raise ValueError(f"input {tuple(x.shape)} must be (N, C, ...), and the other tensors (C,)")
    if mean is not None and x.is_complex() and not mean.is_complex():
        raise TypeError(
            "running_mean must be complex; use complex_tensor.nn.InstanceNorm1d, 2d or 3d"
        )
    space, per_channel = list(range(2, x.dim())), (-1, *[1] * (x.dim() - 2))
    if not own:
        out = (x - mean.view(per_channel)) * (var.real.view(per_channel) + eps).rsqrt()
        out = out if weight is None else out * weight.view(per_channel)
        return out if bias is None else out + bias.view(per_channel)
    out = GroupNorm(x.shape[1], eps)(x, weight, bias)
    if mean is not None and var is not None:
        x = x.detach()
        means = mean + momentum * (x.mean(space).mean(0) - mean)
        var.copy_(var + momentum * (x.var(space).mean(0) - var))
        mean.copy_(means)
    return out
