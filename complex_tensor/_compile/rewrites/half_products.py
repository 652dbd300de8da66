"""Matrix products that skip a part which is zero, or which nothing reads.

``x.to(complex64) @ w`` and ``(h @ w).real`` each need two real products of the four, and so do
their gradients. Two passes over the graph find which parts of each value can be other than zero,
and which are read. Sets of parts hold 0 for the real one and 1 for the imaginary one.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from complex_tensor._compat.graphs import known_to_be, usual, usual_size, value_of
from complex_tensor._compile.aliasing import viewed_node
from complex_tensor._compile.editing import replace
from complex_tensor._compile.rewrites._zeros import CASTS, is_pair_dim, is_zeros, lone_part
from complex_tensor._compile.strides import in_order, memory_order
from complex_tensor._core.conversions import to_native
from complex_tensor._core.operands import is_complex
from complex_tensor._core.rule_table import implementations

aten = torch.ops.aten

ORDER = 70
"""After small and thin products have gone to kernels of their own."""

Parts = frozenset[int]
_BOTH, _REAL, _NEITHER = Parts({0, 1}), Parts({0}), Parts()
_WIDE = 16
_PRODUCTS = (aten.mm.default, aten.bmm.default, aten.addmm.default, aten.baddbmm.default)
_SUMS = (aten.add, aten.sub)
_PART_BY_PART = (
    *(aten.clone, aten.neg, aten.conj_physical, aten.sum, aten.mean, aten.cumsum, aten.flip),
    *(aten.roll, aten.repeat, aten.index, aten.index_select, aten.gather, aten.cat, aten.stack),
    *(aten.slice_backward, aten.select_backward, aten.tril, aten.triu),
)


def rewrite(graph: Graph) -> None:
    if not any(graph.find_nodes(op="call_function", target=op) for op in _PRODUCTS):
        return
    for node in graph.find_nodes(op="call_function", target=aten.view_as_complex.default):
        _expose_zeros(node)
    graph.eliminate_dead_code()
    nodes = [node for node in graph.nodes if is_complex(value_of(node))]
    nonzero: dict[Node, Parts] = {}
    for node in nodes:
        nonzero[node] = _nonzero_parts(node, nonzero)
    read: dict[Node, Parts] = {}
    for node in reversed(nodes):
        read[node] = _NEITHER.union(
            *(_parts_read(node, user, read, nonzero) for user in node.users)
        )
    # From the last, so that the operands of each are still the nodes that were studied.
    for node in reversed(nodes):
        if node.target in _PRODUCTS and not node.kwargs:
            left, right = (_operand_parts(x, nonzero) for x in node.args[-2:])
            # A thin product takes the time of reading its operands, whichever parts it gives.
            is_thin = min(map(usual, value_of(node).shape[-2:])) < _WIDE
            wanted = _BOTH if is_thin else read[node]
            if any(len(parts) == 1 for parts in (left, right, wanted)):
                replace(node, partial(_product, left, right, wanted), *node.args)


def _times(left: Parts, right: Parts) -> Parts:
    return Parts(a ^ b for a in left for b in right)


def _operand_parts(x: Any, nonzero: dict[Node, Parts]) -> Parts:
    if isinstance(x, Node):
        return nonzero.get(x, _BOTH) if is_complex(value_of(x)) else _REAL
    return Parts(k for k, part in enumerate((x.real, x.imag)) if part) or _REAL


def _packet(node: Node) -> Any:
    return getattr(node.target, "overloadpacket", None)


def _is_product(node: Node) -> bool:
    return _packet(node) in (aten.mul, aten.div) and not node.kwargs


def _acts_part_by_part(node: Node) -> bool:
    is_view = viewed_node(node) is not None and _packet(node) is not aten.view_as_complex
    is_sum = _packet(node) in _SUMS and len(node.args) == 2 and not node.kwargs
    moves = is_view or is_sum or node.target in CASTS or _packet(node) in _PART_BY_PART
    return moves and node.target is not aten.view.dtype and is_complex(value_of(node))


def _at_last_dim(pairs: Any, dim: Any, index: Any) -> Parts:
    is_part = is_pair_dim(pairs, dim) and isinstance(index, int)
    return Parts({index % 2}) if is_part else _BOTH


def _expose_zeros(node: Node) -> None:
    """Write the gradient of ``z.real`` or ``z.imag`` as ``torch.complex`` of a part and zeros."""
    if found := lone_part(node.all_input_nodes[0]):
        replace(node, _turned, *found)


def _nonzero_parts(node: Node, nonzero: dict[Node, Parts]) -> Parts:
    args: Any = node.args
    if node.target is aten.complex.default:
        return Parts(k for k in (0, 1) if not is_zeros(args[k])) or _REAL
    if node.target is aten._conj.default and isinstance(args[0], complex):
        return _operand_parts(args[0], nonzero)
    if _is_product(node):
        return _times(*(_operand_parts(x, nonzero) for x in args))
    if _acts_part_by_part(node):
        operands = args[:2] if _packet(node) in _SUMS else node.all_input_nodes
        return _NEITHER.union(*(_operand_parts(x, nonzero) for x in operands))
    return _BOTH


def _parts_read(
    operand: Node, user: Node, read: dict[Node, Parts], nonzero: dict[Node, Parts]
) -> Parts:
    """The parts of ``operand`` on which what is read of ``user`` depends."""
    if user.target is aten.sym_size.int:
        return _NEITHER
    if user.target is aten.view_as_real.default:
        if all(each.target is aten.select.int for each in user.users):
            return _NEITHER.union(*(_at_last_dim(*each.args) for each in user.users))
    elif user.target in CASTS and value_of(user).is_floating_point():
        return _REAL
    elif user in read and (_is_product(user) or user.target in _PRODUCTS[:2]):
        left, right = user.args
        if right is not operand or (left is not operand and _packet(user) is not aten.div):
            return _times(read[user], _operand_parts(right if left is operand else left, nonzero))
    elif _acts_part_by_part(user):
        return read[user]
    return _BOTH


def _product(left: Parts, right: Parts, read: Parts, *operands: Tensor) -> Tensor:
    """The product, where a part that is not ``read`` may have any value."""
    *addend, a, b = operands
    turns = [left, right].count(Parts({1}))  # an imaginary operand is i times a real one
    a, b = (_part(x, min(parts)) if len(parts) == 1 else x for x, parts in ((a, left), (b, right)))
    if not a.is_complex() and not b.is_complex():
        product = a @ b
    elif len(read) == 1:
        product = _one_part(a, b, (min(read) + turns) % 2)
        turns += (min(read) + turns) % 2
    else:
        product = _with_real(a, b)
    product = _turned(product, turns)
    return product + addend[0] if addend else product


def _part(z: Tensor, index: int) -> Tensor:
    if not z.is_complex():
        return z
    part = torch.view_as_real(z.conj() if z.is_conj() else z).select(-1, index)
    return -part if index and z.is_conj() else part


def _turned(x: Tensor, turns: int) -> Tensor:
    """``x`` times a power of i, with no product of zero and infinity."""
    if x.is_complex():
        return torch.complex(-_part(x, 1), _part(x, 0)) if turns else x
    x, zeros = -x if turns >= 2 else x, torch.zeros_like(x)
    return torch.complex(zeros, x) if turns % 2 else torch.complex(x, zeros)


def _with_real(a: Tensor, b: Tensor) -> Tensor:
    # The product would conjugate its result, in a pass of its own.
    if usual_size(a) < usual_size(b) if a.is_complex() else usual_size(b) < usual_size(a):
        a, b = a.resolve_conj(), b.resolve_conj()
    a, b = _dense(a), _dense(b)
    return to_native(implementations[aten.mm.default if a.dim() == 2 else aten.bmm.default](a, b))


def _one_part(a: Tensor, b: Tensor, index: int) -> Tensor:
    """A part of ``a @ b``, by real products that read the larger operand where it lies."""
    if not a.is_complex() or not b.is_complex():
        return _part(a, index) @ _part(b, index)
    if usual_size(a) < usual_size(b):
        return _one_part(b.mT, a.mT, index).mT
    pairs = torch.view_as_real(a.conj() if a.is_conj() else a)
    # Re = a.re b.re - a.im b.im, and Im = a.re b.im + a.im b.re.
    first, second = _part(b, index), _part(b, 1 - index)
    second = second if bool(index) != a.is_conj() else -second
    if known_to_be(a.stride(-1), 1):
        return pairs.flatten(-2) @ torch.stack((first, second), -2).flatten(-3, -2)
    re, im = map(_dense, pairs.unbind(-1))
    return (torch.addmm if a.dim() == 2 else torch.baddbmm)(re @ first, im, second)


def _dense(x: Tensor) -> Tensor:
    return x if x.is_complex() else in_order(x, memory_order(x))
