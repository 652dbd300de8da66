"""Scatters that add, average or multiply. In place, they touch only the elements indexed."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload, as_rule, tree_map
from complex_tensor._core.operands import lifted, raise_native_error, with_parts, wrap_dim
from complex_tensor._core.tensor import part_dtype_of
from complex_tensor._rules.indexing import repeated_value
from complex_tensor._rules.register import Function, composite_rule, register
from complex_tensor._rules.writes import show_writes

aten = torch.ops.aten


def _in_place_rule(*pairs: tuple[OpOverload, OpOverload]) -> Callable[[Function], Function]:
    """Register ``update(z, ...)`` for each in-place op, and on a copy for its functional twin."""

    def decorate(update: Function) -> Function:
        run = as_rule(update)

        def in_place(z: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            run(lifted(z), *tree_map(lifted, args), **kwargs)
            show_writes([z])
            return z

        def functional(z: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            return in_place(z.clone(memory_format=torch.contiguous_format), *args, **kwargs)

        for op, op_ in pairs:
            register(op_, "composite", in_place)
            composite_rule(op)(functional)
        return update

    return decorate


def _products_of_runs(starts: Tensor, factors: Tensor, totals: Tensor) -> Tensor:
    """Multiply each row of ``factors`` into the row of ``totals`` that the sorted ``starts`` name.

    No real kernel multiplies pairs. Two neighbours either share their run and become one factor,
    or the first ends its run and is applied. So no writes of a round meet, and it halves the rest.
    """
    spare, totals = len(totals), torch.cat((totals, totals[:1]))

    def apply(places: Tensor, factors: Tensor) -> None:
        totals.scatter_(0, places, totals.gather(0, places) * factors)

    while len(starts) > 1:
        if len(starts) % 2:
            apply(starts[:1], factors[:1])
            starts, factors = starts[1:], factors[1:]
        shared, first, second = starts[::2] == starts[1::2], factors[::2], factors[1::2]
        apply(starts[::2].masked_fill(shared, spare), first)
        starts, factors = starts[1::2], torch.where(shared, first * second, second)
    apply(starts, factors)
    return totals


def _scatter_multiply_(z: Tensor, dim: int, index: Tensor, source: Tensor) -> None:
    if not index.numel() or z.dtype != source.dtype or index.dtype.is_floating_point:
        z.scatter_(dim, index, source)  # does nothing, or raises native's error
        return
    try:
        target, places, factors = (x.movedim(dim, 0) for x in torch.atleast_1d(z, index, source))
        places, order = places.sort(dim=0, stable=True)
        # The product of a stretch can overflow float32 although the whole does not.
        factors = with_parts(factors.gather(0, order), torch.float64)
        totals = with_parts(target.gather(0, places), torch.float64)
    except (RuntimeError, IndexError) as error:
        raise_native_error(error, lambda: z.scatter(dim, index, source))
    rows = torch.arange(len(places), device=z.device).view(-1, *[1] * (places.dim() - 1))
    starts = torch.where(places != places.roll(1, 0), rows, 0).cummax(0).values
    products = _products_of_runs(starts, factors, totals).gather(0, starts)
    target.scatter_(0, places, with_parts(products, part_dtype_of(z)))


@_in_place_rule(
    (aten.scatter.reduce, aten.scatter_.reduce),
    (aten.scatter.value_reduce, aten.scatter_.value_reduce),
)
def _scatter_(z: Tensor, dim: int, index: Tensor, source: Any, *, reduce: str) -> None:
    if reduce not in ("add", "multiply"):
        raise RuntimeError("reduce argument must be either add or multiply.")
    if not isinstance(source, Tensor):
        source = repeated_value(source, z, index)
    (Tensor.scatter_add_ if reduce == "add" else _scatter_multiply_)(z, dim, index, source)


@_in_place_rule((aten.scatter_reduce.two, aten.scatter_reduce_.two))
def _scatter_reduce_(
    z: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> None:
    if reduce not in ("sum", "mean", "prod"):
        raise RuntimeError(f"reduce must be sum, prod or mean for complex tensors, got {reduce}")
    if not include_self:
        source = source.clone()  # it may be a view of z
        z.scatter_(dim, index, source)  # raises native's errors before anything is written
        z.scatter_(dim, index, int(reduce == "prod"))
    (_scatter_multiply_ if reduce == "prod" else Tensor.scatter_add_)(z, dim, index, source)
    if reduce == "mean":
        count = torch.full(z.shape, int(include_self), device=z.device)
        z.div_(count.scatter_add_(dim, index, torch.ones_like(index).long()).clamp(min=1))


@_in_place_rule((aten.index_reduce.default, aten.index_reduce_.default))
def _index_reduce_(
    z: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> None:
    if reduce not in ("prod", "mean") or not include_self:
        raise NotImplementedError(
            "index_reduce on complex tensors needs reduce='prod' or 'mean', and include_self=True"
        )
    shape = [-1 if each == wrap_dim(dim, z.dim()) else 1 for each in range(z.dim())]
    _scatter_reduce_(z, dim, index.long().view(shape).expand(source.shape), source, reduce)
