"""Sparse operands. A ``ComplexTensor`` is dense, so torch's own kernels take these calls."""

from dataclasses import replace
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import (
    OpOverload,
    schema_of,
)
from complex_tensor._compat.ops import if_present
from complex_tensor._core.operands import result_dtype
from complex_tensor._core.rule_table import Rule, add_rule
from complex_tensor._parts.dtypes import COMPLEX_DTYPE, widened
from complex_tensor._rules.fallback import call_native

_PRODUCTS = {"mm", "bmm", "mv", "addmm", "addmv", "baddbmm", "_sparse_addmm"}
_ALSO_SPARSE = {"add", "sub", "mul", "div", *_PRODUCTS}
_ONLY_SPARSE = (
    "_sparse_addmm.default",
    "hspmm.default",
    "sparse_mask.default",
    "sparse_sampled_addmm.default",
)


def _name(op: OpOverload) -> str:
    return schema_of(op).name.removeprefix("aten::").rstrip("_")


def _is_sparse(x: Any) -> bool:
    return isinstance(x, Tensor) and x.layout is not torch.strided


def _call_sparse(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    if _name(op) in _PRODUCTS:
        # As in our dense products, a real factor is promoted.
        dtype = COMPLEX_DTYPE[widened(result_dtype(args))]
        args = tuple(x.to(dtype) if _is_sparse(x) and not x.is_complex() else x for x in args)
    # Some sparse kernels ignore the conjugate bit, of an operand and of their target.
    return call_native(op, *args, resolve_conj=True, **kwargs)


def takes_sparse(op: OpOverload) -> bool:
    return _name(op) in _ALSO_SPARSE


def with_sparse_operands(rule: Rule) -> Rule:
    """``rule``, which leaves calls with a sparse operand to torch if its op can have one."""
    op, dense = rule.op, rule.implementation
    if not takes_sparse(op):
        return rule

    @wraps(dense)
    def dense_or_sparse(*args: Any, **kwargs: Any) -> Any:
        if any(map(_is_sparse, args)):
            return _call_sparse(op, *args, **kwargs)
        return dense(*args, **kwargs)

    return replace(rule, implementation=dense_or_sparse)


for _op in if_present(*_ONLY_SPARSE):
    add_rule(Rule(_op, "library", partial(_call_sparse, _op)))
