"""CUDA C without a card: run it on CPU tensors with g++, and build it for several cards."""

import ctypes
import functools
import hashlib
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import pytest
import torch

from complex_tensor._kernels import cuda_libraries, nvrtc
from tests.kernels.cards import SHARED_MEMORY

ARCHITECTURES = tuple(f"sm_{card}" for card in SHARED_MEMORY)

_HERE = Path(__file__).parent
_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-w", "-fno-strict-aliasing", "-fcf-protection=none")
# Without -fno-gnu-unique, all builds of a template would share its static arrays.
_KERNEL_FLAGS = (
    *("-Og", "-ffp-contract=off", "-fno-gnu-unique"),
    *("-fsanitize=alignment", "-nodefaultlibs"),
)
_DYNAMIC_SHARED = r"extern\s+__shared__\s+(?:__align__\(\w+\)\s+)?([^;]+?)\s+(\w+)\[\];"


def install(launches=None):
    """Let ``CudaLaunch`` take CPU tensors. Inline PTX needs an ``#ifdef __CUDA_ARCH__``."""
    if shutil.which("g++"):
        nvrtc.emulate_on_cpu = functools.partial(
            _launch, Counter() if launches is None else launches
        )


def build(source, architectures=ARCHITECTURES):
    """By architecture, what ptxas says of registers and spills. Skips the test without NVRTC."""
    if torch.version.cuda is None:
        pytest.skip("needs the NVRTC of a CUDA build of torch")
    options = ("--std=c++17", "--ptxas-options=-v")
    return {
        name: cuda_libraries.compile_cubin(source, (f"--gpu-architecture={name}", *options))[1]
        for name in architectures
    }


def _library(text, flags):
    digest = hashlib.sha256(repr((text, _FLAGS, flags)).encode()).hexdigest()
    path = nvrtc.cache_folder() / "emulated" / f"{digest}.so"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            command = ["g++", *_FLAGS, *flags, "-xc++", "-", "-o", draft, "-lm", "-lc", "-lgcc"]
            built = subprocess.run(command, input=text, capture_output=True, text=True)
            assert built.returncode == 0, built.stderr[:4000]
            draft.replace(path)
    return str(path)


@functools.cache
def _scheduler():
    # PyDLL keeps the interpreter's lock, so launches never overlap.
    path = _library((_HERE / "scheduler.cpp").read_text(), ("-O2",))
    launch = ctypes.PyDLL(path, ctypes.RTLD_GLOBAL).emulated_launch
    launch.restype = ctypes.c_char_p
    return launch


@functools.cache
def _entry(source, name):
    source = re.sub(_DYNAMIC_SHARED, r"\1* const \2 = (\1*)emulated_shared;", source)
    # Without C linkage, a kernel's name cannot clash with one of the C library.
    source = source.replace('extern "C"', "")
    text = f"""{(_HERE / "shim.h").read_text()}
#line 1
{source}
extern "C" void emulated_entry(const long long* slots) {{ emulated_call({name}, slots); }}"""
    return ctypes.PyDLL(_library(text, _KERNEL_FLAGS)).emulated_entry


def _launch(launches, launch, arguments):
    launches[launch.name] += 1
    sizes = (ctypes.c_uint * 6)(*launch.grid, *launch.block)
    fault = _scheduler()(_entry(launch.source, launch.name), arguments, sizes, launch.shared)
    if fault:
        raise RuntimeError(f"{launch.name}: {fault.decode()}")
