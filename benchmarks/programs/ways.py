"""Run one program in each way. A process keeps what ``warm`` built, for the calls that time it."""

import copy
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

import complex_tensor
from benchmarks import timing
from benchmarks.measure import Record, recording_failure, relative_error
from benchmarks.programs import models
from complex_tensor import ComplexTensor, ComplexTensorMode
from complex_tensor.testing.values import exact

Step = Callable[[], list[Tensor]]

_PREPARE: dict[str, Callable[[nn.Module], Any]] = {
    "native": lambda module: module,
    "native-compiled": partial(torch.compile, dynamic=False),
    "converted": complex_tensor.convert,
    "mode": lambda module: module,
    "compiled": partial(complex_tensor.compile, dynamic=False),
    "graphs": partial(complex_tensor.compile, dynamic=False, mode="reduce-overhead"),
}
WAYS = tuple(_PREPARE)
_steps: dict[tuple[str, str], Step] = {}


def _build(program: str, device: torch.device) -> tuple[nn.Module, Sequence[Tensor], bool]:
    torch.manual_seed(0)
    with device:
        return models.WORKLOADS[program](small=device.type == "cpu")


def _step(way: str, module: nn.Module, inputs: Sequence[Tensor], trains: bool) -> Step:
    """A call that returns the result, and then the gradient of each parameter."""
    function = _PREPARE[way](module)
    weights = list(module.parameters())
    if way == "converted":
        inputs = [ComplexTensor.from_interleaved(x) if x.is_complex() else x for x in inputs]

    def step() -> list[Tensor]:
        if way == "graphs":
            torch.compiler.cudagraph_mark_step_begin()
        with ComplexTensorMode() if way == "mode" else nullcontext():
            out = function(*inputs)
            gradients = torch.autograd.grad(models.loss(out), weights) if trains else ()
        return [out.detach(), *gradients]

    return step


def _step_of(program: str, way: str, device: torch.device) -> Step:
    if (program, way) not in _steps:
        _steps[program, way] = _step(way, *_build(program, device))
    return _steps[program, way]


def _in_double(module: nn.Module, inputs: Sequence[Tensor], trains: bool) -> list[Tensor]:
    module = copy.deepcopy(module)
    for tensor in (*module.parameters(), *module.buffers()):
        tensor.data = exact(tensor)
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with mock.patch.object(models, "C64", torch.complex128):
            return _step("native", module, list(map(exact, inputs)), trains)()
    finally:
        torch.set_default_dtype(default)


def _errors(found: Sequence[Tensor], expected: Sequence[Tensor]) -> Record:
    errors = {"error": relative_error(found[:1], expected[:1])}
    if len(expected) > 1:
        errors["gradient_error"] = relative_error(found[1:], expected[1:])
    return errors


@contextmanager
def _alone(record: Record, device: torch.device) -> Iterator[None]:
    """Notes a failure, and leaves the card's memory to the next process."""
    with recording_failure(record), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"torch\._inductor")
        yield
    timing.release_memory(device)


def warm(program: str, way: str, device: torch.device) -> Record:
    record: Record = {}
    with _alone(record, device):
        step = _step_of(program, way, device)
        timing.synchronize(device)
        start = time.perf_counter()
        step()
        timing.synchronize(device)
        record["first_call_s"] = time.perf_counter() - start
    return record


def measure(program: str, ways: Sequence[str], device: torch.device) -> dict[str, Record]:
    """Wall time, peak memory and errors, each beside the error that native's precision explains."""
    built = _build(program, device)
    expected = _in_double(*built)
    with models.documented_irfft():
        explained = _errors(_step("native", *built)(), expected)
    records: dict[str, Record] = {way: {"explained": explained} for way in ways}
    for way, record in records.items():
        with _alone(record, device):
            step = _step_of(program, way, device)
            # A graph allocates only in the second call, which records it.
            recording_peak = timing.peak_megabytes(step, device)
            record |= timing.timed(step, device)
            peak = recording_peak if way == "graphs" else timing.peak_megabytes(step, device)
            record |= {"peak_mb": peak, **_errors(step(), expected)}
    del built, expected
    timing.release_memory(device)
    return records


def profile(program: str, way: str, device: torch.device) -> Record:
    record: Record = {}
    with _alone(record, device):
        record |= timing.busy(_step_of(program, way, device), device)
    return record
