"""Group norm of (N, C, ...) operands in memory. Callers check shapes, the device and ``fits``."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from complex_tensor._kernels.runtime import power_of_two
from complex_tensor._ops.norms.plan import (
    Aligned,
    Buffer,
    Plan,
    Storage,
    View,
    mixed,
    wide,
)
from complex_tensor._parts.layout import channels_last_order

# The most partial sums of one group that the combining kernels take.
_ENTRIES = 4096
# Real numbers in a tile, the warps that hold it, and programs per multiprocessor, when split.
TILE, WARPS, WAVES = 4096, 8, 4
# The same for a program that owns a group, for each tensor that it reads, and the most bytes of a
# group that the cache keeps.
WHOLE_TILE, WHOLE_WARPS, WHOLE_BYTES = 8192, 16, 1 << 19


def fits(shape: Sequence[int], groups: int) -> bool:
    """Whether the kernels take an input of this shape."""
    sizes = (shape[0] * shape[1], math.prod(shape[2:]))
    return all(0 < size < 2**29 for size in sizes) and shape[1] // groups <= _ENTRIES


class _Boxes(NamedTuple):
    """How the input is shared among programs."""

    whole: bool
    programs: int
    warps: int
    spans: int
    sizes: tuple[int, ...]
    constants: dict[str, Any]


def _view(x: Buffer, last: bool) -> View | None:
    return x.permute(channels_last_order(len(x.shape))).view(1, -1) if last else x.view(1, 2)


def _is_last(*buffers: Buffer) -> bool | None:
    """Whether channels are innermost in all these buffers, or positions; else ``None``."""
    choices = (True, False) if math.prod(buffers[0].shape[2:]) == 1 else (False, True)
    return next((last for last in choices if all(_view(b, last) for b in buffers)), None)


def _share_out(
    plan: Plan, x: Buffer, groups: int, last: bool, storage: Storage, held: int
) -> _Boxes:
    """``held`` is the number of tensors that a program reads at once."""
    samples, channels, positions = *x.shape[:2], math.prod(x.shape[2:])
    group_channels = channels // groups
    parts = 2 if storage else 1
    group_bytes = group_channels * positions * parts * held * x.dtype.itemsize
    enough = samples * groups >= plan.processors // 2 and group_bytes <= WHOLE_BYTES
    whole = group_channels <= 256 and (group_bytes <= 32768 or (enough and not last))
    if whole:
        tile_channels, box_channels = power_of_two(group_channels), group_channels
        large = group_bytes > 32768
        # By measurement, a program that reads a single run of memory does better with fewer warps.
        single_run = held == 1 and storage != Storage.PLANAR
        tile, warps = (WHOLE_TILE * held, WHOLE_WARPS // (1 + single_run)) if large else (2048, 4)
    else:
        tile, warps = TILE, WARPS
        across = 64 if last else max(1, tile // parts // held // power_of_two(positions))
        tile_channels = box_channels = min(across, power_of_two(channels))
    tile_positions = min(max(1, tile // parts // held // tile_channels), power_of_two(positions))
    boxes = samples * -(-channels // box_channels)
    spans = (
        1 if whole else min(max(1, WAVES * plan.processors // boxes), _ENTRIES // group_channels)
    )
    span = tile_positions * -(-positions // (spans * tile_positions))
    spans = -(-positions // span)
    sizes: tuple[int, ...]
    if last:
        sizes = (Aligned(channels), positions, group_channels, Aligned(box_channels), span)
    else:
        sizes = (channels, Aligned(positions), group_channels, box_channels, Aligned(span))
    constants = {"LAST": last, "CHANNELS": tile_channels, "POSITIONS": tile_positions}
    return _Boxes(whole, boxes * spans, warps, spans, sizes, constants)


def _add_steps(
    plan: Plan,
    name: str,
    boxes: _Boxes,
    views: Sequence[View | None],
    combined: Sequence[Buffer],
    **constants: Any,
) -> None:
    """Launch kernel ``name`` once, or twice around the kernel that combines its sums."""

    def step(**steps: bool) -> None:
        settings = {**constants, **boxes.constants, **steps}
        args = (*views, boxes.sizes)
        plan.launch(f"triton_groups.{name}", boxes.programs, boxes.warps, args, **settings)

    if boxes.whole:
        step(SUM=True, APPLY=True)
        return
    step(SUM=True, APPLY=False)
    samples, groups, _ = combined[-1].shape
    args = (*(buffer.view(1, 2) for buffer in combined), boxes.sizes)
    entries = 256 if boxes.spans * boxes.sizes[2] <= 256 else _ENTRIES
    kernel = f"triton_groups.combine_{name}"
    plan.launch(kernel, samples * groups, 4, args, ENTRIES=entries, **constants)
    step(SUM=False, APPLY=True)


def _sums(plan: Plan, x: Buffer, boxes: _Boxes, dtype: torch.dtype) -> Buffer:
    return plan.new((x.shape[0], boxes.spans, x.shape[1]), dtype, Storage.PLANAR)


def plan_forward(plan: Plan, x: Buffer, *rest: Any) -> bool:
    weight, bias, groups, eps, out_dtype = rest
    last = _is_last(x)
    if last is None or any(p and not p.view(0, 0) for p in (weight, bias)):
        return False
    dtype = wide(x, weight, bias)
    out = plan.new(
        x.shape,
        out_dtype,
        mixed(x, weight, bias),
        channels_last_order(len(x.shape)) if last else None,
    )
    statistics = plan.new((x.shape[0], groups, 3), dtype, Storage.REAL)
    boxes = _share_out(plan, x, groups, last, out.storage, 1)
    sums: list[Any] = [None if boxes.whole else _sums(plan, x, boxes, dtype) for _ in range(2)]
    views = (
        _view(x, last),
        *(p and p.view(0, 0) for p in (weight, bias)),
        _view(out, last),
        *(buffer and buffer.view(1, 2) for buffer in (*sums, statistics)),
    )
    _add_steps(plan, "forward", boxes, views, (*sums, statistics), EPS=eps, WIDE=dtype)
    plan.results = [out, statistics]
    return True


def plan_backward(plan: Plan, grad: Buffer, x: Buffer, *rest: Any) -> bool:
    weight, bias, statistics, needed = rest
    last = _is_last(grad, x)
    if last is None or (weight and not weight.view(0, 0)):
        return False
    dtype = statistics.dtype
    boxes = _share_out(plan, x, statistics.shape[1], last, grad.storage, 2)
    grad_x = plan.new(
        x.shape, x.dtype, x.storage, channels_last_order(len(x.shape)) if last else None
    )
    crosses, sums = (_sums(plan, x, boxes, dtype) if need else None for need in needed[1:])
    combined: list[Any] = [None] * 3
    if not boxes.whole:
        combined = [_sums(plan, x, boxes, dtype) for _ in range(2)]
        combined.append(plan.new(statistics.shape, dtype, Storage.REAL))
    views = (
        _view(grad, last),
        _view(x, last),
        weight and weight.view(0, 0),
        statistics.view(1, 2),
        _view(grad_x, last),
        *(buffer and buffer.view(1, 2) for buffer in (sums, crosses, *combined)),
    )
    _add_steps(plan, "backward", boxes, views, combined, WIDE=dtype)
    plan.results = [
        grad_x if needed[0] else None,
        crosses and plan.sum_rows(crosses, weight, 1, 1),
        sums and plan.sum_rows(sums, bias, 1, 1),
    ]
    return True
