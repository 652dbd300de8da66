import pytest
import torch
import torch.nn.functional as F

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


@pytest.mark.parametrize(("hop", "scatters"), [(8, 0), (1, 2)])
def test_a_batched_istft_sums_its_windows_once(hop, scatters):
    def function(spectra, window):
        return torch.istft(spectra, 32, hop, window=window.exp())

    with without_code_generation() as graphs:
        inputs = [randn(2, 17, 9, dtype=torch.complex128), randn(32, dtype=torch.float64)]
        torch.testing.assert_close(complex_tensor.compile(function)(*inputs), function(*inputs))
    assert _scatters(graphs) == scatters


@pytest.mark.parametrize(
    ("shape", "settings", "scatters"),
    [
        ((2, 8, 5), {"output_size": (1, 21), "kernel_size": (1, 8), "stride": (1, 3)}, 0),
        ((8, 5), {"output_size": (12, 1), "kernel_size": (4, 1), "stride": 2}, 0),
        ((2, 4, 5), {"output_size": (1, 6), "kernel_size": (1, 4), "padding": (0, 1)}, 1),
        ((2, 4, 6), {"output_size": (2, 6), "kernel_size": (1, 4)}, 1),
    ],
)
def test_a_fold_along_one_dim_is_a_sum_of_shifts(shape, settings, scatters):
    def function(x):
        return F.fold(x, **settings)

    with without_code_generation() as graphs:
        inputs = [randn(*shape, dtype=torch.float64, requires_grad=True)]
        assert_same_step(complex_tensor.compile(function), function, inputs)
    assert _scatters(graphs) == scatters
