"""Fit a generated kernel to the sizes and strides of its operands, and launch it."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.eager import allocator
from complex_tensor._kernels.paths import note_path
from complex_tensor._kernels.pointwise.operands import (
    Formula,
    Geometry,
    Operand,
    Request,
    Result,
    broadcast_strides,
    memory,
    parts_strides,
    shape_of,
)
from complex_tensor._kernels.pointwise.source import Access, Kernel, Number, Text, build, write
from complex_tensor._kernels.pointwise.tiling import WARPS, View, schedule
from complex_tensor._kernels.pointwise.torch_plans import load
from complex_tensor._kernels.pointwise.translate import TRITON_TYPES, Argument, Variable, translate
from complex_tensor._kernels.runtime import EXACT, Launch
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import Split

Allocation = tuple[tuple[int, ...], tuple[int, ...], torch.dtype, bool | None]
"""A result's real shape, strides and dtype, and whether it is planar; None if it is real."""


class KernelPlan:
    """Allocates the results and launches one kernel."""

    def __init__(
        self,
        text: Text,
        blocks: int,
        integers: Sequence[int],
        operands: Sequence[Operand],
        allocations: Sequence[Allocation],
        device: torch.device,
        **options: Any,
    ) -> None:
        options |= {"num_warps": WARPS, **EXACT}
        self.launch = Launch(build(text), device, (blocks,), integers, **options)
        self.allocations = allocations
        self.allocate = allocator(device)
        by_value = [not _lies_on(x, device) for x in operands]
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
    request: Request, geometry: Geometry, operands: Sequence[Operand], out: Sequence[Result] | None
) -> KernelPlan | None:
    """A plan that runs one kernel, or None if no kernel can do the formula or hold the dtypes."""
    if not has_kernel_dtypes([*operands, *(out or ())]):
        return None
    program = translate(request.formula, arguments_of(operands), widened(request.dtype))
    if program is None:
        return None
    if out is None:
        allocations, targets = new_results(request, program.results, geometry)
    else:
        allocations, targets = [], [view_of(target, geometry.shape) for target in out]
        if len(targets) != len(program.results) or any(
            len(target.negated) < len(variables)
            for target, variables in zip(targets, program.results, strict=True)
        ):
            return None  # The torch path says what is wrong.
    sources = sources_of(operands, geometry)
    views = [x for x in sources if isinstance(x, View)] + targets
    tiling, accesses, integers, blocks = schedule(geometry.shape, geometry.order, views)
    kernel = Kernel(program, widened(request.dtype), *share_out(accesses, sources), tiling)
    text = write(kernel, kernel_name("pointwise", request.formula))
    return KernelPlan(text, blocks, integers, operands, allocations, geometry.device)


def has_kernel_dtypes(values: Sequence[Operand]) -> bool:
    return all(memory(x).dtype in TRITON_TYPES for x in values if isinstance(x, Split | Tensor))


def kernel_name(kind: str, formula: Formula) -> str:
    return f"{kind}_" + re.sub(r"[^0-9A-Za-z]+", "_", getattr(formula, "__name__", ""))


def arguments_of(operands: Sequence[Operand]) -> tuple[Argument, ...]:
    return tuple(
        Argument(
            isinstance(x, Split | complex), not (isinstance(x, Split | Tensor) and shape_of(x))
        )
        for x in operands
    )


def sources_of(operands: Sequence[Any], geometry: Geometry) -> list[View | Number]:
    """Numbers and CPU scalars are passed by value."""
    return [
        view_of(x, geometry.shape)
        if _lies_on(x, geometry.device)
        else Number(1 + isinstance(x, Split | complex))
        for x in operands
    ]


def share_out(
    accesses: Sequence[Access], sources: Sequence[View | Number]
) -> tuple[tuple[Access | Number, ...], tuple[Access, ...]]:
    """A kernel's operands and results, from the accesses to the sources' views and then to more."""
    remaining = iter(accesses)
    operands = tuple(x if isinstance(x, Number) else next(remaining) for x in sources)
    return operands, tuple(remaining)


def _lies_on(operand: Operand, device: torch.device) -> bool:
    return isinstance(operand, Split | Tensor) and memory(operand).device == device


def _floats(number: Operand) -> tuple[float, ...]:
    """The parts of a Python number or of a CPU scalar tensor."""
    if isinstance(number, complex):
        return number.real, number.imag
    if not isinstance(number, Split | Tensor):
        return (float(number),)
    value = load(number, torch.float64, torch.device("cpu"))
    return (value.item(),) if isinstance(value, Tensor) else (value.re.item(), value.im.item())


def view_of(value: Result, shape: Sequence[int]) -> View:
    tensor = memory(value)
    negated, strides = tensor.is_neg(), tensor.stride()
    if isinstance(value, Split):
        expanded = broadcast_strides(shape_of(value), strides[1:], shape)
        return View(tensor.dtype, (negated, negated != value.conj), strides[0], tuple(expanded))
    return View(tensor.dtype, (negated,), 0, tuple(broadcast_strides(tensor.shape, strides, shape)))


def new_results(
    request: Request, results: Sequence[Sequence[Variable]], geometry: Geometry
) -> tuple[list[Allocation], list[View]]:
    allocations: list[Allocation] = []
    views = []
    for position, variables in enumerate(results):
        dtype = request.result_dtype(position, variables[0].dtype)
        if len(variables) == 2:
            strides = parts_strides(geometry, request.planar)
            allocations.append(((2, *geometry.shape), strides, dtype, request.planar))
            views.append(View(dtype, (False, False), strides[0], strides[1:]))
        else:
            allocations.append((geometry.shape, geometry.strides, dtype, None))
            views.append(View(dtype, (False,), 0, geometry.strides))
    return allocations, views
