"""The forms that a checked value takes, and the distance between two values."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complex_tensor._core.tensor import ComplexTensor, is_planar, part_dtype_of, split, wrap
from complex_tensor._parts.layout import pack

Function = Callable[..., Any]
LAYOUTS = ("planar", "interleaved")


class Call(NamedTuple):
    """A function of named floating-point tensors, with its other arguments already bound."""

    function: Callable[..., tuple[Tensor, ...]]
    names: tuple[str, ...]
    tensors: tuple[Tensor, ...]

    @staticmethod
    def of(function: Function, inputs: dict[str, Any], varied: Sequence[str]) -> "Call":
        def bound(*tensors: Tensor) -> tuple[Tensor, ...]:
            return outputs_of(
                function(*(inputs | dict(zip(varied, tensors, strict=True))).values())
            )

        leaves = tuple(inputs[name].detach().requires_grad_() for name in varied)
        return Call(bound, tuple(varied), leaves)


def is_inexact(x: Any) -> bool:
    return isinstance(x, Tensor) and (x.is_floating_point() or x.is_complex())


def outputs_of(result: Any) -> tuple[Tensor, ...]:
    if isinstance(result, Tensor):
        return (result,)
    if isinstance(result, tuple | list) and result:
        return tuple(output for item in result for output in outputs_of(item))
    raise TypeError(f"the result must be a tensor or a sequence of them, not {result!r}")


def real_values(x: Tensor) -> Tensor:
    """``x``, or its parts in a new first dim. No rule of ours has a say, and no kernel is built."""
    if not x.is_complex():
        return x.detach()
    parts, _, conj = split(x)
    parts = parts.detach()
    return torch.stack((parts[0], -parts[1])) if conj else parts


def in_form(x: Any, kind: str, dtype: torch.dtype) -> Any:
    """A copy with parts of ``dtype``: a ``ComplexTensor`` if ``kind`` is a layout, else native."""
    if not is_inexact(x):
        return x
    if not x.is_complex():
        return x.detach().to(dtype, copy=True)
    re, im = real_values(x)
    if kind in LAYOUTS:
        return wrap(pack(re.to(dtype), im.to(dtype), kind == "planar"), kind == "planar")
    return torch.complex(re.to(dtype), im.to(dtype))


def exact(x: Any) -> Any:
    """A native float64 or complex128 copy."""
    return in_form(x, "native", torch.float64)


def random_like(x: Tensor, generator: torch.Generator) -> Tensor:
    """Normal noise in the form of ``x``."""
    dtype = torch.complex128 if x.is_complex() else torch.float64
    noise = torch.randn(x.shape, dtype=dtype, generator=generator).to(x.device)
    layout = "planar" if is_planar(x) else "interleaved"
    return in_form(noise, layout if isinstance(x, ComplexTensor) else "native", part_dtype_of(x))


def relative_error(actual: Tensor, expected: Tensor, floor: float = 0.0) -> float:
    """The largest difference over the largest finite expected modulus, or ``floor`` if larger.

    Equal infinities and NaNs agree; any other non-finite difference is infinite.
    """
    actual, expected = (x if is_inexact(x) else x.double() for x in (actual, expected))
    actual, expected = exact(actual), exact(expected)
    if not expected.numel():
        return 0.0
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    difference = (actual - expected).abs().masked_fill(same, 0).max().item()
    if not math.isfinite(difference):
        return math.inf
    return difference / (max(largest(expected), floor) or 1.0)


def largest(x: Tensor) -> float:
    return x.detach().abs().nan_to_num(0, 0).max().item() if x.numel() else 0.0


def gradients(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    seeds: Sequence[Tensor],
    graph: bool = False,
    keep: bool = False,
) -> tuple[Tensor, ...]:
    """The vector-Jacobian product, with zeros for an input that no output depends on.

    With ``graph`` it can be differentiated, and with ``keep`` another can be taken.
    """
    live = [index for index, output in enumerate(outputs) if output.requires_grad]
    if not live:
        return tuple(torch.zeros_like(x) for x in inputs)
    found = torch.autograd.grad(
        [outputs[index] for index in live],
        inputs,
        [seeds[index] for index in live],
        retain_graph=graph or keep,
        create_graph=graph,
        allow_unused=True,
    )
    return tuple(
        torch.zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True)
    )
