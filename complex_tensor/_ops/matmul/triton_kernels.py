"""The Triton kernels of matrix products. Importing this module imports Triton."""

# mypy: ignore-errors
# ruff: noqa: ANN001, ANN202

import triton
import triton.language as tl


@triton.jit
def _load_tile(base, row, k, rows, depth, s_part, s_row, s_k, PAIRED: tl.constexpr):
    """Both parts of the tile at ``(row, k)``. Pairs along a dim are read as one run, in vectors."""
    ROWS: tl.constexpr = 64
    DEPTH: tl.constexpr = 64
    r = (row + tl.arange(0, ROWS)).to(tl.int64)
    c = (k + tl.arange(0, DEPTH)).to(tl.int64)
    if PAIRED == "depth":
        run = 2 * k + tl.arange(0, 2 * DEPTH)
        mask = (r < rows)[:, None] & (run < 2 * depth)[None, :]
        pairs = tl.load(base + r[:, None] * s_row + run[None, :], mask)
        re, im = tl.split(tl.reshape(pairs, (ROWS, DEPTH, 2)))
    elif PAIRED == "rows":
        run = 2 * row + tl.arange(0, 2 * ROWS)
        mask = (c < depth)[:, None] & (run < 2 * rows)[None, :]
        pairs = tl.load(base + c[:, None] * s_k + run[None, :], mask)
        re, im = tl.split(tl.reshape(pairs, (DEPTH, ROWS, 2)))
        re, im = tl.trans(re), tl.trans(im)
    else:
        mask = (r < rows)[:, None] & (c < depth)[None, :]
        at = base + r[:, None] * s_row + c[None, :] * s_k
        re, im = tl.load(at, mask), tl.load(at + s_part, mask)
    return re, im


@triton.jit
def _leading_bits(x):
    """The bfloat16 value nearest to ``x``, as float32, or the one below where that overflows."""
    bits = x.to(tl.int32, bitcast=True)
    half = tl.where(tl.abs(x) < 3.38e38, 0x8000, 0)
    return ((bits + half) & -0x10000).to(tl.float32, bitcast=True)


@triton.jit
def _store_run(at, x, mask, d_piece, PIECES: tl.constexpr):
    if PIECES:
        # With their scales: h, 2⁸ m, 2¹¹ l and (h + 32 m) / 2; or 2⁸ M, H and 2¹² T.
        high = tl.where(x == x, _leading_bits(x), x)
        rest = (x - high) * 256.0
        if PIECES == 4:
            middle = _leading_bits(rest)
            tl.store(at, high, mask)
            tl.store(at + d_piece, middle, mask)
            tl.store(at + 2 * d_piece, (rest - middle) * 8.0, mask)
            tl.store(at + 3 * d_piece, high * 0.5 + middle * 0.0625, mask)
        else:
            middle = _leading_bits(rest * 0.96875)
            tl.store(at, middle, mask)
            tl.store(at + d_piece, high, mask)
            tl.store(at + 2 * d_piece, (rest - middle) * 16.0, mask)
    else:
        tl.store(at, x, mask)


@triton.jit
def _store_tile(at, first, second, inside, k, depth, d_piece, PAIRS: tl.constexpr, PIECES):
    DEPTH: tl.constexpr = first.shape[1]
    if PAIRS:
        run = (2 * k + tl.arange(0, 2 * DEPTH))[None, :]
        pairs = tl.reshape(tl.join(first, second), (first.shape[0], 2 * DEPTH))
        _store_run(at + run, pairs, inside & (run < 2 * depth), d_piece, PIECES)
    else:
        run = (k + tl.arange(0, DEPTH))[None, :]
        _store_run(at + run, first, inside & (run < depth), d_piece, PIECES)
        _store_run(at + depth + run, second, inside & (run < depth), d_piece, PIECES)


@triton.jit
def _signed(x, NEGATE: tl.constexpr):
    return x * -1.0 if NEGATE else x


@triton.jit
def arrange(
    source, target, rows, depth, s_part, s_batch, s_row, s_k, d_batch, d_row, d_side,
    PAIRED: tl.constexpr, PAIRS: tl.constexpr, EXPAND: tl.constexpr,
    CONJ: tl.constexpr, OTHER_CONJ: tl.constexpr, PIECES: tl.constexpr,
):  # fmt: skip
    """Write a (batch, rows, depth) complex operand as real rows; see ``real_forms``.

    ``PIECES`` is 0 for whole values, or how many bfloat16 pieces each has; see ``pieces``.
    """
    tile = tl.program_id(0)
    k_tiles, row_tiles = tl.cdiv(depth, 64), tl.cdiv(rows, 64)
    k = (tile % k_tiles).to(tl.int64) * 64
    row = (tile // k_tiles % row_tiles).to(tl.int64) * 64
    batch = (tile // k_tiles // row_tiles).to(tl.int64)
    re, im = _load_tile(source + batch * s_batch, row, k, rows, depth, s_part, s_row, s_k, PAIRED)
    if re.dtype != tl.float64:
        re, im = re.to(tl.float32), im.to(tl.float32)
    r = (row + tl.arange(0, 64))[:, None]
    at = target + batch * d_batch + r * d_row
    d_piece = 2 * depth
    if EXPAND:
        second = _signed(im, CONJ == OTHER_CONJ)
        _store_tile(at, re, second, r < rows, k, depth, d_piece, PAIRS, PIECES)
        first, second = _signed(im, CONJ), _signed(re, OTHER_CONJ)
        _store_tile(at + d_side, first, second, r < rows, k, depth, d_piece, PAIRS, PIECES)
    else:
        _store_tile(at, re, im, r < rows, k, depth, d_piece, PAIRS, PIECES)


@triton.jit
def add_leading(
    left, right, out, rows, columns, depth_words, left_words, right_words,
    TILE: tl.constexpr, DEPTH: tl.constexpr, EVEN: tl.constexpr,
):  # fmt: skip
    """Add ``left @ right.T`` to ``out``. The depth and the row strides count 16-byte words.

    Tensor cores truncate as they sum, so their error grows with the number of terms, while that of
    float32 arithmetic grows with its root. So they sum 256 at a time.
    """
    # Tiles that run together share operands in the cache.
    GROUP: tl.constexpr = 8
    tile, in_group = tl.program_id(0), GROUP * tl.cdiv(columns, TILE)
    first = tile // in_group * GROUP
    height = min(tl.cdiv(rows, TILE) - first, GROUP)
    row = (first + tile % in_group % height).to(tl.int64) * TILE + tl.arange(0, TILE)
    column = (tile % in_group // height).to(tl.int64) * TILE + tl.arange(0, TILE)
    k = tl.arange(0, DEPTH)[None, :]
    left += (row % rows * left_words * 8)[:, None] + k
    right += (column % columns * right_words * 8)[:, None] + k
    out += row[:, None] * columns + column[None, :]
    inside = (row < rows)[:, None] & (column < columns)[None, :]
    total = tl.load(out, inside)
    # The small pieces of an infinity are NaN. The leading ones alone decide such a result.
    total = tl.where(tl.abs(total) < float("inf"), total, 0.0)
    run = tl.zeros_like(total)
    for start in range(0, depth_words * 8, DEPTH):
        if EVEN:
            x, y = tl.load(left + start), tl.load(right + start)
        else:
            mask = start + k < depth_words * 8
            x, y = tl.load(left + start, mask, 0.0), tl.load(right + start, mask, 0.0)
        run = tl.dot(x, y.T, run)
        if (start + DEPTH) % 256 == 0:
            total += run
            run = tl.zeros_like(total)
    tl.store(out, total + run, inside)


@triton.jit
def multiply_real(
    left, right, out, one, batch, count, depth, width, span,
    left_step, row_step, right_step, depth_step, width_step,
    ROWS: tl.constexpr, DEPTH: tl.constexpr, WIDTH: tl.constexpr,
    ROW_UNIT: tl.constexpr, WIDTH_UNIT: tl.constexpr,
):  # fmt: skip
    """Program (i, s) sums the ``s``-th ``span`` of the depth for a tile of ``out[s]``."""
    # These change no value. Triton knows only multiples of 16, and else moves one number at a time.
    if ROW_UNIT > 1:
        depth, row_step = depth // ROW_UNIT * ROW_UNIT, row_step // ROW_UNIT * ROW_UNIT
        left_step = left_step // ROW_UNIT * ROW_UNIT
    if WIDTH_UNIT > 1:
        width, depth_step = width // WIDTH_UNIT * WIDTH_UNIT, depth_step // WIDTH_UNIT * WIDTH_UNIT
    across, down = tl.cdiv(width, WIDTH), tl.cdiv(count, ROWS)
    matrix = (tl.program_id(0) // across // down).to(tl.int64)
    row = (tl.program_id(0) // across % down).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(0) % across * WIDTH + tl.arange(0, WIDTH)[None, :]
    left, right = left + matrix * left_step, right + matrix * right_step
    first = tl.program_id(1) * span
    total = tl.zeros((ROWS, WIDTH), tl.float32)
    for start in range(first, tl.minimum(first + span, depth), DEPTH):
        k = start + tl.arange(0, DEPTH)
        a = tl.load(left + row * row_step + k[None, :], (row < count) & (k < depth)[None, :], 0)
        at = k[:, None] * depth_step + column * width_step
        b = tl.load(right + at, (k < depth)[:, None] & (column < width), 0)
        # Tensor cores truncate as they sum. The factor keeps the long sum out of them.
        total += tl.dot(a, b, input_precision="tf32x3") * one
    at = ((tl.program_id(1).to(tl.int64) * batch + matrix) * count + row) * width + column
    tl.store(out + at, total, (row < count) & (column < width))
