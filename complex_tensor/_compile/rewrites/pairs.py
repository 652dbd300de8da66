"""Shifts, crops, masks and products on ``view_as_real`` pairs around a transform, as complex ops.

Code from before torch had complex tensors keeps a last dim of two, and views it as complex only
for the transform. The later rewrites then see the same graph as for any other spelling.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node

from complex_tensor._compat.graphs import emit, known_to_be, value_of
from complex_tensor._compile.rewrites import round_trips
from complex_tensor._compile.rewrites._fourier_links import (
    TRANSFORMS,
    as_roll,
    same_sizes,
    upstream,
)
from complex_tensor._compile.rewrites._pair_products import as_product
from complex_tensor._compile.rewrites._zeros import is_zeros

aten = torch.ops.aten

ORDER = 30

_AS_REAL, _AS_COMPLEX = aten.view_as_real.default, aten.view_as_complex.default
_PLACEMENTS = (aten.slice_scatter.default, aten.slice_backward.default)
_ALIKE = (
    *(aten.clone.default, aten.alias.default, aten.copy.default),
    *(aten.neg.default, aten.zeros_like.default),
)


class _Pairs(NamedTuple):
    """An operand that holds both parts, and not one number for the two."""

    node: Any
    conj: bool = False


def rewrite(graph: Graph) -> None:
    transforms = [node for node in graph.nodes if node.target in TRANSFORMS]
    if not transforms:
        return
    entries = [x for node in transforms for x in upstream(node) if x.target is _AS_COMPLEX]
    exits = [
        node
        for node in graph.find_nodes(op="call_function", target=_AS_REAL)
        if any(x.target in TRANSFORMS for x in upstream(node.all_input_nodes[0]))
    ]
    before = _reached(entries, lambda node: node.all_input_nodes)
    for node in sorted(before | _reached(exits, lambda node: node.users)):
        _lift(node)
    round_trips.rewrite(graph)


def _reached(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found, waiting = set[Node](), list(starts)
    while waiting:
        new = [x for x in neighbours(waiting.pop()) if x not in found and _complex_call(x)]
        found.update(new)
        waiting += new
    return found


def _holds_pairs(x: Any) -> bool:
    value = value_of(x)
    is_single = isinstance(value, Tensor) and value.dtype == torch.float32
    return is_single and value.dim() > 1 and known_to_be(value.shape[-1], 2)


def _can_be_viewed(x: Node) -> bool:
    *strides, last = value_of(x).stride()
    steps = (*strides, value_of(x).storage_offset())
    return known_to_be(last, 1) and all(known_to_be(step % 2, 0) for step in steps)


def _is_shared(x: Any) -> bool:
    """Whether it is a number, or a tensor that has one for both parts."""
    value = value_of(x)
    if isinstance(value, Tensor):
        return not value.dim() or known_to_be(value.shape[-1], 1)
    return isinstance(value, int | float)


def _is_placed(x: Any) -> bool:
    """Whether it is the gradient of slices, before or after it is lifted."""
    target = getattr(x, "target", None)
    if target is aten.add.Tensor:
        return all(map(_is_placed, x.args))
    return target in _PLACEMENTS or (target is _AS_REAL and _is_placed(x.args[0]))


def _complex_call(node: Node) -> tuple[Any, ...] | None:
    """The op and arguments that give the complex tensor whose pairs ``node`` is."""
    if node.op != "call_function" or not _holds_pairs(node):
        return None
    if node.kwargs.get("memory_format") in (torch.channels_last, torch.channels_last_3d):
        return None
    op, last = node.target, value_of(node).dim() - 1
    args: Any = node.args

    def pairs(*operands: Any) -> list[_Pairs]:
        return [_Pairs(x) for x in operands]

    def along(place: int, *leading: Any) -> tuple[Any, ...] | None:
        dim = (*args, 0)[place] % (last + 1)
        return None if dim == last else (op, *leading, dim, *args[place + 1 :])

    call: tuple[Any, ...] | None = None
    if factors := as_product(node):
        call = aten.mul.Tensor, *(_Pairs(*factor) for factor in factors.items())
    elif op is aten.slice.Tensor:
        call = along(1, *pairs(args[0]))
    elif op is aten.slice_scatter.default:
        call = along(2, *pairs(*args[:2]))
    elif op is aten.slice_backward.default:
        call = along(2, *pairs(args[0]), args[1][:-1])
    elif op is aten.cat.default:
        call = along(1, pairs(*args[0]))
    elif roll := as_roll(node):
        dims = [dim % (last + 1) for dim in roll[1]]
        call = None if last in dims else (aten.roll.default, *pairs(args[0]), roll[0], dims)
    elif op is aten.constant_pad_nd.default and [*args[1][:2], *args[2:]] in ([0, 0], [0, 0, 0]):
        call = op, *pairs(args[0]), args[1][2:]
    elif op is aten.permute.default and args[1][-1] in (-1, last):
        call = op, *pairs(args[0]), [dim % (last + 1) for dim in args[1][:-1]]
    elif op in _ALIKE:
        call = op, *pairs(*args[:2])
    elif op is aten.new_empty_strided.default:
        call = aten.empty_like.default, *pairs(args[0])
    elif op is aten.add.Tensor and not node.kwargs and _is_placed(node):
        call = op, *pairs(*args)
    elif op is aten.add.Tensor and isinstance(args[1], int | float) and args[1] == 0:
        call = op, *pairs(args[0]), 0j
    elif op in (aten.mul.Tensor, aten.mul.Scalar) and any(map(_is_shared, args)):
        call = op, *(x if _is_shared(x) else _Pairs(x) for x in args)
    elif op is aten.div.Tensor and _is_shared(args[1]):
        call = op, *pairs(args[0]), args[1]
    elif op is aten.where.self and _is_shared(args[0]):
        call = op, args[0], *(x if _is_shared(x) and is_zeros(x) else _Pairs(x) for x in args[1:])
    return call


def _as_complex(pairs: Node, reader: Node) -> Any:
    if pairs.target is _AS_REAL:
        return pairs.args[0]
    views = (x for x in pairs.users if x.target is _AS_COMPLEX and x < reader)
    return next(views, None) or emit(reader, _AS_COMPLEX, pairs)


def _lift(node: Node) -> None:
    call = _complex_call(node)
    if call is None:
        return
    op, *args = call
    listed = [x for arg in args for x in (arg if type(arg) is list else [arg])]
    if not all(
        _holds_pairs(x.node) and _can_be_viewed(x.node) for x in listed if type(x) is _Pairs
    ):
        return

    def operand(x: Any) -> Any:
        if type(x) is _Pairs:
            z = _as_complex(x.node, node)
            return emit(node, aten._conj.default, z) if x.conj else z
        if isinstance(value_of(x), Tensor) and value_of(x).dim():
            return emit(node, aten.squeeze.dim, x, -1)
        return list(map(operand, x)) if type(x) is list else x

    options = {name: x for name, x in node.kwargs.items() if name == "memory_format"}
    z = emit(node, op, *map(operand, args), **options)
    if (value_of(z).dtype, value_of(z).device) != (torch.complex64, value_of(node).device):
        return
    new = emit(node, _AS_REAL, z)
    # Later views rely on the strides.
    old, layout = value_of(node), value_of(new)
    steps = zip(old.shape, old.stride(), layout.stride(), strict=False)
    agree = (known_to_be(size, 1) or known_to_be(a, b) for size, a, b in steps)
    if same_sizes(old.shape, layout.shape) and all(agree):
        node.replace_all_uses_with(new)
