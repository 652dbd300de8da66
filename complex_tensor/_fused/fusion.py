"""A pointwise function's definition, and its formulas for operands of given kinds."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from complex_tensor._formulas.composite import padded
from complex_tensor._formulas.pair import Pair, Value
from complex_tensor._kernels.pointwise import Formula
from complex_tensor._kernels.pointwise.torch_plans import as_tuple
from complex_tensor._parts.dtypes import promote_by_rank

FUSIONS: dict[str, "Fusion"] = {}
"""By name, which is how a compiled graph refers to one."""


@dataclass(eq=False)
class Fusion:
    """A pointwise formula that runs as one kernel, forward and backward."""

    formula: Formula
    """Takes a ``Rounding`` and then the operands."""
    data: int
    """How many leading operands promote. The others are coefficients, and may be numbers."""
    gradients: Mapping[str, Formula] = field(default_factory=dict)
    """For each operand, a formula of ``grad`` and of the operands that its other parameters name.

    Only those operands are saved. Where one is missing, autograd differentiates the torch ops.
    """
    results: int = 1
    keeps_dtype: bool = False
    """Whether the result has the dtype of the first operand."""
    contiguous: bool = False
    joined: bool = False
    """Whether the results lie side by side on the last dim of one tensor; ``grad`` is a tuple."""
    pairs: bool = False
    """Whether the first operand and the result are real tensors that hold adjacent pairs."""
    makes_complex: bool = False
    makes_real: bool = False
    name: str = ""

    def __post_init__(self) -> None:
        self.name = self.name or self.formula.__name__.strip("_")
        self.parameters = list(inspect.signature(self.formula).parameters)[1:]
        self.reads = {
            self.parameters.index(name): [
                self.parameters.index(read) for read in list(inspect.signature(f).parameters)[1:]
            ]
            for name, f in self.gradients.items()
        }
        FUSIONS[self.name] = self


class Kind(NamedTuple):
    """What is known of an operand, short of its shape and strides."""

    dtype: torch.dtype | None
    """The part dtype; None for a number."""
    is_complex: bool
    has_dims: bool


class Rounding(NamedTuple):
    """Lets a formula round as the eager expression does. A complex result is rounded only once."""

    kinds: tuple[Kind, ...]
    on_cpu: bool

    def __call__(self, value: Any, *positions: int) -> Any:
        """``value`` as an op on the operands at these positions would return it."""
        if any(kind.is_complex for kind in self.kinds):
            return value
        dtype = promoted([self.kinds[position] for position in positions])
        return value.to(dtype).to(value.dtype)


@functools.lru_cache(maxsize=1024)
def bound_formula(fusion: Fusion, kinds: tuple[Kind, ...], on_cpu: bool) -> Formula:
    """The formula of operands of these kinds. Cached, since kernels are keyed by formula."""
    is_complex = fusion.makes_complex or any(kind.is_complex for kind in kinds)
    rounding = Rounding(kinds, on_cpu)

    def formula(*operands: Value) -> tuple[Value, ...]:
        values = as_tuple(fusion.formula(rounding, *operands))
        return tuple(map(padded, values)) if is_complex and not fusion.makes_real else values

    formula.__name__ = fusion.name
    return formula


@functools.lru_cache(maxsize=1024)
def gradient_formula(
    fusion: Fusion, wanted: tuple[tuple[int, bool], ...]
) -> tuple[Formula, list[int]]:
    """A formula for the gradients of the operands at these positions, each complex or not.

    Also returns the positions of the operands that it takes after the grads.
    """
    reads = sorted({read for position, _ in wanted for read in fusion.reads[position]})

    def formula(*values: Value) -> tuple[Value, ...]:
        grad = values[: fusion.results] if fusion.results > 1 else values[0]
        operands = dict(zip(reads, values[fusion.results :], strict=True))
        results = []
        for position, is_complex in wanted:
            gradient = fusion.gradients[fusion.parameters[position]]
            value = gradient(grad, *(operands[read] for read in fusion.reads[position]))
            results.append(value.re if isinstance(value, Pair) and not is_complex else value)
        return tuple(results)

    formula.__name__ = fusion.name + "_backward"
    return formula, reads


def promoted(kinds: Sequence[Kind]) -> torch.dtype:
    return promote_by_rank([(kind.dtype, kind.has_dims) for kind in kinds if kind.dtype])


def unchanged(grad: Value) -> Value:
    """The gradient of a term of a sum."""
    return grad
