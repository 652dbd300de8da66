"""Torch's finite-difference checkers, with failures that name the input and the error."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.autograd.gradcheck import GradcheckError

from complex_tensor._core.conversions import repack
from complex_tensor._core.tensor import ComplexTensor
from complex_tensor.testing.jacobians import jacobians
from complex_tensor.testing.values import Call, exact, gradients, random_like, relative_error

STEP = 1e-6
# Slow mode calls the function several times for each element.
SLOW_MODE_ELEMENTS = 256
# Tighter than torch's defaults, which fast mode multiplies by the size of the problem.
TOLERANCES: dict[str, Any] = {"eps": STEP, "atol": 1e-6, "rtol": 1e-5, "nondet_tol": 1e-12}


def reverse_mode(call: Call) -> list[str]:
    """The failures of ``gradcheck`` in fast mode, and of its slow mode's comparison."""
    run = functools.partial(gradcheck, call.function, call.tensors, **TOLERANCES)
    failures = _failure("fast mode", lambda: run(fast_mode=True), call, _reverse_error)
    if not failures and sum(x.numel() for x in call.tensors) <= SLOW_MODE_ELEMENTS:
        failures = _whole_jacobians(call)
    return failures


def forward_mode(call: Call) -> list[str]:
    """The failures of ``gradcheck`` in forward mode."""

    def function(*tensors: Tensor) -> tuple[Tensor, ...]:
        # The checker makes its inputs anew, as `re + 1j * im`, and so as native tensors.
        pairs = zip(tensors, call.tensors, strict=True)
        return call.function(
            *(repack(x, z.is_planar) if isinstance(z, ComplexTensor) else x for x, z in pairs)
        )

    forward = functools.partial(
        gradcheck,
        function,
        call.tensors,
        **TOLERANCES,
        fast_mode=True,
        check_forward_ad=True,
        check_backward_ad=False,
        check_undefined_grad=False,
    )
    return _failure("forward mode", forward, call, _forward_error)


def second_order(call: Call) -> list[str]:
    """The failures of ``gradgradcheck``."""
    generator = torch.Generator().manual_seed(0)
    count = len(call.tensors)

    def function(*tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(y for y in call.function(*tensors) if y.requires_grad)

    def backward(*tensors: Tensor) -> tuple[Tensor, ...]:
        return gradients(function(*tensors[:count]), tensors[:count], tensors[count:], graph=True)

    seeds = tuple(random_like(y, generator).requires_grad_() for y in function(*call.tensors))
    if not seeds:
        return []
    names = (*call.names, *(f"the gradient of output {index}" for index in range(len(seeds))))
    return _failure(
        "second derivative",
        lambda: gradgradcheck(function, call.tensors, seeds, fast_mode=True, **TOLERANCES),
        Call(backward, names, call.tensors + seeds),
        _reverse_error,
    )


def _whole_jacobians(call: Call) -> list[str]:
    """Slow mode's comparison. Torch's own spends its time on arithmetic for each single element."""
    failures = []
    for name, (found, slopes) in zip(call.names, jacobians(call, STEP), strict=True):
        if not torch.allclose(found, slopes, TOLERANCES["rtol"], TOLERANCES["atol"]):
            size = relative_error(found, slopes, floor=1e-3)
            failures.append(f"slow mode: for {name}, {size:.1e} from finite differences")
    return failures


def _failure(
    mode: str, checker: Callable[[], bool], call: Call, measure: Callable[[Call, int], float]
) -> list[str]:
    """Torch's own message prints whole Jacobians, so measure each input's error again."""
    try:
        checker()
    except GradcheckError as error:
        size, name = max((measure(call, index), name) for index, name in enumerate(call.names))
        reason = str(error).strip().splitlines()[0].rstrip(",")
        return [f"{mode}: for {name}, {size:.1e} from finite differences ({reason})"]
    except NotImplementedError as error:
        return [f"{mode}: {str(error).splitlines()[0]}"]
    return []


def _slopes(call: Call, index: int, direction: Tensor) -> list[Tensor]:
    """Central differences of every output, as input ``index`` moves along ``direction``."""

    def moved(step: float) -> tuple[Tensor, ...]:
        tensors = list(call.tensors)
        tensors[index] = tensors[index] + step * direction
        return call.function(*tensors)

    pairs = zip(moved(STEP), moved(-STEP), strict=True)
    return [(exact(ahead) - exact(behind)) / (2 * STEP) for ahead, behind in pairs]


def _inner(x: Tensor, y: Tensor) -> Tensor:
    return (exact(x).conj() * exact(y)).sum().real


def _reverse_error(call: Call, index: int) -> float:
    """Compares the two sides of Re⟨Jᴴv, u⟩ = Re⟨v, Ju⟩, for a few random directions u."""
    generator = torch.Generator().manual_seed(0)
    outputs = call.function(*call.tensors)
    seeds = [random_like(y, generator) for y in outputs]
    gradient = gradients(outputs, call.tensors, seeds)[index]
    directions = [random_like(call.tensors[index], generator) for _ in range(4)]
    analytic = [_inner(gradient, u) for u in directions]
    numerical = [
        torch.stack(list(map(_inner, seeds, _slopes(call, index, u)))).sum() for u in directions
    ]
    return relative_error(torch.stack(analytic), torch.stack(numerical), floor=1e-3)


def _forward_error(call: Call, index: int) -> float:
    direction = random_like(call.tensors[index], torch.Generator().manual_seed(0))
    with forward_ad.dual_level():
        tensors = [x.detach() for x in call.tensors]
        tensors[index] = forward_ad.make_dual(tensors[index], direction)
        tangents = [forward_ad.unpack_dual(y).tangent for y in call.function(*tensors)]
    return max(
        relative_error(torch.zeros_like(slope) if tangent is None else tangent, slope, floor=1e-3)
        for tangent, slope in zip(tangents, _slopes(call, index, direction), strict=True)
    )
