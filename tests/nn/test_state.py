"""What a layer keeps between calls is right on any stream, and survives an error."""

import pytest
import torch

from complex_tensor import ComplexTensor, nn
from tests.helpers import assert_matches


@pytest.mark.parametrize("affine", [False, True])
def test_input_from_another_device_changes_nothing(affine):
    layer = nn.BatchNorm1d(3, affine=affine)
    before = {name: x.clone() for name, x in layer.state_dict().items()}
    with pytest.raises(ValueError, match="input is on meta, but the layer is on cpu"):
        layer(ComplexTensor(*torch.randn(2, 4, 3, device="meta")))
    for name, x in layer.state_dict().items():
        assert_matches(x, before[name])


@pytest.mark.cuda
def test_rotary_factors_made_on_a_busy_stream():
    layer, z = nn.RotaryEmbedding(24, base=123.0), ComplexTensor(*torch.randn(2, 777, 24))
    expected, z = layer(z), z.cuda()
    nn.RotaryEmbedding(24)(z)  # builds the kernels
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        layer(z)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_matches(layer(z).cpu(), expected)
