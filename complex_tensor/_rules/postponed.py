"""Ops of a ``ComplexTensor`` that are traced as native ones, so that graph rewrites can read them.

The compiler sees a subclass only as the real ops of its rules, in which no rewrite would find a
product or a shift beside a transform. Lowering applies the same rules after the rewrites.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload, as_rule, schema_of, tree_leaves, tree_map
from complex_tensor._compat.ops import if_present
from complex_tensor._core.operands import is_complex
from complex_tensor._core.rule_table import Implementation
from complex_tensor._core.tensor import ComplexTensor, is_planar, part_dtype_of, split, wrap
from complex_tensor._rules.views import view_of

aten = torch.ops.aten

# What the rewrites of transforms read, and the in-place forms of those.
_NAMES = """_fft_c2c _fft_c2r _unsafe_view abs add.Tensor add_.Tensor cat clone constant_pad_nd
copy_ div.Scalar div.Tensor div_.Tensor exp expand fill_.Scalar fill_.Tensor masked_fill.Scalar
masked_fill_.Scalar mul.Scalar mul.Tensor mul_.Scalar mul_.Tensor neg new_zeros permute roll
select.int slice.Tensor slice_backward split.Tensor split_with_sizes squeeze.dim squeeze.dims
sub.Tensor sub_.Tensor t transpose.int unsqueeze view where.self zero_ zeros_like"""
_OPS = frozenset(if_present(*(x if "." in x else f"{x}.default" for x in _NAMES.split())))

_is_on = ContextVar("postponing", default=False)


@contextmanager
def postponing(is_on: bool) -> Iterator[None]:
    token = _is_on.set(is_on)
    try:
        yield
    finally:
        _is_on.reset(token)


def postponable(op: OpOverload, rule: Implementation) -> Implementation:
    if op not in _OPS:
        return rule

    def call(*args: Any, **kwargs: Any) -> Any:
        if _is_on.get() and _can_wait(op, args, kwargs):
            return _trace_natively(op, args, kwargs)
        return rule(*args, **kwargs)

    return call


def _can_wait(op: OpOverload, args: Any, kwargs: Any) -> bool:
    """Whether the call is traced, and native complex64 tensors can stand for its operands."""
    if schema_of(op).is_mutable and (args[0].is_conj() or not args[0].is_complex()):
        return False
    return kwargs.get("dtype") is None and all(
        x.layout == torch.strided
        and part_dtype_of(x) == torch.float32
        and not (is_planar(x) or x.is_neg())
        and not (isinstance(x, ComplexTensor) and type(x._parts) is Tensor)
        for x in filter(is_complex, tree_leaves((args, kwargs)))
    )


def _memory_of(z: Tensor) -> Tensor:
    return torch.view_as_complex(split(z).parts.movedim(0, -1))


def _native_operand(x: Any) -> Any:
    if is_complex(x) and x.is_conj():
        return as_rule(lambda: _memory_of(x).conj().clone())()
    return _memory_of(x) if isinstance(x, ComplexTensor) else x


def _trace_natively(op: OpOverload, args: Any, kwargs: Any) -> Any:
    first = args[0]
    if op.is_view or op is aten._unsafe_view.default:
        views = op(_memory_of(first), *args[1:], **kwargs)
        return tree_map(lambda x: view_of(first, split(x).parts, first.is_conj()), views)
    args, kwargs = tree_map(_native_operand, (args, kwargs))
    result = op(*args, **kwargs)
    if schema_of(op).is_mutable:
        return first
    return wrap(*split(result)) if result.is_complex() else result
