"""From a chain and its tensors to launches."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complex_tensor._kernels.nvrtc import CudaLaunch
from complex_tensor._kernels.pointwise.operands import memory
from complex_tensor._kernels.runtime import shared_memory
from complex_tensor._ops.fft.chirps import with_chirps
from complex_tensor._ops.fft.memory import Memory, dense_memory, memory_of
from complex_tensor._ops.fft.schedule import passes, simplified
from complex_tensor._ops.fft.source import KERNEL_NAME, write_kernel
from complex_tensor._ops.fft.steps import (
    Frames,
    Multiply,
    Shape,
    Step,
    Transform,
    is_complex_after,
)
from complex_tensor._parts.layout import Blank, Split, dim_order


class _Pass(NamedTuple):
    launch: CudaLaunch
    factors: list[int]
    result: Blank | None
    """None to overwrite the result of the pass before."""


def _entering_shape(steps: Sequence[Step], shape: Shape, factors: Sequence[Shape]) -> Shape:
    """The shape at the first transform, with the dims that later products broadcast."""
    entering: list[int] = []
    for step in steps:
        after = step.shape_after(shape, factors)
        if isinstance(step, Transform) and not entering:
            entering = list(shape)
        elif isinstance(step, Multiply) and entering:
            entering = [
                own if old == new else new
                for own, old, new in zip(entering, shape, after, strict=True)
            ]
        shape = after
    return tuple(entering)


@functools.lru_cache(maxsize=512)
def _plan(
    steps: tuple[Step, ...], tensors: tuple[Memory, ...], result: Blank, device: torch.device
) -> tuple[list[_Pass], int]:
    source, *factors = tensors
    if isinstance(steps[0], Frames):
        source, steps = source.framed(steps[0]), steps[1:]
    rank = len(result.shape)
    source, factors = source.with_rank(rank), [x.with_rank(rank) for x in factors]
    shapes, kinds = [x.shape for x in factors], [x.is_complex for x in factors]
    order = tuple(dim_order([stride or float("inf") for stride in source.strides]))
    kept, scale = simplified(steps, shapes)
    cut = passes(
        with_chirps(kept, shared_memory(device)), shapes, [dim - rank for dim in reversed(order)]
    )
    assert cut is not None
    planned, previous = [], None
    for own in cut:
        shape, is_complex = source.shape, source.is_complex
        entering = _entering_shape(own, shape, shapes)
        for step in own:
            shape = step.shape_after(shape, shapes)
            is_complex = is_complex_after(step, is_complex, kinds)
        between = Blank(shape, torch.float32, False if is_complex else None, order)
        blank = result if own is cut[-1] else between
        used = [step.operand for step in own if isinstance(step, Multiply)]
        target = dense_memory(blank)
        kernel = write_kernel(
            own, [source, *(factors[k] for k in used), target], entering, shared_memory(device)
        )
        grid, block = [kernel.blocks], [kernel.threads]
        # A block has read its lines whole before it writes them, and these steps move no element.
        in_place = previous == blank._replace(order=blank.order or tuple(range(rank))) and all(
            type(step) is Transform or isinstance(step, Multiply) for step in own
        )
        text = kernel.source.replace(" __restrict__", "") if in_place else kernel.source
        launch = CudaLaunch(text, KERNEL_NAME, device, grid, block, kernel.integers, kernel.shared)
        planned.append(_Pass(launch, used, None if in_place else blank))
        source, previous = target, between
    return planned, scale


def run(
    steps: Sequence[Step], scale: float, result: Blank, operands: Sequence[Split | Tensor]
) -> Any:
    """``operands`` are the source and then the factors."""
    source, *factors = map(memory, operands)
    planned, cancelled = _plan(tuple(steps), tuple(map(memory_of, operands)), result, source.device)
    for each in planned:
        if each.result is not None:
            target = each.result.empty(source.device)
        tensors = [source, *(factors[k] for k in each.factors), memory(target)]
        each.launch(tensors, [scale * cancelled if each is planned[-1] else 1.0])
        source = tensors[-1]
    return target
