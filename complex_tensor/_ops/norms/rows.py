"""Layer norm, RMS norm and their modulated forms, on operands in memory.

A modulation is (B or 1, D) or (B or 1, F, D),
with any further dims of size 1 before D, and F dividing the L of an ``x`` of shape (B, L, D).
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from complex_tensor._compat.eager import holds
from complex_tensor._kernels.runtime import power_of_two, shared_memory
from complex_tensor._ops.norms.plan import (
    Aligned,
    Buffer,
    Plan,
    Storage,
    View,
    mixed,
    reshaped,
    wide,
)

# In real numbers. A longer row does not fit in a multiprocessor's registers.
_LONGEST_ROW = 32768
_SHORTEST_CHUNKED = 2048


class _Sizes(NamedTuple):
    """In real numbers. A thread with a large share spends less of its time on the rows' sums."""

    tile: int
    share: int
    chunked_share: int
    """With its padding, in a row of three chunks."""


_FORWARD, _BACKWARD = _Sizes(2048, 32, 64), _Sizes(1024, 32, 32)
_BACKWARD_IN_DOUBLE = _Sizes(1024, 8, 16)
# The backward kernel fills a multiprocessor's registers with this many warps.
_BACKWARD_WARPS, _BACKWARD_STAGES = 8, 3


def fits(rows: int, width: int, is_complex: bool) -> bool:
    """Whether the kernels take this many rows of this width."""
    return all(map(holds, (rows > 0, rows < 2**30, width > 0, width <= _LONGEST_ROW >> is_complex)))


def _tile(width: int, storage: Storage, tile: int, share: int) -> tuple[int, int, int]:
    """A tile's rows and columns, and the warps that hold it."""
    columns = power_of_two(width)
    row = columns * (2 if storage else 1)
    rows = max(1, tile // row)
    return rows, columns, min(max(rows * row // (32 * share), 1), 32)


def _chunked_tile(width: int, storage: Storage, sizes: _Sizes) -> tuple[int, int, dict[str, int]]:
    """A tile's rows, its warps, and how its columns are cut."""
    columns = power_of_two(width)
    # A long row that fills no more than three quarters of a tile takes three smaller ones.
    if columns >= _SHORTEST_CHUNKED and 4 * width <= 3 * columns:
        rows, _, warps = _tile(width, storage, sizes.tile, sizes.chunked_share)
        return rows, warps, {"CHUNKS": 3, "COLUMNS": columns // 4}
    rows, _, warps = _tile(width, storage, sizes.tile, sizes.share)
    return rows, warps, {"CHUNKS": 1, "COLUMNS": columns}


def _frames(modulation: Buffer | None) -> int:
    return math.prod(modulation.shape[1:-1]) if modulation else 1


def _views(buffers: Sequence[Buffer | None], inner: int, columns: int) -> list[View | None] | None:
    """A view of each given buffer, or ``None`` if one has none."""
    views = [buffer and buffer.view(inner, columns) for buffer in buffers]
    return views if sum(map(bool, views)) == sum(map(bool, buffers)) else None


def _row_split(buffers: Sequence[Buffer], dims: int, modulated: bool) -> int | None:
    """How many leading dims make up the outer index of these buffers' rows."""
    splits = [1] if modulated else range(len(buffers[0].shape) - dims + 1)
    return next((split for split in splits if _views(buffers, split, -dims)), None)


def plan_forward(plan: Plan, x: Buffer, *rest: Any) -> bool:
    weight, bias, scale, shift, dims, centre, eps, dtype = rest
    split = _row_split([x], dims, bool(scale))
    affine, modulation = _views((weight, bias), 0, 0), _views((scale, shift), 1, -1)
    if split is None or not affine or not modulation:
        return False
    out = plan.new(x.shape, dtype, mixed(x, weight, bias, scale, shift))
    rows, tokens = math.prod(x.shape[:-dims]), math.prod(x.shape[split:-dims])
    width = math.prod(x.shape[-dims:])
    tile_rows, warps, columns = _chunked_tile(width, out.storage, _FORWARD)
    views = (x.view(split, -dims), *affine, *modulation, out.view(split, -dims))
    plan.launch(
        "triton_rows.forward",
        -(-rows // tile_rows),
        warps,
        (*views, rows, tokens, Aligned(width), tokens // _frames(scale), tokens // _frames(shift)),
        CENTRE=centre,
        EPS=eps,
        ROWS=tile_rows,
        **columns,
        WIDE=wide(x, weight, bias, scale, shift),
    )
    plan.results = [out]
    return True


def plan_select(plan: Plan, x: Buffer, index: Buffer, *rest: Any) -> bool:
    *mods, weight, bias, residual, residual_gate, eps, dtypes = rest
    batched = _views((x, *mods, residual, residual_gate), 1, -1)
    affine = _views((weight, bias), 0, 0)
    if not batched or not affine:
        return False
    inputs = (x, residual, residual_gate, weight, bias, *mods[:2], *mods[3:5])
    out = plan.new(x.shape, dtypes[0], mixed(*inputs))
    total = residual and plan.new(x.shape, dtypes[1], mixed(x, residual, residual_gate))
    gate = plan.new(x.shape, dtypes[2], mixed(mods[2], mods[5]))
    batch, tokens, width = x.shape
    tile_rows, warps, columns = _chunked_tile(width, out.storage, _FORWARD)
    views = (batched[0], index.view(1, 2), *batched[1:7], *affine, *batched[7:])
    results = (buffer and buffer.view(1, 2) for buffer in (out, total, gate))
    sizes = (batch * tokens, tokens, Aligned(width), tokens // _frames(residual_gate))
    plan.launch(
        "triton_rows.select",
        -(-batch * tokens // tile_rows),
        warps,
        (*views, *results, *sizes),
        EPS=eps,
        ROWS=tile_rows,
        **columns,
        WIDE=wide(*inputs, *mods),
    )
    plan.results = [out, total, gate]
    return True


def plan_backward(plan: Plan, grad: Buffer, x: Buffer, *rest: Any) -> bool:
    weight, bias, scale, shift, needed, dims, centre, eps = rest
    split = _row_split([grad, x], dims, bool(scale))
    affine, modulation = _views((weight, bias), 0, 0), _views([scale], 1, -1)
    if split is None or not affine or not modulation:
        return False
    rows, tokens = math.prod(x.shape[:-dims]), math.prod(x.shape[split:-dims])
    width = math.prod(x.shape[-dims:])
    arithmetic = wide(x, weight, bias, scale, shift)
    sizes = _BACKWARD if arithmetic.itemsize == 4 else _BACKWARD_IN_DOUBLE
    tile_rows, warps, columns = _chunked_tile(width, grad.storage, sizes)

    # A program takes a chunk of a frame: rows that share both their scale and their shift.
    batches = x.shape[0] if scale else 1
    frames = batches * math.lcm(_frames(scale), _frames(shift))
    frame_rows = rows // frames
    if frame_rows == 1 and scale:
        tile_rows, warps, columns = _chunked_tile(width, grad.storage, sizes._replace(tile=1))
    programs = plan.processors * max(1, _BACKWARD_WARPS // warps)
    chunk_rows = tile_rows * -(-frame_rows // (max(1, programs // frames) * tile_rows))
    frame_chunks = -(-frame_rows // chunk_rows)
    shape = (batches, frames * frame_chunks // batches, width)

    grad_x = plan.new(x.shape, x.dtype, x.storage) if needed[0] else None
    parameters = [p if n else None for p, n in zip(rest[:4], needed[1:], strict=True)]
    # A modulation for each token is its own partial sum.
    direct = [position > 1 and p and p.shape == x.shape for position, p in enumerate(parameters)]
    partials = [
        p and plan.new(p.shape if whole else shape, p.dtype if whole else arithmetic, p.storage)
        for p, whole in zip(parameters, direct, strict=True)
    ]
    inputs = (grad.view(split, -dims), x.view(split, -dims), *affine, *modulation)
    outputs = (
        grad_x and grad_x.view(split, -dims),
        *(p and reshaped(p, shape).view(1, 2) for p in partials),
    )
    chunking = (frame_rows, frame_chunks, chunk_rows, shape[1])
    row = math.prod(columns.values()) * (2 if grad.storage else 1)
    row_bytes = row * (x.dtype.itemsize + grad.dtype.itemsize)
    plan.launch(
        "triton_rows.backward",
        frames * frame_chunks,
        warps,
        (*inputs, *outputs, tokens, Aligned(width), tokens // _frames(scale), *chunking),
        CENTRE=centre,
        EPS=eps,
        ROWS=tile_rows,
        **columns,
        WIDE=arithmetic,
        # Rows are fetched ahead into shared memory, of which the sums need a part.
        STAGES=min(_BACKWARD_STAGES, 1 + (shared_memory(plan.device) - 2**15) // row_bytes),
    )
    results = [grad_x]
    for position, (p, partial) in enumerate(zip(parameters, partials, strict=True)):
        if p and partial and not direct[position]:
            counts = (p.shape[0], _frames(p)) if position > 1 else (1, 1)
            partial = plan.sum_rows(partial, p, *counts)
        results.append(partial)
    plan.results = results
    return True
