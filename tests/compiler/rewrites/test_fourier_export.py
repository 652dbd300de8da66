import pytest
import torch
from torch import fft, nn

from complex_tensor.compiler import export
from tests.compiler.test_export import assert_real_aten
from tests.helpers import randn


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


FUNCTIONS = {
    "an odd real length": lambda x: fft.irfft2(fft.rfft2(x, norm="ortho") * 1j, (3, 7)),
    "twice a large prime": lambda x: fft.hfft(x, 262, dim=0),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_a_transform_exports_as_real_ops(function):
    x = randn(3, 7, dtype=torch.float64)
    program = export(Calls(function), (x,))
    assert_real_aten(program)
    torch.testing.assert_close(program.module()(x), function(x), rtol=0, atol=1e-13)


def test_a_dynamic_length():
    def function(x):
        return fft.ifft(x).imag

    shapes = ({0: torch.export.Dim("batch"), 1: torch.export.Dim.DYNAMIC},)
    program = export(Calls(function), (torch.randn(3, 10),), dynamic_shapes=shapes)
    assert_real_aten(program)
    x = torch.randn(2, 997)
    torch.testing.assert_close(program.module()(x), function(x))
