"""Clocks, peak memory, and the device's own limits."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch import profiler

BATCHES = 7
BATCH_MS = 4.0


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _batch(call: Callable[[], object], count: int, device: torch.device) -> tuple[float, float]:
    """Milliseconds for each of ``count`` calls in a row: in all, and on the host alone."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(2 * (device.type == "cuda"))]
    if events:
        synchronize(device)
        # The card is then busy when the clock starts, as it is in a model.
        call()
        events[0].record()
    # For one thread, CPU time is the same clock without the machine's other work.
    clock = time.perf_counter if events or torch.get_num_threads() > 1 else time.process_time
    start = clock()
    for _ in range(count):
        call()
    host = max((clock() - start) * 1e3, 1e-6)
    if not events:
        return host / count, host / count
    events[1].record()
    events[1].synchronize()
    return events[0].elapsed_time(events[1]) / count, host / count


def timed(call: Callable[[], object], device: torch.device) -> dict[str, float]:
    """Medians over a few short batches. A call that the host cannot keep up with pays for that."""
    _batch(call, 1, device)
    estimate, _ = _batch(call, 2, device)
    count = max(1 if estimate > BATCH_MS else 3, min(200, int(BATCH_MS / estimate)))
    batches = [_batch(call, count, device) for _ in range(BATCHES)]
    total, host = map(statistics.median, zip(*batches, strict=True))
    return {"ms": total, "host_ms": host}


def once(call: Callable[[], Any], device: torch.device) -> tuple[float, Any]:
    """The seconds that one call takes, and its result."""
    synchronize(device)
    start = time.perf_counter()
    result = call()
    synchronize(device)
    return time.perf_counter() - start, result


@cache
def _capturing_stream() -> torch.cuda.Stream:
    """Always the same, since cuBLAS keeps a workspace for each."""
    return torch.cuda.Stream()


def replayed(call: Callable[[], object], device: torch.device, calls: int = 5) -> float:
    """Milliseconds for each call in a CUDA graph of several, so without the host's time."""
    if device.type != "cuda":
        return timed(call, device)["ms"]
    graph = torch.cuda.CUDAGraph()
    synchronize(device)
    with torch.cuda.stream(_capturing_stream()):
        call()
        graph.capture_begin()
        try:
            for _ in range(calls):
                call()
        finally:
            graph.capture_end()
    return statistics.median(_batch(graph.replay, 2, device)[0] for _ in range(3)) / calls


def peak_megabytes(call: Callable[[], object], device: torch.device) -> float | None:
    """What one call allocates at its peak, its result included. Only CUDA keeps that count."""
    if device.type != "cuda":
        return None
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    call()
    return (torch.cuda.max_memory_allocated(device) - before) / 1e6


def busy(call: Callable[[], object], device: torch.device, calls: int = 1) -> dict[str, float]:
    """How long a card works on one call, its waits left out, and on how many kernels."""
    synchronize(device)
    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA], acc_events=True) as trace:
        for _ in range(calls):
            call()
        synchronize(device)
    events = [x for x in trace.events() if x.device_type == torch.autograd.DeviceType.CUDA]
    spans = [x.time_range for x in events if not x.is_user_annotation]
    # Kernels of different streams may overlap.
    total = reached = 0.0
    for span in sorted(spans, key=lambda span: span.start):
        total += max(0, span.end - max(span.start, reached))
        reached = max(reached, span.end)
    return {"busy_ms": total / 1e3 / calls, "kernels": len(spans) // calls}


def release_memory(device: torch.device) -> None:
    if device.type == "cuda":
        # After a faulty kernel this raises too, and that fault is already on record.
        with suppress(RuntimeError):
            torch.cuda.empty_cache()


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    backends = (torch.backends.cuda.matmul, torch.backends.cudnn)
    before = [backend.allow_tf32 for backend in backends]
    for backend in backends:
        backend.allow_tf32 = allowed
    try:
        yield
    finally:
        for backend, value in zip(backends, before, strict=True):
            backend.allow_tf32 = value


def limits(device: torch.device) -> dict[str, float]:
    """Bytes a second that a large copy moves, and operations a second in real matrix products."""
    on_gpu = device.type == "cuda"
    source = torch.randn(2**28 if on_gpu else 2**23, device=device)
    target = torch.empty_like(source)
    found = {"copy": 2e3 * source.nbytes / timed(lambda: target.copy_(source), device)["ms"]}
    n = 8192 if on_gpu else 512
    for name, dtype in (
        ("bfloat16", torch.bfloat16),
        ("tf32", torch.float32),
        ("float32", torch.float32),
    ):
        a = torch.randn(n, n, device=device, dtype=dtype)
        with tf32(name == "tf32"):
            found[name] = 2e3 * n**3 / timed(lambda a=a: a @ a.T, device)["ms"]
    return found
