"""A fusion as a fused op: one generated kernel in each pass."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import needs_autograd
from complex_tensor._compat.eager import MODES, is_watched
from complex_tensor._compat.wrapper import shares_storage
from complex_tensor._core.operands import (
    Form,
    as_operand,
    form_of,
    result_dtype,
    visible_part_dtype,
)
from complex_tensor._core.tensor import parts_or_self, split
from complex_tensor._formulas.pair import Pair
from complex_tensor._fused.contract import FusedOp
from complex_tensor._fused.fusion import (
    FUSIONS,
    Fusion,
    Kind,
    bound_formula,
    gradient_formula,
    promoted,
    unchanged,
)
from complex_tensor._fused.values import from_value, to_value
from complex_tensor._kernels.constants import constant
from complex_tensor._kernels.pointwise import Formula, Operand, Result, evaluate, evaluate_sums
from complex_tensor._kernels.pointwise.operands import memory, result_geometry, shape_of
from complex_tensor._kernels.pointwise.torch_plans import load
from complex_tensor._parts.dtypes import promote, widened
from complex_tensor._parts.layout import Blank, Split


@dataclass(frozen=True)
class FusionOp(FusedOp):
    """It stays whole, since Inductor would drop the 16-bit roundings and contract the products."""

    name, general = "fused", True
    function: str
    dtype: torch.dtype | None
    """Overrides promotion."""

    @property
    def fusion(self) -> Fusion:
        return FUSIONS[self.function]

    @property
    def results(self) -> int:  # type: ignore[override]
        return 1 if self.fusion.joined else self.fusion.results

    def form(self, *tensors: Any) -> Form:
        fusion = self.fusion
        dtype = self.dtype or result_dtype(tensors[: 1 if fusion.keeps_dtype else fusion.data])
        return Form(dtype, False, False) if fusion.pairs else form_of(tensors, dtype)

    def plain(self, form: Form, *tensors: Any) -> Any:
        fusion, (formula, wide) = self.fusion, self.bound(tensors)
        device = tensors[0].device
        values = [
            to_value(x, wide) if isinstance(x, Tensor) else load(x, wide, device) for x in tensors
        ]
        if fusion.pairs:
            *leading, width = tensors[0].shape
            pairs = values[0].reshape(*leading, width // 2, 2)  # type: ignore[union-attr]
            (result,) = formula(Pair(*pairs.unbind(-1)), *values[1:])
            return torch.stack(result, -1).reshape(*leading, width).to(form.dtype)
        results = [from_value(value, form) for value in formula(*values)]
        if fusion.joined:
            return torch.cat(results, -1)
        results = [result.contiguous() for result in results] if fusion.contiguous else results
        return results[0] if len(results) == 1 else tuple(results)

    def fits(self, *operands: Any) -> bool:
        return True

    def fake(self, form: Form, *operands: Any) -> list[Blank]:
        fusion = self.fusion
        shape, _, order, _ = result_geometry(self._paired(operands), None)
        if fusion.joined or fusion.pairs:
            shape = (*shape[:-1], 2 * shape[-1])
        if fusion.pairs:
            order = [*(dim for dim in order if dim != len(shape) - 1), len(shape) - 1]
        blank = form.blank(shape, None if fusion.contiguous or fusion.joined else order)
        return [blank if self.is_complex(operands) else blank._replace(planar=None)] * self.results

    def forward(self, form: Form, *operands: Any) -> list[Any]:
        fusion, (formula, wide) = self.fusion, self.bound(operands)
        if not (fusion.contiguous or fusion.joined or fusion.pairs):
            dtypes = (form.dtype,) * fusion.results
            return evaluate(formula, operands, wide, form.planar, result_dtypes=dtypes)
        result = self.fake(form, *operands)[0].empty(memory(operands[0]).device)
        evaluate(formula, self._paired(operands), wide, form.planar, self._pieces(result))
        return [result]

    def reads(self, needed: Sequence[bool], outputs: int) -> set[int] | None:
        reads = [self.fusion.reads.get(position) for position, need in enumerate(needed) if need]
        return None if None in reads else set().union(*reads)  # type: ignore[arg-type]

    def backward(self, wanted: Any, grads: Any, *saved: Any) -> list[Any]:
        fusion, own = self.fusion, Blank.like(grads[0])
        results: list[Any] = [None] * len(wanted)
        blanks = {}
        for position, blank in enumerate(wanted):
            is_term = blank and fusion.gradients[fusion.parameters[position]] is unchanged
            if is_term and blank[:2] == own[:2] and (blank.planar is None) == (own.planar is None):
                results[position] = grads[0]
            elif blank and fusion.pairs and not position:
                blanks[0] = Blank((*blank.shape[:-1], blank.shape[-1] // 2), blank.dtype, False)
            elif blank:
                blanks[position] = blank
        if not blanks:
            return results
        formula, reads = gradient_formula(
            fusion, tuple((i, x.planar is not None) for i, x in blanks.items())
        )
        operands = [*self._pieces(grads[0]), *map(self._paired(saved).__getitem__, reads)]
        data = [memory(x).dtype for x in saved[: fusion.data] if isinstance(x, Split | Tensor)]
        shapes, dtypes, layouts, _ = zip(*blanks.values(), strict=True)
        wide = widened(promote([own.dtype, *data]) or own.dtype)
        sums = evaluate_sums(formula, operands, wide, False not in layouts, shapes, dtypes)
        for position, total in zip(blanks, sums, strict=True):
            is_pairs = fusion.pairs and not position
            results[position] = memory(total).movedim(0, -1).flatten(-2) if is_pairs else total
        return results

    def bound(self, values: Sequence[Any]) -> tuple[Formula, torch.dtype]:
        """The formula for these tensors or operands, and the dtype of its arithmetic."""
        fusion, kinds = self.fusion, list(map(_kind, values))
        if fusion.pairs:
            kinds[0] = kinds[0]._replace(is_complex=True)
        formula = bound_formula(fusion, tuple(kinds), memory(values[0]).is_cpu)
        return formula, widened(self.dtype or promoted(kinds[: fusion.data]))

    def is_complex(self, values: Sequence[Any]) -> bool:
        fusion = self.fusion
        return fusion.makes_complex or (
            not (fusion.pairs or fusion.makes_real) and any(_kind(x).is_complex for x in values)
        )

    def _paired(self, operands: Sequence[Any]) -> Sequence[Any]:
        if not self.fusion.pairs or operands[0] is None:
            return operands
        return (*self._pieces(operands[0]), *operands[1:])

    def _pieces(self, x: Any) -> list[Result]:
        """A result or its gradient, as the formula has it."""
        if self.fusion.pairs:
            return [Split(x.unflatten(-1, (x.shape[-1] // 2, 2)).movedim(-1, 0), False)]
        if not self.fusion.joined:
            return [x]
        half = shape_of(x)[-1] // 2
        halves = [memory(x).narrow(-1, start, half) for start in (0, half)]
        return [x._replace(parts=each) if isinstance(x, Split) else each for each in halves]


def _kind(x: Any) -> Kind:
    if isinstance(x, Split):
        return Kind(x.parts.dtype, True, x.parts.ndim > 1)
    if isinstance(x, Tensor):
        return Kind(visible_part_dtype(x), x.dtype.is_complex, x.ndim > 0)
    return Kind(None, isinstance(x, complex), False)


def run(fusion: Fusion, operands: Sequence[Any], dtype: torch.dtype | None = None) -> Any:
    """The results for checked operands, whose first is a tensor. ``dtype`` overrides promotion."""
    return FusionOp(fusion.name, dtype)(*operands)


def run_into(
    out: Tensor | None,
    fusion: Fusion,
    operands: Sequence[Any],
    dtype: torch.dtype | None = None,
    name: str = "out",
) -> Tensor:
    """``run`` for one result, written to ``out`` if there is one. Its shape has been checked."""
    op = FusionOp(fusion.name, dtype)
    if out is None:
        return op(*operands)
    form = op.form(*operands)
    _check_out_dtype(name, out, form.dtype, op.is_complex(operands))
    if (
        not (
            is_watched(MODES)
            or needs_autograd(out, *(x for x in operands if isinstance(x, Tensor)))
        )
        and op.takes(out, *operands[1:])
        and op.takes(*operands)
        and (torch.is_inference_mode_enabled() or not out.is_inference())
    ):
        sources, target = list(map(as_operand, operands)), split(out) if out.is_complex() else out
        if not any(_overlaps_in_part(source, target) for source in sources):
            formula, wide = op.bound(sources)
            evaluate(formula, sources, wide, form.planar, [target])
            torch.autograd.graph.increment_version(out)
            return out
    # The backward pass may need the value that the write replaces.
    return out.copy_(op(*[x.clone() if x is out else x for x in operands]))


def constant_beside(x: Tensor, key: Hashable, make: Callable[[], Tensor]) -> Tensor:
    """``make()``, as an operand that goes with ``x``. On a GPU it is made once for a ``key``."""
    return constant(key, make, parts_or_self(x))


def _check_out_dtype(name: str, out: Tensor, dtype: torch.dtype, is_complex: bool) -> None:
    own = visible_part_dtype(out)
    if own != dtype or out.is_complex() != is_complex:
        found, wanted = (
            f"complex with {part} parts" if paired else str(part)
            for part, paired in ((own, out.is_complex()), (dtype, is_complex))
        )
        raise TypeError(f"{name} is {found}, but the result is {wanted}")


def _overlaps_in_part(source: Operand, target: Result) -> bool:
    if not isinstance(source, Split | Tensor) or not shares_storage(memory(source), memory(target)):
        return False
    a, b = memory(source), memory(target)
    same_kind = isinstance(source, Split) == isinstance(target, Split) and a.dtype == b.dtype
    if same_kind and (a.data_ptr(), a.shape, a.stride()) == (b.data_ptr(), b.shape, b.stride()):
        return False
    return a.data_ptr() <= _last_address(b) and b.data_ptr() <= _last_address(a)


def _last_address(x: Tensor) -> int:
    reach = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return x.data_ptr() + (reach + 1) * x.element_size() - 1
