"""Ops that make a complex tensor from real tensors and numbers, which no subclass ever sees."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from complex_tensor._adoption.native_ops import FROM_REAL
from complex_tensor._compat.dispatch import OpOverload, is_composite, tree_map
from complex_tensor._core.rule_table import rule_table
from complex_tensor._core.tensor import wrap
from complex_tensor._formulas.composite import padded
from complex_tensor._kernels.pointwise import evaluate
from complex_tensor._parts.dtypes import PART_DTYPE
from complex_tensor._parts.layout import pack

aten = torch.ops.aten
prims = torch.ops.prims

_UNINITIALISED = (aten.empty, aten.empty_strided, aten.empty_permuted)
_REAL_VALUED = (aten.zeros, aten.ones, aten.eye)
_LINEAR_IN = {aten.full: (1,), aten.scalar_tensor: (0,), aten.linspace: (0, 1)}
"""The positions of the numbers that the values are a linear function of."""
_DRAWS = {aten.randn: Tensor.normal_, aten.rand: Tensor.uniform_}


def from_real(op: OpOverload, dtype: torch.dtype) -> Callable[..., Any] | None:
    """What computes ``op`` as an interleaved ComplexTensor of ``dtype``, with no complex input."""
    if op is aten.view_as_complex.default:
        return lambda pairs: wrap(pairs.movedim(-1, 0), planar=False)
    if op in FROM_REAL:
        return FROM_REAL[op]
    if op is prims.convert_element_type.default:
        return _cast
    if op.overloadpacket in (*_UNINITIALISED, *_REAL_VALUED, *_LINEAR_IN):
        return partial(_filled, op, dtype)
    if op in (aten.randn.default, aten.rand.default):
        return partial(_drawn, op, dtype)
    rule = rule_table().get(op)
    if rule is None:
        return op.decompose if is_composite(op) else None
    if rule.family in ("pointwise", "like"):
        return rule.implementation
    return lambda first, *args, **kwargs: op(
        tree_map(lambda x: _cast(x, dtype), first), *args, **kwargs
    )


def _cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    (result,) = evaluate(padded, (x,), PART_DTYPE[dtype], planar=False)
    return wrap(*result)


def _filled(op: OpOverload, result_dtype: torch.dtype, /, *args: Any, **options: Any) -> Tensor:
    options["dtype"] = PART_DTYPE[result_dtype]
    numbers = _LINEAR_IN.get(op.overloadpacket, ())

    def part(name: str) -> Tensor:
        arguments = (getattr(x, name) if i in numbers else x for i, x in enumerate(args))
        return op(*arguments, **options)

    re = part("real")
    return wrap(pack(re, part("imag") if numbers else torch.zeros_like(re), False), False)


def _drawn(op: OpOverload, result_dtype: torch.dtype, /, shape: Any, **options: Any) -> Tensor:
    blank = _filled(aten.empty.memory_format, result_dtype, shape, **options)
    return _DRAWS[op.overloadpacket](blank)
