"""Sums and products of values that may each be real or complex."""

from torch import Tensor

from complex_tensor._formulas.pair import Pair, Value


def neg(z: Value) -> Value:
    return Pair(-z.re, -z.im) if isinstance(z, Pair) else -z


def conj(z: Value) -> Value:
    return Pair(z.re, -z.im) if isinstance(z, Pair) else z


def add(z: Value, w: Value) -> Value:
    if isinstance(z, Pair):
        return Pair(z.re + w.re, z.im + w.im) if isinstance(w, Pair) else Pair(z.re + w, z.im)
    return Pair(z + w.re, w.im) if isinstance(w, Pair) else z + w


def sub(z: Value, w: Value) -> Value:
    if isinstance(z, Pair):
        return Pair(z.re - w.re, z.im - w.im) if isinstance(w, Pair) else Pair(z.re - w, z.im)
    # 0 - im, not -im: x - (y + 0j) has imaginary part +0, which picks the side of a branch cut.
    return Pair(z - w.re, 0 - w.im) if isinstance(w, Pair) else z - w


def mul(z: Value, w: Value) -> Value:
    if not isinstance(z, Pair):
        return Pair(z * w.re, z * w.im) if isinstance(w, Pair) else z * w
    if not isinstance(w, Pair):
        return Pair(z.re * w, z.im * w)
    return product(z, w)


def product(z: Pair, w: Pair) -> Pair:
    return Pair(z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re)


def abs_squared(z: Value) -> Tensor:
    return z.re * z.re + z.im * z.im if isinstance(z, Pair) else z * z
