"""Complex matrix products as one real product."""

from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.eager import has_memory
from complex_tensor._formulas.arithmetic import add
from complex_tensor._formulas.pair import Pair, Value
from complex_tensor._kernels.paths import note_path
from complex_tensor._kernels.pointwise import Formula, evaluate
from complex_tensor._ops.matmul import pieces
from complex_tensor._ops.matmul.limits import sums_into_float32
from complex_tensor._ops.matmul.plan import Join, Plan, choose, free_join, is_repeated
from complex_tensor._ops.matmul.real_forms import expand, join_copy, join_view
from complex_tensor._ops.matmul.thin import thin_product
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import Split, pack


def matmul(
    a: Split | Tensor,
    b: Split | Tensor,
    planar: bool,
    bias: Tensor | None = None,
    wide: bool = False,
) -> Tensor:
    """The contiguous parts of ``a @ b + bias``, summed in at least float32 and rounded once.

    The operands are two matrices or two equal batches of them, with one part dtype; one may be
    real. ``bias`` is the parts of one row, of shape (2, columns). With ``wide``, a product of
    16-bit parts is left in float32 for the caller to round.
    """
    x = a.parts if isinstance(a, Split) else a
    dtype = widened(x.dtype) if wide else x.dtype
    if (parts := thin_product(a, b, planar, bias, dtype)) is not None:
        return parts
    note_path("gemm")
    if x.dtype.itemsize == 2 and not x.is_cuda:
        # Only CUDA promises to sum 16-bit products in float32.
        bias = None if bias is None else bias.float()
        return matmul(_to_float(a), _to_float(b), planar, bias).to(dtype)
    if not isinstance(a, Split):
        assert isinstance(b, Split)
        return _real_times_complex(a, b, planar, bias, dtype)
    if not isinstance(b, Split):
        return _complex_times_real(a, b, planar, bias, dtype)
    if pieces.pays_off(x, b.parts):
        # cuBLAS has its quick kernels only for a result whose rows are a multiple of eight.
        in_planes = planar and b.parts.shape[-1] % 8 == 0
        return _finish(pieces.product_by_pieces(a, b, in_planes), in_planes, planar, bias, dtype)
    return _by_plan(choose(x, b.parts, planar, bias is not None), a, b, planar, bias, dtype)


def _by_plan(
    plan: Plan, a: Split, b: Split, planar: bool, bias: Tensor | None, dtype: torch.dtype
) -> Tensor:
    batch = a.parts.shape[1:-2]
    x, y = _once(a.parts), _once(b.parts).mT
    if plan.form == "expand right":
        right = expand(Split(y, b.planar, b.conj), a.conj, plan.left == "pairs", planar).mT
        left = _repeat(_joined(x, plan.left), batch)
        return _with_parts_in_columns(left, _repeat(right, batch), planar, bias, dtype)
    if plan.form == "expand left":
        left = expand(Split(x, a.planar, a.conj), b.conj, plan.right == "pairs", planar=True)
        right = _joined(y, plan.right).mT
        out = _gemm(_repeat(left, batch), _repeat(right, batch), _before_bias(dtype, bias))
        return _finish(_separate(out, -2, False), None if batch else True, planar, bias, dtype)
    left, right = _joined(x.mT, plan.left).mT, _joined(y.mT, plan.right)
    out = _gemm(_repeat(left, batch), _repeat(right, batch), widened(dtype))
    by_part = _separate(_separate(out, -1, plan.right == "pairs"), -2, plan.left == "pairs")
    halves = [Split(block, plan.right != "pairs", b.conj) for block in by_part.unbind()]
    formula = _fold_conj if a.conj else _fold
    operands = halves if bias is None else [*halves, Split(bias, planar)]
    return _evaluate_contiguous(formula, operands, dtype, planar)


def _fold(by_re: Pair, by_im: Pair, bias: Pair | None = None) -> Value:
    """``(a + ib) y = ay + i(by)``."""
    product = Pair(by_re.re - by_im.im, by_re.im + by_im.re)
    return product if bias is None else add(product, bias)


def _fold_conj(by_re: Pair, by_im: Pair, bias: Pair | None = None) -> Value:
    return _fold(by_re, Pair(-by_im.re, -by_im.im), bias)


def _real_times_complex(
    a: Tensor, b: Split, planar: bool, bias: Tensor | None, dtype: torch.dtype
) -> Tensor:
    y, batch = _once(b.parts), a.shape[:-2]
    join = free_join(y.shape, y.stride(), -1) or ("halves" if planar else "pairs")
    if (join == "halves") == planar and not b.conj:
        if planar and has_memory(a) and has_memory(y):
            return _plane_by_plane((a, a), b.parts.unbind(), bias, dtype)
        right = _repeat(_join_columns(y, join), batch)
        return _with_parts_in_columns(a, right, planar, bias, dtype)
    out = _gemm(a, _repeat(_join_columns(y, join), batch), _before_bias(dtype, bias))
    return _finish(_separate(out, -1, join == "pairs"), None, planar, bias, dtype, b.conj)


def _complex_times_real(
    a: Split, b: Tensor, planar: bool, bias: Tensor | None, dtype: torch.dtype
) -> Tensor:
    if planar and a.planar and not a.conj and has_memory(a.parts) and has_memory(b):
        return _plane_by_plane(a.parts.unbind(), (b, b), bias, dtype)
    x = _once(a.parts)
    pairs = free_join(x.shape, x.stride(), -2) == "pairs"
    left = _repeat(join_view(x.mT, True).mT if pairs else _planes_in_rows(x), b.shape[:-2])
    out = _separate(_gemm(left, b, _before_bias(dtype, bias)), -2, pairs)
    return _finish(out, True if b.dim() == 2 and not pairs else None, planar, bias, dtype, a.conj)


def _with_parts_in_columns(
    left: Tensor, right: Tensor, planar: bool, bias: Tensor | None, dtype: torch.dtype
) -> Tensor:
    """``left @ right``, where the columns of ``right`` give halves if ``planar``, else pairs."""
    if planar and has_memory(left) and has_memory(right):
        return _plane_by_plane((left, left), right.tensor_split(2, -1), bias, dtype)
    if bias is not None and dtype != left.dtype:
        parts = _with_parts_in_columns(left, right, planar, None, dtype)
        return _finish(parts, planar, planar, bias, dtype)
    row = None if bias is None else join_view(bias, not planar)
    parts = _separate(_gemm(left, right, dtype, row), -1, not planar)
    if not planar:
        return parts
    re, im = parts.unbind()
    return pack(re, im, True, range(left.dim()))


def _plane_by_plane(
    lefts: tuple[Tensor, ...], rights: tuple[Tensor, ...], bias: Tensor | None, dtype: torch.dtype
) -> Tensor:
    """One product for each plane of the result, written in place: a matrix has one row stride."""
    left, right = lefts[0], rights[0]
    if bias is not None and dtype != left.dtype:
        return _finish(_plane_by_plane(lefts, rights, None, dtype), True, True, bias, dtype)
    parts = left.new_empty((2, *left.shape[:-1], right.shape[-1]), dtype=dtype)
    rows = (None, None) if bias is None else bias.unbind()
    for x, y, row, plane in zip(lefts, rights, rows, parts.unbind(), strict=True):
        _gemm(x, y, dtype, row, out=plane)
    return parts


def _gemm(
    left: Tensor, right: Tensor, dtype: torch.dtype, row: Tensor | None = None, **out: Any
) -> Tensor:
    if row is not None:
        return (torch.addmm if left.dim() == 2 else torch.baddbmm)(row, left, right, **out)
    product = torch.mm if left.dim() == 2 else torch.bmm
    if dtype == left.dtype:
        return product(left, right, **out)
    if not sums_into_float32(left.dtype, left.device):
        return product(left.to(dtype), right.to(dtype), **out)
    return product(left, right, dtype, **out)


def _finish(
    parts: Tensor,
    is_planar: bool | None,
    planar: bool,
    bias: Tensor | None,
    dtype: torch.dtype,
    conj: bool = False,
) -> Tensor:
    """Add the bias, round, and lay out ``parts``, whose own layout may be neither of the two."""
    product = Split(parts, bool(is_planar), conj)
    if bias is not None:
        return _evaluate_contiguous(add, [product, Split(bias, planar)], dtype, planar)
    if is_planar == planar and not conj:
        return parts
    return _evaluate_contiguous(_same, [product], dtype, planar)


def _same(z: Pair) -> Pair:
    return z


def _evaluate_contiguous(
    formula: Formula, operands: list[Split], dtype: torch.dtype, planar: bool
) -> Tensor:
    # The first operand has its dims in order in memory, and a result follows it.
    (result,) = evaluate(formula, operands, dtype, planar)
    assert isinstance(result, Split)
    return result.parts


def _before_bias(dtype: torch.dtype, bias: Tensor | None) -> torch.dtype:
    return dtype if bias is None else widened(dtype)


def _joined(parts: Tensor, join: Join | None) -> Tensor:
    return join_view(parts, join == "pairs") if join else join_copy(parts, pairs=False)


def _join_columns(parts: Tensor, join: Join) -> Tensor:
    if free_join(parts.shape, parts.stride(), -1) == join:
        return join_view(parts, join == "pairs")
    return join_copy(parts, join == "pairs")


def _planes_in_rows(parts: Tensor) -> Tensor:
    return parts.movedim(0, -3).flatten(-3, -2)


def _separate(joined: Tensor, dim: int, pairs: bool) -> Tensor:
    """Undo a join along the negative ``dim``, with the part dim first."""
    size = joined.shape[dim] // 2
    if pairs:
        return joined.unflatten(dim, (size, 2)).movedim(dim, 0)
    return joined.unflatten(dim, (2, size)).movedim(dim - 1, 0)


def _once(parts: Tensor) -> Tensor:
    """The one matrix of a broadcast batch, so that it is copied once."""
    return parts[:, 0] if is_repeated(parts.shape, parts.stride()) else parts


def _repeat(matrix: Tensor, batch: torch.Size) -> Tensor:
    return matrix.expand(*batch, -1, -1) if batch and matrix.dim() == 2 else matrix


def _to_float(operand: Split | Tensor) -> Split | Tensor:
    if isinstance(operand, Split):
        return operand._replace(parts=operand.parts.float())
    return operand.float()
