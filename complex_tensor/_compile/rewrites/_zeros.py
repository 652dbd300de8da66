"""Which values of a graph are all zeros, and which ops read no value of an operand."""

from typing import Any

import torch
from torch.fx import Node

from complex_tensor._compat.graphs import is_constant_zeros, known_to_be, value_of
from complex_tensor._compile.aliasing import viewed_node

aten = torch.ops.aten

CASTS = (torch.ops.prims.convert_element_type.default, aten._to_copy.default)
_ZEROS = (aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default)
# The argument that the result's values come from.
_FILLED_FROM: dict[Any, int] = {
    **dict.fromkeys((*CASTS, aten.clone.default, aten.lift_fresh_copy.default), 0),
    **dict.fromkeys((aten.fill.Scalar, aten.fill.Tensor, aten.copy.default), 1),
    aten.scalar_tensor.default: 0,
    aten.full.default: 1,
    aten.full_like.default: 1,
    aten.new_full.default: 2,
}
_TAKE_A_MODEL = (
    *(aten.zeros_like.default, aten.new_zeros.default, aten.full_like.default),
    *(aten.empty_like.default, aten.new_empty.default, aten.new_empty_strided.default),
    *(aten.new_full.default, aten.fill.Scalar, aten.fill.Tensor, aten.copy.default),
)


def is_zeros(x: Any) -> bool:
    if not isinstance(x, Node):
        return isinstance(x, int | float | complex) and x == 0
    if x.target in _FILLED_FROM or viewed_node(x):
        return is_zeros(x.args[_FILLED_FROM.get(x.target, 0)])
    return x.target in _ZEROS or is_constant_zeros(x)


def lone_part(pairs: Node) -> tuple[Node, int] | None:
    """The part that is put among zeros, and its index, as in the gradient of ``z.real``."""
    args: Any = pairs.args
    is_scatter = pairs.target is aten.select_scatter.default and is_zeros(args[0])
    if not is_scatter and pairs.target is not aten.select_backward.default:
        return None
    is_part = is_pair_dim(pairs, args[2]) and isinstance(args[3], int)
    return (args[is_scatter], args[3] % 2) if is_part else None


def is_pair_dim(pairs: Any, dim: int) -> bool:
    shape = value_of(pairs).shape
    return dim in (-1, len(shape) - 1) and known_to_be(shape[-1], 2)


def reads_values(user: Node, x: Node) -> bool:
    """False if ``user`` needs ``x`` only for its shape, dtype and strides."""
    if user.target in _TAKE_A_MODEL:
        return x in user.args[1:]
    if user.target is aten.clone.default or viewed_node(user) is x:
        return any(reads_values(each, user) for each in user.users)
    return True
