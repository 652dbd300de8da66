"""The norms as differentiable torch ops on real parts: for CPU, tracers and higher derivatives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complex_tensor._compat.autograd import in_transform
from complex_tensor._core.tensor import ComplexTensor, is_planar, join, part_dtype_of
from complex_tensor._formulas.arithmetic import add, mul
from complex_tensor._formulas.pair import Pair, Value
from complex_tensor._parts.dtypes import widened

Covariance = tuple[Tensor, Tensor, Tensor]
"""The means of re², re·im and im²."""


class Form(NamedTuple):
    """What kind of tensor a result is."""

    dtype: torch.dtype
    subclass: bool
    planar: bool


def form_of(typed: Sequence[Tensor | None], others: Sequence[Tensor | None] = ()) -> Form:
    """The form of a result of all these operands, of which only ``typed`` decide the dtype."""
    dtype: torch.dtype = None  # type: ignore[assignment]
    subclass = native = False
    planar = True
    for position, operand in enumerate((*typed, *others)):
        if operand is None:
            continue
        if in_transform():
            # Only its class, layout and part dtype are read, which the wrappers hide.
            operand = torch.func.debug_unwrap(operand)
        if position < len(typed) and (own := part_dtype_of(operand)) != dtype:
            dtype = own if dtype is None else torch.promote_types(dtype, own)
        if isinstance(operand, ComplexTensor):
            subclass, planar = True, planar and is_planar(operand)
        elif operand.is_complex():
            native, planar = True, False
    if native and not subclass and dtype == torch.bfloat16:
        dtype = torch.float32
    return Form(dtype, subclass, planar)


def to_value(x: Tensor, dtype: torch.dtype) -> Value:
    """The parts of ``x``, or a real ``x`` itself, in the dtype of arithmetic on ``dtype``."""
    if x.is_complex():
        # Copies, because the CPU's vector code skips strided parts.
        parts = torch.view_as_real(x.resolve_conj()).unbind(-1)
        return Pair(*(part.to(widened(dtype), copy=True) for part in parts))
    return x.to(widened(dtype))


def from_value(value: Value, form: Form) -> Tensor:
    if not isinstance(value, Pair):
        return value.to(form.dtype)
    re, im = torch.broadcast_tensors(value.re.to(form.dtype), value.im.to(form.dtype))
    return join(re, im, form.planar) if form.subclass else torch.complex(re, im)


def centred(part: Tensor, dims: list[int]) -> Tensor:
    # A mean far above the spread is rounded by a good share of the spread, so take it out twice.
    # The result does not depend on what is taken out first, which so needs no gradient.
    part = part - part.detach().mean(dims, keepdim=True)
    return part - part.mean(dims, keepdim=True)


def covariance(z: Pair, dims: list[int]) -> Covariance:
    rr, ri, ii = (p.mean(dims, keepdim=True) for p in (z.re * z.re, z.re * z.im, z.im * z.im))
    return rr, ri, ii


def whitened(z: Pair, moments: Covariance, eps: float) -> Pair:
    """``z`` times the inverse square root of V = moments + eps·I.

    With s = sqrt(det V), Cayley–Hamilton gives sqrt(V) = (V + s·I) / sqrt(trace V + 2s).
    """
    rr, ri, ii = moments
    # Rounding can make the determinant of nearly collinear data negative.
    s = ((rr * ii - ri * ri).clamp(min=0) + eps * (rr + ii + eps)).sqrt()
    factor = (rr + ii + 2 * (eps + s)).rsqrt() / s
    to_re, cross, to_im = (ii + eps + s) * factor, ri * factor, (rr + eps + s) * factor
    return Pair(z.re * to_re - z.im * cross, z.im * to_im - z.re * cross)


def _normalised(z: Value, dims: list[int], centre: bool, eps: float, whiten: bool) -> Value:
    if not isinstance(z, Pair):
        z = centred(z, dims) if centre else z
        return z * ((z * z).mean(dims, keepdim=True) + eps).rsqrt()
    if centre:
        z = Pair(centred(z.re, dims), centred(z.im, dims))
    if whiten:
        return whitened(z, covariance(z, dims), eps)
    return mul(z, ((z.re * z.re + z.im * z.im).mean(dims, keepdim=True) + eps).rsqrt())


def _reshaped(z: Value, shape: Sequence[int]) -> Value:
    if isinstance(z, Pair):
        return Pair(z.re.reshape(shape), z.im.reshape(shape))
    return z.reshape(shape)


def _by_frame(
    z: Value, modulation: Tensor, shape: Sequence[int], form: Form
) -> tuple[Value, Value]:
    """``z``, of ``shape`` (B, L, D), as (B, F, L/F, D), and a modulation that broadcasts to it."""
    batch, tokens, width = shape
    frames = modulation.shape[1] if modulation.dim() > 2 else 1
    return (
        _reshaped(z, (batch, frames, tokens // frames if frames else 1, width)),
        _reshaped(to_value(modulation, form.dtype), (modulation.shape[0], frames, 1, width)),
    )


def row_norm(
    operands: Sequence[Tensor | None], dims: int, centre: bool, eps: float, whiten: bool, form: Form
) -> Tensor:
    """The norm over the last ``dims`` dims. The operands are ``x, weight, bias, scale, shift``."""
    x, weight, bias, scale, shift = operands
    assert x is not None
    z = _normalised(to_value(x, form.dtype), list(range(-dims, 0)), centre, eps, whiten)
    if weight is not None:
        z = mul(z, to_value(weight, form.dtype))
    if bias is not None:
        z = add(z, to_value(bias, form.dtype))
    if scale is not None and shift is not None:
        z, by = _by_frame(z, scale, x.shape, form)
        z = mul(z, Pair(1 + by.re, by.im) if isinstance(by, Pair) else 1 + by)
        z = _reshaped(add(*_by_frame(z, shift, x.shape, form)), x.shape)
    return from_value(z, form)


def gated_sum(residual: Tensor, gate: Tensor, x: Tensor, form: Form) -> Tensor:
    """``residual + gate * x`` for a gate shaped as a modulation, rounded once."""
    update = _reshaped(mul(*_by_frame(to_value(x, form.dtype), gate, x.shape, form)), x.shape)
    return from_value(add(to_value(residual, form.dtype), update), form)


def per_token(index: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """(B, L, D): ``first`` where ``index`` is zero and ``second`` elsewhere; both are (B, D)."""
    return torch.where(index.unsqueeze(-1) != 0, second.unsqueeze(1), first.unsqueeze(1))


def group_norm(
    operands: Sequence[Tensor | None], groups: int, eps: float, whiten: bool, form: Form
) -> Tensor:
    """The operands are ``x, weight, bias``."""
    x, weight, bias = operands
    assert x is not None
    samples, channels, *space = x.shape
    # Splitting one dim is a view in any memory order, which the result then keeps.
    z = _reshaped(to_value(x, form.dtype), (samples, groups, channels // groups, *space))
    z = _reshaped(_normalised(z, list(range(2, x.dim() + 1)), True, eps, whiten), x.shape)
    per_channel = (channels, *[1] * len(space))
    if weight is not None:
        z = mul(z, _reshaped(to_value(weight, form.dtype), per_channel))
    if bias is not None:
        z = add(z, _reshaped(to_value(bias, form.dtype), per_channel))
    return from_value(z, form)


def gradients(
    norm: Any, operands: Any, needed: Sequence[bool], grad: Tensor
) -> list[Tensor | None]:
    """Gradients that can be differentiated again, or batched."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases keep apart the gradients of operands that are one tensor, or depend on each other.
        aliases = [x.view_as(x) if need else x for x, need in zip(operands, needed, strict=True)]
        out = norm.plain(aliases)
    inputs = [x for x, need in zip(aliases, needed, strict=True) if need]
    results = iter(torch.autograd.grad(out, inputs, grad, create_graph=create_graph))
    return [next(results) if need else None for need in needed]
