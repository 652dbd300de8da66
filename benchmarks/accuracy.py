"""Print the worst error of each function against mpmath, ours beside native, as a markdown table.

python benchmarks/accuracy.py [--device cuda] [--points 20000] [--jobs 8] [function ...]
"""

import argparse
import math
import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np
import torch
from torch import Tensor

from complex_tensor._formulas import (
    arithmetic,
    division,
    exponential,
    inverse_trigonometric,
    logarithm,
    polar,
    power,
    trigonometric,
)
from complex_tensor._kernels.pointwise import evaluate
from complex_tensor._parts.layout import Split

Number = Any  # an mpmath number
Sampler = Callable[[np.random.Generator, int, np.finfo], list[np.ndarray]]
DTYPES = {"complex64": torch.complex64, "complex128": torch.complex128}


def signed(rng: np.random.Generator, low: float, high: float, count: int) -> np.ndarray:
    """Numbers of either sign whose binary logarithm is uniform between ``low`` and ``high``."""
    return rng.choice([-1.0, 1.0], count) * np.exp2(rng.uniform(low, high, count))


def parts(rng: np.random.Generator, count: int, limits: np.finfo) -> np.ndarray:
    """A mix of the values that trouble one formula or another."""
    least, most = limits.minexp - limits.nmant, limits.maxexp - 1e-6
    sign = rng.choice([-1.0, 1.0], count)
    nudge = signed(rng, -limits.nmant - 3, -1, count)
    overflow = rng.choice([math.log(2), math.log(2) / 2, math.log(2) / math.pi, 1], count) * most
    kinds = [
        (4, signed(rng, least, most, count)),
        (4, rng.normal(0, 1.5, count)),
        (3, signed(rng, -limits.nmant - 6, limits.nmant + 6, count)),
        (1, signed(rng, least, limits.minexp + 3, count)),
        (1, signed(rng, most - 3, most, count)),
        (1, sign * 0.0),
        (1, sign),
        (2, sign * (1 + nudge)),
        (2, rng.integers(-8, 9, count) * math.pi / 2 + nudge),
        (1, sign * overflow + rng.uniform(-2, 2, count)),
    ]
    weights = np.array([weight for weight, _ in kinds])
    kind = rng.choice(len(kinds), count, p=weights / weights.sum())
    return np.choose(kind, [values for _, values in kinds])


def anywhere(rng: np.random.Generator, count: int, limits: np.finfo) -> list[np.ndarray]:
    """Independent parts; then any direction at any size; then circles about 0 and ±1."""
    z = np.empty(count, complex)
    z.real, z.imag = parts(rng, count, limits), parts(rng, count, limits)
    turn = np.exp(2j * math.pi * rng.random(count))
    kind = rng.integers(0, 8, count)
    z = np.where(kind < 2, parts(rng, count, limits) * turn, z)
    circle = rng.integers(-1, 2, count) + (1 + signed(rng, -limits.nmant, 0, count)) * turn
    return [np.where(kind == 2, circle, z)]


def two_anywhere(rng: np.random.Generator, count: int, limits: np.finfo) -> list[np.ndarray]:
    return anywhere(rng, count, limits) + anywhere(rng, count, limits)


def base_and_exponent(rng: np.random.Generator, count: int, limits: np.finfo) -> list[np.ndarray]:
    real = signed(rng, -8, 4, count)
    return [*anywhere(rng, count, limits), real + 1j * signed(rng, -8, 4, count) * (real > 0)]


def sided(function: Callable[[Number], Number], re: int, im: int) -> Callable[..., Number]:
    """``function``, on the side of its cut that the sign of a zero picks; mpmath has no -0.

    A part of the result has the sign of that part of z (1), the opposite (-1), or its own (0).
    """

    def with_sign(part: Number, of: float, rule: int) -> Number:
        return abs(part) * rule * math.copysign(1, of) if rule else part

    def reference(z: complex) -> Number:
        value = mp.mpc(function(mp.mpc(z)))
        return mp.mpc(with_sign(value.real, z.real, re), with_sign(value.imag, z.imag, im))

    return reference


exact_log = sided(mp.log, 0, 1)


def exact_exp(z: Number) -> Number:
    """Past a real part of ±5000 nothing changes in float64, and mpmath becomes slow."""
    return mp.exp(mp.mpc(min(max(z.real, -5000), 5000), z.imag))


def exact_sinh(z: Number) -> Number:
    return (exact_exp(z) - exact_exp(-z)) / 2


def exact_cosh(z: Number) -> Number:
    return (exact_exp(z) + exact_exp(-z)) / 2


def exact_logaddexp(z: complex, w: complex) -> Number:
    high, low = map(mp.mpc, (z, w) if z.real >= w.real else (w, z))
    return high + mp.log(1 + exact_exp(low - high))


def logaddexp_condition(result: Number, *operands: complex) -> Number:
    moved = sum((1 + abs(mp.mpc(z))) * abs(exact_exp(z - result)) for z in operands)
    return 1 + moved / max(abs(result), mp.eps)


class Function(NamedTuple):
    formula: Callable[..., Any]
    exact: Callable[..., Number]
    sampler: Sampler = anywhere
    condition: Callable[..., Number] | None = None
    """What the error is divided by, from the exact result and the operands."""
    overflows_cleanly: bool = True
    """Whether results too large to represent are checked too."""
    native: Callable[..., Tensor] | None = None


def integer_power(n: int) -> Function:
    return Function(
        partial(power.integer_power, n=n),
        lambda z: mp.mpc(z) ** n,
        condition=lambda *_: abs(n),
        overflows_cleanly=False,
        native=lambda z: z**n,
    )


FUNCTIONS = {
    "mul": Function(arithmetic.mul, lambda z, w: mp.mpc(z) * w, two_anywhere, None, False),
    "div": Function(division.div, lambda z, w: mp.mpc(z) / w, two_anywhere),
    "reciprocal": Function(division.reciprocal, lambda z: 1 / mp.mpc(z)),
    "abs": Function(polar.modulus, lambda z: abs(mp.mpc(z))),
    "angle": Function(polar.angle, lambda z: mp.mpf(exact_log(z).imag)),
    "sgn": Function(polar.sgn, lambda z: mp.sign(mp.mpc(z))),
    "sqrt": Function(power.sqrt, sided(mp.sqrt, 0, 1)),
    "rsqrt": Function(power.rsqrt, sided(lambda z: 1 / mp.sqrt(z), 0, -1)),
    "pow": Function(
        power.pow,
        lambda z, w: exact_exp(w * exact_log(z)),
        base_and_exponent,
        lambda _, z, w: 1 + abs(w * exact_log(z)),
    ),
    "z**3": integer_power(3),
    "z**-2": integer_power(-2),
    "exp": Function(exponential.exp, exact_exp),
    "exp2": Function(exponential.exp2, lambda z: exact_exp(z * mp.ln2)),
    "expm1": Function(exponential.expm1, lambda z: exact_exp(z) - 1),
    "sigmoid": Function(exponential.sigmoid, lambda z: 1 / (1 + exact_exp(-z))),
    "logaddexp": Function(
        exponential.logaddexp, exact_logaddexp, two_anywhere, logaddexp_condition
    ),
    "log": Function(logarithm.log, exact_log),
    "log2": Function(logarithm.log2, lambda z: exact_log(z) / mp.ln2),
    "log10": Function(logarithm.log10, lambda z: exact_log(z) / mp.ln10),
    "log1p": Function(logarithm.log1p, sided(lambda z: mp.log(1 + z), 0, 1)),
    "sin": Function(trigonometric.sin, lambda z: exact_sinh(1j * z) / 1j),
    "cos": Function(trigonometric.cos, lambda z: exact_cosh(1j * z)),
    "tan": Function(trigonometric.tan, lambda z: exact_sinh(1j * z) / exact_cosh(1j * z) / 1j),
    "sinh": Function(trigonometric.sinh, exact_sinh),
    "cosh": Function(trigonometric.cosh, exact_cosh),
    "tanh": Function(trigonometric.tanh, lambda z: exact_sinh(z) / exact_cosh(z)),
    "sinc": Function(trigonometric.sinc, lambda z: mp.sinpi(z) / (mp.pi * z)),
    "asin": Function(inverse_trigonometric.asin, sided(mp.asin, 1, 1)),
    "acos": Function(inverse_trigonometric.acos, sided(mp.acos, 0, -1)),
    "atan": Function(inverse_trigonometric.atan, sided(mp.atan, 1, 1)),
    "asinh": Function(inverse_trigonometric.asinh, sided(mp.asinh, 1, 1)),
    "acosh": Function(inverse_trigonometric.acosh, sided(mp.acosh, 0, 1)),
    "atanh": Function(inverse_trigonometric.atanh, sided(mp.atanh, 1, 1)),
}


class Truth(NamedTuple):
    """Operands, and what mpmath makes of them."""

    operands: list[Tensor]
    results: list[Number]
    scales: list[Number]
    """The size of an error of one eps at each point."""


def solve(name: str, operands: Sequence[Tensor]) -> Truth:
    """The exact results. Poles and zero operands are left to the tests of special values."""
    function, limits = FUNCTIONS[name], torch.finfo(operands[0].dtype)
    kept, results, scales = [], [], []
    for index, point in enumerate(zip(*(z.tolist() for z in operands), strict=True)):
        if 0 in point:
            continue
        # The references may cancel as many bits as a part is far from 1 in size.
        sizes = [abs(math.frexp(x)[1]) for z in point for x in (z.real, z.imag)]
        with mp.workprec(160 + max(sizes)):
            result = mp.mpc(function.exact(*point))
            if not mp.isfinite(result):
                continue
            if abs(result) > limits.max and not function.overflows_cleanly:
                continue
            condition = function.condition(result, *point) if function.condition else 1
            if name == "exp2":
                condition = max(1, abs(point[0].imag) * limits.eps)
        kept.append(index)
        results.append(result)
        scales.append(max(abs(result), limits.tiny) * condition * limits.eps)
    return Truth([z[kept] for z in operands], results, scales)


def sample(name: str, dtype: torch.dtype, count: int, seed: int = 0) -> Truth:
    limits = np.finfo(np.float32 if dtype == torch.complex64 else np.float64)
    operands = FUNCTIONS[name].sampler(np.random.default_rng(seed), count, limits)
    return solve(name, [torch.from_numpy(z).to(dtype) for z in operands])


def errors(computed: Tensor, truth: Truth) -> np.ndarray:
    """Normwise errors in eps. An infinity counts as the largest number, and NaN is wholly wrong."""
    largest = torch.finfo(computed.dtype).max

    def distance(got: float, exact: Number) -> Number:
        if math.isnan(got) or (math.isinf(got) and not exact):
            return mp.inf
        return mp.mpf(min(max(got, -largest), largest)) - min(max(exact, -largest), largest)

    def error(got: complex, exact: Number, scale: Number) -> float:
        if abs(exact) > 2 * mp.mpf(largest) and max(abs(got.real), abs(got.imag)) < largest:
            return math.inf
        gap = mp.hypot(distance(got.real, exact.real), distance(got.imag, exact.imag))
        return float(gap / scale)

    with mp.workprec(120):
        rows = zip(computed.tolist(), truth.results, truth.scales, strict=True)
        return np.array([error(*row) for row in rows])


def run(formula: Callable[..., Any], operands: Sequence[Tensor], device: str) -> Tensor:
    """``formula`` of native tensors, computed as the rules compute it."""
    loaded = [
        Split(torch.view_as_real(z.to(device)).movedim(-1, 0), False)
        if z.is_complex()
        else z.to(device)
        for z in operands
    ]
    (result,) = evaluate(formula, loaded, operands[0].real.dtype, False)
    return (torch.complex(*result.parts) if isinstance(result, Split) else result).cpu()


def worst_errors(name: str, dtype: torch.dtype, device: str, count: int) -> tuple[float, float]:
    """Ours and native's."""
    function, truth = FUNCTIONS[name], sample(name, dtype, count)
    ours = run(function.formula, truth.operands, device)
    native = (function.native or getattr(torch, name))(*(z.to(device) for z in truth.operands))
    return errors(ours, truth).max(), errors(native, truth).max()


def cell(error: float) -> str:
    return f"{error:.1f}" if error < 100 else f"{error:.0f}" if error < 1e4 else "> 10⁴"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("functions", nargs="*", help=f"any of: {' '.join(FUNCTIONS)}")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--points", type=int, default=20000, help="per function and dtype")
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    arguments = parser.parse_args()
    if unknown := set(arguments.functions) - set(FUNCTIONS):
        parser.error(f"unknown functions: {', '.join(sorted(unknown))}")
    if arguments.points < 10 or arguments.jobs < 1:
        parser.error("--points must be at least 10, and --jobs at least 1")

    measure = partial(worst_errors, device=arguments.device, count=arguments.points)
    print("| Function |" + "".join(f" {dtype} | native |" for dtype in DTYPES))
    print("|---|" + "--:|" * 2 * len(DTYPES))
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        rows = {
            name: [pool.submit(measure, name, dtype) for dtype in DTYPES.values()]
            for name in arguments.functions or FUNCTIONS
        }
        for name, jobs in rows.items():
            cells = [cell(error) for job in jobs for error in job.result()]
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
