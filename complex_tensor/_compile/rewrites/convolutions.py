"""Complex convolutions as one real convolution, channels-last from the first layer to the last.

Torch would run three real ones. In channels-last memory, pairs are simply twice the channels.
A stand-in must give eager's strides, so it ends in a copy. The rewrite puts that copy off until
an op needs those strides, which in a network is at its output.
"""

import operator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from complex_tensor._compat.dispatch import OpOverload, schema_of, tree_leaves
from complex_tensor._compat.graphs import evaluate_again, known_to_be, usual_size, value_of
from complex_tensor._compile.aliasing import base_node, is_read_by_address, reaches_caller
from complex_tensor._compile.strides import emit_in_order, memory_order
from complex_tensor._core.operands import is_complex
from complex_tensor._core.tensor import ComplexTensor

aten = torch.ops.aten

ORDER = 90

_SETTINGS = ("stride", "padding", "dilation", "groups")
_TRANSPOSED_SETTINGS = ("stride", "padding", "output_padding", "groups", "dilation")


def _convolve(name: str, rank: int, /, *args: Any, **given: Any) -> Any:
    convolution, transposed = getattr(torch, f"{name}{max(rank, 2)}d"), name != "conv"
    names = ("input", "weight", "bias", *(_TRANSPOSED_SETTINGS if transposed else _SETTINGS))
    given |= dict(zip(names, args, strict=False))
    x, weight, bias = given.pop("input"), given.pop("weight"), given.pop("bias", None)
    if any(isinstance(z, ComplexTensor) or known_to_be(z.numel(), 0) for z in (x, weight)):
        return NotImplemented
    # Depthwise convolutions have kernels of their own, which two channels a group would lose.
    if isinstance(bias, ComplexTensor) or (given.get("groups", 1) != 1 and weight.shape[1] == 1):
        return NotImplemented
    if rank == 1:  # torch would copy to channels-first
        x, weight = x.unsqueeze(-2), weight.unsqueeze(-2)
        given = {key: _for_one_row(key, setting) for key, setting in given.items()}
    channel = 1 - weight.dim()
    channels = _pairs(x.movedim(channel, -1)).contiguous().flatten(-2).movedim(-1, channel)
    bias = None if bias is None else _pairs(bias).flatten()
    with torch.autocast(x.device.type, enabled=False):  # which leaves native convolutions alone
        out = convolution(channels, _blocks(weight, transposed), bias, **given)
    out = torch.view_as_complex(out.movedim(channel, -1).contiguous().unflatten(-1, (-1, 2)))
    return out.movedim(-1, channel).squeeze(-2) if rank == 1 else out.movedim(-1, channel)


def _for_one_row(name: str, setting: Any) -> Any:
    if name == "groups" or isinstance(setting, str):
        return setting
    return (0 if "padding" in name else 1, *tree_leaves(setting))


def _pairs(z: Tensor) -> Tensor:
    return torch.view_as_real(z.resolve_conj())


def _blocks(weight: Tensor, transposed: bool) -> Tensor:
    """Each entry ``c + id`` as the block ``[[c, -d], [d, c]]``, from input to output channels."""
    c, d = _pairs(weight.movedim(1, -1)).unbind(-1)
    rows = ((c, d), (-d, c)) if transposed else ((c, -d), (d, c))
    blocks = torch.stack([torch.stack(row, -1) for row in rows], 1).contiguous()
    return blocks.flatten(0, 1).flatten(-2).movedim(-1, 1)


CALLS = {
    getattr(torch, f"{name}{rank}d"): partial(_convolve, name, rank)
    for name in ("conv", "conv_transpose")
    for rank in (1, 2, 3)
}

_FOR_ANY_STRIDES = (
    *(aten.sum, aten.mean, aten.var, aten.amax, aten.amin, aten.cat, aten.complex),
    *(aten.polar, aten.constant_pad_nd, aten.avg_pool2d),
    *(aten._unsafe_index, aten._to_copy, torch.ops.prims.convert_element_type),
    *(aten.alias, aten.detach, aten._conj, aten.view_as_real, aten.permute, aten.transpose),
    *(aten.select, aten.slice, aten.squeeze, aten.unsqueeze, aten.expand),
)


def rewrite(graph: Graph) -> None:
    if not graph.find_nodes(op="call_function", target=aten.convolution.default):
        return
    eager_order: dict[Node, list[int]] = {}
    """For each node whose strides have changed."""
    leaders: set[Node] = set()
    """Nodes in the order of a convolution's result, which pointwise ops pass on."""
    for node in list(graph.nodes):
        if _views_convolution(node):
            leaders.add(node)
        inputs = node.all_input_nodes
        if not any(x in leaders or x in eager_order for x in inputs):
            continue
        if not _takes_any_strides(node) or reaches_caller(node) or is_read_by_address(node):
            for x in inputs:
                if x in eager_order:
                    node.replace_input_with(x, emit_in_order(node, x, eager_order[x]))
            continue
        before = value_of(node)
        if node.target is aten.clone.default and _views_convolution(inputs[0]):
            node.kwargs = {}
        _follow_leader(node, leaders)
        evaluate_again(node)
        if not all(map(known_to_be, before.stride(), value_of(node).stride())):
            eager_order[node] = memory_order(before)


def _views_convolution(node: Node) -> bool:
    base: Any = base_node(node)
    source = base.args[0] if base.target is operator.getitem else base
    is_result = source.target in (aten.convolution.default, aten.convolution_backward.default)
    return is_result and is_complex(value_of(node))


def _follow_leader(node: Node, leaders: set[Node]) -> None:
    """Give the full-sized operands of ``node`` one order, which its result then has."""
    led = [x for x in node.all_input_nodes if x in leaders]
    if not _is_pointwise(node):
        leaders.update([node] if led else [])
        return
    size = usual_size(value_of(node))
    full = [
        x
        for x in node.all_input_nodes
        if isinstance(value_of(x), Tensor) and value_of(x).dim() == value_of(node).dim()
        if usual_size(value_of(x)) == size
    ]
    if leader := next((x for x in full if x in leaders), None):
        leaders.add(node)
        order = memory_order(value_of(leader))
        for x in full:
            if memory_order(value_of(x)) != order:
                node.replace_input_with(x, emit_in_order(node, x, order))


def _is_pointwise(node: Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ())


def _takes_any_strides(node: Node) -> bool:
    op = node.target
    if not isinstance(op, OpOverload) or not isinstance(value_of(node), Tensor):
        return False
    return not schema_of(op).is_mutable and (
        _is_pointwise(node) or op.overloadpacket in _FOR_ANY_STRIDES
    )
