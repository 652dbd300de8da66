"""The choice of the real product that stands for a complex one.

A complex (M, K) by (K, N) product is one real product with two of its three sizes doubled. All
three forms do the same arithmetic; they differ in how much memory is copied around it.
"""

import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple

from torch import Tensor

Join = Literal["pairs", "halves"]

_UNKNOWN_SIZE = 4096
"""What a symbolic size is taken for. Every form is correct, so the choice needs no guard."""


class Plan(NamedTuple):
    form: Literal["expand right", "expand left", "fold"]
    """(M, 2K) by (2K, 2N); (2M, 2K) by (2K, N); or (2M, K) by (K, 2N), then sums of its blocks."""
    left: Join | None
    right: Join | None
    """How each operand's parts join as a view, or None if the operand is copied."""


def choose(a: Tensor, b: Tensor, planar: bool, has_bias: bool) -> Plan:
    """The form that moves the least memory, for operands with the parts ``a`` and ``b``."""
    facts = (a.shape, a.stride(), b.shape, b.stride(), a.dtype.itemsize, planar, has_bias)
    hashable = type(a) is type(b) is Tensor  # Symbolic sizes are not.
    return (_choose_by_geometry if hashable else _choose_by_geometry.__wrapped__)(*facts)


def free_join(shape: Sequence[int], strides: Sequence[int], dim: int) -> Join | None:
    """How the part dim merges with ``dim`` (-1 or -2) into a matrix that BLAS reads in place."""
    part, step, other = strides[0], strides[dim], -3 - dim
    if _is(part, 1) and (_is(step, 2) or _is(shape[dim], 1)):
        return "pairs"
    if _is(shape[dim], 1) and (_is(strides[other], 1) or _is(shape[other], 1)):
        return "halves"
    if _is(part, step * shape[dim]) and _is(strides[other], 1):
        return "halves"
    return None


def is_repeated(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether these parts are one matrix, broadcast over a batch."""
    return len(shape) == 4 and _is(strides[1], 0) and not _is(shape[1], 0)


@functools.lru_cache(maxsize=1024)
def _choose_by_geometry(
    a_shape: Sequence[int],
    a_strides: Sequence[int],
    b_shape: Sequence[int],
    b_strides: Sequence[int],
    itemsize: int,
    planar: bool,
    has_bias: bool,
) -> Plan:
    batched = len(a_shape) == 4
    batch = _guess(a_shape[1]) if batched else 1
    rows, depth, columns = _guess(a_shape[-2]), _guess(a_shape[-1]), _guess(b_shape[-1])
    a = rows * depth * (1 if is_repeated(a_shape, a_strides) else batch)
    b = depth * columns * (1 if is_repeated(b_shape, b_strides) else batch)
    c = batch * rows * columns
    wide = 2 if itemsize == 2 else 1

    # Costs count complex elements read or written beyond the product's own. A copy is one read
    # and one write; an expansion writes twice as much, which the product must read as well.
    a_depth, b_depth = free_join(a_shape, a_strides, -1), free_join(b_shape, b_strides, -2)
    a_rows, b_columns = free_join(a_shape, a_strides, -2), free_join(b_shape, b_strides, -1)
    finish = 2 * wide * c if has_bias else 2 * c if batched or not planar else 0
    costs = {
        Plan("expand right", a_depth, None): 4 * b + (0 if a_depth else 2 * a),
        Plan("expand left", None, b_depth): 4 * a + (0 if b_depth else 2 * b) + finish,
        Plan("fold", a_rows, b_columns): (
            4 * wide * c + (0 if a_rows else 2 * a) + (0 if b_columns else 2 * b)
        ),
    }
    return min(costs, key=costs.__getitem__)


def _guess(size: int) -> int:
    return size if isinstance(size, int) else _UNKNOWN_SIZE


def _is(value: int, expected: int) -> bool:
    """Equality that is known without a guard on symbolic sizes."""
    equal = value == expected
    if type(equal) is bool:
        return equal
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # Loads SymPy.

    return statically_known_true(equal)
