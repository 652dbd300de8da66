"""Beside a Fourier transform, the weight gradients of pointwise convolutions as split sums.

Neural operators mix channels this way, on channels-first tensors, as their transforms need them.
There cuDNN gives a whole sample's sum to a few blocks, and most of the card stands idle.
"""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from complex_tensor._compat.graphs import evaluate_again, known_to_be, value_of
from complex_tensor._compile.editing import replace
from complex_tensor._compile.rewrites._fourier_links import TRANSFORMS
from complex_tensor._ops.conv.mixing import MixingGradient

ORDER = 5

aten = torch.ops.aten


def rewrite(graph: Graph) -> None:
    if not any(graph.find_nodes(op="call_function", target=op) for op in TRANSFORMS):
        return
    for node in graph.find_nodes(op="call_function", target=aten.convolution_backward.default):
        result = next((user for user in node.users if user.args[1] == 1), None)
        if result is None or not _only_mixes(node):
            continue
        if replace(result, _gradient, *node.args[:2]):
            graph.erase_node(result)
            of_input, _, of_bias = node.args[-1]
            node.args = (*node.args[:-1], [of_input, False, of_bias])
            evaluate_again(node)


def _only_mixes(node: Node) -> bool:
    settings: Any = value_of(node.args)
    grad, x, weight, _, stride, padding, _, transposed, _, groups, _ = settings
    is_pointwise = all(known_to_be(size, 1) for size in (*weight.shape[2:], *stride, groups))
    if transposed or not is_pointwise or not all(known_to_be(size, 0) for size in padding):
        return False
    with x.fake_mode:
        return x.is_contiguous() and MixingGradient().fits(grad.flatten(2), x.flatten(2))


def _gradient(grad: Tensor, x: Tensor) -> Tensor:
    matrix = MixingGradient().below_autograd(grad.flatten(2), x.flatten(2))
    return matrix.view(*matrix.shape, *[1] * (x.dim() - 2))
