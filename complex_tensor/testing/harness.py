"""Compare a function with its oracle at each precision, then with finite differences."""

import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complex_tensor._core.tensor import ComplexTensor, part_dtype_of
from complex_tensor._kernels.paths import record_paths
from complex_tensor._kernels.runtime import runs_triton
from complex_tensor._rules.borrowed import set_real_kernels
from complex_tensor.testing import differences
from complex_tensor.testing.values import (
    LAYOUTS,
    Call,
    Function,
    exact,
    gradients,
    in_form,
    is_inexact,
    largest,
    random_like,
    relative_error,
)

KINDS = ("real", *LAYOUTS)
# Of the largest expected value. The 16-bit figures are two units in the last place.
TOLERANCE = {torch.float64: 1e-11, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
# A gradient passes through the roundings of both passes, and then a sum.
GRADIENT_SLACK = 4
MODES = ("reverse", "forward", "second")
_KERNEL_PATHS = {"triton", "cuda"}

Inputs = dict[str, Any]
#: The fields of a case whose result is float32 whatever its inputs.
FLOAT32_RESULT: dict[str, Any] = {
    "forward_only": "the result is float32",
    "result_dtype": torch.float32,
    "precisions": (torch.float32, torch.float16, torch.bfloat16),
}


class CheckError(AssertionError):
    """A function disagreed with its oracle or with finite differences."""


class Maker(NamedTuple):
    """Makes a case's inputs, in double precision, with the sizes ``B``, ``L`` and ``D``."""

    B: int
    L: int
    D: int
    is_complex: bool
    generator: torch.Generator

    def __call__(self, *shape: int) -> Tensor:
        dtype = torch.complex128 if self.is_complex else torch.float64
        return torch.randn(shape, dtype=dtype, generator=self.generator)

    def uniform(self, *shape: int) -> Tensor:
        """Real values in [0, 1), for inputs that are never complex."""
        return torch.rand(shape, dtype=torch.float64, generator=self.generator)


@dataclass(frozen=True)
class Case:
    """A function, a maker of its named positional inputs, and the same in native PyTorch."""

    name: str
    function: Function
    inputs: Callable[[Maker], Inputs]
    oracle: Function
    #: Why finite differences cannot check it, if they cannot.
    forward_only: str | None = None
    #: Whether it must run as kernels of ours, below float64, on a device that has them.
    fused: bool = False
    kinds: tuple[str, ...] = KINDS
    precisions: tuple[torch.dtype, ...] = tuple(TOLERANCE)
    #: Inputs that stay in float32 when the others are 16-bit.
    wide: tuple[str, ...] = ()
    #: The part dtype of every result, if that does not follow the inputs.
    result_dtype: torch.dtype | None = None
    #: About how long one core takes to build its kernels for planar inputs, less those that a
    #: longer case builds too. It only decides which cases start first.
    build_seconds: float = 2

    def __post_init__(self) -> None:
        if not callable(self.oracle) or self.oracle is self.function:
            raise ValueError(f"oracle of {self.name} must be an independent function")


@dataclass
class Report:
    """What the checks found for one function on one kind of input."""

    op: str
    kind: str
    #: For each precision, the largest relative error of a value or gradient.
    errors: dict[str, float] = field(default_factory=dict)
    #: For each precision, the kinds of code that the forward pass ran.
    paths: dict[str, list[str]] = field(default_factory=dict)
    gradcheck: str = "forward-only"
    gradgradcheck: str = "forward-only"
    failures: list[str] = field(default_factory=list)

    def fail(self, stage: str, message: str) -> None:
        self.failures.append(f"{self.op} [{self.kind}, {stage}]: {message}")

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """An exception fails this stage, and the others still run."""
        try:
            yield
        except Exception as error:
            self.fail(name, _raised(error))


def _raised(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"raised {type(error).__name__}: {first_line}"


def check(
    fn: Function,
    *inputs: Any,
    oracle: Function | None = None,
    forward_only: bool = False,
    modes: Collection[str] = MODES,
) -> list[Report]:
    """Check ``fn(*inputs)`` with its complex inputs as ``ComplexTensor``, in both layouts.

    Values and gradients are compared with ``oracle``, by default ``fn`` itself, on native
    complex128 copies. Then ``gradcheck`` and ``gradgradcheck`` run in double precision. If some
    inputs require grad, only those are differentiated. Raises ``CheckError`` on any failure.

    ``modes`` chooses among "reverse", "forward" and "second" derivatives. A module is checked on
    copies of its state, with the gradients of its parameters.
    """
    if not callable(fn):
        raise TypeError(f"fn must be callable, not {type(fn).__name__}")
    if isinstance(modes, str) or not set(modes) <= set(MODES):
        raise ValueError(f"modes must be a list of some of {MODES}, not {modes!r}")
    title = getattr(fn, "__name__", type(fn).__name__)
    named = dict(zip(_parameter_names(fn, len(inputs)), inputs, strict=True))
    varied = [name for name, x in named.items() if is_inexact(x) and x.requires_grad]
    varied = varied or [name for name, x in named.items() if is_inexact(x)]
    if isinstance(fn, torch.nn.Module):
        state = dict(fn.named_parameters()) | dict(fn.named_buffers())
        named |= state
        varied += [name for name, x in state.items() if x.requires_grad]
        fn, oracle = (_with_state(f, list(state), len(inputs)) for f in (fn, oracle or fn))
    tensors = {name: x for name, x in named.items() if is_inexact(x)}
    if not tensors:
        raise TypeError("inputs must include a floating-point or complex tensor")
    varied = [] if forward_only or not modes else varied
    compared = varied if "reverse" in modes else []
    precision = max(map(part_dtype_of, tensors.values()), key=TOLERANCE.__getitem__)
    reports = []
    for kind in LAYOUTS if any(x.is_complex() for x in tensors.values()) else ("real",):
        report = Report(title, kind)
        given = named | {name: in_form(x, kind, part_dtype_of(x)) for name, x in tensors.items()}
        with _reproducible():
            with report.stage(_label(precision)):
                _compare(report, fn, oracle or fn, given, compared, precision)
            if varied:
                _differentiate(report, fn, named, varied, modes)
        reports.append(report)
    failures = [failure for report in reports for failure in report.failures]
    if failures:
        raise CheckError("\n".join(failures))
    return reports


def _with_state(function: Function, names: list[str], count: int) -> Function:
    """A function of ``count`` inputs and then a module's state, which it leaves unchanged."""

    def call(*values: Any) -> Any:
        if not isinstance(function, torch.nn.Module):
            return function(*values)
        state = {name: x.clone() for name, x in zip(names, values[count:], strict=True)}
        return torch.func.functional_call(function, state, values[:count])

    return call


def run_case(case: Case, kind: str, device: str | torch.device = "cpu") -> Report:
    """Run every check of ``case`` on real, planar or interleaved inputs. Failures are reported."""
    if kind not in case.kinds:
        raise ValueError(f"kind must be one of {case.kinds} for {case.name}, not {kind!r}")
    device = torch.device(device)

    def make(*sizes: int) -> dict[str, Any]:
        batch, tokens, width = sizes
        maker = Maker(batch, tokens, width, kind != "real", torch.Generator().manual_seed(0))
        made = case.inputs(maker)
        return {name: x.to(device) if isinstance(x, Tensor) else x for name, x in made.items()}

    report = Report(case.name, kind)
    inputs = make(2, 18, 40)
    varied = [] if case.forward_only else [name for name, x in inputs.items() if is_inexact(x)]
    with _reproducible():
        for precision in case.precisions:
            label, wide = _label(precision), torch.promote_types(precision, torch.float32)
            with report.stage(label):
                given = {
                    name: in_form(x, kind, wide if name in case.wide else precision)
                    for name, x in inputs.items()
                }
                _compare(
                    report, case.function, case.oracle, given, varied, precision, case.result_dtype
                )
                paths = report.paths[label]
                must_fuse = case.fused and precision != torch.float64 and runs_triton(device)
                if must_fuse and not (paths and set(paths) <= _KERNEL_PATHS):
                    report.fail(
                        label, f"ran {'+'.join(paths) or 'torch'}, and not the fused kernel alone"
                    )
        if varied:
            _differentiate(report, case.function, make(2, 2, 4), varied)
    return report


def _compare(
    report: Report,
    function: Function,
    oracle: Function,
    inputs: dict[str, Any],
    varied: Sequence[str],
    precision: torch.dtype,
    result_dtype: torch.dtype | None = None,
) -> None:
    """The oracle gets the same rounded inputs, in double precision."""
    label, tolerance = _label(precision), TOLERANCE[precision]
    ours = Call.of(function, inputs, varied)
    native = Call.of(oracle, {name: exact(x) for name, x in inputs.items()}, varied)
    try:
        expected = native.function(*native.tensors)
    except Exception as cause:
        report.fail(label, f"{_raised(cause)} (on native tensors: pass an oracle= that takes them)")
        return
    subclass = any(isinstance(x, ComplexTensor) for x in inputs.values())

    def record(what: str, error: float, limit: float) -> None:
        report.errors[label] = max(report.errors.get(label, 0.0), error)
        if error > limit:
            report.fail(label, f"{what} is {error:.1e} from native (tolerance {limit:.0e})")

    def compare_outputs(outputs: Sequence[Tensor], when: str = "") -> bool:
        if list(map(_describe, outputs)) != list(map(_describe, expected)):
            found, wanted = ("; ".join(map(_describe, group)) for group in (outputs, expected))
            report.fail(label, f"the result{when} is {found}, but native's is {wanted}")
            return False
        for index, (y, reference) in enumerate(zip(outputs, expected, strict=True)):
            what = f"output {index}{when}"
            if subclass and y.is_complex() and not isinstance(y, ComplexTensor):
                report.fail(label, f"{what} is a native tensor, and not a ComplexTensor")
            if result_dtype not in (None, part_dtype_of(y)):
                report.fail(label, f"{what} is {part_dtype_of(y)}, and not {result_dtype}")
            record(what, relative_error(y, reference), tolerance)
        return True

    # Inference and training may take different kernels.
    with torch.no_grad(), record_paths() as paths:
        outputs = ours.function(*ours.tensors)
    report.paths[label] = sorted(paths)
    if not compare_outputs(outputs) or not varied:
        return
    outputs = ours.function(*ours.tensors)
    if not report.failures and not compare_outputs(outputs, " under autograd"):
        return
    generator = torch.Generator().manual_seed(1)
    seeds = [random_like(y, generator) if is_inexact(y) else y for y in outputs]
    found = gradients(outputs, ours.tensors, seeds)
    wanted = gradients(expected, native.tensors, list(map(exact, seeds)))
    # A gradient that cancels to nothing has no scale of its own.
    floor = 1e-3 * max(map(largest, wanted))
    for name, gradient, reference in zip(varied, found, wanted, strict=True):
        error = relative_error(gradient, reference, floor)
        record(f"the gradient of {name}", error, GRADIENT_SLACK * tolerance)


def _differentiate(
    report: Report,
    function: Function,
    inputs: dict[str, Any],
    varied: Sequence[str],
    modes: Collection[str] = MODES,
) -> None:
    doubles = {name: in_form(x, report.kind, torch.float64) for name, x in inputs.items()}
    call = Call.of(function, doubles, varied)

    def verdict(stage: str, **checkers: Callable[[Call], list[str]]) -> str:
        if not checkers.keys() & modes:
            return "skipped"
        before = len(report.failures)
        with report.stage(stage):
            for message in (x for mode in checkers if mode in modes for x in checkers[mode](call)):
                report.fail(stage, message)
        return "ok" if len(report.failures) == before else "FAILED"

    report.gradcheck = verdict(
        "gradcheck", reverse=differences.reverse_mode, forward=differences.forward_mode
    )
    report.gradgradcheck = verdict("gradgradcheck", second=differences.second_order)


@contextmanager
def _reproducible() -> Iterator[None]:
    """Autograd on, real kernels on the CPU too, and no TF32, which is cuDNN's default."""
    cudnn = torch.backends.cudnn
    with (
        torch.enable_grad(),
        set_real_kernels(),
        cudnn.flags(enabled=cudnn.enabled, deterministic=True, allow_tf32=False),
    ):
        yield


def _label(precision: torch.dtype) -> str:
    return str(precision).removeprefix("torch.")


def _describe(y: Tensor) -> str:
    return f"{'complex' if y.is_complex() else 'real'} {tuple(y.shape)}"


def _parameter_names(fn: Function, count: int) -> list[str]:
    parameters = inspect.signature(fn).parameters.values() if inspect.isfunction(fn) else ()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[index] if index < len(names) else f"input {index}" for index in range(count)]
