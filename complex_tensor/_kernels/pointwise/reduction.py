"""Reduce the results of a pointwise formula over any dims, in one generated kernel.

Where the kept elements are too few to fill the card, the reduced ones are cut into chunks, and a
second launch reduces the chunks' states. There are no atomics, so results repeat bit for bit.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from complex_tensor._formulas.pair import Value
from complex_tensor._kernels.pointwise.dispatch import kernel_plan
from complex_tensor._kernels.pointwise.operands import (
    Formula,
    Operand,
    Plan,
    Request,
    Result,
    result_geometry,
)
from complex_tensor._kernels.pointwise.reduction_source import (
    Folding,
    Lanes,
    final_tiling,
    write_reduction,
)
from complex_tensor._kernels.pointwise.source import Kernel
from complex_tensor._kernels.pointwise.tiling import (
    WARPS,
    View,
    access_to,
    collapse,
    crossing_dim,
    flat_tiling,
    needs_64_bits,
    stride_arguments,
)
from complex_tensor._kernels.pointwise.translate import Argument, translate
from complex_tensor._kernels.pointwise.triton_plan import (
    KernelPlan,
    arguments_of,
    kernel_name,
    new_results,
    share_out,
    sources_of,
)
from complex_tensor._kernels.runtime import power_of_two
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import dense_strides

PARTS_PER_THREAD = 32
"""Of the states and the operands together, in one step. They have to fit in registers."""
BLOCKS = 1024
"""How many blocks keep a card's memory busy."""
HEAVY_BLOCKS = 660
"""The same with several tensors to stream, when few blocks fit at once and lanes meet slowly."""
FEWEST_STEPS = 4
"""In a chunk. A loop of up to four times as many is quicker than a second launch."""
MOST_STEPS = 512
"""A lane adds its terms one after another, so its rounding error grows with their count."""
CACHED_VECTORS = 2**19
"""Up to this size, operands are likely in the card's cache, where short runs cost nothing."""


def unchanged(*values: Value) -> tuple[Value, ...]:
    return values


class Reduction(NamedTuple):
    """``finish(*state, *constants)``, where the state combines the ``terms`` of all elements."""

    terms: Formula = unchanged
    finish: Formula = unchanged
    combine: Formula | None = None
    """From two states to one, associative and commutative. None adds them."""
    identity: tuple[float, ...] | None = None
    """The state of no elements, with an entry for each part. None is all zeros."""
    picked: tuple[int, ...] | None = None
    """Which results of ``terms`` are the state, if not all."""
    whole: tuple[int, ...] = ()
    """Which results of ``terms`` are returned too, unreduced and before the others."""


def reduce(
    reduction: Reduction,
    operands: Sequence[Operand],
    dims: Sequence[int],
    shape: Sequence[int],
    dtype: torch.dtype,
    planar: bool,
    *,
    constants: Sequence[float] = (),
    result_dtypes: tuple[torch.dtype, ...] | None = None,
) -> list[Result] | None:
    """The results over ``dims`` of the broadcast operands, as contiguous tensors of ``shape``.

    Dtypes and layout are as for ``evaluate``. None if no kernel can do it, or do it well.
    """
    request = Request(reduction.terms, dtype, planar, result_dtypes)
    job = _Job(reduction, request, tuple(dims), tuple(shape), len(constants))
    values = [*operands, *map(float, constants)]
    plan = kernel_plan(values, job, lambda: _plan(job, values))
    return None if plan is None else plan(values, None)


class _Job(NamedTuple):
    reduction: Reduction
    request: Request
    dims: tuple[int, ...]
    shape: tuple[int, ...]
    constants: int


class _Division(NamedTuple):
    """How the elements are shared out."""

    lanes: Lanes
    tiles: int
    chunks: int
    steps: int


def _plan(job: _Job, operands: Sequence[Operand]) -> Plan | None:
    geometry = result_geometry(operands, None)
    reduction, request, wide = job.reduction, job.request, widened(job.request.dtype)
    shape, count = geometry.shape, len(operands) - job.constants
    dims = {dim % len(shape) for dim in job.dims}
    program = translate(request.formula, arguments_of(operands[:count]), wide)
    if program is None or all(shape[dim] == 1 for dim in dims):
        return None
    whole = tuple(program.results[i] for i in reduction.whole)
    terms = tuple(program.results[i] for i in reduction.picked or range(len(program.results)))
    allocations, targets = new_results(request, whole, geometry)
    sources = sources_of(operands, geometry)
    views = [x for x in sources if isinstance(x, View)] + targets

    kept_shape = tuple(1 if dim in dims else size for dim, size in enumerate(shape))
    row_major = _over_kept_dims(dense_strides(kept_shape, range(len(shape))), dims)
    sizes, order = collapse(shape, geometry.order, [*views, View(wide, (False,), 0, row_major)])
    is_wide = needs_64_bits(shape, views)
    reduced = [dim in dims for dim in order]
    if all(reduced):
        sizes, reduced = [*sizes, 1], [*reduced, False]
    views = [_in_order(view, order, len(sizes)) for view in views]
    if crossing_dim(sizes, views) is not None:
        return None
    tiling = flat_tiling(sizes, views, is_wide)
    # A sum builds up in place, and any other state needs a second one to combine with.
    parts = sum(map(len, terms)) * (reduction.combine is not None) * 2
    parts += sum(len(view.negated) for view in views)
    elements = min(power_of_two(PARTS_PER_THREAD // parts), 8)
    tiling = tiling._replace(rows=32 * WARPS * max(elements // tiling.columns, 1))
    sizes[0] //= tiling.columns
    lanes, tiles, chunks, steps = _divide(tiling.rows, sizes, reduced, len(views) > 1)

    state = tuple(Argument(len(variables) == 2, False) for variables in terms)
    if chunks == 1:
        constants = job.constants
        finish = translate(reduction.finish, state + (Argument(False, True),) * constants, wide)
        dtypes = request.result_dtypes and request.result_dtypes[len(whole) :]
        last = request._replace(result_dtypes=dtypes)
        # There is one chunk, whose stride only has to differ from zero.
        strides, final_shape = (*row_major, 8), job.shape
        final_strides = dense_strides(final_shape, range(len(final_shape)))
    else:
        constants, operands, sources = 0, operands[:count], sources[:count]
        finish, last = translate(unchanged, state, wide), Request(unchanged, wide, True, None)
        final_shape = (chunks, *kept_shape)
        final_strides = dense_strides(final_shape, [0, *(dim + 1 for dim in geometry.order)])
        strides = (*_over_kept_dims(final_strides[1:], dims), final_strides[0])
    assert finish is not None
    final = geometry._replace(shape=final_shape, strides=final_strides)
    final_allocations, finals = new_results(last, finish.results, final)
    finals = [_with_chunk_dim(view, strides, order, len(sizes)) for view in finals]

    accesses = [access_to(view, tiling) for view in views]
    accesses += [access_to(view, final_tiling(tiling, reduced, lanes)) for view in finals]
    combine = reduction.combine and translate(reduction.combine, state * 2, wide)
    identity = reduction.identity or (0.0,) * sum(map(len, terms))
    text = write_reduction(
        Kernel(
            program._replace(results=whole + terms), wide, *share_out(accesses, sources), tiling
        ),
        Folding(tuple(reduced), lanes, len(whole), identity, combine, finish, constants),
        kernel_name("reduction", request.formula),
    )
    integers = [*sizes, *stride_arguments(views + finals, accesses), tiles, steps]
    allocations += final_allocations
    first = KernelPlan(text, tiles * chunks, integers, operands, allocations, geometry.device)
    return first if chunks == 1 else _then_over_chunks(first, job)


def _then_over_chunks(first: Plan, job: _Job) -> Plan:
    reduction, request, whole = job.reduction, job.request, len(job.reduction.whole)
    second = reduction._replace(terms=unchanged, picked=None, whole=())
    dtypes = request.result_dtypes and request.result_dtypes[whole:]

    def plan(operands: Sequence[Any], out: Sequence[Result] | None) -> list[Result]:
        results = first(operands, None)
        constants = operands[len(operands) - job.constants :]
        arguments = (results[whole:], [0], job.shape, request.dtype, request.planar)
        totals = reduce(second, *arguments, constants=constants, result_dtypes=dtypes)
        assert totals is not None
        return results[:whole] + totals

    return plan


def _over_kept_dims(strides: Sequence[int], dims: set[int]) -> tuple[int, ...]:
    return tuple(0 if dim in dims else stride for dim, stride in enumerate(strides))


def _in_order(view: View, order: Sequence[int], rank: int) -> View:
    """With every dim reduced, there is one more, which stands for the one kept element."""
    strides = view.select(order).strides
    return view._replace(strides=strides + (0,) * (rank - len(strides)))


def _with_chunk_dim(view: View, strides: Sequence[int], order: Sequence[int], rank: int) -> View:
    """``view`` with other strides, which count elements and end with that of a chunk."""
    real = [stride * view.width for stride in strides]
    view = _in_order(view._replace(strides=tuple(real)), order, rank)
    return view._replace(strides=(*view.strides, real[-1]))


def _divide(rows: int, sizes: Sequence[int], reduced: Sequence[bool], is_heavy: bool) -> _Division:
    """``sizes[0]`` counts vectors."""
    terms = math.prod(size for size, is_reduced in zip(sizes, reduced, strict=True) if is_reduced)
    count = math.prod(sizes) // terms
    threads = 32 * WARPS
    if reduced[0]:
        # A warp to each result, so that lanes meet without shared memory; more if results are few.
        kept = min(WARPS, power_of_two(-(-count // BLOCKS)))
    else:
        shortest = 8 if count * terms <= CACHED_VECTORS else 64 if is_heavy else 32
        kept = min(max(power_of_two(count // BLOCKS), shortest), threads, power_of_two(count))
    across = min(rows // kept, power_of_two(terms))
    inner = min(across, max(32, across * threads // rows)) if reduced[0] else 1
    lanes = Lanes(across // inner, rows // across, inner)
    tiles, steps = -(-count // lanes.kept), -(-terms // across)
    if steps > 4 * FEWEST_STEPS and 2 * tiles < BLOCKS:
        blocks = HEAVY_BLOCKS if is_heavy and not reduced[0] else 2 * BLOCKS
        steps = max(-(-steps // max(blocks // tiles, 2)), FEWEST_STEPS)
    steps = min(steps, MOST_STEPS)
    return _Division(lanes, tiles, -(-terms // (steps * across)), steps)
