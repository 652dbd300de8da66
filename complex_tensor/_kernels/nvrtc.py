"""Build CUDA C with the NVRTC that comes with torch, and launch it with little host time.

A source includes no header. It may start with ``NUMBERS``, which defines 16-bit and complex types.
"""

import contextlib
import ctypes
import functools
import hashlib
import os
import re
import struct
import tempfile
import threading
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.eager import current_cuda_device, current_cuda_stream, current_onlooker
from complex_tensor._kernels import cuda_libraries as libraries

NUMBERS = Path(__file__).with_name("numbers.cuh").read_text()

C_TYPES = {
    torch.float16: "float16",
    torch.bfloat16: "bfloat16",
    torch.float32: "float",
    torch.float64: "double",
}

emulate_on_cpu: Callable[["CudaLaunch", bytes], None] | None = None
"""Set by the tests that run kernels on CPU tensors. It takes a launch and its packed arguments."""

# Each argument is packed into a slot of 8 bytes.
_SLOT_FORMATS = {"float": "f4x", "double": "d", "int": "i4x", "long long": "q"}
_MOST_PARAMETERS = 512
_DIGEST_BYTES = 32


def runs_cuda_c(device: torch.device) -> bool:
    """Whether NVRTC can build kernels for ``device``, and its driver can load them."""
    return _builds_for(device.index) if device.type == "cuda" else emulate_on_cpu is not None


@functools.cache
def _builds_for(index: int) -> bool:
    if torch.version.cuda is None or not torch.cuda.is_available():
        return False
    if torch.cuda.get_device_capability(index) < (8, 0):
        return False
    # No version number tells whether the compiler's own files are all there, so try it.
    source = 'extern "C" __global__ void probe() {}'
    try:
        with torch.cuda.device(index):
            libraries.enter_context(index)
            cubin, _ = libraries.compile_cubin(source, _options(_architecture(index)))
            libraries.load_function(cubin, "probe", 0)
    except (OSError, RuntimeError) as error:
        message = f"complex_tensor cannot build CUDA C kernels, and uses slower ones: {error}"
        warnings.warn(message, stacklevel=2)
        return False
    return True


def _architecture(index: int) -> str:
    return "sm_{}{}".format(*torch.cuda.get_device_capability(index))


def _options(architecture: str) -> tuple[str, ...]:
    return (f"--gpu-architecture={architecture}", "--std=c++17")


def cache_folder() -> Path:
    if folder := os.environ.get("COMPLEX_TENSOR_CACHE_DIR"):
        return Path(folder)
    return Path(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "complex_tensor"
    )


def build(source: str, architecture: str) -> bytes:
    """The cubin, from the disk if it is there. A file starts with the digest of its cubin."""
    options = _options(architecture)
    key = repr((source, options, libraries.nvrtc_version(), torch.version.cuda))
    path = cache_folder() / f"{hashlib.sha256(key.encode()).hexdigest()}.cubin"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        digest, cubin = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if hashlib.sha256(cubin).digest() == digest:
            return cubin
    cubin, _ = libraries.compile_cubin(source, options)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            draft.write_bytes(hashlib.sha256(cubin).digest() + cubin)
            draft.replace(path)
    return cubin


@functools.cache
def _function(source: str, name: str, index: int, shared: int) -> ctypes.c_void_p:
    return libraries.load_function(build(source, _architecture(index)), name, shared)


@functools.lru_cache(maxsize=256)
def _packing(source: str, name: str, integers: int) -> struct.Struct:
    found = re.search(rf"__global__[^;{{]*?\b{name}\s*\(([^)]*)\)", source)
    if found is None:
        raise ValueError(f"the source defines no kernel named {name}")
    formats = []
    for parameter in filter(str.strip, re.sub(r"//.*|<[^()]*?>", "", found[1]).split(",")):
        kind = " ".join(word for word in parameter.split()[:-1] if word != "const")
        if kind == "Integers":
            formats += ["q"] * integers
            break
        if "*" not in parameter and kind not in _SLOT_FORMATS:
            kinds = ", ".join(_SLOT_FORMATS)
            raise ValueError(f"{name}: `{parameter.strip()}` must be a pointer or one of {kinds}")
        formats.append("Q" if "*" in parameter else _SLOT_FORMATS[kind])
    return struct.Struct("=" + "".join(formats))


class _ThreadState(threading.local):
    """Where this thread writes a launch's arguments, and the table of their addresses."""

    def __init__(self) -> None:
        self.slots = (ctypes.c_uint64 * _MOST_PARAMETERS)()
        first = ctypes.addressof(self.slots)
        self.addresses = (ctypes.c_void_p * _MOST_PARAMETERS)(
            *range(first, first + 8 * _MOST_PARAMETERS, 8)
        )
        self.has_context = False


_thread = _ThreadState()


class CudaLaunch:
    """The twin of ``Launch``, for the ``extern "C" __global__`` function ``name`` in ``source``.

    Its parameters are, in order: a pointer for each tensor (``None`` is a null pointer), a
    ``float`` or ``double`` for each float of a call, and an ``int`` or ``long long`` for each of
    ``fixed``, or one struct named ``Integers`` that holds them all as ``long long``. ``shared``
    counts bytes of dynamic shared memory. Nothing is specialised on a pointer's alignment, so
    whoever writes vector loads into the source must check it.
    """

    def __init__(
        self,
        source: str,
        name: str,
        device: torch.device,
        grid: Sequence[int],
        block: Sequence[int],
        fixed: Sequence[int] = (),
        shared: int = 0,
    ) -> None:
        self.source, self.name, self.fixed, self.shared = source, name, tuple(fixed), shared
        self.grid, self.block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
        if self.grid[0] >= 2**31 or max(self.grid[1:]) >= 2**16:
            raise ValueError(f"{name}: the grid {self.grid} is too large for CUDA")
        self._packing = _packing(source, name, len(self.fixed))
        self._index = device.index if device.type == "cuda" else None
        self._start: Any = None

    def __call__(self, tensors: Sequence[Tensor | None], floats: Sequence[float] = ()) -> None:
        if (recording := current_onlooker()) is not None:
            recording.launch(self, tensors, floats)
            return
        index = self._index
        if index is not None and current_cuda_device() != index:
            with torch.cuda.device(index):
                self(tensors, floats)
            return
        if 0 in self.grid:
            return
        pointers = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
        if index is None:
            assert emulate_on_cpu is not None
            emulate_on_cpu(self, self._packing.pack(*pointers, *floats, *self.fixed))
            return
        thread = _thread
        if not thread.has_context:
            libraries.enter_context(index)
            thread.has_context = True
        if self._start is None:
            function = _function(self.source, self.name, index, self.shared)
            sizes = map(int, (*self.grid, *self.block, self.shared))
            self._start = functools.partial(libraries.driver().cuLaunchKernel, function, *sizes)
        self._packing.pack_into(thread.slots, 0, *pointers, *floats, *self.fixed)
        stream = ctypes.c_void_p(current_cuda_stream(index))
        if status := self._start(stream, thread.addresses, None):
            libraries.check_driver(status)
