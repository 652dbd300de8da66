"""Whitening over any dims, by generated reductions and pointwise kernels.

With ``u = x − μ`` as a real 2-vector of covariance V, it is ``weight · (W S u) + bias``, where
``S = (V + eps·I)^(−1/2)``, W is a real matrix, and ``weight`` and ``bias`` are numbers.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from complex_tensor._core.operands import Form, form_of, result_dtype
from complex_tensor._formulas.arithmetic import add, conj, mul, sub
from complex_tensor._formulas.pair import Pair, Value
from complex_tensor._fused.contract import FusedOp
from complex_tensor._fused.fusion import Fusion, Rounding
from complex_tensor._fused.values import from_value, to_value
from complex_tensor._kernels.pointwise import evaluate, evaluate_sums
from complex_tensor._kernels.pointwise.operands import shape_of
from complex_tensor._kernels.runtime import runs_triton
from complex_tensor._ops.norms.plain import centred, covariance, inverse_root
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import Blank, Split, dim_order

Matrix = tuple[Any, Any, Any, Any]
"""The entries of a 2×2 matrix, row by row."""

_IDENTITY = (1.0, 0.0, 0.0, 1.0)


@dataclass(frozen=True)
class Whitening(FusedOp):
    """Of ``x``, W, ``weight`` and ``bias``; any but ``x`` may be None.

    W has the shape (C, 2, 2) and goes with dim 1, as in batch norm. The others are broadcast.
    The second result has no gradient. It stacks both parts of μ, the means of re², re·im and im²,
    and what rounding left out of μ.
    """

    results, general = 2, True
    dims: tuple[int, ...]
    centre: bool
    eps: float

    def form(self, *tensors: Any) -> Form:
        return form_of(tensors, result_dtype(tensors[:1]))

    def plain(self, form: Form, x: Tensor, matrix: Any, weight: Any, bias: Any) -> Any:
        if matrix is not None:
            matrix = entries_of(matrix, x.dim())
        z: Any = to_value(x, form.dtype)
        matrix, weight, bias = (
            None if y is None else to_value(y, form.dtype) for y in (matrix, weight, bias)
        )
        dims = list(self.dims)
        u = Pair(centred(z.re, dims), centred(z.im, dims)) if self.centre else z
        moments = covariance(u, dims)
        out: Any = times(inverse_root(moments, self.eps), u)
        out = out if matrix is None else times(matrix.unbind(), out)
        out = out if weight is None else mul(out, weight)
        means = [part.mean(dims, keepdim=True) for part in z]
        statistics = torch.stack((*means, *moments, *map(torch.zeros_like, means))).detach()
        return from_value(out if bias is None else add(out, bias), form), statistics

    def fits(self, x: Split, *others: Any) -> bool:
        return runs_triton(x.parts.device) and x.parts.numel() > 0

    def fake(self, form: Form, x: Split, *others: Any) -> list[Blank]:
        out = form.blank(shape_of(x), dim_order(x.parts.stride()[1:]))
        return [out, Blank((7, *self._kept(x)), widened(form.dtype))]

    def forward(self, form: Form, x: Split, matrix: Any, weight: Any, bias: Any) -> list[Any]:
        wide, share, rank = widened(form.dtype), self._share(x), x.parts.dim() - 1
        statistics = self.fake(form, x)[1].empty(x.parts.device)
        entries, whitener = statistics.unbind(), self._rows(4, statistics)
        (mean,) = self._sums(_scaled, (x, share), 1, x, wide) if self.centre else (0j,)
        moments = self._sums(_moments, (x, share, mean), 3, x, wide)
        operands = (self.eps, float(self.centre), mean, *moments, *_entries(matrix, rank))
        evaluate(_statistics_and_whitener, operands, wide, False, (*entries, *whitener))
        operands = (x, _or(weight, 1.0), _or(bias, 0.0), *entries[:2], *entries[5:], *whitener)
        return [*evaluate(_apply, operands, form.dtype, form.planar), statistics]

    def reads(self, needed: Any, outputs: int) -> list[int]:
        return [0, 1, 2, 5]

    def backward(
        self, wanted: Any, grads: Any, x: Split, matrix: Any, weight: Any, *rest: Any
    ) -> Any:
        statistics, rank = rest[-1], x.parts.dim() - 1
        entries, wide = statistics.unbind(), statistics.dtype
        data = (grads[0], x, _or(weight, 1.0), *entries[:2], *entries[5:])
        sums = self._sums(_seed_sums, data, 3, x, wide)
        results: list[Any] = [None] * 4
        small = list(self._rows(15, statistics))
        if wanted[1]:
            results[1] = wanted[1].empty(statistics.device)
            small[9:13] = _entries(results[1], rank)
        if weight is None and wanted[3] and tuple(wanted[3].shape) == self._kept(x):
            bias = results[3] = wanted[3].empty(statistics.device)  # whose gradient is Σ g
            small[13:] = bias.parts.unbind() if isinstance(bias, Split) else (bias, small[14])
        settings = (self.eps, self._share(x), float(self.centre))
        operands = (*settings, *entries[2:5], *_entries(matrix, rank), *sums)
        evaluate(_through_statistics, operands, wide, False, small)
        picked = tuple(
            (i, each.planar is not None)
            for i, each in enumerate(wanted)
            if each and results[i] is None
        )
        if picked:
            shapes, dtypes, layouts, _ = zip(*(wanted[i] for i, _ in picked), strict=True)
            formula = _gradients(picked)
            found = evaluate_sums(
                formula, (*data, *small[:9]), wide, False not in layouts, shapes, dtypes
            )
            for (position, _), gradient in zip(picked, found, strict=True):
                results[position] = gradient
        return results

    def stays_whole(self, *operands: Any) -> bool:
        return False

    def _kept(self, x: Split) -> tuple[int, ...]:
        return tuple(1 if dim in self.dims else size for dim, size in enumerate(shape_of(x)))

    def _share(self, x: Split) -> float:
        return 1 / math.prod(shape_of(x)[dim] for dim in self.dims)

    def _rows(self, count: int, statistics: Tensor) -> tuple[Tensor, ...]:
        """Room for more statistics. One allocation takes less host time than many."""
        return statistics.new_empty((count, *statistics.shape[1:])).unbind()

    def _sums(self, formula: Any, operands: Any, count: int, x: Split, dtype: torch.dtype) -> Any:
        return evaluate_sums(
            formula, operands, dtype, False, [self._kept(x)] * count, (dtype,) * count
        )


def times(matrix: Matrix, z: Pair) -> Pair:
    a, b, c, d = matrix
    return Pair(a * z.re + b * z.im, c * z.re + d * z.im)


def product(left: Matrix, right: Matrix) -> Matrix:
    (a, c), (b, d) = times(left, Pair(*right[::2])), times(left, Pair(*right[1::2]))
    return a, b, c, d


def _transposed(matrix: Matrix) -> Matrix:
    return matrix[0], matrix[2], matrix[1], matrix[3]


def _or(operand: Any, number: float) -> Any:
    return number if operand is None else operand


def entries_of(matrices: Tensor, rank: int) -> Tensor:
    """(C, 2, 2) as four entries, each of which goes with dim 1 of a tensor of ``rank`` dims."""
    return matrices.flatten(1).T.view(4, 1, matrices.shape[0], *[1] * (rank - 2))


def by_channel(x: Any, rank: int) -> Any:
    """A tensor of shape (C,) or None, to go with dim 1 of a tensor of ``rank`` dims."""
    return None if x is None else x.view(1, *x.shape, *[1] * (rank - 2))


def _entries(matrix: Any, rank: int) -> Any:
    return _IDENTITY if matrix is None else entries_of(matrix, rank).unbind()


def _scaled(x: Pair, share: Tensor) -> Pair:
    return Pair(x.re * share, x.im * share)


def _moments(x: Pair, share: Tensor, mean: Pair) -> tuple[Value, ...]:
    """A mean far above the spread is rounded by a good share of the spread, which this finds."""
    re, im = x.re - mean.re, x.im - mean.im
    return (
        _scaled(Pair(re, im), share),
        _scaled(Pair(re * re, im * im), share),
        re * im * share,
    )


def _statistics_and_whitener(
    eps: Tensor, centre: Tensor, mean: Pair, rest: Pair, squares: Pair, cross: Tensor, *matrix: Any
) -> tuple[Tensor, ...]:
    re, im = _scaled(rest, centre)
    moments = (squares.re - re * re, cross - re * im, squares.im - im * im)
    whitener = product(matrix, inverse_root(moments, eps))
    return mean.re + 0 * cross, mean.im + 0 * cross, *moments, re, im, *whitener


def _offset(x: Pair, mean: Any) -> Pair:
    return Pair(x.re - mean[0] - mean[2], x.im - mean[1] - mean[3])


def _apply(x: Pair, weight: Value, bias: Value, *rest: Any) -> Value:
    return add(mul(times(rest[4:], _offset(x, rest)), weight), bias)


def _seed_sums(grad: Pair, x: Pair, weight: Value, *mean: Tensor) -> tuple[Pair, ...]:
    """The terms of Σ g and of G = Σ g uᵀ, for the gradient g of W S u."""
    g: Any = mul(grad, conj(weight))
    return g, *(_scaled(_offset(x, mean), part) for part in g)


def _through_statistics(
    eps: Tensor, share: Tensor, centre: Tensor, *values: Any
) -> tuple[Any, ...]:
    """M = W S; 2X and the mean of g, for ``dx = Mᵀ(g − mean) + 2X u``; W's gradient G S; and Σ g.

    X is V's gradient. With R = S⁻¹ it solves ``R X + X R = C``, where C = −S sym(Wᵀ G) S is R's.
    For 2×2 matrices, ``X = (C + det R · S C S) / (2 trace R)``.
    """
    root, matrix, total = inverse_root(values[:3], eps), values[3:7], values[7]
    sums = (*values[8], *values[9])
    a, b, c, d = product(_transposed(matrix), sums)
    minus_c = product(root, product((a, (b + c) / 2, (b + c) / 2, d), root))
    inner = product(root, product(minus_c, root))
    rr, ri, ii = values[:3]
    determinant = ((rr * ii - ri * ri).clamp(min=0) + eps * (rr + ii + eps)).sqrt()
    factor = -share / (determinant * (root[0] + root[3]))
    twice_x = [(minus_c[i] + determinant * inner[i]) * factor for i in (0, 1, 3)]
    means = [each * share * centre for each in total]
    return *product(matrix, root), *twice_x, *means, *product(sums, root), *total


@functools.lru_cache
def _gradients(picked: tuple[tuple[int, bool], ...]) -> Any:
    """The formula for the operands at these positions, each complex or not."""

    def whitening_backward(grad: Pair, x: Pair, weight: Value, *rest: Any) -> tuple[Value, ...]:
        u, whitener, (xx, xy, yy), mean = _offset(x, rest), rest[4:8], rest[8:11], Pair(*rest[11:])
        g: Any = sub(mul(grad, conj(weight)), mean)
        for_x = add(times(_transposed(whitener), g), times((xx, xy, xy, yy), u))
        terms: Any = {0: for_x, 2: mul(grad, conj(times(whitener, u))), 3: grad}
        return tuple(terms[i] if is_complex else terms[i].re for i, is_complex in picked)

    return whitening_backward


def _by_given_statistics(_: Rounding, x: Pair, mean: Pair, bias: Value, *whitener: Any) -> Value:
    return add(times(whitener, Pair(x.re - mean.re, x.im - mean.im)), bias)


BY_GIVEN_STATISTICS = Fusion(_by_given_statistics, data=1)
