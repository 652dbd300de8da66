import pytest
import torch

import complex_tensor
from tests.compiler.graphs import without_code_generation
from tests.compiler.programs import assert_same_step
from tests.helpers import randn


def _scatters(graphs):
    target = torch.ops.aten.index_put.default
    return sum(len(graph.find_nodes(op="call_function", target=target)) for graph in graphs)


@pytest.mark.parametrize(("size", "hop", "length"), [(8, 2, 24), (7, 3, 26), (4, 6, 25)])
def test_the_gradient_of_frames_is_a_sum_of_shifts(size, hop, length):
    def function(x):
        return x.unfold(-1, size, hop).sin()

    with without_code_generation() as graphs:
        inputs = [randn(2, length, dtype=torch.float64, requires_grad=True)]
        assert_same_step(complex_tensor.compile(function), function, inputs)
    assert _scatters(graphs) == 0


@pytest.mark.parametrize(("start", "count"), [(1, 12), (0, 1)])
def test_another_index_or_a_broadcast_value_stays_a_scatter(start, count):
    def function(x):
        index = torch.arange(start, start + 8).unfold(0, 4, 2).flatten()
        return x.new_zeros(10).index_put((index,), x, accumulate=True)

    with without_code_generation() as graphs:
        inputs = [randn(count, dtype=torch.float64, requires_grad=True)]
        assert_same_step(complex_tensor.compile(function), function, inputs)
    assert _scatters(graphs) == 1
