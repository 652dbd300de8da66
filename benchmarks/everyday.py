"""Everyday eager ops on interleaved float32 parts, large and tiny, beside native."""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks import timing
from benchmarks.measure import Record, recording_failure, relative_error
from benchmarks.workload import Function
from complex_tensor.testing.values import exact, in_form


def _backward(function: Function) -> Function:
    def run(z: Tensor, w: Tensor, r: Tensor, i: Tensor) -> Tensor | None:
        z = z.detach().requires_grad_()
        out = function(z, w)
        out.backward(out.detach())
        return z.grad

    return run


#: Of two complex tensors, a real one of their shape, and a permutation of the last dim.
OPS: dict[str, Function] = {
    "add": lambda z, w, r, i: z + w,
    "mul": lambda z, w, r, i: z * w,
    "div": lambda z, w, r, i: z / w,
    "mul_real": lambda z, w, r, i: z * r,
    "mul_scalar": lambda z, w, r, i: z * 0.5j,
    "mul_conj": lambda z, w, r, i: z * w.conj(),
    "mul_row": lambda z, w, r, i: z * w[0, 0],
    "add_": lambda z, w, r, i: z.add_(w, alpha=1e-9),
    "abs": lambda z, w, r, i: z.abs(),
    "angle": lambda z, w, r, i: z.angle(),
    "sgn": lambda z, w, r, i: z.sgn(),
    "exp": lambda z, w, r, i: z.exp(),
    "square": lambda z, w, r, i: z**2,
    "pow_0.3": lambda z, w, r, i: z**0.3,
    "sigmoid": lambda z, w, r, i: z.sigmoid(),
    "where": lambda z, w, r, i: torch.where(r > 0, z, w),
    "real": lambda z, w, r, i: z.real * 2,
    "sum": lambda z, w, r, i: z.sum(),
    "sum_last": lambda z, w, r, i: z.sum(-1),
    "sum_first": lambda z, w, r, i: z.sum(0),
    "mean": lambda z, w, r, i: z.mean((1, 2)),
    "var": lambda z, w, r, i: z.var(-1),
    "norm": lambda z, w, r, i: z.norm(dim=-1),
    "prod": lambda z, w, r, i: z.prod(-1),
    "vdot": lambda z, w, r, i: torch.vdot(z.flatten(), w.flatten()),
    "cumsum": lambda z, w, r, i: z.cumsum(-1),
    "cumprod": lambda z, w, r, i: z.cumprod(1),
    "clone": lambda z, w, r, i: z.clone(),
    "transpose_copy": lambda z, w, r, i: z.mT.contiguous(),
    "slice_copy": lambda z, w, r, i: z[..., ::2].contiguous(),
    "cat": lambda z, w, r, i: torch.cat((z, w), -1),
    "stack": lambda z, w, r, i: torch.stack((z, w), -1),
    "roll": lambda z, w, r, i: z.roll((3, 3), (1, 2)),
    "flip": lambda z, w, r, i: z.flip(-1),
    "pad": lambda z, w, r, i: F.pad(z, (3, 3, 3, 3)),
    "reflect": lambda z, w, r, i: F.pad(z, (3, 3), "reflect"),
    "index": lambda z, w, r, i: z[:, :, i],
    "gather": lambda z, w, r, i: z.gather(-1, i.expand(z.shape)),
    "index_add": lambda z, w, r, i: z.index_add(2, i, w),
    "zeros_like": lambda z, w, r, i: torch.zeros_like(z),
    "randn_like": lambda z, w, r, i: torch.randn_like(z),
    "to_double": lambda z, w, r, i: z.to(torch.complex128),
    "tril": lambda z, w, r, i: z.tril(),
    "fft2": lambda z, w, r, i: torch.fft.fft2(z),
    "fftshift": lambda z, w, r, i: torch.fft.fftshift(z, (1, 2)),
    "bmm": lambda z, w, r, i: z @ w.mH,
    "bmm_4x4": lambda z, w, r, i: z.view(-1, 4, 4) @ w.view(-1, 4, 4),
    "bmm_8x8": lambda z, w, r, i: z.view(-1, 8, 8) @ w.view(-1, 8, 8).mH,
    "mv": lambda z, w, r, i: z.flatten(0, 1) @ w[0, 0],
    "mul_backward": _backward(lambda z, w: z * w),
    "abs_backward": _backward(lambda z, w: z.abs()),
    "exp_backward": _backward(lambda z, w: z.exp()),
    "slice_backward": _backward(lambda z, w: z[..., 1:]),
}
SIZES = ("large", "tiny")


def _shapes(device: torch.device) -> dict[str, tuple[int, int, int]]:
    large = (64, 512, 512) if device.type == "cuda" else (8, 256, 256)
    return {"large": large, "tiny": (2, 8, 8)}


def _arguments(shape: Sequence[int], device: torch.device) -> tuple[list[Tensor], list[Tensor]]:
    """Native's, and ours."""
    torch.manual_seed(0)
    with device:
        z, w = torch.randn(2, *shape, dtype=torch.complex64)
        native = [z, w, torch.randn(shape), torch.randperm(shape[-1])]
    return native, [in_form(x, "interleaved", torch.float32) for x in native]


def warm(names: Sequence[str], device: torch.device) -> None:
    """Compile the kernels. ``measure`` meets any failure again, and reports it."""
    for shape in _shapes(device).values():
        _, ours = _arguments(shape, device)
        for name in names:
            with recording_failure({}):
                OPS[name](*ours)
    del ours
    timing.release_memory(device)


def measure(name: str, device: torch.device) -> Record:
    record: Record = {"name": name, "sizes": {}}
    op = OPS[name]
    for size, shape in _shapes(device).items():
        with recording_failure(entry := record["sizes"].setdefault(size, {})):
            native, ours = _arguments(shape, device)
            entry["native_ms"] = timing.timed(partial(op, *native), device)["ms"]
            entry["ms"] = timing.timed(partial(op, *ours), device)["ms"]
            if name != "randn_like":
                expected = [op(*map(exact, native))]
                entry["explained"] = {"error": relative_error([op(*native)], expected)}
                entry["error"] = relative_error([op(*ours)], expected)
    timing.release_memory(device)
    return record
