"""The first filtering at a new FFT length: with an empty cache, and again in another process."""

import os
import tempfile
from concurrent.futures import wait
from functools import partial

import torch

from benchmarks import timing
from benchmarks.fft_rows import filtering
from benchmarks.measure import Record, recording_failure, relative_error
from benchmarks.workers import Worker
from benchmarks.workload import Data
from complex_tensor.testing.values import exact, in_form

LENGTHS = (768, 5040, 16384)


def _first_call(length: int, cache: str, device: torch.device) -> Record:
    os.environ["COMPLEX_TENSOR_CACHE_DIR"] = cache
    work = filtering(Data(device, torch.float32, True), length)
    ours = [in_form(x, "interleaved", torch.float32) for x in work.inputs]
    before = len(os.listdir(cache))
    seconds, result = timing.once(partial(work.ours, *ours), device)
    native_seconds, native = timing.once(partial(work.native, *work.inputs), device)
    expected = [work.native(*map(exact, work.inputs))]
    return {
        "first_call_s": seconds,
        "native_s": native_seconds,
        "kernels": len(os.listdir(cache)) - before,
        "error": relative_error([result], expected),
        "explained": {"error": relative_error([native], expected)},
    }


def run(device: torch.device) -> list[Record]:
    workers = {"empty cache": Worker(), "next process": Worker()}
    records = [{"name": str(length), "sizes": {}} for length in LENGTHS]
    try:
        wait([worker.submit(timing.synchronize, device) for worker in workers.values()])
        with tempfile.TemporaryDirectory() as cache:
            for length, record in zip(LENGTHS, records, strict=True):
                for state, worker in workers.items():
                    with recording_failure(entry := record["sizes"].setdefault(state, {})):
                        entry |= worker.submit(_first_call, length, cache, device).result()
    finally:
        for worker in workers.values():
            worker.stop()
    return records
