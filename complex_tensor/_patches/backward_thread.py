"""The thread that runs a backward pass on a GPU."""

import os
from typing import Any

import torch

from complex_tensor._compat.dispatch import never_compile
from complex_tensor._compat.patching import ON_A_GPU
from complex_tensor._compat.state import on_this_thread


@ON_A_GPU.patch(
    "torch.autograd._engine_run_backward",
    test="tests/patches/test_backward_thread.py::test_one_card_keeps_the_pass_on_the_callers_thread",
)
def _stay_on_the_callers_thread() -> None:
    """Torch wakes another thread for a GPU's backward pass, where Python takes up to four times as
    long. While the process uses one GPU, every pass runs on the caller's thread, as on a CPU.
    `COMPLEX_TENSOR_AUTOGRAD_THREADS=1` keeps torch's threads, with which the backward passes of a
    model that lies partly on the CPU overlap."""
    if os.environ.get("COMPLEX_TENSOR_AUTOGRAD_THREADS") == "1":
        return
    run, cards = torch.autograd._engine_run_backward, range(torch.cuda.device_count())
    is_in_use: Any = getattr(torch._C, "_cuda_hasPrimaryContext", None)  # CPU builds lack it.

    @never_compile
    def run_backward(*args: Any, **kwargs: Any) -> Any:
        # A forked process must not ask the driver.
        if torch.cuda.is_initialized() and sum(map(is_in_use, cards)) == 1:
            return on_this_thread(run, *args, **kwargs)
        return run(*args, **kwargs)

    torch.autograd._engine_run_backward = run_backward
