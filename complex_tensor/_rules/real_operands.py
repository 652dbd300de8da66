"""Ops whose derivative in torch takes a real operand beside a complex one for complex.

The tangent of ``pow`` would lose its imaginary part, and the others would raise in the backward
pass. So such an operand is made complex first, by an op whose own derivative is right.
"""

import operator
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import in_forward_mode
from complex_tensor._compat.dispatch import (
    INTERCEPTORS,
    OpOverload,
    intercept,
    schema_of,
    tensors_in,
    tree_leaves,
    tree_map,
)
from complex_tensor._compat.transforms import (
    TRANSFORM_INTERCEPTORS,
    holds_ours,
    intercept_in_transforms,
    is_differentiated,
)
from complex_tensor._core.conversions import join
from complex_tensor._core.operands import is_complex, result_is_planar
from complex_tensor._core.tensor import is_planar
from complex_tensor._rules.indexing import fills_mask

aten = torch.ops.aten


def _has_derivative(x: Any) -> bool:
    is_real = isinstance(x, Tensor) and x.is_floating_point()
    return is_real and (in_forward_mode() or is_differentiated(x))


def _with_complex_operands(values: Any, planar: bool) -> Any:
    """``values``, with a zero imaginary part for each real tensor that has a derivative."""
    return tree_map(
        lambda x: join(x, torch.zeros_like(x), planar) if _has_derivative(x) else x, values
    )


def with_complex_powers(*given: Any, writes: bool) -> tuple[Any, ...]:
    """The arguments of a power, or of a list of powers in which the real ones stay real."""
    if len(given) < 2:
        return given
    base, exponent, *rest = given
    return base if writes else _beside(base, exponent), _beside(exponent, base), *rest


def _beside(x: Any, other: Any) -> Any:
    if isinstance(x, list | tuple):
        others = other if isinstance(other, list | tuple) else [other] * len(x)
        return [*map(_beside, x, others), *x[len(others) :]]
    if not any(is_complex(z) or isinstance(z, complex) for z in tree_leaves(other)):
        return x
    return _with_complex_operands(x, is_planar(other))


def _register(op: OpOverload, positions: Collection[int], when: Callable[..., Any]) -> None:
    if schema_of(op).is_mutable:
        positions = [position for position in positions if position]

    def applies(*args: Any) -> bool:
        if not when(*args) or not (0 in positions or all(map(is_complex, tree_leaves(args[0])))):
            return False
        return any(map(_has_derivative, tree_leaves([args[position] for position in positions])))

    def promoted(*args: Any) -> Any:
        planar = result_is_planar(tensors_in(args))
        return op(
            *(
                _with_complex_operands(x, planar) if i in positions else x
                for i, x in enumerate(args)
            )
        )

    intercept(op)(lambda proceed, *args: (promoted if applies(*args) else proceed)(*args))
    intercept_in_transforms(op, promoted, when=applies)


def _register_powers(op: OpOverload) -> None:
    def powers(proceed: Callable[..., Any], *args: Any) -> Any:
        if not (in_forward_mode() and holds_ours(args)):
            return proceed(*args)
        promoted = with_complex_powers(*args, writes=schema_of(op).is_mutable)
        is_same = all(map(operator.is_, tensors_in(promoted), tensors_in(args)))
        return proceed(*args) if is_same else op(*promoted)

    INTERCEPTORS.add(op, powers)
    TRANSFORM_INTERCEPTORS.add(op, powers)


def _in_forward_mode(*args: Any) -> bool:
    return in_forward_mode()


def _differ(z: Tensor, w: Tensor, *dims: int) -> bool:
    return z.dtype != w.dtype


def _last_is_real(*args: Any) -> bool:
    return not args[-1].is_complex() and not args[-1].dim()


def _fills_with_real(z: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> bool:
    return not values.is_complex() and fills_mask(indices, values, accumulate)


# The ops, the positions of their operands, and a quick test that most calls fail.
for _ops, _positions, _when in (
    ((aten.pow.Tensor_Tensor, aten.pow_.Tensor), (0, 1), _in_forward_mode),
    ((aten.ldexp.Tensor, aten.ldexp_.default, aten.logaddexp.default), (0, 1), _differ),
    ((aten.diagonal_scatter.default,), (1,), _differ),
    ((aten.fill.Tensor, aten.fill_.Tensor), (1,), _last_is_real),
    ((aten.lerp.Tensor, aten.lerp_.Tensor), (2,), _last_is_real),
    ((aten.masked_fill.Tensor, aten.masked_fill_.Tensor), (2,), _last_is_real),
    ((aten.index_fill.int_Tensor, aten.index_fill_.int_Tensor), (3,), _last_is_real),
    ((aten.index_put.default, aten.index_put_.default), (2,), _fills_with_real),
):
    for _op in _ops:
        _register(_op, _positions, _when)
for _op in (
    *(aten._foreach_pow.List, aten._foreach_pow_.List),
    *(aten._foreach_pow.Scalar, aten._foreach_pow.ScalarList),
):
    _register_powers(_op)
