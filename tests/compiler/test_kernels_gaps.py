"""A fused op's operand takes no more memory than what is left of its tensor after a rewrite."""

import pytest
import torch

import complex_tensor
from complex_tensor._compat.graphs import recorded_arguments
from complex_tensor._compile.rewrites import contractions
from tests.compiler.graphs import without_code_generation
from tests.compiler.programs import assert_same_step
from tests.helpers import randn


def mix_modes(x, weight):
    modes = len(weight)
    low = torch.fft.rfft2(x)[..., :modes, :modes]
    return torch.fft.irfft2(torch.einsum("bixy,xyio->boxy", low, weight), x.shape[-2:])


@pytest.mark.parametrize("dynamic", [False, True])
def test_no_operand_has_the_strides_of_a_pruned_spectrum(device, monkeypatch, dynamic):
    monkeypatch.setattr(contractions, "_TINY_WORK", 0)
    x = randn(5, 2, 32, 32, dtype=torch.float64, device=device, requires_grad=True)
    weight = randn(3, 3, 2, 2, device=device, requires_grad=True)
    if dynamic:
        torch._dynamo.mark_dynamic(x, 0)
    torch.compiler.reset()
    with without_code_generation() as graphs:
        assert_same_step(complex_tensor.compile(mix_modes), mix_modes, [x, weight])
    calls = [node for graph in graphs for node in graph.nodes if "contraction" in str(node.target)]
    strides = [max(x.stride()) for call in calls for x in recorded_arguments(call)[0]]
    assert len(calls) >= 2
    assert max(strides) < 32 * 17


@pytest.mark.cuda
def test_a_pruned_layer_needs_less_memory_than_one_spectrum():
    def low_modes(x, weight):
        return torch.einsum("bixy,xyio->boxy", torch.fft.rfft2(x)[..., :4, :4], weight)

    x = torch.randn(16, 16, 256, 256, device="cuda")
    weight = randn(4, 4, 16, 16, dtype=torch.complex64, device="cuda")
    compiled = complex_tensor.compile(low_modes)
    torch.testing.assert_close(compiled(x, weight), low_modes(x, weight), rtol=0, atol=0.01)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    compiled(x, weight)
    assert torch.cuda.max_memory_allocated() - before < x.nbytes / 2
