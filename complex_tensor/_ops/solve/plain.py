"""Elimination and substitution in real ops, one step for each row. Exported graphs hold these."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complex_tensor._core.operands import Form
from complex_tensor._formulas.arithmetic import conj, product
from complex_tensor._formulas.division import quotient
from complex_tensor._formulas.pair import Pair
from complex_tensor._formulas.polar import modulus, sgn
from complex_tensor._fused.values import from_value, to_value
from complex_tensor._parts.layout import Blank


class Steps(NamedTuple):
    factor: str = "skip"
    """Whether to make an "lu" or a "cholesky" factorisation first."""
    forward: str = "skip"
    """Substitution with the lower triangle, whose diagonal is "general" or taken as "unit"."""
    backward: str = "skip"
    """The same with the upper triangle, or with the "adjoint" of the lower one."""
    permute: str = "skip"
    """The pivots' swaps are made "before" the substitutions. Or they are undone "after" them,
    which solves with the transpose: (PLU)ᵀ = UᵀLᵀPᵀ."""


def each(function: Callable[..., Tensor], *values: Pair) -> Pair:
    return Pair(*map(function, *values))


def solve(
    steps: Steps,
    wanted: Collection[str],
    dtype: torch.dtype,
    matrix: Tensor,
    columns: Tensor | None,
    pivots: Tensor | None,
) -> dict[str, Any]:
    """The outputs by name, complex ones as pairs."""
    a: Any = to_value(matrix, dtype)
    rows = torch.arange(int(matrix.shape[-1]), device=matrix.device)
    found: dict[str, Any] = {}
    if steps.factor == "lu":
        a, pivots, found["info"] = _eliminate(a, rows)
    elif steps.factor == "cholesky":
        a, found["info"] = _cholesky(a, rows)
    found |= {"factors": a, "pivots": pivots}
    if "det" in wanted:
        assert pivots is not None
        found |= _determinant(a, pivots != rows + 1, "logarithm" in wanted)
    if "x" not in wanted:
        return found

    identity = (rows[:, None] == rows).to(a.re.dtype)
    x: Any = Pair(identity, identity * 0) if columns is None else to_value(columns, dtype)
    shape = (*torch.broadcast_shapes(a.re.shape[:-2], x.re.shape[:-2]), *x.re.shape[-2:])
    x = each(lambda part: part.expand(shape), x)
    origins = rows if pivots is None else _origins(pivots, rows)
    if steps.permute == "before":
        x = _take_rows(x, origins)
    elif steps.permute == "after":
        a = each(lambda part: part.mT, a)
    if steps.forward != "skip":
        x = _substitute(a, x, rows, steps.forward == "unit", upper=False)
    if steps.backward != "skip":
        upper: Any = conj(each(lambda part: part.mT, a)) if steps.backward == "adjoint" else a
        x = _substitute(upper, x, rows, steps.backward == "unit", upper=True)
    if steps.permute == "after":
        x = _take_rows(x, ((origins[..., None] == rows) * rows[:, None]).sum(-2))
    if "info" in found:
        x = each(lambda part: torch.where(found["info"][..., None, None] > 0, torch.nan, part), x)
    return found | {"x": x}


def result(value: Pair | Tensor, blank: Blank, form: Form) -> Tensor:
    if not isinstance(value, Pair):
        return value.to(blank.dtype)
    # Each order here is its own inverse.
    order = blank.order or tuple(range(len(blank.shape)))
    return from_value(each(lambda x: x.permute(order).contiguous(), value), form).permute(order)


def _where(condition: Tensor, z: Pair, w: Pair) -> Pair:
    return each(lambda x, y: torch.where(condition, x, y), z, w)


def _row(z: Pair, i: int) -> Pair:
    return each(lambda part: part[..., i : i + 1, :], z)


def _column(z: Pair, j: int) -> Pair:
    return each(lambda part: part[..., j : j + 1], z)


def _take_rows(z: Pair, origins: Tensor) -> Pair:
    return each(lambda part: part.gather(-2, origins[..., None].expand(part.shape)), z)


def _less_product(z: Pair, column: Pair, row: Pair) -> Pair:
    return each(torch.sub, z, product(column, row))


def _swap(rows: Tensor, k: int, other: Tensor) -> Tensor:
    return torch.where(rows == k, other, torch.where(rows == other, k, rows))


def _origins(pivots: Tensor, rows: Tensor) -> Tensor:
    origins = rows.expand(pivots.shape)
    for k in range(len(rows)):
        origins = origins.gather(-1, _swap(rows, k, pivots[..., k : k + 1].long() - 1))
    return origins


def _first_failure(info: Tensor, fails: Tensor, k: int) -> Tensor:
    return torch.where((info == 0) & fails[..., 0, 0], k + 1, info)


def _eliminate(a: Pair, rows: Tensor) -> tuple[Pair, Tensor, Tensor]:
    pivots, info = [], rows.new_zeros(a.re.shape[:-2])
    for k in range(len(rows)):
        chosen = k + (a.re[..., k:, k].abs() + a.im[..., k:, k].abs()).argmax(-1, keepdim=True)
        pivots.append(chosen + 1)
        a = _take_rows(a, _swap(rows, k, chosen))
        column = _column(a, k)
        pivot = _row(column, k)
        is_zero = (pivot.re == 0) & (pivot.im == 0)
        info = _first_failure(info, is_zero, k)
        column = _where(is_zero, column, quotient(column, pivot))
        below = rows[:, None] > k
        a = _where(below & (rows > k), _less_product(a, column, _row(a, k)), a)
        a = _where(below & (rows == k), column, a)
    return a, torch.cat(pivots, -1), info


def _cholesky(a: Pair, rows: Tensor) -> tuple[Pair, Tensor]:
    columns, info = [], rows.new_zeros(a.re.shape[:-2])
    for k in range(len(rows)):
        square = _row(_column(a, k), k).re
        info = _first_failure(info, ~(square > 0), k)
        root = torch.where(info[..., None, None] > 0, torch.nan, square.sqrt())
        diagonal = torch.where(rows[:, None] == k, root, 0)
        scaled = Pair(*(part / root for part in _column(a, k)))
        column = _where(rows[:, None] > k, scaled, Pair(diagonal, torch.zeros_like(diagonal)))
        columns.append(column)
        a = _less_product(a, column, Pair(column.re.mT, -column.im.mT))
    return each(lambda *parts: torch.cat(parts, -1), *columns), info


def _determinant(lu: Pair, swapped: Tensor, as_logarithm: bool) -> dict[str, Any]:
    diagonal = each(lambda part: part.diagonal(0, -2, -1), lu)
    terms = each(lambda part: torch.where(swapped, -part, part), diagonal)
    terms = sgn(terms) if as_logarithm else terms
    det, *others = map(Pair, terms.re.unbind(-1), terms.im.unbind(-1))
    for other in others:
        det = product(det, other)
    return {"det": det} | ({"logarithm": modulus(diagonal).log().sum(-1)} if as_logarithm else {})


def _substitute(a: Pair, x: Pair, rows: Tensor, unit: bool, upper: bool) -> Pair:
    for k in range(len(rows))[:: -1 if upper else 1]:
        column, row = _column(a, k), _row(x, k)
        if not unit:
            row = quotient(row, _row(column, k))
            x = _where(rows[:, None] == k, row, x)
        remaining = rows[:, None] < k if upper else rows[:, None] > k
        x = _where(remaining, _less_product(x, column, row), x)
    return x
