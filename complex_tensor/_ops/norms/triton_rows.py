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
def _add_two(a, b, other_a, other_b):
    return a + other_a, b + other_b


@triton.jit
def _add_four(a, b, c, d, other_a, other_b, other_c, other_d):
    return a + other_a, b + other_b, c + other_c, d + other_d


@triton.jit
def _total(chunks):
    total = chunks[0]
    for i in tl.static_range(1, len(chunks)):
        total += chunks[i]
    return total


@triton.jit
def _minus(chunks, mean, width):
    COLUMNS: tl.constexpr = chunks[0].shape[1]
    centred = ()
    for i in tl.static_range(len(chunks) - 1):
        centred += (chunks[i] - mean,)
    inside = (len(chunks) - 1) * COLUMNS + tl.arange(0, COLUMNS)[None, :] < width
    return centred + (tl.where(inside, chunks[len(chunks) - 1] - mean, 0.0),)


@triton.jit
def _centred(re, im, width, share, source):
    """The chunks less their rows' means. Sums that are taken together share their barriers."""
    # A mean far above the spread is rounded by a good share of the spread: take that out too.
    PASSES: tl.constexpr = 1 + (source[0].dtype.element_ty.primitive_bitwidth > 16)
    for _ in tl.static_range(PASSES):
        if source[4] == REAL:
            re = _minus(re, tl.sum(_total(re), 1, keep_dims=True) * share, width)
        else:
            sum_re, sum_im = tl.reduce((_total(re), _total(im)), 1, _add_two, keep_dims=True)
            re, im = _minus(re, sum_re * share, width), _minus(im, sum_im * share, width)
    return re, im


@triton.jit
def _inverse_deviation(variance, valid, EPS: tl.constexpr):
    return tl.where(valid[:, None], 1.0 / tl.sqrt(variance + EPS), 0.0)


@triton.jit
def _statistics(re, im, valid, width, source, CENTRE: tl.constexpr, EPS: tl.constexpr):
    """The centred chunks and their inverse deviations; ``source`` is the view that held them."""
    share = 1.0 / width.to(re[0].dtype)
    if CENTRE:
        re, im = _centred(re, im, width, share, source)
    squares = dot(re[0], im[0], re[0], im[0], source[4])
    for i in tl.static_range(1, len(re)):
        squares += dot(re[i], im[i], re[i], im[i], source[4])
    variance = tl.sum(squares, 1, keep_dims=True) * share
    return re, im, _inverse_deviation(variance, valid, EPS)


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
    CENTRE: tl.constexpr, EPS: tl.constexpr, ROWS: tl.constexpr, CHUNKS: tl.constexpr,
    COLUMNS: tl.constexpr, WIDE: tl.constexpr, STAGES: tl.constexpr,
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

    gains, sums = (), ()
    for i in tl.static_range(CHUNKS):
        if scale is not None:
            re, im = load(scale, start_batch, frame, always, i * COLUMNS, width, COLUMNS, WIDE)
            gains += (affine(1 + re, im, weight, None, i * COLUMNS, width, WIDE),)
        elif weight is not None:
            gains += (load_vector(weight, i * COLUMNS, width, COLUMNS, WIDE),)
        zeros = tl.zeros((ROWS, COLUMNS), WIDE)
        sums += ((zeros, zeros, zeros, zeros),)

    for first in tl.range(start, end, ROWS, num_stages=STAGES):
        batch, token, valid = _rows(first, end, tokens, ROWS)
        u_re, u_im, grads = (), (), ()
        for j in tl.static_range(CHUNKS):
            x_re, x_im = load(x, batch, token, valid, j * COLUMNS, width, COLUMNS, WIDE)
            u_re, u_im = u_re + (x_re,), u_im + (x_im,)
            grads += (load(grad, batch, token, valid, j * COLUMNS, width, COLUMNS, WIDE),)
        if CENTRE:
            u_re, u_im = _centred(u_re, u_im, width, share, x)
        h_re, h_im, squares, products = (), (), (), ()
        for j in tl.static_range(CHUNKS):
            g_re, g_im = grads[j]
            if scale is not None or weight is not None:
                g_re, g_im = times(g_re, g_im, gains[j][0], -gains[j][1], grad[4])
            h_re, h_im = h_re + (g_re,), h_im + (g_im,)
            squares += (dot(u_re[j], u_im[j], u_re[j], u_im[j], x[4]),)
            products += (dot(g_re * share, g_im * share, u_re[j], u_im[j], x[4]),)
        if CENTRE:
            terms = (_total(squares), _total(products), _total(h_re), _total(h_im))
            square, along, mean_re, mean_im = tl.reduce(terms, 1, _add_four, keep_dims=True)
        else:
            terms = (_total(squares), _total(products))
            square, along = tl.reduce(terms, 1, _add_two, keep_dims=True)
        inverse = _inverse_deviation(square * share, valid, EPS)
        along *= inverse
        new_sums = ()
        for j in tl.static_range(CHUNKS):
            n_re, n_im = _scaled(u_re[j], u_im[j], inverse, x)
            g_re, g_im, old = grads[j][0], grads[j][1], sums[j]
            term_re, term_im = times(g_re, g_im, n_re, -n_im, x[4])
            new_sums += ((old[0] + g_re, old[1] + g_im, old[2] + term_re, old[3] + term_im),)
            if grad_x is not None:
                d_re, d_im = h_re[j] - n_re * along, h_im[j] - n_im * along
                if CENTRE:
                    d_re, d_im = d_re - mean_re * share, d_im - mean_im * share
                d_re, d_im = d_re * inverse, d_im * inverse
                store(grad_x, batch, token, valid, j * COLUMNS, width, d_re, d_im)
        sums = new_sums

    place = (chunk // batch_chunks, chunk % batch_chunks)
    for i in tl.static_range(CHUNKS):
        _store_shares(
            weight, bias, scale, grad_weight, grad_bias, grad_scale, grad_shift,
            sums[i], place, (start_batch, frame, always), i * COLUMNS, width, COLUMNS, WIDE,
        )  # fmt: skip


@triton.jit
def _store_shares(
    weight, bias, scale, grad_weight, grad_bias, grad_scale, grad_shift,
    sums, place, scale_row, start, width, COLUMNS: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    """A program's share of the parameters' gradients, in the columns from ``start``."""
    outer, inner = place
    total_re, total_im = tl.sum(sums[0], 0, keep_dims=True), tl.sum(sums[1], 0, keep_dims=True)
    with_re, with_im = tl.sum(sums[2], 0, keep_dims=True), tl.sum(sums[3], 0, keep_dims=True)
    if grad_shift is not None:
        store_vector(grad_shift, outer, inner, start, width, total_re, total_im)
    if grad_scale is not None:
        out_re, out_im = with_re, with_im
        if weight is not None:
            by_re, by_im = load_vector(weight, start, width, COLUMNS, WIDE)
            out_re, out_im = times(out_re, out_im, by_re, -by_im, weight[4])
        if bias is not None:
            by_re, by_im = load_vector(bias, start, width, COLUMNS, WIDE)
            by_re, by_im = times(total_re, total_im, by_re, -by_im, bias[4])
            out_re, out_im = out_re + by_re, out_im + by_im
        store_vector(grad_scale, outer, inner, start, width, out_re, out_im)
    if scale is not None:
        batch, frame, always = scale_row
        by_re, by_im = load(scale, batch, frame, always, start, width, COLUMNS, WIDE)
        total_re, total_im = times(total_re, total_im, 1 + by_re, -by_im, scale[4])
        with_re, with_im = times(with_re, with_im, 1 + by_re, -by_im, scale[4])
    if grad_weight is not None:
        store_vector(grad_weight, outer, inner, start, width, with_re, with_im)
    if grad_bias is not None:
        store_vector(grad_bias, outer, inner, start, width, total_re, total_im)
