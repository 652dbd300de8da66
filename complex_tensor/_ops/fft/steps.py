"""The steps that a chain is made of, each with its definition in torch ops and its adjoint.

Dims are negative, so a product that broadcasts to more dims changes no other step. No transform
is normalised: a chain has one scale.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

aten = torch.ops.aten

Shape = tuple[int, ...]


def is_one(size: Any) -> bool:
    """A tracer makes no size of one symbolic."""
    return isinstance(size, int) and size == 1


def resized(shape: Sequence[int], dim: int, size: int) -> Shape:
    sizes = list(shape)
    sizes[dim] = size
    return tuple(sizes)


def pad_along(x: Tensor, dim: int, before: int, after: int) -> Tensor:
    return F.pad(x, (0, 0) * (-dim - 1) + (before, after))


@dataclass(frozen=True)
class Step:
    def apply(self, x: Tensor, operands: Sequence[Tensor]) -> Tensor:
        raise NotImplementedError

    def shape_after(self, shape: Shape, operands: Sequence[Shape]) -> Shape:
        return shape

    def adjoint(self) -> list["Step"]:
        """The steps that take the result's gradient to the input's."""
        return [self]


@dataclass(frozen=True)
class Along(Step):
    """A step that treats each line along ``dim`` alike. ``size`` is the length that it takes."""

    dim: int
    size: int

    @property
    def new_size(self) -> int:
        return self.size

    def shape_after(self, shape: Shape, operands: Sequence[Shape]) -> Shape:
        return resized(shape, self.dim, self.new_size)


@dataclass(frozen=True)
class Resize(Along):
    """Elements ``start`` to ``stop`` of a line that has zeros beyond both ends."""

    start: int
    stop: int

    @property
    def new_size(self) -> int:
        return self.stop - self.start

    @property
    def pads(self) -> bool:
        return self.start < 0 or self.stop > self.size

    def apply(self, x: Tensor, operands: Sequence[Tensor]) -> Tensor:
        if self.pads:
            return pad_along(x, self.dim, -self.start, self.stop - self.size)
        return x.narrow(self.dim, self.start, self.new_size)

    def adjoint(self) -> list[Step]:
        return [Resize(self.dim, self.new_size, -self.start, self.size - self.start)]


@dataclass(frozen=True)
class Roll(Along):
    shift: int

    def apply(self, x: Tensor, operands: Sequence[Tensor]) -> Tensor:
        return x.roll(self.shift, self.dim)

    def adjoint(self) -> list[Step]:
        return [Roll(self.dim, self.size, -self.shift)]


@dataclass(frozen=True)
class Weigh(Along):
    """Multiply elements ``start`` to ``stop`` by a number."""

    start: int
    stop: int
    weight: float

    def apply(self, x: Tensor, operands: Sequence[Tensor]) -> Tensor:
        sizes = [self.start, self.stop - self.start, self.size - self.stop]
        before, within, after = x.split(sizes, self.dim)
        return torch.cat((before, within * self.weight, after), self.dim)


@dataclass(frozen=True)
class Chirp(Along):
    """A product in Bluestein's form of a DFT of ``length``. Only plans have it: see ``chirps``."""

    length: int
    forward: bool
    is_response: bool
    """Whether the factor is the spectrum that convolves with conj(c), and not c."""


@dataclass(frozen=True)
class RealEnds(Along):
    """Clear the imaginary parts that a real signal of ``length`` ignores. Only plans have it."""

    length: int


def weigh_mirrored(dim: int, length: int, weight: float) -> Weigh:
    """Weigh the bins of a real signal's half spectrum that stand for their mirror images too."""
    return Weigh(dim, length // 2 + 1, 1, (length + 1) // 2, weight)


@dataclass(frozen=True)
class Transform(Along):
    """A complex DFT."""

    forward: bool

    @property
    def length(self) -> int:
        return self.size

    def apply(self, x: Tensor, operands: Sequence[Tensor]) -> Tensor:
        if self.forward:
            return torch.fft.fft(x, dim=self.dim)
        return torch.fft.ifft(x, dim=self.dim, norm="forward")

    def adjoint(self) -> list[Step]:
        return [Transform(self.dim, self.size, not self.forward)]


@dataclass(frozen=True)
class FromReal(Transform):
    """A real signal's half spectrum."""

    forward: bool = True

    @property
    def new_size(self) -> int:
        return self.size // 2 + 1

    def apply(self, x: Tensor, operands: Sequence[Tensor]) -> Tensor:
        return torch.fft.rfft(x, dim=self.dim)

    def adjoint(self) -> list[Step]:
        return [weigh_mirrored(self.dim, self.size, 0.5), to_real(self.dim, self.size)]


@dataclass(frozen=True)
class ToReal(Transform):
    """The real signal of ``samples`` that has this half spectrum."""

    samples: int

    @property
    def length(self) -> int:
        return self.samples

    @property
    def new_size(self) -> int:
        return self.samples

    def apply(self, x: Tensor, operands: Sequence[Tensor]) -> Tensor:
        x = with_real_ends(x, self.dim, self.samples) if x.is_cuda and x.is_complex() else x
        return torch.fft.irfft(x, self.samples, self.dim, norm="forward")

    def adjoint(self) -> list[Step]:
        return [FromReal(self.dim, self.samples), weigh_mirrored(self.dim, self.samples, 2.0)]


def to_real(dim: int, samples: int) -> ToReal:
    return ToReal(dim, samples // 2 + 1, False, samples)


def with_real_ends(spectrum: Tensor, dim: int, samples: int) -> Tensor:
    """Clear the imaginary parts that a real signal cannot have. cuFFT does not always skip them."""
    bins = torch.arange(spectrum.shape[dim], device=spectrum.device)
    is_end = ((bins == 0) | (2 * bins == samples)).view(-1, *[1] * (-dim - 1))
    return torch.where(is_end, spectrum.real.to(spectrum.dtype), spectrum)


@dataclass(frozen=True)
class Frames(Step):
    """Overlapping pieces of the last dim, as ``unfold`` gives them. It can only come first."""

    size: int
    hop: int

    def apply(self, x: Tensor, operands: Sequence[Tensor]) -> Tensor:
        return x.unfold(-1, self.size, self.hop)

    def shape_after(self, shape: Shape, operands: Sequence[Shape]) -> Shape:
        return (*shape[:-1], (shape[-1] - self.size) // self.hop + 1, self.size)

    def overlap_add(self, frames: Tensor, shape: Shape) -> Tensor:
        """The adjoint, for a signal of ``shape``."""
        return aten.unfold_backward.default(frames, shape, len(shape) - 1, self.size, self.hop)


@dataclass(frozen=True)
class Multiply(Step):
    operand: int
    conj: bool = False

    def apply(self, x: Tensor, operands: Sequence[Tensor]) -> Tensor:
        factor = operands[self.operand]
        return x * (factor.conj() if self.conj else factor)

    def shape_after(self, shape: Shape, operands: Sequence[Shape]) -> Shape:
        pairs = itertools.zip_longest(shape[::-1], operands[self.operand][::-1], fillvalue=1)
        return tuple(theirs if is_one(own) else own for own, theirs in pairs)[::-1]

    def adjoint(self) -> list[Step]:
        return [Multiply(self.operand, not self.conj)]


@dataclass(frozen=True)
class Mask(Multiply):
    """Zero where a real operand is zero, even in place of an ``inf`` or a ``nan``."""

    def apply(self, x: Tensor, operands: Sequence[Tensor]) -> Tensor:
        return torch.where(operands[self.operand] != 0, x, 0)

    def adjoint(self) -> list[Step]:
        return [self]


@dataclass(frozen=True)
class Add(Multiply):
    """``weight`` times the value, plus or minus an operand, which broadcasts as a factor does.

    The chain's scale comes after it, so ``weight`` is the scale of the steps before.
    """

    subtracts: bool = False
    weight: float = 1.0

    def apply(self, x: Tensor, operands: Sequence[Tensor]) -> Tensor:
        term = operands[self.operand].conj() if self.conj else operands[self.operand]
        return x * self.weight - term if self.subtracts else x * self.weight + term

    def adjoint(self) -> list[Step]:
        raise NotImplementedError("a sum with an operand is not linear")


@dataclass(frozen=True)
class RealPart(Step):
    def apply(self, x: Tensor, operands: Sequence[Tensor]) -> Tensor:
        return x.real

    def adjoint(self) -> list[Step]:
        return []


@dataclass(frozen=True)
class Modulus(Step):
    """It can only come last, and the chain's scale applies before it."""

    def apply(self, x: Tensor, operands: Sequence[Tensor]) -> Tensor:
        return x.abs()


def is_complex_after(step: Step, was_complex: bool, operands: Sequence[bool]) -> bool:
    """``operands`` says which of them are complex."""
    if isinstance(step, ToReal | RealPart | Modulus):
        return False
    if isinstance(step, Multiply):
        return was_complex or operands[step.operand]
    return was_complex or isinstance(step, Transform)


def steps_of_aten_transform(
    op: Any, shape: Sequence[int], dims: Sequence[int], normalization: int, setting: Any
) -> tuple[list[Step], float]:
    """The steps and scale of ``op(x, dims, normalization, setting)``, one of aten's three FFTs."""
    *others, last = (dim % len(shape) - len(shape) for dim in dims)
    forward = setting if op is aten._fft_c2c.default else op is aten._fft_r2c.default
    transforms: list[Transform] = [Transform(dim, shape[dim], forward) for dim in others]
    steps: list[Step] = []
    if op is aten._fft_c2r.default:
        transforms.append(to_real(last, setting))
        if transforms[-1].size != shape[last]:
            steps.append(Resize(last, shape[last], 0, transforms[-1].size))
    elif op is aten._fft_r2c.default and setting:
        transforms.insert(0, FromReal(last, shape[last]))
    else:
        transforms.append(Transform(last, shape[last], forward))
    return steps + transforms, math.prod(x.length for x in transforms) ** (-normalization / 2)


def real_signal_by_library(x: Tensor, dims: Sequence[int], normalization: int, samples: int) -> Any:
    """``aten._fft_c2r`` for CUDA. Which parts it must skip is known only before its last dim."""
    *others, last = dims
    if others:
        x = aten._fft_c2c.default(x, others, normalization, False)
    x = with_real_ends(x, last % x.dim() - x.dim(), samples)
    return aten._fft_c2r.default(x, [last], normalization, samples)
