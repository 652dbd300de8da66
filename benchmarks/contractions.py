"""A grid of batched products with sides from 1 to 128, beside native in GPU time."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from benchmarks import timing
from benchmarks.measure import Record, recording_failure, relative_error
from complex_tensor import ComplexTensor

SHAPES = [f"{m}x{k}x{n}" for m, k, n in itertools.product((1, 4, 16, 50, 128), repeat=3)]
# Each form's product, and whether its left and right operands are stored transposed.
FORMS: dict[str, tuple[Callable[[Tensor, Tensor], Tensor], bool, bool]] = {
    "plain": (torch.matmul, False, False),
    "transposed": (lambda a, b: a.mT @ b, True, False),
    "adjoint": (lambda a, b: a @ b.mH, False, True),
    "conjugated": (lambda a, b: a.conj() @ b, False, False),
}
SIZES = tuple(FORMS)


def _operands(shape: str, form: str, device: torch.device) -> tuple[list[Tensor], list[Tensor]]:
    """Native's, and ours. On a GPU their product moves 100 MB."""
    m, k, n = map(int, shape.split("x"))
    batch = math.ceil((1e8 if device.type == "cuda" else 1e6) / 8 / (m * k + k * n + m * n))
    sides = [x[::-1] if t else x for x, t in zip([(m, k), (k, n)], FORMS[form][1:], strict=True)]
    native = [torch.randn(batch, *x, dtype=torch.complex64, device=device) for x in sides]
    return native, [ComplexTensor.from_interleaved(x) for x in native]


def warm(shapes: Sequence[str], device: torch.device) -> None:
    """Compile the kernels. ``measure`` meets any failure again, and reports it."""
    for shape, form in itertools.product(shapes, FORMS):
        with recording_failure({}):
            FORMS[form][0](*_operands(shape, form, device)[1])
    timing.release_memory(device)


def measure(shape: str, device: torch.device) -> Record:
    record: Record = {"name": shape, "sizes": {}}
    torch.manual_seed(0)
    for form, (product, *_) in FORMS.items():
        with recording_failure(entry := record["sizes"].setdefault(form, {})):
            native, ours = _operands(shape, form, device)
            expected = [product(*(x[:64].cdouble() for x in native))]
            entry["explained"] = {"error": relative_error([product(*native)[:64]], expected)}
            entry["error"] = relative_error([product(*ours)[:64]], expected)
            entry["native_ms"] = timing.replayed(partial(product, *native), device)
            entry["ms"] = timing.replayed(partial(product, *ours), device)
    timing.release_memory(device)
    return record
