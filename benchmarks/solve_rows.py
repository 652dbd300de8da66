"""The rows for small solves and for scans, with their targets."""

from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor, linalg

from benchmarks.workload import Data, Row, Workload
from complex_tensor import linear_recurrence


def _matrices(data: Data, n: int) -> Tensor:
    """Well conditioned, so that a forward error says something."""
    count = data.size(100_000, 500) if n <= 16 else data.size(20_000, 20)
    return data(count, n, n) + 2 * n * torch.eye(n, device=data.device)


def solve(data: Data, n: int) -> Workload:
    a = _matrices(data, n)
    return Workload((a, data(len(a), n, 1)), lambda a, b: linalg.solve_ex(a, b).result)


def inverse(data: Data, n: int) -> Workload:
    return Workload((_matrices(data, n),), lambda a: linalg.inv_ex(a).inverse)


def _by_doubling(gate: Tensor, h: Tensor) -> Tensor:
    shift = 1
    while shift < h.shape[1]:
        h = torch.cat((h[:, :shift], h[:, shift:] + gate * h[:, :-shift]), 1)
        gate, shift = gate * gate, 2 * shift
    return h


def recurrence(data: Data) -> Workload:
    length, width = data.size(4096, 256), data.size(512, 32)
    inputs = (data(width) / 8, data(8, length, width))
    return Workload(inputs, lambda a, b: linear_recurrence(a, b, 1), _by_doubling)


def _by_doubling_each_gate(gates: Tensor, h: Tensor) -> Tensor:
    shift = 1
    while shift < h.shape[-1]:
        later = gates[..., shift:]
        h = torch.cat((h[..., :shift], h[..., shift:] + later * h[..., :-shift]), -1)
        gates, shift = torch.cat((gates[..., :shift], later * gates[..., :-shift]), -1), 2 * shift
    return h


def varying_recurrence(data: Data) -> Workload:
    """Time is the last dim, as accelerated-scan needs it."""
    shape, scan = (8, data.size(512, 32), data.size(4096, 256)), None
    if data.device.type == "cuda" and find_spec("accelerated_scan"):
        from accelerated_scan.complex import scan
    inputs = (0.98 * data(*shape).sgn(), data(*shape))
    ours = partial(linear_recurrence, dim=-1)
    return Workload(inputs, ours, _by_doubling_each_gate, library=scan)


def cumulative_sum(data: Data) -> Workload:
    return Workload((data(data.size(2**24, 2**16)),), lambda z: z.cumsum(0))


_row = partial(Row, group="main", baselines=("native",), profiled=True)

SOLVE_ROWS = [
    *(
        _row(f"solve.{n}", build=partial(solve, n=n), targets={"native": target, "error": 2})
        for n, target in ((4, 9), (8, 6), (16, 4))
    ),
    *(
        _row(f"inv.{n}", build=partial(inverse, n=n), targets={"native": 4, "error": 2})
        for n in (4, 8, 16)
    ),
    *(
        _row(f"{name}.{n}", build=partial(build, n=n), targets={"native": 2, "error": 2})
        for name, build in (("solve", solve), ("inv", inverse))
        for n in (32, 64)
    ),
    _row("linear_recurrence", build=recurrence, targets={"limit": 0.8, "error": 2}),
    _row("linear_recurrence.varying", build=varying_recurrence, targets={"limit": 0.8, "error": 2}),
    _row("cumsum.one_row", build=cumulative_sum, targets={"limit": 0.8}),
]
