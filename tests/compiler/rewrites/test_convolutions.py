"""Compiled native convolutions: one real convolution, with eager's values and strides."""

import pytest
import torch
import torch.nn.functional as F

import complex_tensor
from tests.compiler.graphs import without_code_generation
from tests.compiler.programs import assert_same_step
from tests.helpers import randn

CALLS = {
    "1d": (lambda x, w, b: F.conv1d(x, w, b, 2, [1], dilation=2), (2, 3, 9), (4, 3, 2)),
    "1d, one item": (lambda x, w, b: F.conv1d(x, w, bias=b, padding="same"), (3, 9), (4, 3, 3)),
    "groups": (lambda x, w, b: F.conv2d(x.conj(), w, b, groups=2), (2, 4, 4, 3), (4, 2, 2, 2)),
    "depthwise": (lambda x, w, b: F.conv2d(x, w, b, groups=4), (1, 4, 3, 3), (4, 1, 2, 2)),
    "3d": (lambda x, w, b: F.conv3d(x, w.conj(), b), (1, 2, 3, 3, 3), (4, 2, 2, 1, 2)),
    "transposed": (lambda x, w, b: F.conv_transpose1d(x, w, b, 2, 1, 1, 2), (2, 4, 5), (4, 2, 3)),
}


@pytest.mark.parametrize("name", CALLS)
def test_values_gradients_and_strides(name):
    function, *shapes = CALLS[name]
    inputs = [randn(*shape, requires_grad=True) for shape in (*shapes, (4,))]
    compiled = complex_tensor.compile(function, backend="aot_eager", fullgraph=True)
    assert_same_step(compiled, function, inputs)
    assert compiled(*inputs).stride() == function(*inputs).stride()


def test_a_network_stays_channels_last_and_its_caller_does_not_see_it():
    def network(x, first, second):
        hidden = F.conv2d(x, first, padding=1)
        hidden = x * (hidden - hidden.mean((0, 2, 3), keepdim=True))
        out = F.conv_transpose2d(torch.cat((hidden, hidden * 1j), 1), second)
        return out * 2, hidden.view(2, -1).sum(1)

    shapes = (2, 3, 4, 5), (3, 3, 3, 3), (6, 2, 2, 2)
    inputs = [randn(*shape, requires_grad=True) for shape in shapes]
    compiled = complex_tensor.compile(network, fullgraph=True)
    with without_code_generation() as graphs:
        assert_same_step(compiled, network, inputs)
        assert compiled(*inputs)[0].is_contiguous()
    calls = graphs[0].find_nodes(op="call_function", target=torch.ops.aten.convolution.default)
    assert [node.args[0].meta["val"].stride(1) for node in calls] == [1, 1]
    saved = [node.meta["val"] for node in graphs[0].output_node().args[0][2:]]
    assert all(x.stride(1) <= 2 for x in saved if x.shape == shapes[0] and not x._is_view())


def test_autocast_leaves_a_native_convolution_alone():
    x, weight = (randn(2, 2, 3, 3, dtype=torch.complex64) for _ in range(2))
    with torch.autocast("cpu"):
        result = complex_tensor.compile(lambda *a: F.conv2d(*a), backend="aot_eager")(x, weight)
    torch.testing.assert_close(result, F.conv2d(x, weight))
