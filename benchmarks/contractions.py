"""Batched products with sides from 1 to 128, as multiples of native's speed in GPU time.

python -m benchmarks.contractions [--sides 1 2 4 ...] [--megabytes 100] [--planar]
"""

import argparse
import itertools
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from benchmarks import timing
from benchmarks.measure import relative_error
from complex_tensor import ComplexTensor

SIDES = (1, 4, 16, 50, 128)
# Each form's product, and whether its left and right operands are stored transposed.
FORMS: dict[str, tuple[Callable[[Tensor, Tensor], Tensor], bool, bool]] = {
    "a @ b": (torch.matmul, False, False),
    "a.mT @ b": (lambda a, b: a.mT @ b, True, False),
    "a @ b.mH": (lambda a, b: a @ b.mH, False, True),
    "a.conj() @ b": (lambda a, b: a.conj() @ b, False, False),
}


def gpu_ms(call: Callable[[], object], device: torch.device, calls: int = 5) -> float:
    if device.type != "cuda":
        return timing.timed(call, device)["ms"]
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        call()
        graph.capture_begin()
        for _ in range(calls):
            call()
        graph.capture_end()
    return timing.timed(graph.replay, device)["ms"] / calls


def grid(
    sides: Sequence[int], megabytes: float, planar: bool, device: torch.device
) -> Iterator[tuple[str, float, float]]:
    """For each shape and form: its name, the speed-up, and our error as a multiple of native's."""
    for m, k, n in itertools.product(sides, repeat=3):
        batch = int(megabytes * 1e6 / 8 / (m * k + k * n + m * n)) + 1
        for form, (product, *transposed) in FORMS.items():
            shapes = [
                x[::-1] if t else x for x, t in zip([(m, k), (k, n)], transposed, strict=True)
            ]
            native = [torch.randn(batch, *x, dtype=torch.complex64, device=device) for x in shapes]
            ours = [ComplexTensor.from_interleaved(x) for x in native]
            ours = [x.to_planar() if planar else x for x in ours]
            exact = [product(*(x[:64].cdouble() for x in native))]
            errors = [relative_error([product(*x)[:64]], exact) for x in (ours, native)]
            times = [gpu_ms(partial(product, *x), device) for x in (ours, native)]
            yield f"{m}x{k}x{n} {form}", times[1] / times[0], errors[0] / errors[1]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", type=int, nargs="+", default=SIDES)
    parser.add_argument("--megabytes", type=float, default=100, help="moved by each product")
    parser.add_argument("--planar", action="store_true")
    options = parser.parse_args(arguments)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    ratios = {}
    for name, ratio, error in grid(options.sides, options.megabytes, options.planar, device):
        ratios[name] = ratio
        print(f"{name:28}{ratio:7.2f}x native, with {error:.2f}x its error", flush=True)
    worst = min(ratios, key=ratios.__getitem__)
    mean = statistics.geometric_mean(ratios.values())
    print(f"geometric mean {mean:.2f}x; worst {ratios[worst]:.2f}x, for {worst}")


if __name__ == "__main__":
    main()
