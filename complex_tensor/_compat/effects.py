"""Taking an op with a side effect out of a functional graph."""

import functools
from typing import Any

import torch
from torch.fx import Node

from complex_tensor._compat.dispatch import LIBRARY

LIBRARY.define("no_effect(Tensor anchor) -> ()")
LIBRARY.impl("no_effect", lambda anchor: None, "CompositeExplicitAutograd")


@functools.cache
def _no_effect() -> Any:
    from torch._higher_order_ops.effects import _EffectType, _register_effectful_op

    op = torch.ops.complex_tensor.no_effect.default
    _register_effectful_op(op, _EffectType.ORDERED)
    return op


def drop_call(node: Node, op: Any) -> None:
    """If ``node`` calls ``op``, which takes a tensor first and returns nothing, let it not."""
    if node.target is op:
        node.graph.erase_node(node)
    elif node.target is torch.ops.higher_order.with_effects and node.args[1] is op:
        # AOTAutograd finds the token that orders such calls only by a call that takes it.
        node.args, node.kwargs = (node.args[0], _no_effect(), node.args[2]), {}
