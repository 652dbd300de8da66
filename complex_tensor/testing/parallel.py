"""Run cases in several processes. On a card most of their time goes to compiling kernels."""

import gc
import multiprocessing
import os
import signal
import warnings
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

import torch

from complex_tensor.testing.cases import CASES
from complex_tensor.testing.harness import Report, run_case

#: A case's name, and a kind of input.
Task = tuple[str, str]

_MOST_JOBS = 32
# What a process takes, with room to spare: of the host's memory, and of a card's.
_HOST_BYTES, _CARD_BYTES = 2 * 2**30, 2**30
# A case's kinds share launchers and some kernels. So the planar one, which builds the most, starts
# well ahead of the others, and they find those in the cache on disk.
_URGENCY = {"planar": 1.0, "interleaved": 0.7, "real": 0.5}


def default_jobs(tasks: int, device: torch.device) -> int:
    """One for each core, as far as memory allows and the work repays a process's start."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [_MOST_JOBS, cores or 1, tasks // (2 if device.type == "cuda" else 8)]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // _HOST_BYTES)
    if device.type == "cuda":
        limits.append(torch.cuda.mem_get_info(device)[0] // _CARD_BYTES)
    return max(1, min(limits))


def longest_first(tasks: Sequence[Task]) -> list[Task]:
    """An order in which processes end together, and seldom build one thing at the same time."""
    return sorted(tasks, key=lambda task: -CASES[task[0]].build_seconds * _URGENCY[task[1]])


def run_tasks(
    tasks: Sequence[Task], device: torch.device, jobs: int
) -> Generator[Report, None, None]:
    """The reports, as they finish. A process that dies fails its task, and is replaced."""
    if jobs == 1:
        yield from (run_case(CASES[name], kind, device) for name, kind in tasks)
        return
    waiting = deque(longest_first(tasks))
    context = multiprocessing.get_context("spawn")
    processes: dict[Any, Any] = {}
    busy: dict[Any, Task] = {}

    def give_work(pipe: Any = None) -> None:
        if not waiting:
            return
        if pipe is None:
            pipe, theirs = context.Pipe()
            processes[pipe] = context.Process(target=_serve, args=(theirs, device))
            processes[pipe].start()
            theirs.close()
        busy[pipe] = waiting.popleft()
        with suppress(OSError):  # the next `recv` tells
            pipe.send(busy[pipe])

    try:
        for _ in range(jobs):
            give_work()
        while busy:
            pipe: Any = wait(list(busy))[0]
            task = busy.pop(pipe)
            try:
                report = pipe.recv()
            except (EOFError, OSError):
                processes[pipe].join()
                report = Report(*task, gradcheck="FAILED", gradgradcheck="FAILED")
                report.fail("its process", f"ended with exit code {processes[pipe].exitcode}")
                pipe = None
            give_work(pipe)
            yield report
    finally:
        for process in processes.values():
            process.kill()
        for process in processes.values():
            process.join()


def _serve(pipe: Connection, device: torch.device) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(1)
    # Or each full collection of garbage walks all that importing torch made.
    gc.freeze()
    ignore_known_warnings()
    with suppress(EOFError, BrokenPipeError):
        while True:
            name, kind = pipe.recv()
            pipe.send(run_case(CASES[name], kind, device))


def ignore_known_warnings() -> None:
    # Autograd makes native float16 zeros for the gradient of an unused view.
    warnings.filterwarnings("ignore", "ComplexHalf support is experimental")
