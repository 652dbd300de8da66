"""Recover contractions from the copies and ``bmm`` that torch makes of them, in both passes.

A thin one then reads its operands before those copies, and writes its result as the copy after it
would. Where it is as good as pointwise, it becomes a product and a sum, which Inductor fuses.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node

from complex_tensor._compat.eager import holds
from complex_tensor._compat.graphs import known_to_be, value_of
from complex_tensor._compat.tracing import inductor_is_tracing
from complex_tensor._compile.aliasing import base_node, viewed_node
from complex_tensor._compile.editing import replace
from complex_tensor._core.operands import is_complex
from complex_tensor._core.tensor import part_dtype_of
from complex_tensor._kernels.nvrtc import runs_cuda_c
from complex_tensor._ops.contraction.choice import is_bound_by_memory, is_thin
from complex_tensor._ops.contraction.dims import COLUMNS, ROWS
from complex_tensor._ops.contraction.op import MOST_LABELS, Contraction
from complex_tensor._parts.layout import COPY_PAIRS

aten = torch.ops.aten

ORDER = 65

_CONJUGATES = (aten.conj_physical.default, aten._conj_physical.default)
_COPIES = (
    *(aten.clone.default, aten._to_copy.default, torch.ops.prims.convert_element_type.default),
    *_CONJUGATES,
)
_TINY_WORK = 2**16


class _Factor(NamedTuple):
    """One of the dims that a matrix's dim is merged from."""

    size: Any
    dim: int | None
    """That of the source, or None if the source is broadcast along it."""


class _Operand(NamedTuple):
    source: Node
    conj: bool
    factors: list[list[_Factor]]
    """For the batch, if any, the rows and the columns; from the outermost factor."""


def rewrite(graph: Graph) -> None:
    for node in list(graph.nodes):
        if node.target in (aten.mm.default, aten.bmm.default) and is_complex(value_of(node)):
            filled = all(holds(x.numel() > 0) for x in value_of(node.args))
            if filled and runs_cuda_c(value_of(node).device):
                _recover(node)


def _recover(node: Node) -> None:
    operands: Any = node.args
    pairs = itertools.product(*(list(_origins(x))[::-1] for x in operands))
    a, b = next(pair for pair in pairs if _agree(*pair))
    groups = [*a.factors[:-1], b.factors[-1], a.factors[-1]]
    unused = itertools.count()
    *batch, rows, columns, depth = ([next(unused) for _ in group] for group in groups)
    left = _labels(a, [*batch, rows, depth], unused)
    right = _labels(b, [*batch, depth, columns], unused)
    last, out = _destination(node, [factor.size for group in groups[:-1] for factor in group])
    op = Contraction(left, right, tuple(itertools.chain(*out)), always_whole=True)
    x, y = value_of([a.source, b.source])
    sizes = op.matrix_sizes(x.shape, y.shape)
    # Otherwise the rule does as well, and a later rewrite may halve the arithmetic.
    saves_copy = last is not node or [*map(base_node, operands)] != [*map(base_node, (a[0], b[0]))]
    gains = is_bound_by_memory(sizes) or (saves_copy and is_thin(sizes, part_dtype_of(x)))
    fuses = _is_better_fused(sizes, a.source, b.source)
    if next(unused) > MOST_LABELS or not (gains or fuses):
        return
    # Triton 3.6 can fail on a sum that has a much smaller operand's long formula fused into it.
    apart = [
        _is_computed(z) and is_complex(value_of(z)) and not (isinstance(uses, int) and uses < 64)
        for z, uses in ((a.source, sizes[COLUMNS]), (b.source, sizes[ROWS]))
    ]

    def compute(x: Tensor, y: Tensor) -> Tensor:
        x, y = x.conj() if a.conj else x, y.conj() if b.conj else y
        by_kernel = not (fuses and inductor_is_tracing())
        result = op.below_autograd(x, y) if by_kernel else _by_broadcasting(op, x, y, apart)
        size_of = dict(zip(op.out, result.shape, strict=True))
        return result.reshape([math.prod(map(size_of.__getitem__, group)) for group in out])

    replace(last, compute, a.source, b.source)


def _origins(node: Node) -> Iterator[_Operand]:
    """The matrix ``node``, and then ever earlier tensors that it is a rearrangement of."""
    value, conj = value_of(node), False
    factors = [
        [] if known_to_be(size, 1) else [_Factor(size, dim)] for dim, size in enumerate(value.shape)
    ]
    while True:
        yield _Operand(node, conj, factors)
        if not (node.target in _COPIES or _is_plain_view(node)):
            return
        parent = node.all_input_nodes[0]
        whole = value_of(parent)
        if part_dtype_of(whole) != part_dtype_of(value) or whole.device != value.device:
            return
        if node.target in _COPIES:
            conj ^= node.target in _CONJUGATES
            if whole.is_complex() and not value.is_complex():
                return
        else:
            if not known_to_be(whole.storage_offset(), value.storage_offset()):
                return
            if (dims := _merged_dims(value, whole.shape, whole.stride())) is None:
                return
            conj ^= whole.is_conj() != value.is_conj()
            factors = [
                [each for factor in group for each in _finer(factor, dims, whole.shape)]
                for group in factors
            ]
        node, value = parent, whole


def _finer(factor: _Factor, dims: list[list[int]], shape: Sequence[int]) -> list[_Factor]:
    found = [] if factor.dim is None else dims[factor.dim]
    return [_Factor(shape[dim], dim) for dim in found] or [_Factor(factor.size, None)]


def _is_plain_view(node: Node) -> bool:
    """Whether ``node`` is a view whose elements are its parent's, or their conjugates."""
    parent = viewed_node(node)
    if parent is None or node.target is aten.as_strided.default:
        return False
    value, whole = value_of([node, parent])
    if not (isinstance(value, Tensor) and isinstance(whole, Tensor)):
        return False
    return value.dtype == whole.dtype and not (value.is_neg() or whole.is_neg())


def _merged_dims(
    view: Tensor, shape: Sequence[int], strides: Sequence[int]
) -> list[list[int]] | None:
    """For each dim of ``view``, the dims that it merges, if each of those is in just one."""
    free = [dim for dim, size in enumerate(shape) if not known_to_be(size, 1)]
    groups = []
    for size, stride in zip(view.shape, view.stride(), strict=True):
        group: list[int] = []
        covered = 1
        while not (known_to_be(covered, size) or known_to_be(stride, 0)):
            dim = next((dim for dim in free if known_to_be(strides[dim], covered * stride)), None)
            if dim is None:
                return None
            free.remove(dim)
            group, covered = [dim, *group], covered * shape[dim]
        groups.append(group)
    return None if free else groups


def _agree(a: _Operand, b: _Operand) -> bool:
    """Whether both split their shared dims alike, and every dim is in one of the sources."""
    shared = zip([*a.factors[:-2], a.factors[-1]], b.factors[:-1], strict=True)
    return all(factor.dim is not None for factor in (*a.factors[-2], *b.factors[-1])) and all(
        len(ours) == len(theirs)
        and all(
            known_to_be(x.size, y.size) and (x.dim, y.dim) != (None, None)
            for x, y in zip(ours, theirs, strict=True)
        )
        for ours, theirs in shared
    )


def _labels(operand: _Operand, groups: list[list[int]], unused: Iterator[int]) -> tuple[int, ...]:
    pairs = zip(itertools.chain(*operand.factors), itertools.chain(*groups), strict=True)
    known = {factor.dim: label for factor, label in pairs}
    dims = range(value_of(operand.source).dim())
    return tuple(known[dim] if dim in known else next(unused) for dim in dims)


def _destination(product: Node, sizes: list[int]) -> tuple[Node, list[list[int]]]:
    """The copy or sum that alone reads ``product``, or itself; and the labels of each dim of that.

    The labels number the ``sizes``, in whose order the product is dense.
    """
    strides = [math.prod(sizes[label + 1 :]) for label in range(len(sizes))]
    view = product
    while len(view.users) == 1 and _is_plain_view(reader := next(iter(view.users))):
        view = reader
    value = value_of(view)
    if len(view.users) == 1 and not value.is_conj() and is_complex(value_of(reader)):
        groups = _merged_dims(value, sizes, strides)
        repeats = any(known_to_be(stride, 0) for stride in value.stride())
        if groups is not None and not repeats and value_of(reader).dtype == value.dtype:
            if reader.target is aten.clone.default:
                return reader, groups
            if reader.target is aten.sum.dim_IntList and reader.args[1] and value.dim():
                summed = [dim % value.dim() for dim in reader.args[1]]  # type: ignore[operator, union-attr]
                if value_of(reader).dim() == value.dim():
                    return reader, [[] if at in summed else x for at, x in enumerate(groups)]
                return reader, [x for at, x in enumerate(groups) if at not in summed]
    groups = _merged_dims(value_of(product), sizes, strides)
    assert groups is not None
    return product, groups


def _is_better_fused(sizes: Sequence[int], a: Node, b: Node) -> bool:
    """Whether it is tiny, an outer product, or uses each element of a computed operand once."""
    _, rows, columns, depth = sizes
    if known_to_be(depth, 1):
        return True
    if all(isinstance(size, int) for size in sizes) and math.prod(sizes) <= _TINY_WORK:
        return True
    return any(known_to_be(uses, 1) and _is_computed(x) for x, uses in ((a, columns), (b, rows)))


def _is_computed(node: Node) -> bool:
    target = base_node(node).target
    return torch.Tag.pointwise in getattr(target, "tags", ()) and target not in _COPIES


def _by_broadcasting(op: Contraction, a: Tensor, b: Tensor, apart: Sequence[bool]) -> Tensor:
    order = [*dict.fromkeys((*op.out, *op.left, *op.right))]

    def aligned(x: Tensor, labels: tuple[int, ...], is_kept_apart: bool) -> Tensor:
        if is_kept_apart:
            x = torch.view_as_complex(COPY_PAIRS(x))
        x = x.permute([labels.index(label) for label in order if label in labels])
        return x[tuple(slice(None) if label in labels else None for label in order)]

    terms = aligned(a, op.left, apart[0]) * aligned(b, op.right, apart[1])
    summed = [*range(len(op.out), len(order))]
    return terms.sum(summed) if summed else terms
