"""Layer, group and RMS norms of real or complex tensors, alone and fused with modulation.

A complex norm divides by the root mean square modulus, so it commutes with a global phase. With
``whiten=True`` it multiplies ``(re, im)`` by the inverse square root of their 2×2 covariance
instead, which leaves the parts uncorrelated and each of variance 1 (Trabelsi et al., arXiv
1705.09792). Statistics are centred, and at least float32.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._core.operands import form_of
from complex_tensor._core.tensor import part_dtype_of
from complex_tensor._fused.entry import public
from complex_tensor._ops.norms.op import GroupNorm, RowNorm, SelectedNorm
from complex_tensor._ops.whitening.op import Whitening
from complex_tensor._parts.dtypes import widened
from complex_tensor._rules.functional import stands_for
from complex_tensor.diffusion._checks import check_tensor, shape_error
from complex_tensor.diffusion.conditioning import check_modulation


@public
def layer_norm(
    x: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    whiten: bool = False,
) -> Tensor:
    """``(x − μ) / sqrt(mean(|x − μ|²) + eps) * weight + bias``, over the last dims.

    The result has the (part) dtype of ``x``.
    """
    dims = _check_rows(x, normalized_shape, weight, bias, eps)
    if whiten and x.is_complex():
        return Whitening(tuple(range(x.dim() - dims, x.dim())), True, float(eps))(
            x, None, weight, bias
        )[0]
    return RowNorm(dims, True, float(eps), False)(x, weight, bias, None, None)


@public
def rms_norm(
    x: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    eps: float = 1e-6,
    *,
    whiten: bool = False,
) -> Tensor:
    """``x / sqrt(mean(|x|²) + eps) * weight``, over the last dims, in the dtype of ``x``."""
    dims = _check_rows(x, normalized_shape, weight, None, eps)
    if whiten and x.is_complex():
        return Whitening(tuple(range(x.dim() - dims, x.dim())), False, float(eps))(
            x, None, weight, None
        )[0]
    return RowNorm(dims, False, float(eps), False)(x, weight, None, None, None)


@public
def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    whiten: bool = False,
) -> Tensor:
    """``layer_norm`` over each group of channels of (N, C, ...), with weights of shape (C,)."""
    _check_input(x, eps)
    if x.dim() < 2:
        raise ValueError(f"x has shape {tuple(x.shape)}, but must be (N, C, ...)")
    if num_groups < 1 or x.shape[1] % num_groups:
        raise ValueError(
            f"num_groups is {num_groups}, but must divide the {x.shape[1]} channels of x, "
            f"which has shape {tuple(x.shape)}"
        )
    _check_affine(x, weight, bias, x.shape[1:2])
    if not (whiten and x.is_complex()):
        return GroupNorm(num_groups, float(eps))(x, weight, bias)
    grouped = (num_groups, x.shape[1] // num_groups)
    affine = (None if p is None else p.view(*grouped, *[1] * (x.dim() - 2)) for p in (weight, bias))
    norm = Whitening(tuple(range(2, x.dim() + 1)), True, float(eps))
    return norm(x.unflatten(1, grouped), None, *affine)[0].flatten(1, 2)


@public
def layer_norm_modulate(
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-6,
    whiten: bool = False,
) -> Tensor:
    """``layer_norm(x, D, weight, bias, eps) * (1 + scale) + shift``, in one pass, rounded once.

    ``x`` is (B, L, D). ``scale`` and ``shift`` are each (B, D), (B, 1, D), (B, L, D), or
    (B, F, 1, D) with F dividing L. The dtypes of these three promote.
    """
    _check_tokens(x, weight, bias, eps)
    check_modulation("scale", scale, x)
    check_modulation("shift", shift, x)
    return RowNorm(1, True, float(eps), whiten and x.is_complex())(x, weight, bias, scale, shift)


@public
def layer_norm_modulate_select(
    x: Tensor,
    index: Tensor,
    mods0: Sequence[Tensor],
    mods1: Sequence[Tensor],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    residual: Tensor | None = None,
    residual_gate: Tensor | None = None,
    eps: float = 1e-6,
    whiten: bool = False,
) -> tuple[Tensor, ...]:
    """``layer_norm_modulate`` with one of two modulations for each token; returns ``(out, gate)``.

    Each ``mods`` is ``(scale, shift, gate)``, all (B, D). A token takes ``mods0`` where the
    integer ``index``, (B, L), is zero, and ``mods1`` elsewhere. With a residual, it normalises
    ``total = residual + residual_gate * x`` and returns ``(out, total, gate)``.
    """
    _check_tokens(x, weight, bias, eps)
    _check_selection(x, index, mods0, mods1)
    if (residual is None) != (residual_gate is None):
        raise ValueError("residual and residual_gate must be given together")
    if residual is not None and residual_gate is not None:
        _check_shape("residual", residual, x.shape, x)
        check_modulation("residual_gate", residual_gate, x)
    forms = (form_of((x, residual, residual_gate)), form_of((mods0[2], mods1[2])))
    norm = SelectedNorm(float(eps), whiten, forms)
    results = norm(x, index, *mods0, *mods1, weight, bias, residual, residual_gate)
    return tuple(result for result in results if result is not None)


# Left to torch, these would square a complex value where its modulus is meant.
@stands_for("layer_norm")
def _torch_layer_norm(_: Any, *args: Any) -> Tensor:
    return layer_norm(*args[:5])


@stands_for("group_norm")
def _torch_group_norm(_: Any, *args: Any) -> Tensor:
    return group_norm(*args[:5])


@stands_for("rms_norm")
def _torch_rms_norm(
    _: Any, x: Tensor, shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    return rms_norm(x, shape, weight, default_rms_eps(x) if eps is None else eps)


def default_rms_eps(x: Tensor) -> float:
    """What ``eps=None`` means to ``torch.nn.functional.rms_norm``."""
    return torch.finfo(widened(part_dtype_of(x))).eps


def _check_input(x: Tensor, eps: float) -> None:
    check_tensor("x", x)
    if not eps >= 0:
        raise ValueError(f"eps must not be negative, but is {eps}")


def _check_shape(name: str, value: Tensor, shape: Sequence[int], x: Tensor) -> None:
    check_tensor(name, value, x)
    if value.shape != shape:
        raise shape_error(name, value, f"be {tuple(shape)}", "x", x)


def _check_affine(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Sequence[int]
) -> None:
    if weight is not None:
        _check_shape("weight", weight, shape, x)
    if bias is not None:
        _check_shape("bias", bias, shape, x)


def _check_rows(
    x: Tensor, normalized: Any, weight: Tensor | None, bias: Tensor | None, eps: float
) -> int:
    """Returns the number of normalised dims."""
    _check_input(x, eps)
    shape = tuple(normalized) if isinstance(normalized, Sequence) else (normalized,)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(
            f"normalized_shape is {shape}, but must be one or more last dims of x, "
            f"which has shape {tuple(x.shape)}"
        )
    _check_affine(x, weight, bias, shape)
    return len(shape)


def _check_tokens(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> None:
    _check_input(x, eps)
    if x.dim() != 3:
        raise ValueError(f"x has shape {tuple(x.shape)}, but must be (B, L, D)")
    _check_affine(x, weight, bias, x.shape[2:])


def _check_selection(x: Tensor, index: Any, *sets: Sequence[Tensor]) -> None:
    if not isinstance(index, Tensor) or index.is_floating_point() or index.is_complex():
        kind = index.dtype if isinstance(index, Tensor) else type(index).__name__
        raise TypeError(f"index must be an integer or bool tensor, not {kind}")
    if index.shape != x.shape[:2]:
        raise shape_error("index", index, f"be {tuple(x.shape[:2])}", "x", x)
    if index.device != x.device:
        raise ValueError(f"index is on {index.device}, but x is on {x.device}")
    for number, mods in enumerate(sets):
        if len(mods) != 3:
            raise ValueError(f"mods{number} must be (scale, shift, gate), not {len(mods)} items")
        for position, mod in enumerate(mods):
            _check_shape(f"mods{number}[{position}]", mod, (x.shape[0], x.shape[2]), x)
