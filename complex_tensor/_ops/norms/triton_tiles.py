# ruff: noqa: ANN001, ANN202
# mypy: ignore-errors
"""Two-dimensional tiles of real or complex data, as ``(re, im)``.

A view is ``(pointer, plane, outer_stride, inner_stride, storage, conj)``: rows with two indices,
and dense columns. A real view loads with zeros for ``im``, which the compiler drops when unused.
"""

import triton
import triton.language as tl

from complex_tensor._ops.norms.plan import Storage

REAL = tl.constexpr(Storage.REAL.value)
PLANAR = tl.constexpr(Storage.PLANAR.value)
INTERLEAVED = tl.constexpr(Storage.INTERLEAVED.value)


@triton.jit
def _locate(view, outer, inner, valid, start, end, COLUMNS: tl.constexpr):
    STEP: tl.constexpr = 2 if view[4] == INTERLEAVED else 1
    columns = STEP * start + tl.arange(0, STEP * COLUMNS)[None, :]
    rows = view[0] + (outer * view[2] + inner * view[3])
    return rows[:, None] + columns, valid[:, None] & (columns < STEP * end)


@triton.jit
def load(
    view, outer, inner, valid, start, end,
    COLUMNS: tl.constexpr, WIDE: tl.constexpr, EVICT: tl.constexpr = None,
):  # fmt: skip
    """Columns from ``start`` of the rows ``(outer, inner)``; zero from ``end`` or if invalid."""
    pointers, mask = _locate(view, outer, inner, valid, start, end, COLUMNS)
    re = tl.load(pointers, mask, other=0.0, eviction_policy=EVICT).to(WIDE)
    if view[4] == INTERLEAVED:
        re, im = tl.split(tl.reshape(re, (re.shape[0], COLUMNS, 2)))
    elif view[4] == PLANAR:
        im = tl.load(pointers + view[1], mask, other=0.0, eviction_policy=EVICT).to(WIDE)
    else:
        im = tl.zeros_like(re)
    if view[5]:
        im = -im
    return re, im


@triton.jit
def load_vector(view, start, end, COLUMNS: tl.constexpr, WIDE: tl.constexpr):
    """The only row of ``view``, with shape (1, COLUMNS)."""
    zero = tl.zeros((1,), tl.int32)
    return load(view, zero, zero, zero == 0, start, end, COLUMNS, WIDE)


@triton.jit
def store(view, outer, inner, valid, start, end, re, im, EVICT: tl.constexpr = None):
    """The reverse of ``load``. A real view takes the real part."""
    pointers, mask = _locate(view, outer, inner, valid, start, end, re.shape[1])
    if view[4] == INTERLEAVED:
        tl.store(pointers, tl.reshape(tl.join(re, im), pointers.shape), mask, eviction_policy=EVICT)
    else:
        tl.store(pointers, re, mask, eviction_policy=EVICT)
        if view[4] == PLANAR:
            tl.store(pointers + view[1], im, mask, eviction_policy=EVICT)


@triton.jit
def store_vector(view, outer, inner, start, end, re, im):
    """Store a (1, COLUMNS) tile as the row with the scalar indices ``(outer, inner)``."""
    zero = tl.zeros((1,), tl.int32)
    store(view, outer + zero, inner + zero, zero == 0, start, end, re, im)


@triton.jit
def times(re, im, by_re, by_im, STORAGE: tl.constexpr):
    """A product whose second factor came from a view with the given storage."""
    if STORAGE == REAL:
        return re * by_re, im * by_re
    else:
        return re * by_re - im * by_im, re * by_im + im * by_re


@triton.jit
def dot(re, im, by_re, by_im, STORAGE: tl.constexpr):
    """The real part of the product with the second factor's conjugate."""
    if STORAGE == REAL:
        return re * by_re
    else:
        return re * by_re + im * by_im


@triton.jit
def affine(re, im, weight, bias, start, width, WIDE: tl.constexpr):
    """``z * weight + bias`` along the columns; either may be ``None``."""
    if weight is not None:
        by_re, by_im = load_vector(weight, start, width, re.shape[1], WIDE)
        re, im = times(re, im, by_re, by_im, weight[4])
    if bias is not None:
        by_re, by_im = load_vector(bias, start, width, re.shape[1], WIDE)
        re, im = re + by_re, im + by_im
    return re, im


@triton.jit
def sum_rows(
    partial, out, width, frames, per_frame, terms,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    """``out[b, f]`` is the sum of frame ``f``'s rows of ``partial``, in batch ``b`` and onwards."""
    blocks = tl.cdiv(width, COLUMNS)
    row, start = tl.program_id(0) // blocks, tl.program_id(0) % blocks * COLUMNS
    batch, frame = row // frames, row % frames
    sum_re = tl.zeros((ROWS, COLUMNS), WIDE)
    sum_im = tl.zeros((ROWS, COLUMNS), WIDE)
    for first in range(0, terms, ROWS):
        term = first + tl.arange(0, ROWS)
        outer, inner = batch + term // per_frame, frame * per_frame + term % per_frame
        re, im = load(partial, outer, inner, term < terms, start, width, COLUMNS, WIDE)
        sum_re += re
        sum_im += im
    total_re, total_im = tl.sum(sum_re, 0, keep_dims=True), tl.sum(sum_im, 0, keep_dims=True)
    store_vector(out, batch, frame, start, width, total_re, total_im)
