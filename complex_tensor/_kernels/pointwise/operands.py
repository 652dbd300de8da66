"""Operands and results, and the shape, strides and device that native ops would give a result."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complex_tensor._compat.eager import holds
from complex_tensor._parts.layout import Split, dense_strides

Operand = Split | Tensor | complex | float
Result = Split | Tensor
Formula = Callable[..., Any]
Plan = Callable[[Sequence[Operand], Sequence[Result] | None], list[Result]]
"""Evaluates a formula on ``(operands, out)`` of one signature."""


class Request(NamedTuple):
    """The arguments of ``evaluate`` that hold no data."""

    formula: Formula
    dtype: torch.dtype
    planar: bool
    result_dtypes: tuple[torch.dtype, ...] | None

    def result_dtype(self, position: int, computed: torch.dtype) -> torch.dtype:
        if self.result_dtypes is not None:
            return self.result_dtypes[position]
        return self.dtype if computed.is_floating_point else computed


class Geometry(NamedTuple):
    """Where results lie. Strides count complex elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    order: list[int]
    """The dims from the outermost in memory to the innermost."""
    device: torch.device


def memory(value: Result) -> Tensor:
    """The real tensor that holds ``value``."""
    return value.parts if isinstance(value, Split) else value


def shape_of(value: Result) -> tuple[int, ...]:
    return tuple(value.parts.shape)[1:] if isinstance(value, Split) else tuple(value.shape)


def result_geometry(operands: Sequence[Operand], out: Sequence[Result] | None) -> Geometry:
    """What TensorIterator works out for these operands, with its errors."""
    tensors = [x for x in (*(out or ()), *operands) if isinstance(x, Split | Tensor)]
    shape: tuple[int, ...] = ()
    for operand in operands:
        if isinstance(operand, Split | Tensor):
            shape = broadcast_shape(shape, shape_of(operand))
    for target in out or ():
        shape = broadcast_shape(shape_of(target), shape)
    for target in out or ():
        _check_target(target, shape)
    device = _common_device(tensors, len(out or ()))
    layouts = [(shape_of(x), _element_strides(x)) for x in tensors]
    has_numbers = len(tensors) < len(operands) + len(out or ())
    alike = not has_numbers and all(_same(size, shape) for size, _ in layouts)
    if alike:
        for order in _common_orders(len(shape)):
            if all(_is_dense(shape, strides, order) for _, strides in layouts):
                return Geometry(shape, dense_strides(shape, order), order, device)
    order = _memory_order(shape, [broadcast_strides(*layout, shape) for layout in layouts])
    strides = dense_strides(shape, order)
    if alike and layouts:
        first = layouts[0][1]
        if all(_same(steps, first) for _, steps in layouts) and _is_dense(shape, first, order):
            strides = first
    return Geometry(shape, strides, order, device)


def parts_strides(geometry: Geometry, planar: bool) -> tuple[int, ...]:
    """The strides of the parts of a complex result."""
    if planar:
        return (max(math.prod(geometry.shape), 1), *geometry.strides)
    return (1, *(2 * stride for stride in geometry.strides))


def broadcast_strides(
    size: Sequence[int], strides: Sequence[int], shape: Sequence[int]
) -> list[int]:
    """The strides of a tensor of ``size`` when expanded to ``shape``."""
    missing = len(shape) - len(size)
    return [0] * missing + [
        0 if holds(own == 1) and not holds(full == 1) else stride
        for own, stride, full in zip(size, strides, shape[missing:], strict=True)
    ]


def _element_strides(value: Result) -> tuple[int, ...]:
    if not isinstance(value, Split):
        return value.stride()
    strides = value.parts.stride()[1:]
    return strides if value.planar else tuple((stride + 1) // 2 for stride in strides)


def _same(first: Sequence[int], second: Sequence[int]) -> bool:
    return len(first) == len(second) and all(
        holds(a == b) for a, b in zip(first, second, strict=True)
    )


def broadcast_shape(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    rank = max(len(first), len(second))
    shape = [1] * (rank - len(first)) + list(first)
    for dim in range(-1, -len(second) - 1, -1):
        a, b = shape[dim], second[dim]
        if holds(a == 1):
            shape[dim] = b
        elif not holds(b == 1):
            if holds(a != b):
                raise RuntimeError(
                    f"The size of tensor a ({a}) must match the size of tensor b ({b}) "
                    f"at non-singleton dimension {rank + dim}"
                )
            if type(a) is not int or type(b) is not int:
                torch._check(a == b)
    return tuple(shape)


def _check_target(target: Result, shape: tuple[int, ...]) -> None:
    size = shape_of(target)
    if len(size) != len(shape) or any(holds(a != b) for a, b in zip(size, shape, strict=True)):
        raise RuntimeError(
            f"output with shape {list(size)} doesn't match the broadcast shape {list(shape)}"
        )
    dims = list(zip(size, _element_strides(target), strict=True))
    if any(holds(step == 0) and holds(n > 1) for n, step in dims) and not any(
        holds(n == 0) for n in size
    ):
        raise RuntimeError(
            "unsupported operation: more than one element of the written-to tensor refers to a "
            "single memory location. Please clone() the tensor before performing the operation."
        )


def _common_device(tensors: Sequence[Result], targets: int) -> torch.device:
    """The one device of the tensors; an operand that is a CPU scalar goes with any."""
    devices = [
        memory(x).device
        for position, x in enumerate(tensors)
        if position < targets or shape_of(x) or memory(x).device.type != "cpu"
    ]
    for device in devices[1:]:
        if device != devices[0]:
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{devices[0]} and {device}!"
            )
    return devices[0] if devices else torch.device("cpu")


def _common_orders(rank: int) -> list[list[int]]:
    """Row-major and channels-last, which win where dims of size 1 leave a choice."""
    return [list(range(rank)), [0, 2, 3, 1]] if rank == 4 else [list(range(rank))]


def _is_dense(shape: Sequence[int], strides: Sequence[int], order: Sequence[int]) -> bool:
    return any(holds(size == 0) for size in shape) or all(
        holds(size == 1) or holds(stride == dense)
        for size, stride, dense in zip(shape, strides, dense_strides(shape, order), strict=True)
    )


def _memory_order(shape: Sequence[int], all_strides: Sequence[Sequence[int]]) -> list[int]:
    """TensorIterator's order of dims: the first tensor that tells two dims apart decides."""

    def belongs_outside(dim: int, other: int) -> bool | None:
        for strides in all_strides:
            a, b = strides[dim], strides[other]
            if holds(a == 0) or holds(b == 0):
                continue
            if holds(a < b):
                return False
            if holds(a > b) or holds(shape[dim] > shape[other]):
                return True
        return None

    inner_first = list(reversed(range(len(shape))))
    for start in range(1, len(shape)):
        moving = start
        for position in reversed(range(start)):
            swap = belongs_outside(inner_first[position], inner_first[moving])
            if swap:
                inner_first[position], inner_first[moving] = (
                    inner_first[moving],
                    inner_first[position],
                )
                moving = position
            elif swap is not None:
                break
    return inner_first[::-1]
