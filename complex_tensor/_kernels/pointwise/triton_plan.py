"""Fit a generated kernel to the sizes and strides of its operands, and launch it."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complex_tensor._compat.eager import allocator
from complex_tensor._kernels.paths import note_path
from complex_tensor._kernels.pointwise.operands import (
    Geometry,
    Operand,
    Request,
    Result,
    broadcast_strides,
    dense_strides,
    memory,
    parts_strides,
    shape_of,
)
from complex_tensor._kernels.pointwise.source import Kernel, Number, build
from complex_tensor._kernels.pointwise.tiling import WARPS, View, schedule
from complex_tensor._kernels.pointwise.torch_plans import load
from complex_tensor._kernels.pointwise.translate import TRITON_TYPES, Argument, Program, translate
from complex_tensor._kernels.runtime import EXACT, Launch
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import Split


class Loop(NamedTuple):
    """Each thread takes ``steps`` evenly spaced elements along ``dim``, whose size that divides."""

    dim: int
    steps: int
    summed: tuple[bool, ...]
    """For each result, whether it holds the sums of those elements, and so is shorter."""


class KernelPlan:
    """Allocates the results and launches one kernel."""

    def __init__(
        self,
        launch: Launch,
        operands: Sequence[Operand],
        by_value: Sequence[bool],
        allocations: Sequence[tuple[Any, ...]],
        device: torch.device,
    ) -> None:
        self.launch = launch
        self.allocations = allocations
        self.allocate = allocator(device)
        self.tensors = [(i, type(x) is Split) for i, x in enumerate(operands) if not by_value[i]]
        self.numbers = [i for i, passed in enumerate(by_value) if passed]

    def __call__(self, operands: Sequence[Any], out: Sequence[Any] | None) -> list[Result]:
        note_path("triton")
        tensors = [operands[i][0] if is_split else operands[i] for i, is_split in self.tensors]
        floats: list[float] = []
        for position in self.numbers:
            number = operands[position]
            floats += (number,) if type(number) is float else _floats(number)
        results: list[Result] = []
        if out is None:
            for shape, strides, dtype, planar in self.allocations:
                tensor = self.allocate(shape, strides, dtype)
                tensors.append(tensor)
                results.append(tensor if planar is None else Split(tensor, planar))
        else:
            tensors += map(memory, out)
            results += out
        self.launch(tensors, floats)
        return results


def plan_kernel(
    request: Request,
    geometry: Geometry,
    operands: Sequence[Operand],
    out: Sequence[Result] | None,
    loop: Loop | None = None,
) -> KernelPlan | None:
    """A plan that runs one kernel, or None if no kernel can do the formula or hold the dtypes."""
    device, shape = geometry.device, geometry.shape
    tensors = [x for x in (*operands, *(out or ())) if isinstance(x, Split | Tensor)]
    if any(memory(x).dtype not in TRITON_TYPES for x in tensors):
        return None
    arguments = tuple(
        Argument(
            isinstance(x, Split | complex), not (isinstance(x, Split | Tensor) and shape_of(x))
        )
        for x in operands
    )
    program = translate(request.formula, arguments, widened(request.dtype))
    if program is None:
        return None
    step = geometry if loop is None else _one_step(geometry, loop)
    summed = (False,) * len(program.results) if loop is None else loop.summed
    if out is None:
        geometries = [step if is_sum else geometry for is_sum in summed]
        allocations, targets = _new_results(request, program, geometries)
    else:
        allocations, targets = [], [_view(target, shape) for target in out]
        if len(targets) != len(program.results) or any(
            len(target.negated) < len(variables)
            for target, variables in zip(targets, program.results, strict=True)
        ):
            return None  # The torch path says what is wrong.
    sources = [
        _view(x, shape)
        if isinstance(x, Split | Tensor) and memory(x).device == device
        else Number(1 + argument.is_complex)
        for x, argument in zip(operands, arguments, strict=True)
    ]
    views = [x for x in sources if isinstance(x, View)]
    if loop is not None:
        jumps = [0 if is_sum else step.shape[loop.dim] for is_sum in (False,) * len(views) + summed]
        views = [
            view._replace(strides=(*view.strides, view.strides[loop.dim] * jump))
            for view, jump in zip(views + targets, jumps, strict=True)
        ]
    else:
        views += targets
    steps = 1 if loop is None else loop.steps
    tiling, accesses, integers, blocks = schedule(step.shape, geometry.order, views, steps)
    remaining = iter(accesses)
    inputs = tuple(x if isinstance(x, Number) else next(remaining) for x in sources)
    kernel = Kernel(program, widened(request.dtype), inputs, tuple(remaining), tiling)
    name = "pointwise_" + re.sub(r"[^0-9A-Za-z]+", "_", getattr(request.formula, "__name__", ""))
    launch = Launch(build(kernel, name), device, (blocks,), integers, num_warps=WARPS, **EXACT)
    by_value = [isinstance(x, Number) for x in sources]
    return KernelPlan(launch, operands, by_value, allocations, device)


def _floats(number: Operand) -> tuple[float, ...]:
    """The parts of a Python number or of a CPU scalar tensor."""
    if isinstance(number, complex):
        return number.real, number.imag
    if not isinstance(number, Split | Tensor):
        return (float(number),)
    value = load(number, torch.float64, torch.device("cpu"))
    return (value.item(),) if isinstance(value, Tensor) else (value.re.item(), value.im.item())


def _view(value: Result, shape: Sequence[int]) -> View:
    tensor = memory(value)
    negated, strides = tensor.is_neg(), tensor.stride()
    if isinstance(value, Split):
        expanded = broadcast_strides(shape_of(value), strides[1:], shape)
        return View(tensor.dtype, (negated, negated != value.conj), strides[0], tuple(expanded))
    return View(tensor.dtype, (negated,), 0, tuple(broadcast_strides(tensor.shape, strides, shape)))


def _new_results(
    request: Request, program: Program, geometries: Sequence[Geometry]
) -> tuple[list[tuple[Any, ...]], list[View]]:
    allocations: list[tuple[Any, ...]] = []
    views = []
    for position, (variables, geometry) in enumerate(zip(program.results, geometries, strict=True)):
        dtype = request.result_dtype(position, variables[0].dtype)
        if len(variables) == 2:
            strides = parts_strides(geometry, request.planar)
            allocations.append(((2, *geometry.shape), strides, dtype, request.planar))
            views.append(View(dtype, (False, False), strides[0], strides[1:]))
        else:
            allocations.append((geometry.shape, geometry.strides, dtype, None))
            views.append(View(dtype, (False,), 0, geometry.strides))
    return allocations, views


def _one_step(geometry: Geometry, loop: Loop) -> Geometry:
    shape = list(geometry.shape)
    shape[loop.dim] //= loop.steps
    return geometry._replace(shape=tuple(shape), strides=dense_strides(shape, geometry.order))
