"""A complex row norm as one op in Inductor's graphs, and its backward pass as another.

Left to itself, Inductor reads each part of a row in several reductions, with a launch for each.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import needs_autograd
from complex_tensor._compat.tracing import inductor_is_tracing, is_functionalised
from complex_tensor._core.operands import stacked, unstacked
from complex_tensor._core.tensor import ComplexTensor, split, wrap
from complex_tensor._fused.replay import replayed
from complex_tensor._kernels.pointwise.operands import from_letter, letter_of, memory
from complex_tensor._kernels.runtime import runs_triton
from complex_tensor._ops.norms import plain as norms_plain
from complex_tensor._ops.norms import rows
from complex_tensor._parts.layout import Split

Operands = Sequence[Tensor | None]

_ABSENT = "-"
"""Stands beside the letters of tensors."""


def traced_memory(operands: Any) -> list[Any] | None:
    """The operands as kernels will take them, or ``None`` if the op does not apply."""
    x = operands[0]
    # Without tensors, `needs_autograd` asks only after forward mode and torch.func.
    if type(x) is not ComplexTensor or not runs_triton(x.device) or needs_autograd():
        return None
    for operand in operands:
        own = operand._parts if type(operand) is ComplexTensor else operand
        if own is not None and (not is_functionalised(own) or own.is_complex() or own.is_neg()):
            return None
    # The kernel's result is contiguous, and Dynamo has seen one with the strides of `x`.
    return list(map(_data_of, operands)) if inductor_is_tracing() and x.is_contiguous() else None


def traced_row_norm(norm: Any, x: Tensor, *others: Tensor | None) -> Tensor:
    if not needs_autograd(x, *(other for other in others if other is not None)):
        return _RowNorm.apply(norm, x, *others)
    # Compiled code does not notice a write to what it saved, as in `x += norm(x)`. So save copies.
    copies = (None if other is None else other.clone() for other in others)
    return _RowNorm.apply(norm, _Snapshot.apply(x), *copies)


class _Snapshot(torch.autograd.Function):
    """A copy that no compiler removes."""

    @staticmethod
    def forward(ctx: Any, z: ComplexTensor) -> Tensor:
        copy = torch.ops.complex_tensor.snapshot(stacked(z._parts, z._planar))
        return wrap(unstacked(copy, z._planar), z._planar, z.is_conj())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


class _RowNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, norm: Any, *operands: Tensor | None) -> Tensor:
        ctx.norm, ctx.settings = norm, (norm.dims, norm.centre, norm.eps)
        ctx.save_for_backward(*operands)
        out = torch.ops.complex_tensor.row_norm(*_packed(operands), *ctx.settings, norm.form.dtype)
        return wrap(unstacked(out, norm.form.planar), norm.form.planar)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        operands, needed = ctx.saved_tensors, ctx.needs_input_grad[1:]
        if torch.is_grad_enabled():
            return None, *norms_plain.gradients(ctx.norm, operands, needed, grad)
        packed = _packed((grad.resolve_neg(), *operands))
        results = iter(torch.ops.complex_tensor.row_norm_backward(*packed, *ctx.settings, needed))

        def gradient(x: Tensor) -> Tensor:
            if not isinstance(x, ComplexTensor):
                return next(results)
            return wrap(unstacked(next(results), x._planar), x._planar)

        return None, *(gradient(x) if n else None for x, n in zip(operands, needed, strict=True))


def _data_of(x: Tensor | None) -> Any:
    return split(x) if x is not None and x.is_complex() else x


def _packed(operands: Operands) -> tuple[str, list[Tensor]]:
    data = list(map(_data_of, operands))
    letters = "".join(_ABSENT if x is None else letter_of(x) for x in data)
    return letters, [memory(x) for x in data if x is not None]


def _unpacked(letters: str, tensors: Sequence[Tensor]) -> list[Any]:
    given = iter(tensors)
    return [None if letter == _ABSENT else from_letter(letter, next(given)) for letter in letters]


def _dense(data: Any) -> Tensor:
    return stacked(data.parts, data.planar) if isinstance(data, Split) else data


@replayed
def _forward(letters: str, tensors: Sequence[Tensor], *settings: Any) -> Tensor:
    return _dense(rows.forward(_unpacked(letters, tensors), *settings))


@replayed
def _backward(letters: str, tensors: Sequence[Tensor], *rest: Any) -> list[Tensor]:
    (grad, *operands), (*settings, needed) = _unpacked(letters, tensors), rest
    gradients = rows.backward(grad, operands, tuple(needed), *settings)
    return [_dense(gradient) for gradient in gradients if gradient is not None]


def _contiguous_copy(x: Tensor) -> Tensor:
    return x.clone(memory_format=torch.contiguous_format)


def _fake_forward(letters: str, tensors: Sequence[Tensor], *settings: Any) -> Tensor:
    planar = "i" not in letters.lower()
    return tensors[0].new_empty(stacked(tensors[0], planar).shape, dtype=settings[-1])


def _fake_backward(letters: str, tensors: Sequence[Tensor], *rest: Any) -> list[Tensor]:
    operands = zip(_unpacked(letters, tensors)[1:], rest[-1], strict=True)
    return [memory(x).new_empty(_dense(x).shape) for x, needed in operands if needed]


_ARGUMENTS = "str operands, Tensor[] tensors, int dims, bool centre, float eps"
_library = torch.library.Library("complex_tensor", "FRAGMENT")
for _name, _ending, _real, _fake in (
    ("row_norm", "ScalarType dtype) -> Tensor", _forward, _fake_forward),
    ("row_norm_backward", "bool[] needed) -> Tensor[]", _backward, _fake_backward),
):
    _tags = (torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag)
    _library.define(f"{_name}({_ARGUMENTS}, {_ending}", tags=_tags)
    _library.impl(_name, _real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"complex_tensor::{_name}", _fake, lib=_library)
_library.define("snapshot(Tensor x) -> Tensor", tags=(torch.Tag.flexible_layout,))
_library.impl("snapshot", _contiguous_copy, "CompositeExplicitAutograd")
