"""The buffers and launches of one call, worked out once from its operands' shapes and strides.

Kernels are compiled for the alignment that a plan states and for nothing else about its integers,
where Triton's own launcher would compile again for a row count of 1 or a multiple of 16.
"""

import enum
import functools
import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complex_tensor._compat.eager import (
    allocator,
    current_cuda_device,
    current_cuda_stream,
    current_onlooker,
)
from complex_tensor._kernels.paths import note_path
from complex_tensor._kernels.runtime import OPTIONS, knows_launcher
from complex_tensor._parts.layout import Split

Data = Split | Tensor

_VECTOR = 8
_TRITON_TYPES = {
    torch.float16: "fp16",
    torch.bfloat16: "bf16",
    torch.float32: "fp32",
    torch.float64: "fp64",
    torch.bool: "u1",
    torch.uint8: "u8",
    torch.uint16: "u16",
    torch.uint32: "u32",
    torch.uint64: "u64",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
}


class Storage(enum.IntEnum):
    """In a mix, the greatest wins."""

    REAL = 0
    PLANAR = 1
    INTERLEAVED = 2


class Buffer(NamedTuple):
    """An operand or a result. Strides count real elements."""

    slot: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    plane: int
    dtype: torch.dtype
    storage: Storage
    conj: bool = False
    misalignment: int = 0

    def stride(self, start: int, stop: int | None = None) -> int | None:
        """The stride of these dims taken as one, if there is one; zero for a single element."""
        merged = extent = 0
        dims = zip(self.shape[start:stop], self.strides[start:stop], strict=True)
        for size, stride in reversed([dim for dim in dims if dim[0] != 1]):
            if not extent:
                merged = stride
            elif stride != merged * extent:
                return None
            extent = max(extent, 1) * size
        return merged

    def view(self, inner: int, columns: int) -> "View | None":
        """The dims before ``inner``, those before ``columns`` and the rest, if each run merges."""
        outer_stride, inner_stride = self.stride(0, inner), self.stride(inner, columns)
        width = math.prod(self.shape[columns:])
        step = 2 if self.storage == Storage.INTERLEAVED else 1
        dense = width == 1 or self.stride(columns) == step
        if outer_stride is None or inner_stride is None or not dense:
            return None
        plane = self.plane if self.storage == Storage.PLANAR else 0
        vector = math.gcd(_VECTOR, step * width, plane, outer_stride, inner_stride)
        return View(self, plane, outer_stride, inner_stride, vector)

    def permute(self, order: Sequence[int]) -> "Buffer":
        shape, strides = zip(*((self.shape[d], self.strides[d]) for d in order), strict=True)
        return self._replace(shape=shape, strides=strides)


class View(NamedTuple):
    """A kernel argument: rows with two indices and dense columns."""

    buffer: Buffer
    plane: int
    outer_stride: int
    inner_stride: int
    vector: int


class Aligned(int):
    """An integer argument whose factors of two, up to a vector's length, the compiler may use."""


class Plan:
    """Built with ``new`` and ``launch``; then ``results`` names what a call returns."""

    def __init__(self, device: torch.device, operands: int) -> None:
        self.device = device
        self.results: Sequence[Buffer | None] = ()
        self._operands = operands
        self._allocate = allocator(device)
        self._index = device.index if device.type == "cuda" else None
        self._allocations: list[tuple[Sequence[int], Sequence[int], torch.dtype]] = []
        self.launches: list[Launch] = []

    @functools.cached_property
    def processors(self) -> int:
        if self._index is None:
            return 2
        return torch.cuda.get_device_properties(self._index).multi_processor_count

    def new(
        self,
        shape: Sequence[int],
        dtype: torch.dtype,
        storage: Storage,
        order: Sequence[int] | None = None,
    ) -> Buffer:
        """A dense buffer that each call allocates, with dims in ``order`` from the outermost."""
        strides = [0] * len(shape)
        extent = 2 if storage == Storage.INTERLEAVED else 1
        for dim in reversed(range(len(shape)) if order is None else order):
            strides[dim] = extent
            extent *= shape[dim]
        plane = extent if storage == Storage.PLANAR else 1
        if storage == Storage.REAL:
            self._allocations.append((tuple(shape), tuple(strides), dtype))
        else:
            self._allocations.append(((2, *shape), (plane, *strides), dtype))
        slot = self._operands + len(self._allocations) - 1
        return Buffer(slot, tuple(shape), tuple(strides), plane, dtype, storage)

    def launch(
        self, kernel: str, programs: int, warps: int, args: Sequence[Any], **constants: Any
    ) -> None:
        """Add a launch of ``module.function``. Its views, or ``None`` for one, come first."""
        module, function = kernel.split(".")
        jitted = getattr(importlib.import_module(f"{__package__}.{module}"), function)
        self.launches.append(Launch(jitted, programs, warps, args, constants))

    def sum_rows(self, partial: Buffer, like: Buffer, batches: int, frames: int) -> Buffer:
        """Add ``partial``, (B, chunks, D), up to a buffer like ``like``, (batches, frames, D)."""
        out = self.new(like.shape, like.dtype, like.storage)
        width = partial.shape[2]
        per_frame = partial.shape[1] // frames
        terms = per_frame * partial.shape[0] // batches
        target = reshaped(out, (batches, frames, width)).view(1, 2)
        # Few results have many terms each, and many results have few.
        rows, columns = (128, 16) if batches * frames <= 64 else (8, 256)
        self.launch(
            "triton_tiles.sum_rows",
            batches * frames * -(-width // columns),
            4,
            (partial.view(1, 2), target, Aligned(width), frames, per_frame, terms),
            ROWS=rows,
            COLUMNS=columns,
            WIDE=partial.dtype,
        )
        return out

    def __call__(self, tensors: list[Tensor | None]) -> list[Any]:
        """Run on the operands' memory. The list is extended with the new buffers."""
        tensors += [self._allocate(*a) for a in self._allocations]
        if (recording := current_onlooker()) is None:
            self._run(tensors)
        else:
            recording.launch(self._run, tensors)
        note_path("triton")
        return [b and _as_data(tensors[b.slot], b.storage) for b in self.results]

    def _run(self, tensors: Sequence[Tensor | None]) -> None:
        index = self._index
        if index is None:
            for launch in self.launches:
                launch.interpret(tensors)
        elif current_cuda_device() != index:
            with torch.cuda.device(index):
                self._run(tensors)
        else:
            pointers = [None if t is None else t.data_ptr() for t in tensors]
            stream = current_cuda_stream(index)
            for launch in self.launches:
                launch.run(pointers, stream)


class Launch:
    """A kernel with all its arguments but the pointers."""

    def __init__(
        self, kernel: Any, programs: int, warps: int, args: Sequence[Any], constants: dict[str, Any]
    ) -> None:
        language = importlib.import_module("triton.language")
        self.kernel, self.programs, self.warps, self.args = kernel, programs, warps, tuple(args)
        named = (constants[name] for name in kernel.arg_names[len(args) :])
        self.constants = tuple(
            getattr(language, str(c).removeprefix("torch.")) if isinstance(c, torch.dtype) else c
            for c in named
        )
        self._views = [
            arg and (arg.buffer.slot, (*arg[1:4], int(arg.buffer.storage), arg.buffer.conj))
            for arg in args
            if arg is None or isinstance(arg, View)
        ]
        self._fixed = (*args[len(self._views) :], *self.constants)
        self._loaded: tuple[Any, ...] | None = None

    def compile(self, target: Any = None) -> Any:
        """The compiled kernel, for the current device unless a ``target`` is given."""
        constants: dict[tuple[int, ...], Any] = {}
        divisors: dict[tuple[int, ...], int] = {}

        def describe(arg: Any, *path: int) -> Any:
            if arg is None:
                constants[path] = None
                return "constexpr"
            if isinstance(arg, View):
                buffer = arg.buffer
                divisors[(*path, 0)] = math.gcd(16, buffer.misalignment)
                divisors.update({(*path, field): arg.vector for field in (1, 2, 3)})
                constants.update({(*path, 4): int(buffer.storage), (*path, 5): buffer.conj})
                return ("*" + _TRITON_TYPES[buffer.dtype], *["i64"] * 3, *["constexpr"] * 2)
            if isinstance(arg, tuple):
                return tuple(describe(item, *path, i) for i, item in enumerate(arg))
            if isinstance(arg, Aligned):
                divisors[path] = math.gcd(_VECTOR, arg)
            return "i32"

        types = [describe(arg, position) for position, arg in enumerate(self.args)]
        constants.update({(len(types) + i,): c for i, c in enumerate(self.constants)})
        types += ["constexpr"] * len(self.constants)
        facts = tuple(constants.items()), tuple(divisors.items())
        device = current_cuda_device() if target is None else None
        return _compile(self.kernel, tuple(types), *facts, self.warps, target, device)

    def run(self, pointers: Sequence[int | None], stream: int) -> None:
        views = [view and (pointers[view[0]], *view[1]) for view in self._views]
        if self._loaded is None:
            built = self.compile()
            if not knows_launcher():
                built[self.programs, 1, 1](*views, *self._fixed, stream=stream)
                return
            self._loaded = (built.run, built.function, built.packed_metadata, built)
        run, function, metadata, _ = self._loaded
        run(self.programs, 1, 1, stream, function, metadata, None, None, None, *views, *self._fixed)

    def interpret(self, tensors: Sequence[Tensor | None]) -> None:
        constant = importlib.import_module("triton.language").constexpr
        views = [
            view and (tensors[view[0]], *view[1][:3], *map(constant, view[1][3:]))
            for view in self._views
        ]
        self.kernel[(self.programs,)](*views, *self._fixed)


@functools.lru_cache(maxsize=1024)
def _compile(
    kernel: Any, types: Any, constants: Any, divisors: Any, warps: int, target: Any, _device: Any
) -> Any:
    compiler = importlib.import_module("triton.compiler")
    signature = dict(zip(kernel.arg_names, types, strict=True))
    attributes = {path: [["tt.divisibility", divisor]] for path, divisor in divisors}
    source = compiler.ASTSource(kernel, signature, dict(constants), attributes)
    return compiler.compile(source, target=target, options=OPTIONS | {"num_warps": warps})


def reshaped(buffer: Buffer, shape: Sequence[int]) -> Buffer:
    """A contiguous buffer under another shape."""
    step = 2 if buffer.storage == Storage.INTERLEAVED else 1
    strides = tuple(step * math.prod(shape[dim + 1 :]) for dim in range(len(shape)))
    return buffer._replace(shape=tuple(shape), strides=strides)


def mixed(*buffers: Buffer | None) -> Storage:
    """The storage of a result of these operands."""
    return max(buffer.storage for buffer in buffers if buffer)


def wide(*buffers: Buffer | None) -> torch.dtype:
    """The dtype of arithmetic on these operands."""
    double = any(buffer.dtype == torch.float64 for buffer in buffers if buffer)
    return torch.float64 if double else torch.float32


Planner = Callable[..., bool]


def execute(planner: Planner, operands: Sequence[Any], *settings: Any) -> list[Any]:
    """Run the plan that ``planner(plan, *buffers, *settings)`` builds, and return its results.

    A planner returns false if its kernel cannot address the operands, and then gets dense copies.
    """
    tensors: list[Any] = []
    keys: list[Any] = []
    for operand in operands:
        if operand is None:
            tensors.append(None)
            keys.append(None)
            continue
        t, planar, conj = operand if type(operand) is Split else (operand, None, False)
        tensors.append(t)
        keys.append((t.shape, t.stride(), t.dtype, planar, conj, t.data_ptr() & 15))
    plan = build(planner, tensors[0].device, tuple(keys), settings)
    if plan is None:
        return execute(planner, [o if o is None else _dense(o) for o in operands], *settings)
    return plan(tensors)


@functools.lru_cache(maxsize=1024)
def build(planner: Planner, device: torch.device, keys: Any, settings: Any) -> Plan | None:
    plan = Plan(device, len(keys))
    buffers = [key and _as_buffer(slot, *key) for slot, key in enumerate(keys)]
    return plan if planner(plan, *buffers, *settings) else None


def _as_buffer(
    slot: int,
    shape: Sequence[int],
    strides: tuple[int, ...],
    dtype: torch.dtype,
    planar: bool | None,
    conj: bool,
    misalignment: int,
) -> Buffer:
    if planar is None:
        return Buffer(slot, tuple(shape), strides, 0, dtype, Storage.REAL, False, misalignment)
    storage = Storage.PLANAR if planar else Storage.INTERLEAVED
    return Buffer(
        slot, tuple(shape[1:]), strides[1:], strides[0], dtype, storage, conj, misalignment
    )


def _as_data(tensor: Any, storage: Storage) -> Data:
    return Split(tensor, storage == Storage.PLANAR) if storage else tensor


def _dense(operand: Data) -> Data:
    if not isinstance(operand, Split):
        return operand.contiguous()
    if operand.planar:
        return operand._replace(parts=operand.parts.contiguous())
    return operand._replace(parts=operand.parts.movedim(0, -1).contiguous().movedim(-1, 0))
