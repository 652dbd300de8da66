"""Run one program in each way. A process keeps what ``warm`` built, for the calls that time it."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

import complex_tensor
from benchmarks import timing
from benchmarks.measure import Record, recording_failure, relative_error
from benchmarks.programs import models
from benchmarks.programs.catalog import PROGRAMS, Built
from complex_tensor import ComplexTensor, ComplexTensorMode
from complex_tensor.testing.values import exact, in_form, is_inexact

Step = Callable[[], list[Tensor]]

_PREPARE: dict[str, Callable[[nn.Module], Any]] = {
    "native": lambda module: module,
    "native-compiled": partial(torch.compile, dynamic=False),
    "converted": complex_tensor.convert,
    "mode": lambda module: module,
    "compiled": partial(complex_tensor.compile, dynamic=False),
    "graphs": partial(complex_tensor.compile, dynamic=False, mode="reduce-overhead"),
    # Autocast leaves native complex tensors alone.
    "autocast": lambda module: _PREPARE["compiled"](complex_tensor.convert(module)),
    "layers": lambda module: module,
}
WAYS = (*_PREPARE, "jax")
_PRODUCTS = {"mm", "bmm", "addmm", "convolution", "convolution_backward"}
_steps: dict[tuple[str, str], Step] = {}


class _ProductsInBfloat16(TorchDispatchMode):
    """Rounds the operands and results of products, to find the error that bfloat16 explains."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def rounded(x: Any) -> Any:
            if not is_inexact(x) or op.overloadpacket.__name__ not in _PRODUCTS:
                return x
            if x.is_complex():
                return torch.complex(rounded(x.real), rounded(x.imag))
            return x.bfloat16().to(x.dtype)

        return tree_map(rounded, op(*tree_map(rounded, args), **(kwargs or {})))


def _build(name: str, rewritten: bool, device: torch.device) -> Built:
    torch.manual_seed(0)
    program = PROGRAMS[name]
    with device:
        module, inputs, trains = program.build(device.type == "cpu")
        if rewritten:
            module = program.rewrite(module)
            inputs = [in_form(x, "interleaved", program.dtype) for x in inputs]
    return module, inputs, trains


def _step(way: str, module: nn.Module, inputs: Sequence[Tensor], trains: bool) -> Step:
    """A call that returns the result, and then the gradient of each parameter."""
    function = _PREPARE[way](module)
    weights = list(module.parameters())
    if way in ("converted", "autocast"):
        inputs = [ComplexTensor.from_interleaved(x) if x.is_complex() else x for x in inputs]
    autocast = nullcontext
    if way == "autocast":
        autocast = partial(torch.autocast, inputs[0].device.type, torch.bfloat16)

    def step() -> list[Tensor]:
        if way == "graphs":
            torch.compiler.cudagraph_mark_step_begin()
        with ComplexTensorMode() if way == "mode" else nullcontext():
            with autocast():
                out = function(*inputs)
            gradients = torch.autograd.grad(models.loss(out), weights) if trains else ()
        return [out.detach(), *gradients]

    return step


def _step_of(program: str, way: str, device: torch.device) -> Any:
    if (program, way) not in _steps:
        built = _build(program, way == "layers", device)
        if way == "jax":
            from benchmarks.programs import in_jax

            _steps[program, way] = in_jax.Step(program, *built)
        else:
            _steps[program, way] = _step(way, *built)
    return _steps[program, way]


def _on_native(built: Built, cast: Callable[[Tensor], Tensor]) -> list[Tensor]:
    """One step on native copies of every tensor."""
    module, inputs, trains = built
    copies = {id(x): nn.Parameter(cast(x.detach())) for x in module.parameters()}
    copies |= {id(x): cast(x) for x in module.buffers()}
    return _step("native", copy.deepcopy(module, copies), list(map(cast, inputs)), trains)()


def _in_double(built: Built) -> list[Tensor]:
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        # Programs name complex64 in these two ways.
        with (
            mock.patch.object(models, "C64", torch.complex128),
            mock.patch.object(torch, "cfloat", torch.complex128),
        ):
            return _on_native(built, exact)
    finally:
        torch.set_default_dtype(default)


def _single(x: Tensor) -> Tensor:
    if not is_inexact(x):
        return x
    return exact(x).to(torch.complex64 if x.is_complex() else torch.float32)


def _reference(
    program: str, rewritten: bool, dtype: torch.dtype, device: torch.device
) -> tuple[list[Tensor], Record]:
    """The exact results, and the errors that this precision explains."""
    built = _build(program, rewritten, device)
    expected = _in_double(built)
    rounding = _ProductsInBfloat16 if dtype == torch.bfloat16 else nullcontext
    with models.documented_irfft(), rounding():
        found = _on_native(built, _single)
    precision = str(dtype).removeprefix("torch.")
    return expected, {"precision": precision, "explained": _errors(found, expected)}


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
        record["first_call_s"] = timing.once(_step_of(program, way, device), device)[0]
    return record


def measure(program: str, ways: Sequence[str], device: torch.device) -> dict[str, Record]:
    """Wall time, peak memory and errors, each beside the error that native's precision explains."""
    records: dict[str, Record] = {way: {} for way in ways}
    reference = cache(_reference)
    for way, record in records.items():
        with _alone(record, device):
            dtypes = {"autocast": torch.bfloat16, "layers": PROGRAMS[program].dtype}
            dtype = dtypes.get(way, torch.float32)
            expected, explanation = reference(program, way == "layers", dtype, device)
            timing.release_memory(device)
            record |= explanation
            step = _step_of(program, way, device)
            if way == "jax":
                record |= {"ms": step.milliseconds(), **_errors(step.results(), expected)}
                continue
            # A graph allocates only in the second call, which records it.
            recording_peak = timing.peak_megabytes(step, device)
            record |= timing.timed(step, device)
            peak = recording_peak if way == "graphs" else timing.peak_megabytes(step, device)
            record |= {"peak_mb": peak, **_errors(step(), expected)}
    expected = reference = None
    timing.release_memory(device)
    return records


def profile(program: str, way: str, device: torch.device) -> Record:
    record: Record = {}
    with _alone(record, device):
        record |= timing.busy(_step_of(program, way, device), device)
    return record
