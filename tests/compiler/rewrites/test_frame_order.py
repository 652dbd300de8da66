import torch

import complex_tensor
from tests.compiler.graphs import without_code_generation
from tests.compiler.programs import assert_same_step
from tests.helpers import randn


def test_a_loss_on_a_spectrogram_reads_it_in_the_order_of_its_memory():
    def function(wave, weights):
        spectrum = torch.stft(wave, 8, 2, window=torch.hann_window(8), return_complex=True)
        return (spectrum.abs().log1p() * weights).mean(), spectrum.abs()

    inputs = [randn(*shape, dtype=torch.float32, requires_grad=True) for shape in ((2, 20), (5, 1))]
    with without_code_generation() as graphs:
        assert_same_step(complex_tensor.compile(function), function, inputs)
    (mean,) = graphs[0].find_nodes(op="call_function", target=torch.ops.aten.mean.default)
    assert mean.args[0].meta["val"].shape == (2, 11, 5)
