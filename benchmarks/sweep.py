"""How time, memory and compiling grow with size. It needs a process that has compiled nothing."""

import os
import tempfile
from functools import partial

import torch
from torch import Tensor

from benchmarks import timing
from benchmarks.measure import Record, recording_failure, relative_error
from benchmarks.workload import Data
from complex_tensor import ComplexTensor, diffusion
from complex_tensor._kernels.runtime import runs_triton
from complex_tensor.testing import oracles
from complex_tensor.testing.values import exact

# Tokens and width: from 1,000 elements to ten times the 14 million of the other rows.
SHAPES = [(10, 100), (20, 512), (32, 3072), (320, 3072), (4608, 3072), (46080, 3072)]
NEW_TOKEN_COUNTS = range(101, 1101, 20)
_shared = partial(ComplexTensor.from_interleaved, copy=False)
OPS = {
    "mul": (lambda x, a, b: x * x, lambda x, a, b: x * x),
    "modulate": (diffusion.modulate, oracles.modulate),
    "layer_norm": (
        lambda x, a, b: diffusion.layer_norm(x, x.shape[-1:], a[0], b[0]),
        oracles.layer_norm,
    ),
}


def sweep(device: torch.device) -> list[Record]:
    builds: list[None] = []
    records = []
    with tempfile.TemporaryDirectory() as cache, torch.no_grad():
        os.environ["TRITON_CACHE_DIR"] = cache
        if runs_triton(device):
            from triton import knobs

            knobs.compilation.listener = lambda **_: builds.append(None)
        data = Data(device, torch.float32, True)
        for op, (ours, _) in OPS.items():
            record: Record = {"op": op, "sizes": []}
            records.append(record)
            with recording_failure(record):
                for shape in SHAPES[: data.size(6, 4)]:
                    record["sizes"].append(_measure(op, _inputs(data, *shape), builds))
                if runs_triton(device):
                    before = len(builds)
                    for tokens in NEW_TOKEN_COUNTS:
                        ours(*map(_shared, _inputs(data, tokens, 3072)))
                    record["new_shapes"] = len(NEW_TOKEN_COUNTS)
                    record["new_kernels"] = len(builds) - before
    return records


def _inputs(data: Data, tokens: int, width: int) -> list[Tensor]:
    return [data(1, tokens, width), data(1, width), data(1, width)]


def _measure(op: str, inputs: list[Tensor], builds: list[None]) -> Record:
    (ours, native), device = OPS[op], inputs[0].device
    call = partial(ours, *map(_shared, inputs))
    before = len(builds)
    seconds, result = timing.once(call, device)
    return {
        "first_call_ms": seconds * 1e3,
        "kernels": len(builds) - before if runs_triton(device) else None,
        "elements": inputs[0].numel(),
        "error": relative_error([result], [native(*map(exact, inputs))]),
        "peak_mb": timing.peak_megabytes(call, device),
        "ms": timing.timed(call, device)["ms"],
        "native_ms": timing.timed(partial(native, *inputs), device)["ms"],
        "graph_ms": timing.replayed(call, device, 10) if device.type == "cuda" else None,
    }
