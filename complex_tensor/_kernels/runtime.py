"""When Triton may be used, and how to launch its kernels with little host time.

Importing this module does not import Triton. A module that does is itself imported only after
``can_launch`` or ``runs_triton`` has said yes.
"""

import functools
import importlib.util
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.eager import (
    MODES,
    current_cuda_device,
    current_cuda_stream,
    current_onlooker,
    has_memory,
    is_watched,
)
from complex_tensor._kernels import toolchain

OPTIONS = {"enable_fp_fusion": True}
"""Compiler options of every kernel that gives no others. Triton's default differs by version."""

EXACT = {"enable_fp_fusion": False, "enable_reflect_ftz": False}
"""Compiler options under which every operation rounds by itself and subnormals survive."""

interpret_on_cpu = False
"""Set by the tests that run kernels on CPU tensors in Triton's interpreter."""

shared_memory_on_cpu = 99 * 1024
"""The least of any supported card. The tests that build for a card set that card's."""

# The releases whose launchers were read and tested to take what `Launch` passes them.
_CHECKED_TRITONS = ("3.6", "3.7", "3.8", "3.9")


def runs_triton(device: torch.device) -> bool:
    """Whether Triton is installed and can build kernels for ``device``."""
    if device.type == "cuda":
        return _builds_for(device.index)
    return interpret_on_cpu and device.type == "cpu"


def can_launch(*tensors: Tensor | None) -> bool:
    """Whether a kernel may use these tensors' memory now, with no tracer or mode left out."""
    if torch.compiler.is_dynamo_compiling() or is_watched(MODES):
        return False
    given = [tensor for tensor in tensors if tensor is not None]
    device = given[0].device
    return runs_triton(device) and all(
        has_memory(t) and t.device == device and not t.is_neg() and not t.is_conj() for t in given
    )


def forbid_replay() -> None:
    """Say that what runs next depends on more than the signature of the present call."""
    if (recording := current_onlooker()) is not None:
        recording.give_up()


def values_pass(test: Callable[[Tensor], bool], tensor: Tensor) -> bool:
    """``test(tensor)``, which may read values. A replay of the present call asks it again."""
    recording = current_onlooker()
    return test(tensor) if recording is None else recording.expect(test, tensor)


@functools.lru_cache(maxsize=64)
def _builds_for(index: int | None) -> bool:
    return (
        torch.version.hip is None
        and torch.cuda.is_available()
        and os.environ.get("TRITON_INTERPRET", "0") == "0"
        and importlib.util.find_spec("triton") is not None
        and torch.cuda.get_device_capability(index) >= (8, 0)
        and toolchain.is_ready()
    )


def shared_memory(device: torch.device) -> int:
    """The most bytes of it that one block of threads may have."""
    if device.type != "cuda":
        return shared_memory_on_cpu
    properties: Any = torch.cuda.get_device_properties(device)
    return properties.shared_memory_per_block_optin


@functools.cache
def knows_launcher() -> bool:
    """Whether this Triton's private calling convention may be used, and not only its public one."""
    release = importlib.import_module("triton").__version__.split(".")[:2]
    return ".".join(release) in _CHECKED_TRITONS


class Launch:
    """A kernel bound to a device, a grid and its sizes. Cache it by shapes, strides and dtypes.

    The kernel's parameters are, in order: the tensors and then the floats of each call, then
    ``fixed``, which holds every integer and constexpr. A call runs on the device's current
    stream. Where ``knows_launcher``, it skips Triton's own look-up, which takes longer than the
    launch. Its tensors must have the dtypes of the first call's.
    """

    def __init__(
        self,
        kernel: Any,
        device: torch.device,
        grid: Sequence[int],
        fixed: Sequence[Any],
        **options: Any,
    ) -> None:
        self.kernel = kernel
        self.grid = (*grid, 1, 1)[:3]
        self.fixed = tuple(fixed)
        self.options = OPTIONS | options
        self._index = device.index if device.type == "cuda" else None
        # Triton specialises on which pointers are 16-byte aligned; () stands for all of them.
        self._compiled: dict[tuple[bool, ...], tuple[Any, Any, Any, Any]] = {}

    def __call__(self, tensors: Sequence[Tensor], floats: Sequence[float] = ()) -> None:
        if (recording := current_onlooker()) is not None:
            recording.launch(self, tensors, floats)
            return
        index = self._index
        if index is None:
            self.kernel[self.grid](*tensors, *floats, *self.fixed, **self.options)
            return
        if current_cuda_device() != index:
            with torch.cuda.device(index):
                self(tensors, floats)
            return
        pointers = [tensor.data_ptr() for tensor in tensors]
        bits = 0
        for pointer in pointers:
            bits |= pointer
        alignment = tuple(pointer % 16 == 0 for pointer in pointers) if bits % 16 else ()
        compiled = self._compiled.get(alignment)
        if compiled is None:
            built = self.kernel[self.grid](*tensors, *floats, *self.fixed, **self.options)
            if knows_launcher():
                entry = (built.run, built.function, built.packed_metadata, built)
                self._compiled[alignment] = entry
            return
        run, function, metadata, _ = compiled
        x, y, z = self.grid
        stream = current_cuda_stream(index)
        run(x, y, z, stream, function, metadata, None, None, None, *pointers, *floats, *self.fixed)


def power_of_two(size: int) -> int:
    """The least one that holds ``size``."""
    return 1 << max(size - 1, 0).bit_length()
