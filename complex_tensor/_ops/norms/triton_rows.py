# ruff: noqa: ANN001, ANN202, RUF005
# mypy: ignore-errors
"""Norms over the last dim. A program holds whole rows in registers, so each is read once.

Tiles have a power of two of columns. So a row is a tuple of CHUNKS tiles, which pads it less.
"""

import triton
import triton.language as tl

from complex_tensor._ops.norms.triton_tiles import (
    REAL,
    affine,
    dot,
    load,
    load_vector,
    store,
    store_vector,
    times,
)


@triton.jit
def _centre(chunks, width, share):
    COLUMNS: tl.constexpr = chunks[0].shape[1]
    total = chunks[0]
    for i in tl.static_range(1, len(chunks)):
        total += chunks[i]
    mean = tl.sum(total, 1, keep_dims=True) * share
    centred = ()
    for i in tl.static_range(len(chunks) - 1):
        centred += (chunks[i] - mean,)
    inside = (len(chunks) - 1) * COLUMNS + tl.arange(0, COLUMNS)[None, :] < width
    return centred + (tl.where(inside, chunks[len(chunks) - 1] - mean, 0.0),)


@triton.jit
def _statistics(re, im, valid, width, source, CENTRE: tl.constexpr, EPS: tl.constexpr):
    """The centred chunks and their inverse deviations; ``source`` is the view that held them."""
    share = 1.0 / width.to(re[0].dtype)
    if CENTRE:
        # A mean far above the spread is rounded by a good share of the spread: take that out too.
        PASSES: tl.constexpr = 1 + (source[0].dtype.element_ty.primitive_bitwidth > 16)
        for _ in tl.static_range(PASSES):
            re = _centre(re, width, share)
            if source[4] != REAL:
                im = _centre(im, width, share)
    squares = dot(re[0], im[0], re[0], im[0], source[4])
    for i in tl.static_range(1, len(re)):
        squares += dot(re[i], im[i], re[i], im[i], source[4])
    variance = tl.sum(squares, 1, keep_dims=True) * share
    return re, im, tl.where(valid[:, None], 1.0 / tl.sqrt(variance + EPS), 0.0)


@triton.jit
def _scaled(re, im, inverse, source):
    return re * inverse, im if source[4] == REAL else im * inverse


@triton.jit
def _rows(first, end, tokens, ROWS: tl.constexpr):
    row = first + tl.arange(0, ROWS)
    return row // tokens, row % tokens, row < end


@triton.jit
def forward(
    x, weight, bias, scale, shift, out, rows, tokens, width, scale_tokens, shift_tokens,
    CENTRE: tl.constexpr, EPS: tl.constexpr,
    ROWS: tl.constexpr, CHUNKS: tl.constexpr, COLUMNS: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    batch, token, valid = _rows(tl.program_id(0) * ROWS, rows, tokens, ROWS)
    all_re, all_im = (), ()
    for i in tl.static_range(CHUNKS):
        re, im = load(x, batch, token, valid, i * COLUMNS, width, COLUMNS, WIDE)
        all_re, all_im = all_re + (re,), all_im + (im,)
    all_re, all_im, inverse = _statistics(all_re, all_im, valid, width, x, CENTRE, EPS)
    for i in tl.static_range(CHUNKS):
        re, im = _scaled(all_re[i], all_im[i], inverse, x)
        re, im = affine(re, im, weight, bias, i * COLUMNS, width, WIDE)
        if scale is not None:
            frame = token // scale_tokens
            by_re, by_im = load(scale, batch, frame, valid, i * COLUMNS, width, COLUMNS, WIDE)
            re, im = times(re, im, 1 + by_re, by_im, scale[4])
            frame = token // shift_tokens
            by_re, by_im = load(shift, batch, frame, valid, i * COLUMNS, width, COLUMNS, WIDE)
            re, im = re + by_re, im + by_im
        store(out, batch, token, valid, i * COLUMNS, width, re, im)


@triton.jit
def _pick(
    view0, view1, second, batch, valid, start, width, COLUMNS: tl.constexpr, WIDE: tl.constexpr
):
    if second.shape[0] > 1:
        re0, im0 = load(view0, batch, 0, valid & ~second, start, width, COLUMNS, WIDE)
        re1, im1 = load(view1, batch, 0, valid & second, start, width, COLUMNS, WIDE)
        re, im = tl.where(second[:, None], re1, re0), tl.where(second[:, None], im1, im0)
    elif tl.sum(second.to(tl.int32)) != 0:
        re, im = load(view1, batch, 0, valid, start, width, COLUMNS, WIDE)
    else:
        re, im = load(view0, batch, 0, valid, start, width, COLUMNS, WIDE)
    return re, im


@triton.jit
def select(
    x, index, scale0, shift0, gate0, scale1, shift1, gate1, weight, bias, residual, residual_gate,
    out, total, gate, rows, tokens, width, gate_tokens, EPS: tl.constexpr,
    ROWS: tl.constexpr, CHUNKS: tl.constexpr, COLUMNS: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    batch, token, valid = _rows(tl.program_id(0) * ROWS, rows, tokens, ROWS)
    second = tl.load(index[0] + batch * index[2] + token * index[3], valid, other=0) != 0
    all_re, all_im = (), ()
    for i in tl.static_range(CHUNKS):
        re, im = load(x, batch, token, valid, i * COLUMNS, width, COLUMNS, WIDE)
        if residual is not None:
            at = token // gate_tokens
            by_re, by_im = load(residual_gate, batch, at, valid, i * COLUMNS, width, COLUMNS, WIDE)
            re, im = times(re, im, by_re, by_im, residual_gate[4])
            by_re, by_im = load(residual, batch, token, valid, i * COLUMNS, width, COLUMNS, WIDE)
            # What is normalised is the total that the caller gets, rounding included.
            re = (re + by_re).to(total[0].dtype.element_ty).to(WIDE)
            im = (im + by_im).to(total[0].dtype.element_ty).to(WIDE)
            store(total, batch, token, valid, i * COLUMNS, width, re, im)
        all_re, all_im = all_re + (re,), all_im + (im,)
    if residual is not None:
        all_re, all_im, inverse = _statistics(all_re, all_im, valid, width, total, True, EPS)
    else:
        all_re, all_im, inverse = _statistics(all_re, all_im, valid, width, x, True, EPS)
    for i in tl.static_range(CHUNKS):
        re, im = _scaled(all_re[i], all_im[i], inverse, x if residual is None else total)
        re, im = affine(re, im, weight, bias, i * COLUMNS, width, WIDE)
        a, b = _pick(scale0, scale1, second, batch, valid, i * COLUMNS, width, COLUMNS, WIDE)
        re, im = times(re, im, 1 + a, b, scale0[4] + scale1[4])
        a, b = _pick(shift0, shift1, second, batch, valid, i * COLUMNS, width, COLUMNS, WIDE)
        store(out, batch, token, valid, i * COLUMNS, width, re + a, im + b)
        re, im = _pick(gate0, gate1, second, batch, valid, i * COLUMNS, width, COLUMNS, WIDE)
        store(gate, batch, token, valid, i * COLUMNS, width, re, im)


@triton.jit
def backward(
    grad, x, weight, bias, scale, grad_x, grad_weight, grad_bias, grad_scale, grad_shift,
    tokens, width, scale_tokens, frame_rows, frame_chunks, chunk_rows, batch_chunks,
    CENTRE: tl.constexpr, EPS: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, WIDE: tl.constexpr, STAGES: tl.constexpr,
):  # fmt: skip
    """The gradient of a chunk of rows that share one modulation, and its share of the other four.

    With n the normalised row and h = grad·conj(weight·(1 + scale)), the row's gradient is
    (h − mean h − n·mean Re(h·conj n)) / deviation. The statistics are computed again, which is
    free while the kernel waits for memory. The other gradients follow from two sums over the rows,
    of grad and of grad·conj n.
    """
    chunk = tl.program_id(0)
    frame_start = chunk // frame_chunks * frame_rows
    start = frame_start + chunk % frame_chunks * chunk_rows
    end = tl.minimum(start + chunk_rows, frame_start + frame_rows)
    start_batch, start_token, always = _rows(start, end, tokens, 1)
    frame = start_token // scale_tokens
    share = 1.0 / width.to(WIDE)

    if scale is not None:
        gain_re, gain_im = load(scale, start_batch, frame, always, 0, width, COLUMNS, WIDE)
        gain_re += 1
        if weight is not None:
            weight_re, weight_im = load_vector(weight, 0, width, COLUMNS, WIDE)
            gain_re, gain_im = times(gain_re, gain_im, weight_re, weight_im, weight[4])
    elif weight is not None:
        gain_re, gain_im = load_vector(weight, 0, width, COLUMNS, WIDE)

    sum_re, sum_im = tl.zeros((ROWS, COLUMNS), WIDE), tl.zeros((ROWS, COLUMNS), WIDE)
    cross_re, cross_im = tl.zeros((ROWS, COLUMNS), WIDE), tl.zeros((ROWS, COLUMNS), WIDE)
    for first in tl.range(start, end, ROWS, num_stages=STAGES):
        batch, token, valid = _rows(first, end, tokens, ROWS)
        n_re, n_im = load(x, batch, token, valid, 0, width, COLUMNS, WIDE)
        re, im = load(grad, batch, token, valid, 0, width, COLUMNS, WIDE)
        all_re, all_im, inverse = _statistics((n_re,), (n_im,), valid, width, x, CENTRE, EPS)
        n_re, n_im = _scaled(all_re[0], all_im[0], inverse, x)
        term_re, term_im = times(re, im, n_re, -n_im, x[4])
        sum_re, sum_im = sum_re + re, sum_im + im
        cross_re, cross_im = cross_re + term_re, cross_im + term_im
        if grad_x is not None:
            if scale is not None or weight is not None:
                re, im = times(re, im, gain_re, -gain_im, grad[4])
            along = tl.sum(dot(re, im, n_re, n_im, x[4]), 1, keep_dims=True) * share
            if CENTRE:
                re -= tl.sum(re, 1, keep_dims=True) * share
                im -= tl.sum(im, 1, keep_dims=True) * share
            re, im = (re - n_re * along) * inverse, (im - n_im * along) * inverse
            store(grad_x, batch, token, valid, 0, width, re, im)

    outer, inner = chunk // batch_chunks, chunk % batch_chunks
    total_re, total_im = tl.sum(sum_re, 0, keep_dims=True), tl.sum(sum_im, 0, keep_dims=True)
    with_re, with_im = tl.sum(cross_re, 0, keep_dims=True), tl.sum(cross_im, 0, keep_dims=True)
    if grad_shift is not None:
        store_vector(grad_shift, outer, inner, 0, width, total_re, total_im)
    if grad_scale is not None:
        out_re, out_im = with_re, with_im
        if weight is not None:
            by_re, by_im = load_vector(weight, 0, width, COLUMNS, WIDE)
            out_re, out_im = times(out_re, out_im, by_re, -by_im, weight[4])
        if bias is not None:
            by_re, by_im = load_vector(bias, 0, width, COLUMNS, WIDE)
            by_re, by_im = times(total_re, total_im, by_re, -by_im, bias[4])
            out_re, out_im = out_re + by_re, out_im + by_im
        store_vector(grad_scale, outer, inner, 0, width, out_re, out_im)
    if scale is not None:
        by_re, by_im = load(scale, start_batch, frame, always, 0, width, COLUMNS, WIDE)
        total_re, total_im = times(total_re, total_im, 1 + by_re, -by_im, scale[4])
        with_re, with_im = times(with_re, with_im, 1 + by_re, -by_im, scale[4])
    if grad_weight is not None:
        store_vector(grad_weight, outer, inner, 0, width, with_re, with_im)
    if grad_bias is not None:
        store_vector(grad_bias, outer, inner, 0, width, total_re, total_im)
