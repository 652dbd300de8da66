"""Whether Triton can build kernels on this machine, found out once and before the first launch."""

import functools
import importlib
import os
import shutil
import subprocess
import sysconfig
import tempfile
import warnings


@functools.cache
def is_ready() -> bool:
    """Warns, with the fix, if it is not."""
    try:
        obstacle = _obstacle()
    except Exception as error:
        # Triton states no exception types for a driver or a module that it cannot load.
        obstacle = f"Triton fails to start, with {error!r}. Repair or reinstall it"
    if obstacle:
        warnings.warn(
            f"complex_tensor runs on CUDA as torch ops, which is slower, because {obstacle}.",
            RuntimeWarning,
            stacklevel=2,
        )
    return obstacle is None


def _obstacle() -> str | None:
    triton = importlib.import_module("triton")
    knobs = triton.knobs
    # A user may have replaced how Triton stores or builds. Then only its own start can tell.
    if not knobs.cache.manager_class and (obstacle := _cache_obstacle(knobs.cache.dir)):
        return obstacle
    if not knobs.build.impl and (obstacle := _compiler_obstacle()):
        return obstacle
    triton.runtime.driver.active.get_current_target()
    return None


def _cache_obstacle(folder: str) -> str | None:
    try:
        os.makedirs(folder, exist_ok=True)
        os.rmdir(tempfile.mkdtemp(dir=folder))
    except OSError as error:
        return (
            f"Triton cannot write to its cache {folder!r} ({error.strerror}). "
            "Set TRITON_CACHE_DIR to a folder that you can write to"
        )
    return None


def _compiler_obstacle() -> str | None:
    """Triton builds its launchers as Python extensions. A warm cache hides that until a new one."""
    names = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    compiler = next(filter(None, map(shutil.which, names)), None)
    if compiler is None:
        return (
            f"Triton needs a C compiler, and there is no {' or '.join(map(repr, names))}. "
            "Install one (apt install gcc), or set CC to its path"
        )
    # Debian's own default scheme points at /usr/local, where the headers are not.
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")
    headers = sysconfig.get_paths(scheme)["include"]
    trial = subprocess.run(
        [compiler, "-E", f"-I{headers}", "-x", "c", "-"],
        input="#include <Python.h>\n",
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    )
    if trial.returncode:
        reason = next((line for line in trial.stderr.splitlines() if "error" in line), "it fails")
        return (
            f"Triton needs Python's headers, and {compiler} cannot read them ({reason}). "
            "Install them (apt install python3-dev), or set CC to a compiler that works"
        )
    return None
