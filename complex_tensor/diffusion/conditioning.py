"""Modulation, gates and rotary embedding."""

import math
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import needs_autograd
from complex_tensor._compat.eager import MODES, is_watched
from complex_tensor._compat.tracing import in_graph
from complex_tensor._core.tensor import ComplexTensor
from complex_tensor._fused.entry import public
from complex_tensor._fused.fusion_op import run
from complex_tensor._ops.diffusion import formulas
from complex_tensor.diffusion._checks import (
    broadcasts_to,
    check_broadcasts,
    check_rank,
    check_tensor,
    shape_error,
)


@public
def modulate(x: Tensor, scale: Tensor, shift: Tensor, *, scale_constant: complex = 1) -> Tensor:
    """``x * (scale_constant + scale) + shift``.

    ``x`` is (B, L, D). ``scale`` and ``shift`` are each (B, D), (B, 1, D), (B, L, D), or per frame
    (B, F, 1, D) with F dividing L.
    """
    check_tensor("x", x)
    if x.ndim != 3:
        raise ValueError(f"x has shape {tuple(x.shape)}, but must be (B, L, D)")
    check_modulation("scale", scale, x)
    check_modulation("shift", shift, x)
    if not isinstance(scale_constant, (int, float, complex, torch.SymFloat, torch.SymInt)):
        raise TypeError(f"scale_constant must be a number, not {type(scale_constant).__name__}")
    if scale.ndim < 4 and shift.ndim < 4:
        return run(formulas.MODULATE, (x, _by_token(scale), _by_token(shift), scale_constant))
    counts = [value.shape[1] for value in (scale, shift) if value.ndim == 4]
    frames = counts[0] if counts[0] == counts[-1] else math.lcm(int(counts[0]), int(counts[1]))
    scale, shift = (_by_frame(value, frames, x.shape[1]) for value in (scale, shift))
    operands = (_by_frame(x, frames, x.shape[1]), scale, shift, scale_constant)
    return run(formulas.MODULATE, operands).flatten(1, 2)


@public
def residual_gate_add(residual: Tensor, update: Tensor, gate: Tensor) -> Tensor:
    """``residual + update * gate``, with the residual's shape and order of dims in memory."""
    check_tensor("residual", residual)
    check_broadcasts("update", update, "residual", residual)
    check_broadcasts("gate", gate, "residual", residual)
    if (
        gate.ndim == 0
        and update.ndim
        and not (gate.is_cpu or gate.is_complex() or update.is_complex())
    ):
        # As torch's CUDA kernel does with a tensor that has no say in the result's dtype.
        gate = gate.to(update.dtype)
    return run(formulas.RESIDUAL_GATE_ADD, (residual, update, gate))


@in_graph
def adaln(x: Tensor, cond: Tensor, w_scale: Tensor, w_shift: Tensor) -> Tensor:
    """``modulate(x, cond @ w_scale, cond @ w_shift)``.

    ``cond`` is (B, C), (B, 1, C), (B, L, C) or (B, F, 1, C), and the weights are (C, D).
    """
    check_rank("x", x, "(B, L, D)")
    check_tensor("cond", cond, x)
    if cond.ndim == 0 or not _fits_tokens((*cond.shape[:-1], x.shape[2]), x.shape):
        rule = "be (B, C), (B, 1, C), (B, L, C) or (B, F, 1, C) with F dividing L"
        raise shape_error("cond", cond, rule, "x", x)
    for name, weight in (("w_scale", w_scale), ("w_shift", w_shift)):
        check_tensor(name, weight, x)
        if weight.shape != (cond.shape[-1], x.shape[2]):
            raise shape_error(name, weight, f"be {(cond.shape[-1], x.shape[2])}", "x", x)
    return modulate(x, mixed_matmul(cond, w_scale), mixed_matmul(cond, w_shift))


@public
def ada_values(table: Tensor, timestep: Tensor) -> tuple[Tensor, ...]:
    """N contiguous (B, L, D) tensors: row n of ``table`` plus slice n of ``timestep``.

    ``table`` is (N, D), and is cast to the dtype of ``timestep``, which is (B, L, N·D).
    """
    check_rank("timestep", timestep, "(B, L, N·D)")
    check_tensor("table", table, timestep)
    if table.ndim != 2 or table.numel() != timestep.shape[2]:
        raise shape_error("table", table, "be (N, D)", "timestep (B, L, N·D)", timestep)
    slices = timestep.unflatten(2, table.shape).permute(2, 0, 1, 3)
    if is_watched(MODES):
        # AOTAutograd refuses outputs that are views of one tensor, if any output is a subclass.
        return tuple(run(formulas.ADA_VALUES, pair) for pair in zip(slices, table, strict=True))
    values = run(formulas.ADA_VALUES, (slices, table[:, None, None]))
    # Autograd restricts writes to the views that `unbind` makes.
    return tuple(x if needs_autograd(x) else x.detach() for x in values.unbind())


@public
def rope(x: Tensor, freqs: Tensor) -> Tensor:
    """``x`` rotated by the complex ``freqs``, in the dtype of ``x``.

    ``x`` is complex (..., D), or real (..., 2D) in adjacent pairs; ``freqs`` expands to (..., D).
    """
    check_tensor("x", x)
    check_tensor("freqs", freqs, x)
    if not freqs.is_complex():
        raise TypeError(f"freqs must be complex, such as exp(1j * angles), not {freqs.dtype}")
    if x.is_complex():
        check_broadcasts("freqs", freqs, "x", x)
        return run(formulas.ROPE, (x, freqs))
    if x.ndim == 0 or x.shape[-1] % 2:
        raise ValueError(f"x has shape {tuple(x.shape)}, but a real x must be (..., 2D)")
    if not broadcasts_to(freqs.shape, (*x.shape[:-1], x.shape[-1] // 2)):
        raise shape_error("freqs", freqs, "broadcast to (..., D)", "a real x (..., 2D)", x)
    return run(formulas.ROPE_PAIRS, (x, freqs))


def mixed_matmul(a: Tensor, b: Tensor) -> Tensor:
    """``a @ b``, also where torch refuses: for a real and a native complex tensor."""
    if a.is_complex() != b.is_complex() and not (
        isinstance(a, ComplexTensor) or isinstance(b, ComplexTensor)
    ):
        dtype = torch.promote_types(a.dtype, b.dtype)
        a, b = a.to(dtype), b.to(dtype)
    return a @ b


def check_modulation(name: str, value: Any, x: Tensor) -> None:
    check_tensor(name, value, x)
    if not _fits_tokens(value.shape, x.shape):
        rule = "be (B, D), (B, 1, D), (B, L, D) or (B, F, 1, D) with F dividing L"
        raise shape_error(name, value, rule, "x", x)


def _fits_tokens(size: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    batch, tokens, width = shape
    if len(size) == 4:
        fits = size[2] == 1 and size[1] > 0 and tokens % size[1] == 0
    else:
        fits = len(size) == 2 or (len(size) == 3 and (size[1] == 1 or size[1] == tokens))
    return fits and size[-1] == width and (size[0] == batch or size[0] == 1)


def _by_token(value: Tensor) -> Tensor:
    """``value`` in a shape that broadcasts to (B, L, D). A view costs host time."""
    return value.unsqueeze(1) if value.ndim == 2 and value.shape[0] != 1 else value


def _by_frame(value: Tensor, frames: int, tokens: int) -> Tensor:
    """``value`` in a shape that broadcasts to (B, frames, L / frames, D)."""
    if value.ndim == 2:
        return value[:, None, None]
    if value.ndim == 3:
        is_shared = value.shape[1] == 1
        return value.unsqueeze(1) if is_shared else value.unflatten(1, (frames, tokens // frames))
    if value.shape[1] in (1, frames):
        return value
    return value.expand(-1, -1, frames // value.shape[1], -1).flatten(1, 2).unsqueeze(2)
