"""The tensors of a pass as its kernel sees them, and the C that reads and writes them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from complex_tensor._kernels.nvrtc import C_TYPES
from complex_tensor._ops.fft.steps import Frames, Shape
from complex_tensor._parts.layout import Blank, Split, dense_strides

ACCESS = """
using C = Complex<float>;
DEVICE C times_minus_i(C z) { return {z.im, -z.re}; }
DEVICE C swapped(C z) { return {z.im, z.re}; }
DEVICE int wrapped(int i, int size) { return i < size ? i : i - size; }
template <class T> DEVICE C load_pair(const T* at) {
  Packed<T, 2> pair = *reinterpret_cast<const Packed<T, 2>*>(at);
  return {float(pair.at[0]), float(pair.at[1])};
}
template <class T> DEVICE void store_pair(T* at, C z) {
  *reinterpret_cast<Packed<T, 2>*>(at) = {{T(z.re), T(z.im)}};
}
template <class T> DEVICE C load_apart(const T* at, long long plane) {
  return {float(at[0]), float(at[plane])};
}
template <class T> DEVICE void store_apart(T* at, long long plane, C z) {
  at[0] = T(z.re);
  at[plane] = T(z.im);
}
"""


class Memory(NamedTuple):
    """Strides count real numbers, and are zero in dims of size one."""

    shape: Shape
    strides: Shape
    dtype: torch.dtype
    plane: int | None = None
    """From a real part to its imaginary part, or None for a real tensor."""
    conj: bool = False
    aligned: bool = True
    """Whether the first number starts a pair that one instruction can move."""

    @property
    def is_complex(self) -> bool:
        return self.plane is not None

    @property
    def c_type(self) -> str:
        return C_TYPES[self.dtype]

    def holds_pairs(self, dim: int) -> bool:
        """Whether an element's parts, or two real neighbours along ``dim``, move together."""
        strides = list(self.strides)
        step = self.plane if self.is_complex else strides.pop(dim)
        return self.aligned and step == 1 and all(stride % 2 == 0 for stride in strides)

    def innermost(self) -> int | None:
        dims = [dim for dim in range(-len(self.shape), 0) if self.strides[dim]]
        return min(reversed(dims), key=self.strides.__getitem__, default=None)

    def with_rank(self, rank: int) -> "Memory":
        new = rank - len(self.shape)
        return self._replace(shape=(1,) * new + self.shape, strides=(0,) * new + self.strides)

    def framed(self, frames: Frames) -> "Memory":
        *outer, step = self.strides
        shape = frames.shape_after(self.shape, ())
        strides = _significant(shape, (*outer, step * frames.hop, step))
        return self._replace(shape=shape, strides=strides)


def _significant(shape: Sequence[int], strides: Sequence[int]) -> Shape:
    return tuple(stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True))


def memory_of(x: Split | Tensor) -> Memory:
    numbers = x.parts if isinstance(x, Split) else x
    shape, strides = tuple(numbers.shape), numbers.stride()
    aligned = numbers.data_ptr() % 16 == 0
    if not isinstance(x, Split):
        return Memory(shape, _significant(shape, strides), numbers.dtype, aligned=aligned)
    own = _significant(shape[1:], strides[1:])
    return Memory(shape[1:], own, numbers.dtype, strides[0], x.conj, aligned)


def dense_memory(blank: Blank) -> Memory:
    strides = dense_strides(blank.shape, blank.order or range(len(blank.shape)))
    plane = None if blank.planar is None else math.prod(blank.shape) if blank.planar else 1
    width = 2 if blank.planar is False else 1
    own = _significant(blank.shape, [width * stride for stride in strides])
    return Memory(blank.shape, own, blank.dtype, plane)
