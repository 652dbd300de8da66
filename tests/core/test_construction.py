"""The ways to make a ComplexTensor, and the errors that name them."""

import re

import numpy as np
import pytest
import torch

from complex_tensor import ComplexTensor
from tests.helpers import assert_matches

VALUES = torch.tensor([1 + 2j, 3 - 4j, 5j])


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (VALUES, VALUES),
        (VALUES.numpy(), VALUES),
        (VALUES.tolist(), VALUES),
        (torch.view_as_real(VALUES), VALUES),
        (torch.view_as_real(VALUES).numpy(), VALUES),
        (np.ones(3, np.float32), torch.ones_like(VALUES)),
    ],
)
def test_one_argument_gets_a_call_that_works(x, expected):
    with pytest.raises(TypeError) as caught:
        ComplexTensor(x)
    made = eval(re.search("call (.*)", str(caught.value))[1])
    assert isinstance(made, ComplexTensor)
    assert_matches(made, expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_polar_rounds_once(dtype):
    modulus, angle = torch.rand(50, 1).to(dtype), torch.randn(7).to(dtype)
    z = ComplexTensor.polar(modulus, angle)
    exact = torch.view_as_real(torch.polar(modulus.double(), angle.double()))
    assert z.part_dtype == dtype
    torch.testing.assert_close(torch.view_as_real(z), exact.to(dtype))


def test_polar_has_gradients_and_names_a_bad_argument():
    modulus, angle = (torch.rand(3, dtype=torch.float64, requires_grad=True) for _ in range(2))
    assert torch.autograd.gradcheck(ComplexTensor.polar, (modulus, angle), check_forward_ad=True)
    with pytest.raises(TypeError, match="angle must be a real tensor"):
        ComplexTensor.polar(modulus, 1.0)
