"""Copy elements to other places, in one generated kernel that works out each place once.

The source's index along a dim is a function of the result's. Both parts share that arithmetic,
which is what limits a real op that runs on twice the elements.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from complex_tensor._kernels.pointwise.dispatch import kernel_plan
from complex_tensor._kernels.pointwise.operands import (
    Geometry,
    Operand,
    Plan,
    Request,
    shape_of,
)
from complex_tensor._kernels.pointwise.reduction import unchanged
from complex_tensor._kernels.pointwise.source import (
    Access,
    Number,
    Text,
    Tiling,
    define,
    flat_indices,
    load,
    store,
)
from complex_tensor._kernels.pointwise.tiling import (
    WARPS,
    access_to,
    collapse,
    crossing_dim,
    flat_tiling,
    needs_64_bits,
    stride_arguments,
)
from complex_tensor._kernels.pointwise.translate import Variable
from complex_tensor._kernels.pointwise.triton_plan import KernelPlan, new_results, view_of
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import Split, dense_strides

ELEMENTS_PER_THREAD = 4


class Mapping(NamedTuple):
    """Expressions in the result's index ``i``, the source's length ``n`` and an offset ``k``."""

    place: str
    present: str | None = None
    """Where it does not hold, the element is the fill value."""
    keeps_runs: bool = False
    """Whether adjacent elements stay so, in runs of any length that divides ``n`` and ``k``."""


WRAP = Mapping("({i} + {k}) % {n}", keeps_runs=True)
SHIFT = Mapping("{i} - {k}", "({i} >= {k}) & ({i} - {k} < {n})", keeps_runs=True)
FLIP = Mapping("{n} - 1 - {i}")
REFLECT = Mapping("{n} - 1 - tl.abs({n} - 1 - tl.abs({i} - {k}))")
REPLICATE = Mapping("tl.minimum(tl.maximum({i} - {k}, 0), {n} - 1)")
# For the last dim of a matrix, whose row is `row`.
LOWER = Mapping("{i}", "{i} - {row} <= {k}")
UPPER = Mapping("{i}", "{i} - {row} >= {k}")
KEEP = Mapping("{i}")
# `entry` is the element of the index tensor. One that is out of range stops the kernel.
LOOK_UP = Mapping("entry", "(entry >= 0) & (entry < {n})")
LOOK_UP_FROM_EITHER_END = Mapping(
    "tl.where(entry < 0, entry + {n}, entry)", "(entry >= -{n}) & (entry < {n})"
)

Maps = dict[int, tuple[Mapping, int]]
"""For some dims, the mapping and its offset."""


def remap(
    source: Split, shape: Sequence[int], maps: Maps, extra: Tensor | complex = 0j
) -> Split | None:
    """A contiguous result of ``shape``, in the source's layout; None if no kernel does it well.

    ``shape`` has the source's rank, and is no larger in the dims without a mapping. ``extra`` is
    the fill value, or for a look-up the index tensor, which broadcasts to ``shape``.
    """
    if 0 in shape or not maps:
        return None
    if isinstance(extra, Tensor) and extra.device != source.parts.device:
        return None
    operands: list[Operand] = [source, extra]
    settings = (remap, tuple(shape), tuple(maps.items()))
    plan = kernel_plan(operands, settings, lambda: _plan(source, tuple(shape), maps, extra))
    return None if plan is None else plan(operands, None)[0]  # type: ignore[return-value]


def _plan(
    source: Split, shape: tuple[int, ...], maps: Maps, extra: Tensor | complex
) -> Plan | None:
    index = extra if isinstance(extra, Tensor) else None
    dtype, lengths, order = source.parts.dtype, shape_of(source), list(range(len(shape)))
    geometry = Geometry(shape, dense_strides(shape, order), order, source.parts.device)
    values = [Variable(f"x0_{part}", widened(dtype)) for part in range(2)]
    request = Request(unchanged, dtype, source.planar, None)
    allocations, targets = new_results(request, [values], geometry)
    views = [view_of(source, lengths), *([] if index is None else [view_of(index, shape)])]
    wide = needs_64_bits(lengths, views[:1]) or needs_64_bits(shape, views[1:] + targets)
    sizes, dims = collapse(shape, order, views + targets, apart=maps)
    views = [view.select(dims) for view in views + targets]
    if crossing_dim(sizes, views[:1]) is not None:
        return None

    # An index tensor that stays the same along a vector does not limit its length.
    tiling = flat_tiling(sizes, [views[0], views[-1]], wide)
    columns = 1 if index is not None and views[1].strides[0] else tiling.columns
    if dims[0] in maps:
        mapping, offset = maps[dims[0]]
        columns = math.gcd(columns, lengths[dims[0]], offset) if mapping.keeps_runs else 1
    rows = 32 * WARPS * max(ELEMENTS_PER_THREAD // columns, 1)
    tiling = tiling._replace(rows=rows, columns=columns)
    sizes[0] //= columns

    accesses = [access_to(view, tiling) for view in views]
    integers = [*sizes, *stride_arguments(views, accesses)]
    mappings = {position: maps[dim][0] for position, dim in enumerate(dims) if dim in maps}
    for position in mappings:
        unit = 1 if position else columns
        integers += [lengths[dims[position]] // unit, maps[dims[position]][1] // unit]
    text = _write(accesses, values, tiling, mappings)
    operands: list[Operand] = [source, extra]
    checks = {} if index is None else {"debug": True, "sanitize_overflow": False}
    blocks = -(-math.prod(sizes) // rows)
    return KernelPlan(text, blocks, integers, operands, allocations, geometry.device, **checks)


def _write(
    accesses: Sequence[Access], values: list[Variable], tiling: Tiling, mappings: dict[int, Mapping]
) -> Text:
    source, *indices, target = accesses
    extra, dtype = indices[0] if indices else Number(2), values[0].dtype
    lines = [*flat_indices(tiling), "wanted = inside", *(f"at{dim} = i{dim}" for dim in mappings)]
    lines += [*load("x1", extra, tiling, torch.int64 if indices else dtype), "entry = x1_0"]
    for dim, (place, present, _) in mappings.items():
        names = {"i": f"at{dim}", "n": f"length{dim}", "k": f"offset{dim}", "row": f"at{dim + 1}"}
        if present is not None:
            lines.append(f"inside = inside & ({present.format(**names)})")
        lines.append(f"i{dim} = ({place.format(**names)}).to(at{dim}.dtype)")
    if indices:
        lines.append("tl.device_assert(inside == wanted, 'index out of bounds')")
    lines += load("x0", source, tiling, dtype)
    if not indices and any(mapping.present for mapping in mappings.values()):
        lines += [f"x0_{part} = tl.where(inside, x0_{part}, x1_{part})" for part in range(2)]
    lines += ["inside = wanted", *(f"i{dim} = at{dim}" for dim in mappings)]
    lines += store("y0", target, values, tiling)
    integers = [f"{name}{dim}" for dim in mappings for name in ("length", "offset")]
    return define("remap", [source, extra], [target], tiling, lines, integers)
