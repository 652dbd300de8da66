"""The few calls that we make to NVRTC and to the CUDA driver, through ``ctypes``."""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

import torch

_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8


@functools.cache
def _nvrtc() -> ctypes.CDLL:
    """Importing a CUDA build of torch has loaded it, so its name is enough to find it."""
    if torch.version.cuda is None:
        raise OSError("this build of torch comes without NVRTC")
    library = ctypes.CDLL(f"libnvrtc.so.{torch.version.cuda.split('.')[0]}")
    library.nvrtcGetErrorString.restype = c_char_p
    return library


@functools.cache
def driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")


def check_driver(status: int) -> None:
    if status:
        text = c_char_p()
        driver().cuGetErrorString(status, byref(text))
        raise RuntimeError(f"CUDA error: {(text.value or b'unknown').decode()} ({status})")


def _check_nvrtc(status: int, log: str = "") -> None:
    if status:
        raise RuntimeError(f"{_nvrtc().nvrtcGetErrorString(status).decode()}\n{log}".strip())


def nvrtc_version() -> tuple[int, int]:
    major, minor = c_int(), c_int()
    _check_nvrtc(_nvrtc().nvrtcVersion(byref(major), byref(minor)))
    return major.value, minor.value


def compile_cubin(source: str, options: Sequence[str]) -> tuple[bytes, str]:
    """The machine code, and the compiler's messages."""
    nvrtc, program = _nvrtc(), c_void_p()

    def fetch(what: str) -> bytes:
        size = c_size_t()
        _check_nvrtc(getattr(nvrtc, f"nvrtcGet{what}Size")(program, byref(size)))
        buffer = ctypes.create_string_buffer(size.value)
        _check_nvrtc(getattr(nvrtc, f"nvrtcGet{what}")(program, buffer))
        return buffer.raw

    _check_nvrtc(nvrtc.nvrtcCreateProgram(byref(program), source.encode(), b"k.cu", 0, None, None))
    try:
        words = (c_char_p * len(options))(*(option.encode() for option in options))
        status = nvrtc.nvrtcCompileProgram(program, len(options), words)
        log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
        _check_nvrtc(status, log)
        return fetch("CUBIN"), log
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))


def enter_context(index: int) -> None:
    """A new thread has a current device, but no context before its first call of CUDA's runtime."""
    context, device = c_void_p(), c_int()
    check_driver(driver().cuCtxGetCurrent(byref(context)))
    if not context:
        check_driver(driver().cuDeviceGet(byref(device), index))
        check_driver(driver().cuDevicePrimaryCtxRetain(byref(context), device))
        check_driver(driver().cuCtxSetCurrent(context))


def load_function(cubin: bytes, name: str, shared: int) -> c_void_p:
    """Load into the current context for good, since a CUDA graph may hold the function."""
    module, function = c_void_p(), c_void_p()
    check_driver(driver().cuModuleLoadData(byref(module), cubin))
    check_driver(driver().cuModuleGetFunction(byref(function), module, name.encode()))
    # Past 48 KB it must be asked for, and static shared memory counts toward that.
    if shared:
        check_driver(driver().cuFuncSetAttribute(function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, shared))
    return function
