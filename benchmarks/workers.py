"""Processes that compile rows at the same time, and then time them in turn."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, wait
from types import ModuleType
from typing import Any

import torch

from benchmarks.measure import Record, recording_failure
from benchmarks.timing import busy, synchronize
from benchmarks.workload import Row


class Worker:
    """One process, so that what it compiled is still there when it is asked to time."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None
        self._last: Future[Any] | None = None

    def submit(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        if self._pool is None:
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._pid = self._pool.submit(os.getpid)
        self._last = self._pool.submit(function, *args)
        return self._last

    def within(self, seconds: float | None, function: Callable[..., Any], *args: Any) -> Any:
        """The result of the call. If that takes too long, the process is ended."""
        if seconds == 0 or not wait([future := self.submit(function, *args)], seconds).done:
            self.stop()
            raise TimeoutError("not compiled within the limit")
        return future.result()

    def is_sound(self, device: torch.device) -> bool:
        if self._pool is None:
            return True
        try:
            return self.submit(synchronize, device).exception() is None
        except BrokenExecutor:
            return False

    def stop(self) -> None:
        """End the process, busy or not. A later ``submit`` starts another."""
        if self._pool is not None:
            if self._last is not None and not self._last.done() and not self._pid.exception():
                os.kill(self._pid.result(), signal.SIGTERM)
            self._pool.shutdown(wait=False)
            self._pool = None


def share_out(rows: Sequence[Row], jobs: int) -> dict[str, Worker]:
    """Each row's worker, with the longest compiles first."""
    loads = {Worker(): 0 for _ in range(jobs)}
    owners = {}
    for row in sorted(rows, key=lambda row: -row.weight):
        owners[row.name] = min(loads, key=loads.__getitem__)
        loads[owners[row.name]] += row.weight
    return owners


def start_profilers(workers: Iterable[Worker], device: torch.device) -> None:
    """That takes seconds, and slows each later launch of the process, so wall times come first."""
    wait([worker.submit(busy, int, device) for worker in workers if worker.is_sound(device)])


def measure_ops(
    family: ModuleType, names: Sequence[str], device: torch.device, jobs: int
) -> Iterator[Record]:
    """Processes run the family's ``warm`` side by side, and then its ``measure`` in turn."""
    workers = [Worker() for _ in range(min(jobs, -(-len(names) // 4)))]
    count = len(workers)
    try:
        wait([w.submit(family.warm, names[k::count], device) for k, w in enumerate(workers)])
        for index, name in enumerate(names):
            worker, lost = workers[index % count], {}
            record = {"name": name, "sizes": dict.fromkeys(family.SIZES, lost)}
            if not worker.is_sound(device):
                worker.stop()
            with recording_failure(lost):
                record = worker.submit(family.measure, name, device).result()
            yield record
    finally:
        for worker in workers:
            worker.stop()
