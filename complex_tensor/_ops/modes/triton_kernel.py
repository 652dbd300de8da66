"""The kernel of ``TableProduct``. Importing this module imports Triton."""

# mypy: ignore-errors
# ruff: noqa: ANN001, ANN202

import triton
import triton.language as tl


@triton.jit
def table_product(
    rows, table, out, one, count, depth, width, span, row_step, depth_step, width_step,
    ROWS: tl.constexpr, DEPTH: tl.constexpr, WIDTH: tl.constexpr,
    ROW_UNIT: tl.constexpr, WIDTH_UNIT: tl.constexpr,
):  # fmt: skip
    """Program (i, s) sums the ``s``-th ``span`` of the depth for a tile of ``out[s]``."""
    # These change no value. Triton knows only multiples of 16, and else moves one number at a time.
    if ROW_UNIT > 1:
        depth, row_step = depth // ROW_UNIT * ROW_UNIT, row_step // ROW_UNIT * ROW_UNIT
    if WIDTH_UNIT > 1:
        width, depth_step = width // WIDTH_UNIT * WIDTH_UNIT, depth_step // WIDTH_UNIT * WIDTH_UNIT
    tiles = tl.cdiv(width, WIDTH)
    row = (tl.program_id(0) // tiles).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(0) % tiles * WIDTH + tl.arange(0, WIDTH)[None, :]
    first = tl.program_id(1) * span
    total = tl.zeros((ROWS, WIDTH), tl.float32)
    for start in range(first, tl.minimum(first + span, depth), DEPTH):
        k = start + tl.arange(0, DEPTH)
        left = tl.load(rows + row * row_step + k[None, :], (row < count) & (k < depth)[None, :], 0)
        at = k[:, None] * depth_step + column * width_step
        right = tl.load(table + at, (k < depth)[:, None] & (column < width), 0)
        # Tensor cores truncate as they sum. The factor keeps the long sum out of them.
        total += tl.dot(left, right, input_precision="tf32x3") * one
    at = (tl.program_id(1).to(tl.int64) * count + row) * width + column
    tl.store(out + at, total, (row < count) & (column < width))
