"""A fused function's definition, and what follows from the kinds of its operands."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complex_tensor._formulas.pair import Pair, Value
from complex_tensor._kernels.pointwise import Formula, Operand, Result, evaluate
from complex_tensor._kernels.pointwise.operands import (
    broadcast_shape,
    dense_strides,
    memory,
    result_geometry,
    shape_of,
)
from complex_tensor._parts.dtypes import promote, widened
from complex_tensor._parts.layout import Split, empty_parts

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
    planar: bool = False
    has_dims: bool = True


class Rounding(NamedTuple):
    """Lets a formula round as the eager expression does. A complex result is rounded only once."""

    kinds: tuple[Kind, ...]
    on_cpu: bool

    def __call__(self, value: Any, *positions: int) -> Any:
        """``value`` as an op on the operands at these positions would return it."""
        if any(kind.is_complex for kind in self.kinds):
            return value
        dtype = _promoted([self.kinds[position] for position in positions])
        return value.to(dtype).to(value.dtype)


class Binding(NamedTuple):
    """A fusion for operands of given kinds."""

    fusion: Fusion
    kinds: tuple[Kind, ...]
    requested: torch.dtype | None
    formula: Formula
    dtype: torch.dtype
    """The part dtype of the results."""
    dtypes: tuple[torch.dtype, ...]
    wide: torch.dtype
    is_complex: bool
    planar: bool


@functools.lru_cache(maxsize=1024)
def bind(
    fusion: Fusion,
    described: tuple[tuple[Any, ...], ...],
    requested: torch.dtype | None,
    on_cpu: bool,
) -> Binding:
    """``described`` holds the fields of each operand's ``Kind``."""
    kinds = tuple(Kind(*fields) for fields in described)
    if fusion.pairs:
        kinds = (kinds[0]._replace(is_complex=True), *kinds[1:])
    promoted = _promoted(kinds[: fusion.data])
    wide = widened(requested or promoted)
    dtype = requested or (_promoted(kinds[:1]) if fusion.keeps_dtype else promoted)
    layouts = [kind.planar for kind in kinds if kind.is_complex and kind.dtype is not None]
    is_complex = fusion.makes_complex or any(kind.is_complex for kind in kinds)
    rounding = Rounding(kinds, on_cpu)

    def formula(*operands: Value) -> tuple[Value, ...]:
        computed = fusion.formula(rounding, *operands)
        values = computed if type(computed) is tuple else (computed,)
        return tuple(_as_pair(value) for value in values) if is_complex else values

    formula.__name__ = fusion.name
    planar = bool(layouts) and all(layouts)
    dtypes = (dtype,) * fusion.results
    return Binding(fusion, kinds, requested, formula, dtype, dtypes, wide, is_complex, planar)


@functools.lru_cache(maxsize=1024)
def gradient_formula(binding: Binding, positions: tuple[int, ...]) -> tuple[Formula, list[int]]:
    """A formula for these operands' gradients, and the operands that it takes after the grads."""
    fusion = binding.fusion
    reads = sorted({read for position in positions for read in fusion.reads[position]})

    def formula(*values: Value) -> tuple[Value, ...]:
        grad = values[: fusion.results] if fusion.results > 1 else values[0]
        operands = dict(zip(reads, values[fusion.results :], strict=True))
        results = []
        for position in positions:
            gradient = fusion.gradients[fusion.parameters[position]]
            value = gradient(grad, *(operands[read] for read in fusion.reads[position]))
            is_real = isinstance(value, Pair) and not binding.kinds[position].is_complex
            results.append(value.re if is_real else value)
        return tuple(results)

    formula.__name__ = fusion.name + "_backward"
    return formula, reads


def compute(binding: Binding, operands: Sequence[Operand]) -> list[Result]:
    """The results, in new memory."""
    fusion = binding.fusion
    if not (fusion.contiguous or fusion.joined):
        return evaluate(
            binding.formula, operands, binding.wide, binding.planar, result_dtypes=binding.dtypes
        )
    tensors = [x for x in operands if isinstance(x, Split | Tensor)]
    shape, strides = _known_row_major(fusion.joined, *map(shape_of, tensors))
    result: Any = _empty(binding, shape, strides, memory(tensors[0]).device)
    out = [result]
    if fusion.joined and binding.is_complex:
        out = [Split(half, binding.planar) for half in result.parts.tensor_split(2, -1)]
    elif fusion.joined:
        out = result.tensor_split(2, -1)
    evaluate(binding.formula, operands, binding.wide, binding.planar, out)
    return [result]


def empty_results(binding: Binding, operands: Sequence[Operand]) -> list[Result]:
    """Tensors like those that ``compute`` returns, also for symbolic sizes."""
    fusion = binding.fusion
    shape, strides, _, device = result_geometry(operands, None)
    if fusion.contiguous or fusion.joined:
        return [_empty(binding, *_row_major(fusion.joined, shape), device)]
    return [_empty(binding, shape, strides, device) for _ in range(fusion.results)]


def _row_major(doubled: bool, *shapes: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    shape = functools.reduce(broadcast_shape, shapes)
    if doubled:
        shape = (*shape[:-1], 2 * shape[-1])
    return shape, dense_strides(shape, range(len(shape)))


_known_row_major = functools.lru_cache(maxsize=256)(_row_major)


def _empty(
    binding: Binding, shape: Sequence[int], strides: Sequence[int], device: torch.device
) -> Result:
    if binding.is_complex:
        parts = empty_parts(shape, strides, binding.dtype, device, binding.planar)
        return Split(parts, binding.planar)
    return torch.empty_strided(shape, strides, dtype=binding.dtype, device=device)


def _promoted(kinds: Sequence[Kind]) -> torch.dtype:
    """Torch's rule: tensors with dims decide, if one of them is floating."""
    return (
        promote(kind.dtype for kind in kinds if kind.dtype is not None and kind.has_dims)
        or promote(kind.dtype for kind in kinds if kind.dtype is not None)
        or torch.float32
    )


def _as_pair(value: Value) -> Pair:
    return value if isinstance(value, Pair) else Pair(value, torch.zeros_like(value))
