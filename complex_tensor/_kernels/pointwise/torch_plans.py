"""Run a formula as torch ops."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.eager import holds, without_neg_bit
from complex_tensor._compat.wrapper import shares_storage
from complex_tensor._formulas.pair import Pair, Value
from complex_tensor._kernels.paths import note_path
from complex_tensor._kernels.pointwise.operands import (
    Geometry,
    Operand,
    Request,
    Result,
    memory,
    parts_strides,
)
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import Split, pack

CHUNK_PER_THREAD = 2**17
"""Elements that a CPU thread computes at a time, so that temporaries stay in its cache."""

_FLOAT32_MAX = torch.finfo(torch.float32).max
Window = tuple[tuple[int, int, int], ...]
"""Ranges ``(dim, start, length)`` that select a part of the result; dims count from the end."""


class FunctionalPlan:
    """For tracers: no op writes, except one ``copy_`` for each ``out``."""

    def __init__(self, request: Request, geometry: Geometry) -> None:
        self.request, self.geometry = request, geometry

    def __call__(self, operands: Sequence[Operand], out: Sequence[Result] | None) -> list[Result]:
        note_path("torch")
        request, device = self.request, self.geometry.device
        wide = widened(request.dtype)
        loaded = [load(operand, wide, device) for operand in operands]
        values = as_tuple(request.formula(*loaded))
        if out is None:
            return [
                self._fresh(value, request.result_dtype(i, dtype_of(value)), request.planar)
                for i, value in enumerate(values)
            ]
        results = []
        for value, target in zip(values, out, strict=True):
            planar = isinstance(target, Split) and target.planar
            results.append(self._fresh(as_stored(value, target), memory(target).dtype, planar))
        for target, result in zip(out, results, strict=True):
            raw_memory(target).copy_(memory(result))
        return list(out)

    def _fresh(self, value: Value, dtype: torch.dtype, planar: bool) -> Result:
        order = self.geometry.order
        if isinstance(value, Pair):
            re, im = self._expand(value.re, dtype), self._expand(value.im, dtype)
            return Split(pack(re, im, planar, order), planar)
        value = self._expand(value, dtype)
        if order == sorted(order):
            return value.clone(memory_format=torch.contiguous_format)
        dense = value.permute(order).clone(memory_format=torch.contiguous_format)
        return dense.permute([order.index(dim) for dim in range(len(order))])

    def _expand(self, value: Tensor, dtype: torch.dtype) -> Tensor:
        shape, device = self.geometry.shape, self.geometry.device
        if value.dtype != dtype or value.device != device:
            value = value.to(device, dtype)
        if value.dim() == len(shape) and all(
            holds(a == b) for a, b in zip(value.shape, shape, strict=True)
        ):
            return value
        return value.expand(shape)


class EagerPlan:
    """For tensors in memory. Large CPU tensors go in chunks."""

    def __init__(self, request: Request, geometry: Geometry, operands: Sequence[Operand]) -> None:
        self.request, self.geometry = request, geometry
        self.wide = widened(request.dtype)
        self.parts_shape = (2, *geometry.shape)
        self.parts_strides = parts_strides(geometry, request.planar)
        self.chunked = geometry.device.type == "cpu" and math.prod(geometry.shape) > 4096
        self.ready = all(self._is_ready(operand) for operand in operands)

    def _is_ready(self, operand: Operand) -> bool:
        """Whether the formula can take the operand's memory as it is."""
        if not isinstance(operand, Split | Tensor) or (isinstance(operand, Split) and operand.conj):
            return False
        tensor = memory(operand)
        here = tensor.device == self.geometry.device
        return here and tensor.dtype == self.wide and not tensor.is_neg()

    def __call__(self, operands: Sequence[Any], out: Sequence[Result] | None) -> list[Result]:
        note_path("torch")
        if self.chunked:
            return self._in_chunks(operands, out)
        if self.ready:
            loaded = [Pair(*x[0].unbind()) if type(x) is Split else x for x in operands]
        else:
            loaded = [load(x, self.wide, self.geometry.device) for x in operands]
        values = as_tuple(self.request.formula(*loaded))
        if out is not None:
            store(values, out)
            return list(out)
        results = []
        for position, value in enumerate(values):
            result: Any = self._allocate(position, value)
            if type(result) is Split:
                re, im = result.parts.unbind()
                re.copy_(value[0])
                im.copy_(value[1])
            else:
                result.copy_(value)
            results.append(result)
        return results

    def _allocate(self, position: int, value: Value) -> Result:
        request, (shape, strides, _, device) = self.request, self.geometry
        if not isinstance(value, Pair):
            dtype = request.result_dtype(position, value.dtype)
            return torch.empty_strided(shape, strides, dtype=dtype, device=device)
        dtype = request.result_dtype(position, self.wide)
        parts = torch.empty_strided(
            self.parts_shape, self.parts_strides, dtype=dtype, device=device
        )
        return Split(parts, request.planar)

    def _in_chunks(self, operands: Sequence[Operand], out: Sequence[Result] | None) -> list[Result]:
        shape, _, order, device = self.geometry
        for window in _windows(shape, order, CHUNK_PER_THREAD * torch.get_num_threads()):
            loaded = [load(_narrow(x, window), self.wide, device, dense=True) for x in operands]
            values = as_tuple(self.request.formula(*loaded))
            if out is None:
                out = [self._allocate(position, value) for position, value in enumerate(values)]
            store(values, [_narrow(target, window) for target in out])
        return list(out or ())


def as_tuple(computed: Any) -> tuple[Value, ...]:
    return computed if type(computed) is tuple else (computed,)


def dtype_of(value: Value) -> torch.dtype:
    return value.re.dtype if isinstance(value, Pair) else value.dtype


def raw_memory(value: Result) -> Tensor:
    """The memory of ``value`` without its neg bit, which ``__torch_dispatch__`` would ignore."""
    tensor = memory(value)
    return without_neg_bit(tensor) if tensor.is_neg() else tensor


def load(operand: Operand, dtype: torch.dtype, device: torch.device, dense: bool = False) -> Value:
    """The value that a formula gets. ``dense`` separates pairs, so that CPU ops use vectors."""
    if isinstance(operand, complex):
        return Pair(_number(operand.real, dtype, device), _number(operand.imag, dtype, device))
    if not isinstance(operand, Split | Tensor):
        return _number(operand, dtype, device)
    tensor = memory(operand)
    if tensor.is_neg():
        tensor = -without_neg_bit(tensor)
    if tensor.dtype != dtype or tensor.device != device:
        tensor = tensor.to(device, dtype)
    if not isinstance(operand, Split):
        return tensor
    re, im = tensor.unbind()
    if dense and not operand.planar:
        re, im = re.clone(), im.clone()
    return Pair(re, -im if operand.conj else im)


def as_stored(value: Value, target: Result) -> Value:
    """What the memory of ``target`` must hold for it to equal ``value``."""
    negated = memory(target).is_neg()
    if not isinstance(target, Split):
        if isinstance(value, Pair):
            raise RuntimeError(f"a complex result can't be written to an out of {target.dtype}")
        return -value if negated else value
    re, im = value if isinstance(value, Pair) else (value, torch.zeros_like(value))
    return Pair(-re if negated else re, -im if negated != target.conj else im)


def store(values: Sequence[Value], out: Sequence[Result]) -> None:
    targets = [raw_memory(target) for target in out]
    writes: list[tuple[Tensor, Tensor]] = []
    for value, target, tensor in zip(values, out, targets, strict=True):
        stored = as_stored(value, target)
        pairs = (
            zip(tensor.unbind(), stored, strict=True)
            if isinstance(stored, Pair)
            else [(tensor, stored)]
        )
        for destination, source in pairs:
            # A formula may return an argument as it is, which an earlier write would change.
            stale = any(shares_storage(source, written) for written in targets)
            writes.append((destination, source.clone() if stale else source))
    for destination, source in writes:
        destination.copy_(source)


def _number(value: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    if isinstance(value, int):
        value = float(value)
    if isinstance(value, float) and abs(value) > _FLOAT32_MAX:
        # `scalar_tensor` refuses a number that overflows; a cast gives infinity.
        return torch.scalar_tensor(value, dtype=torch.float64, device="cpu").to(device, dtype)
    return torch.scalar_tensor(value, dtype=dtype, device=device)


def _windows(shape: Sequence[int], order: Sequence[int], limit: int) -> Iterator[Window]:
    """Cover ``shape`` with windows of at most ``limit`` elements, in memory order."""
    if math.prod(shape[dim] for dim in order) <= limit:
        yield ()
        return
    dim, *inner = order
    step = max(limit // math.prod(shape[d] for d in inner), 1)
    for start in range(0, shape[dim], step):
        for window in _windows(shape, inner, limit):
            yield ((dim - len(shape), start, min(step, shape[dim] - start)), *window)


def _narrow(operand: Any, window: Window) -> Any:
    if not window or not isinstance(operand, Split | Tensor):
        return operand
    tensor = memory(operand)
    rank = tensor.dim() - isinstance(operand, Split)
    for dim, start, length in window:
        if -dim <= rank and tensor.shape[dim] != 1:
            tensor = tensor.narrow(dim, start, length)
    return operand._replace(parts=tensor) if isinstance(operand, Split) else tensor
