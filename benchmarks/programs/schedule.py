"""Compile the programs side by side, and then time them one at a time."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import torch

from benchmarks.measure import Record, recording_failure
from benchmarks.programs import ways as running
from benchmarks.programs.catalog import PROGRAMS
from benchmarks.workers import Worker, start_profilers

# The ways that share a process, the longest to compile first. A crash costs only that process.
_TOGETHER = (
    ("compiled", "graphs"),
    ("autocast",),
    ("native-compiled",),
    ("native", "converted", "mode", "layers"),
    ("jax",),
)
_SLOW_TO_COMPILE = ("mri", "quantum", "unet", "lru")


@dataclass
class _Job:
    program: str
    records: dict[str, Record]
    worker: Worker = field(default_factory=Worker)

    def live_ways(self) -> list[str]:
        return [way for way, record in self.records.items() if "failure" not in record]

    def warm(self, device: torch.device, deadline: float | None) -> None:
        for way, record in self.records.items():
            left = deadline and max(deadline - time.monotonic(), 0)
            with recording_failure(record):
                record |= self.worker.within(left, running.warm, self.program, way, device)
            if "out of memory" in record.get("failure", ""):
                # It gets another try when it has the card to itself.
                record.clear()
            if "failure" in record and not self.worker.is_sound(device):
                self.worker.stop()
        if not self.live_ways():
            self.worker.stop()

    def measure(self, device: torch.device) -> None:
        ways, lost = self.live_ways(), {}
        found: dict[str, Record] = {}
        if ways:
            with recording_failure(lost):
                found = self.worker.submit(running.measure, self.program, ways, device).result()
        for way in ways:
            self.records[way] |= found.get(way, lost)
        if not self.is_profiled():
            self.worker.stop()

    def is_profiled(self) -> bool:
        return bool(self.live_ways()) and "jax" not in self.records

    def profile(self, device: torch.device) -> None:
        for way in self.live_ways() if self.is_profiled() else ():
            with recording_failure(record := self.records[way]):
                record |= self.worker.submit(running.profile, self.program, way, device).result()


def run(
    programs: Sequence[str],
    ways: Sequence[str],
    device: torch.device,
    jobs: int,
    compile_limit: float | None,
    say: Callable[[str], None],
) -> Iterator[Record]:
    """Each program's record when it has its wall times, and the same again when it is complete."""
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    # Processes wait with their memory until they are timed, so there are at most two for each job.
    for records in _batches(programs, ways, 2 * jobs):
        queue = [
            _Job(name, kept)
            for group in _TOGETHER
            for name in sorted(records, key=lambda name: name not in _SLOW_TO_COMPILE)
            if (kept := {way: x for way, x in records[name]["ways"].items() if way in group})
        ]
        try:
            _warm(queue, device, jobs, compile_limit, say)
            yield from _in_turn(_Job.measure, queue, records, device)
            if device.type == "cuda":
                start_profilers((job.worker for job in queue if job.is_profiled()), device)
                yield from _in_turn(_Job.profile, queue, records, device)
        finally:
            for job in queue:
                job.worker.stop()


def _batches(programs: Sequence[str], ways: Sequence[str], most: int) -> list[dict[str, Record]]:
    """Empty records, in batches that take at most ``most`` processes, or that have one program."""
    batches: list[dict[str, Record]] = []
    room = 0
    for name in programs:
        kept = [way for way in running.WAYS if way in ways and way in PROGRAMS[name].ways]
        if processes := sum(not set(group).isdisjoint(kept) for group in _TOGETHER):
            if processes > room:
                batches.append({})
                room = most
            room -= processes
            batches[-1][name] = {"name": name, "ways": {way: {} for way in kept}}
    return batches


def _warm(
    queue: Sequence[_Job],
    device: torch.device,
    jobs: int,
    limit: float | None,
    say: Callable[[str], None],
) -> None:
    deadline = limit and time.monotonic() + limit

    def warm(job: _Job) -> None:
        job.warm(device, deadline)
        say(f"compiled {job.program}: {', '.join(job.live_ways()) or 'no way works'}")

    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(warm, queue))


def _in_turn(
    action: Callable[[_Job, torch.device], None],
    queue: Sequence[_Job],
    records: dict[str, Record],
    device: torch.device,
) -> Iterator[Record]:
    for name, record in records.items():
        for job in queue:
            if job.program == name:
                action(job, device)
        yield record
