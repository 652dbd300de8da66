"""Run one row: ours in each layout, and its baselines, on the same values."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch._dynamo
from torch import Tensor
from torch._subclasses.complex_tensor import ComplexTensor as PeerTensor

import complex_tensor
from benchmarks import timing
from benchmarks.rows import ROWS
from benchmarks.workload import Data, Function, Row, Workload
from complex_tensor._core.tensor import part_dtype_of
from complex_tensor._kernels.paths import record_paths
from complex_tensor.testing.values import exact, in_form, is_inexact, outputs_of

Record = dict[str, Any]
# Kept from `warm` to `measure`: one for each row and contender.
_compiled: dict[tuple[str, str], Function] = {}


def warm(name: str, device: torch.device, compiled_baseline: bool) -> None:
    """Compile what the row needs. ``measure`` meets any failure again, and reports it."""
    row = ROWS[name]
    with _settings(row, device), recording_failure({}):
        work = _build(row, device)
        for contender in _contenders(row, work, compiled_baseline):
            with recording_failure({}):
                _prepare(row, work, contender)[0]()


def measure(name: str, device: torch.device, compiled_baseline: bool) -> Record:
    row = ROWS[name]
    record = describe(row, device)
    with _settings(row, device), recording_failure(record):
        work = _build(row, device)
        record["shapes"] = [list(x.shape) for x in work.inputs if isinstance(x, Tensor)]
        record["flops"] = work.flops
        expected = _prepare(row, work, "exact")[0]()
        for contender in _contenders(row, work, compiled_baseline):
            entry = record["contenders"][contender] = {}
            with recording_failure(entry):
                is_graph = row.mode is not None and contender in row.layouts
                if is_graph and (name, contender) not in _compiled:
                    _prepare(row, work, contender)[0]()
                call, inputs = _prepare(row, work, contender)
                if is_graph:
                    # A graph allocates only in the second call, which records it.
                    entry["peak_mb"] = timing.peak_megabytes(call, device)
                with record_paths() as paths:
                    outputs = call()
                entry["error"] = relative_error(outputs, expected)
                if contender in row.layouts:
                    entry["paths"] = sorted(paths)
                    record["bytes"] = _bytes_moved(work, inputs, outputs)
                del outputs
                if not is_graph:
                    entry["peak_mb"] = timing.peak_megabytes(call, device)
                entry |= timing.timed(call, device)
    return record


def profile(name: str, contenders: Sequence[str], device: torch.device) -> dict[str, Record]:
    """Each contender's GPU time."""
    row, found = ROWS[name], {}
    with _settings(row, device):
        work = _build(row, device)
        for contender in contenders:
            call = _prepare(row, work, contender)[0]
            call()
            found[contender] = timing.busy(call, device, calls=3)
    return found


def describe(row: Row, device: torch.device) -> Record:
    uses_tf32 = row.tf32 and row.dtype == torch.float32 and device.type == "cuda"
    return {
        "name": row.name,
        "group": row.group,
        "precision": "tf32" if uses_tf32 else str(row.dtype).removeprefix("torch."),
        "layouts": row.layouts,
        "targets": row.targets if device.type == "cuda" else row.cpu_targets,
        "target_layouts": row.target_layouts,
        "contenders": {},
    }


@contextmanager
def recording_failure(record: Record) -> Iterator[None]:
    """One failure must not cost the other measurements."""
    try:
        yield
    except Exception as error:
        record["failure"] = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def relative_error(outputs: Sequence[Tensor], expected: Sequence[Tensor]) -> float | None:
    """The largest of each output's ‖actual − expected‖ / ‖expected‖; None if it is not finite."""
    errors = []
    for actual, reference in zip(outputs, expected, strict=True):
        actual = actual.as_interleaved() if isinstance(actual, PeerTensor) else actual
        if actual.shape != reference.shape:
            raise ValueError(f"the result is {tuple(actual.shape)}, not {tuple(reference.shape)}")
        errors.append((exact(actual) - reference).norm().item() / (reference.norm().item() or 1))
    return max(errors) if all(map(math.isfinite, errors)) else None


@contextmanager
def _settings(row: Row, device: torch.device) -> Iterator[None]:
    # Rows share code objects, and past its limit Dynamo would silently run them eagerly.
    limit = torch._dynamo.config.patch(recompile_limit=256)
    with (
        limit,
        timing.tf32(row.tf32),
        torch.set_grad_enabled(row.backward),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", module=r"torch\._inductor")
        yield
    timing.release_memory(device)


def _build(row: Row, device: torch.device) -> Workload:
    torch.manual_seed(0)
    return row.build(Data(device, row.dtype, row.is_complex))


def _contenders(row: Row, work: Workload, compiled_baseline: bool) -> list[str]:
    peer = row.is_complex and (compiled_baseline or not row.compiled)
    wanted = {"native": True, "compiled": compiled_baseline, "peer": peer}
    library = ["library"] if work.library else []
    return [*row.layouts, *(name for name in row.baselines if wanted[name]), *library]


def _convert(x: Any, contender: str, dtype: torch.dtype) -> Any:
    if not is_inexact(x):
        return x
    if contender == "exact":
        return exact(x)
    if x.is_complex() and contender in ("planar", "interleaved"):
        return in_form(x, contender, dtype)
    if x.is_complex() and contender == "peer":
        return PeerTensor(x.real.clone(), x.imag.clone())
    return x.clone()


def _function(row: Row, work: Workload, contender: str) -> Function:
    native = work.native or work.ours
    if contender == "exact":
        return work.exact or native
    if contender == "library":
        return work.library
    is_ours = contender in row.layouts
    function = work.ours if is_ours else native
    if contender == "native" or not (row.compiled or contender == "compiled"):
        return function
    if (row.name, contender) not in _compiled:
        compiler = complex_tensor.compile if contender == "lowered" else torch.compile
        _compiled[row.name, contender] = compiler(function, dynamic=False, mode=row.mode)
    return _compiled[row.name, contender]


def _prepare(
    row: Row, work: Workload, contender: str
) -> tuple[Callable[[], Sequence[Tensor]], list[Any]]:
    """A call with no arguments, on the contender's own copy of the inputs, and that copy."""
    function = _function(row, work, contender)
    inputs = [
        _convert(x, contender, torch.float32 if position in work.wide else row.dtype)
        for position, x in enumerate(work.inputs)
    ]
    if not row.backward:
        return lambda: outputs_of(function(*inputs)), inputs
    *leaves, seed = inputs
    weights = list(function.parameters()) if isinstance(function, torch.nn.Module) else []
    trained = [x.requires_grad_() for x in leaves if is_inexact(x)] + weights
    if not row.forward:
        result = function(*leaves)
        return lambda: torch.autograd.grad(result, trained, seed, retain_graph=True), inputs

    def step() -> Sequence[Tensor]:
        if row.mode is not None:
            torch.compiler.cudagraph_mark_step_begin()
        output = function(*leaves)
        return output.detach(), torch.autograd.grad(output, trained, seed)[0]

    return step, inputs


def _bytes_moved(work: Workload, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> float:
    def total(values: Sequence[Any]) -> int:
        tensors = [x for x in values if isinstance(x, Tensor)]
        return sum(x.numel() * part_dtype_of(x).itemsize * (1 + x.is_complex()) for x in tensors)

    return work.traffic * total(outputs) if work.traffic else total(inputs) + total(outputs)
