"""Factories that meet a ``ComplexTensor``: as ``out=``, or as an end of ``linspace``."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload
from complex_tensor._core.operands import is_complex, requested_part_dtype, with_parts
from complex_tensor._core.rule_table import implementations
from complex_tensor._core.tensor import is_planar, join_values, part_dtype_of
from complex_tensor._formulas.composite import add_scaled
from complex_tensor._parts.dtypes import PART_DTYPE, widened
from complex_tensor._rules.like import fill_
from complex_tensor._rules.pointwise import apply_formula
from complex_tensor._rules.register import register, rule
from complex_tensor._rules.variants import resize_out
from complex_tensor._rules.writes import resize, write

aten = torch.ops.aten


def _register_fill(op: OpOverload, fill: Callable[..., Tensor]) -> None:
    @rule("like", op)
    def fill_out(shape: Sequence[int], *args: Any, out: Tensor, **options: Any) -> Tensor:
        return fill(resize(out, shape), *args, **options)


_register_fill(aten.zeros.out, lambda z: fill_(z, 0))
_register_fill(aten.ones.out, lambda z: fill_(z, 1))
_register_fill(aten.full.out, fill_)
for _op in (aten.rand.out, aten.rand.generator_out):
    _register_fill(_op, Tensor.uniform_)


@rule("like", aten.eye.out, aten.eye.m_out)
def _eye(*sizes: int, out: Tensor) -> Tensor:
    eye = torch.eye(*sizes, dtype=part_dtype_of(out), device=out.device)
    return write(resize(out, eye.shape), eye)


@rule("like", aten.arange.out, aten.arange.start_out)
def _arange(*bounds: Any, out: Tensor) -> Tensor:
    torch.arange(1, dtype=torch.complex64)  # raises in versions of torch that have no complex range
    options: Any = {"dtype": widened(part_dtype_of(out)), "device": out.device}
    if any(isinstance(bound, complex) for bound in bounds):
        start = bounds[0] if len(bounds) > 1 else 0
        step = bounds[2] if len(bounds) > 2 else 1
        count = len(torch.arange(*bounds, dtype=torch.complex128, device="meta"))
        steps = apply_formula(add_scaled, (start, torch.arange(count, **options), step))
    else:
        steps = torch.arange(*bounds, **options)
    return write(resize_out(out, steps), steps)


def _register_from_real(op: OpOverload, to_parts: Callable[..., Sequence[Tensor]]) -> None:
    @rule("pointwise", op)
    def from_real(x: Tensor, y: Tensor, *, out: Tensor) -> Tensor:
        if not x.dtype == y.dtype == part_dtype_of(out) or not out.is_complex():
            raise RuntimeError(
                "Expected both inputs to have the dtype of the parts of argument 'out', but got "
                f"{x.dtype} and {y.dtype} for {out.dtype}"
            )
        wide = widened(x.dtype)
        re, im = to_parts(x.to(wide), y.to(wide))
        result = join_values(re, im, is_planar(out))
        return write(resize_out(out, result), result)


_register_from_real(aten.complex.out, lambda re, im: (re, im))
_register_from_real(aten.polar.out, lambda r, angle: (r * angle.cos(), r * angle.sin()))


def _spaced(
    ends: Sequence[Any], steps: int, base: float | None, dtype: torch.dtype, like: Tensor
) -> Tensor:
    """``linspace``, or ``logspace`` if there is a base, with the layout and device of ``like``."""
    for end in ends:
        if isinstance(end, Tensor) and end.dim():
            raise RuntimeError(
                f"{'linspace' if base is None else 'logspace'} only supports 0-dimensional start "
                f"and end tensors, but got one with {end.dim()} dimension(s)."
            )
    start, stop = (complex(end.item() if isinstance(end, Tensor) else end) for end in ends)
    options: Any = {"dtype": widened(dtype), "device": like.device}
    re = torch.linspace(start.real, stop.real, steps, **options)
    im = torch.linspace(start.imag, stop.imag, steps, **options)
    points = join_values(re, im, is_planar(like))
    return with_parts(
        points if base is None else implementations[aten.pow.Scalar](base, points), dtype
    )


def _register_spaced(packet: Any, default_base: float | None) -> None:
    def into(start: Any, end: Any, steps: int, base: Any = default_base, *, out: Tensor) -> Tensor:
        if not out.is_complex():
            raise RuntimeError(f"the ends are complex, so out cannot have dtype {out.dtype}")
        points = _spaced((start, end), steps, base, part_dtype_of(out), out)
        return write(resize(out, points.shape), points)

    def new(start: Any, end: Any, steps: int, base: Any = default_base, **options: Any) -> Tensor:
        like, dtype = start if is_complex(start) else end, options.get("dtype")
        if dtype is not None and dtype not in PART_DTYPE:
            raise RuntimeError(f"the ends are complex, so dtype cannot be {dtype}")
        part_dtype = requested_part_dtype(dtype, like) if dtype else None
        like = like.new_empty((), device=options.get("device") or "cpu")
        return _spaced((start, end), steps, base, part_dtype or torch.get_default_dtype(), like)

    register(packet.out, "like", into)
    for ends in ("Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor"):
        register(getattr(packet, f"{ends}_out"), "like", into)
        register(getattr(packet, ends), "like", new)


_register_spaced(aten.linspace, None)
_register_spaced(aten.logspace, 10.0)
