"""A chain of steps around Fourier transforms, as one fused op."""

import itertools
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch

from complex_tensor._compat.eager import holds
from complex_tensor._core.operands import Form, form_of, stacked
from complex_tensor._fused.casts import with_dtype
from complex_tensor._fused.contract import FusedOp
from complex_tensor._fused.values import from_value, to_value
from complex_tensor._kernels.paths import note_path
from complex_tensor._kernels.pointwise.operands import memory
from complex_tensor._kernels.runtime import shared_memory
from complex_tensor._ops.fft import plan
from complex_tensor._ops.fft.chirps import has_kernels, with_chirps
from complex_tensor._ops.fft.schedule import passes, simplified, transforms_in
from complex_tensor._ops.fft.steps import (
    Along,
    Frames,
    FromReal,
    Modulus,
    Multiply,
    RealPart,
    Resize,
    Roll,
    Shape,
    Step,
    ToReal,
    Transform,
    is_complex_after,
    is_one,
)
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import Blank, Split

FEWEST_ELEMENTS = 2**14
"""Below this, a kernel would not repay the second that it takes to build."""

_DTYPES = (torch.float16, torch.bfloat16, torch.float32)


class _State(NamedTuple):
    shape: Shape
    is_complex: bool


def _states(steps: Sequence[Step], blanks: Sequence[Blank]) -> list[_State]:
    """What enters each step, and then the result."""
    shape, *shapes = (x.shape for x in blanks)
    is_complex, *kinds = (x.planar is not None for x in blanks)
    states = [_State(shape, is_complex)]
    for step in steps:
        shape = step.shape_after(shape, shapes)
        is_complex = is_complex_after(step, is_complex, kinds)
        states.append(_State(shape, is_complex))
    return states


def _spreads_a_crop(steps: Sequence[Step], states: Sequence[_State]) -> bool:
    """Whether a product broadcasts along a dim that an earlier step left with one element."""
    final = states[-1].shape
    return any(
        isinstance(step, Along) and step.new_size == 1 and not is_one(final[step.dim])
        for step in steps
    )


def _keeps_samples_real(steps: Sequence[Step], states: Sequence[_State]) -> bool:
    """A kernel holds two real samples in one element, which leaves no room for a complex one."""
    cuts = [-1, *(at for at, step in enumerate(steps) if isinstance(step, Transform)), len(steps)]
    for start, stop in itertools.pairwise(cuts):
        after_real = start >= 0 and isinstance(steps[start], ToReal)
        before_real = stop < len(steps) and isinstance(steps[stop], FromReal)
        if (after_real or before_real) and any(x.is_complex for x in states[start + 1 : stop + 1]):
            return False
    return True


@dataclass(frozen=True)
class FourierChain(FusedOp):
    """``scale`` times the result of ``steps``. Its tensors are the source and then the factors."""

    steps: tuple[Step, ...]
    scale: float = 1.0
    order: tuple[int, ...] | None = None
    """The result's dims in memory, from the outermost."""
    result: Form | None = None
    """In place of the form that follows from the tensors."""

    name: ClassVar[str] = "fourier_chain"

    def plain(self, form: Form, *tensors: Any) -> Any:
        x, *factors = with_dtype(tensors, widened(form.dtype))
        for step in self.steps:
            x = step.apply(x, factors)
        if self.scale != 1:
            x = x * (abs(self.scale) if isinstance(self.steps[-1], Modulus) else self.scale)
        (x,) = with_dtype([x], form.dtype)
        if x.is_complex() and form_of([x]) != form:
            return from_value(to_value(x, form.dtype), form)
        return x

    def form(self, *tensors: Any) -> Form:
        return self.result or form_of(tensors)

    def fits(self, *operands: Any) -> bool:
        return self.supports(memory(operands[0]).device, list(map(Blank.like, operands)))

    def supports(self, device: torch.device, blanks: Sequence[Blank]) -> bool:
        """``fits``, for tensors like ``blanks``."""
        if not has_kernels(self.steps, device) or any(x.dtype not in _DTYPES for x in blanks):
            return False
        room = shared_memory(device)
        states = _states(self.steps, blanks)
        sizes = (math.prod(x.shape) for x in _states(with_chirps(self.steps, room), blanks))
        if not all(holds(n > 0) and holds(n < 2**31) for n in sizes):
            return False
        steps = self.steps[isinstance(self.steps[0], Frames) :]
        factors = [tuple(1 if is_one(n) else 2 for n in x.shape) for x in blanks[1:]]
        dims = [step.dim for step in transforms_in(steps)]
        return (
            not _spreads_a_crop(steps, states)
            and _keeps_samples_real(self.steps, states)
            and passes(with_chirps(simplified(steps, factors)[0], room), factors, dims) is not None
        )

    def fake(self, form: Form, *operands: Any) -> Sequence[Blank]:
        shape, is_complex = _states(self.steps, list(map(Blank.like, operands)))[-1]
        return [Blank(shape, form.dtype, form.planar if is_complex else None, self.order)]

    def forward(self, form: Form, *operands: Any) -> Sequence[Any]:
        note_path("triton")
        return [plan.run(self.steps, self.scale, self.fake(form, *operands)[0], operands)]

    def reads(self, needed: Sequence[bool], outputs: int) -> Collection[int] | None:
        if not _has_adjoint_chains(self.steps, any(needed[1:])):
            return None
        return range(0 if any(needed[1:]) else 1, len(needed))

    def backward(self, wanted: Sequence[Any], grads: Sequence[Any], *saved: Any) -> Sequence[Any]:
        source, *factors = saved[: len(wanted)]
        results: list[Any] = [None] * len(wanted)
        if isinstance(frames := self.steps[0], Frames):
            shape, steps = wanted[0].shape, _adjoint(self.steps[1:])
            blank = Blank(frames.shape_after(shape, ()), torch.float32)
            pieces = self._gradient(steps, blank, [grads[0], *factors])
            results[0] = frames.overlap_add(pieces, shape).to(wanted[0].dtype)
        elif wanted[0]:
            results[0] = self._gradient(_adjoint(self.steps), wanted[0], [grads[0], *factors])
        for at, step in enumerate(self.steps):
            if isinstance(step, Multiply) and (blank := wanted[1 + step.operand]):
                # The gradient that reaches a product, times the conjugate of what entered it.
                entered = _spectrum(self.steps[:at], [source, *factors])
                steps = (*_adjoint(self.steps[at + 1 :]), Multiply(len(factors), True))
                gradient = self._gradient(steps, blank, [grads[0], *factors, entered])
                if step.conj and isinstance(gradient, Split):
                    gradient = gradient._replace(conj=True)
                results[1 + step.operand] = gradient
        return results

    def _gradient(self, steps: tuple[Step, ...], blank: Blank, operands: Sequence[Any]) -> Any:
        """Like ``blank``, and summed over the dims along which its tensor was broadcast."""
        shape, is_complex = _states(steps, list(map(Blank.like, operands)))[-1]
        if is_complex and blank.planar is None:
            steps = (*steps, RealPart())
        if shape == blank.shape:
            return plan.run(steps, self.scale, blank, operands)
        terms = plan.run(steps, self.scale, Blank(shape, torch.float32, blank.planar), operands)
        if blank.planar is None:
            return terms.sum_to_size(blank.shape).to(blank.dtype)
        ones = (1,) * (len(shape) - len(blank.shape))
        sums = stacked(terms.parts, blank.planar).sum_to_size(
            (2, *ones, *blank.shape) if blank.planar else (*blank.shape, 2)
        )
        sums = sums.view(2, *blank.shape) if blank.planar else sums.movedim(-1, 0)
        return Split(sums.to(blank.dtype), blank.planar)


def _adjoint(steps: Sequence[Step]) -> tuple[Step, ...]:
    return tuple(each for step in reversed(steps) for each in step.adjoint())


def _spectrum(steps: Sequence[Step], operands: Sequence[Any]) -> Any:
    shape = _states(steps, list(map(Blank.like, operands)))[-1].shape
    return plan.run(steps, 1.0, Blank(shape, torch.float32, False), operands)


def _letter(step: Step) -> str:
    if isinstance(step, Resize):
        return "c" if not step.pads else "p" if step.start <= 0 <= step.stop - step.size else "?"
    letters = {Transform: "T", FromReal: "F", ToReal: "R", Multiply: "m", Roll: "r", Frames: "f"}
    return letters.get(type(step), "?")


def _has_adjoint_chains(steps: Sequence[Step], trains_factors: bool) -> bool:
    """Whether it is a transform or a filter, after pads and rolls and before crops and rolls, or
    the spectra of frames under a fixed window."""
    word = "".join(map(_letter, steps))
    if word == "fmF":
        return not trains_factors
    return re.fullmatch("[pr]*[FT]T*(mT*[TR])?[cr]*", word) is not None
