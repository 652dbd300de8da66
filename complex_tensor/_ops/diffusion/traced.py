"""A fusion as one op on real tensors, which a compiler cannot see into.

Inductor drops the 16-bit roundings between ops and contracts products and sums, so the formula
would give other bits there than in eager mode.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._fused.replay import replayed
from complex_tensor._kernels.pointwise import Operand, Result
from complex_tensor._kernels.pointwise.operands import from_letter, letter_of, memory, shape_of
from complex_tensor._ops.diffusion.fusion import FUSIONS, Binding, bind, compute, empty_results
from complex_tensor._parts.layout import Split

_NUMBER = "n"
"""Stands beside the letters of tensors."""


def compute_opaquely(binding: Binding, operands: Sequence[Any]) -> list[Result]:
    device = memory(operands[0]).device
    letters, tensors, numbers = "", [], []
    for x in operands:
        if isinstance(x, torch.SymFloat | torch.SymInt):
            # As a product with a tensor, a new value needs no new graph.
            x = torch.ones((), dtype=torch.float64, device=device).mul(x)
        if isinstance(x, Split | Tensor):
            letters += letter_of(x)
            tensors.append(memory(x))
        else:
            letters += _NUMBER
            numbers.append(x)
    # The op has no derivative, and is called only where autograd has no use for one.
    with torch.no_grad():
        results = torch.ops.complex_tensor.fused(
            binding.fusion.name, letters, tensors, numbers, binding.requested
        )
    return [Split(x, binding.planar) for x in results] if binding.is_complex else results


def _unpack(
    name: str, letters: str, tensors: Sequence[Tensor], numbers: Sequence[Any], dtype: Any
) -> tuple[Binding, list[Operand]]:
    next_tensor, next_number = iter(tensors).__next__, iter(numbers).__next__
    operands: list[Any] = []
    kinds: list[tuple[Any, ...]] = []
    for letter in letters:
        if letter == _NUMBER:
            x = next_number()
            kinds.append((None, isinstance(x, complex), False, False))
        else:
            x = from_letter(letter, next_tensor())
            is_complex, planar = (True, x.planar) if isinstance(x, Split) else (False, False)
            kinds.append((memory(x).dtype, is_complex, planar, bool(shape_of(x))))
        operands.append(x)
    return bind(FUSIONS[name], tuple(kinds), dtype, tensors[0].is_cpu), operands


@replayed
def _real(*arguments: Any) -> list[Tensor]:
    return [memory(result) for result in compute(*_unpack(*arguments))]


def _fake(*arguments: Any) -> list[Tensor]:
    return [memory(result) for result in empty_results(*_unpack(*arguments))]


_library = torch.library.Library("complex_tensor", "FRAGMENT")
_library.define(
    "fused(str name, str operands, Tensor[] tensors, Scalar[] numbers, ScalarType? dtype)"
    " -> Tensor[]",
    tags=(torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag),
)
_library.impl("fused", _real, "CompositeExplicitAutograd")
torch.library.register_fake("complex_tensor::fused", _fake, lib=_library)
