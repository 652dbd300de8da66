"""The backward kernels of ``complex_tensor.fft``, against its plain form in double precision."""

from functools import partial

import pytest
import torch

from complex_tensor import fft
from complex_tensor._kernels.paths import record_paths
from tests.helpers import ours
from tests.ops.fft.chains import as_array, error_of

REAL, COMPLEX = torch.float32, torch.complex64
CALLS = {
    "real images": (
        partial(fft.convolve, dim=(-2, -1), mode="same"),
        (2, 5, 6),
        REAL,
        (3, 4),
        REAL,
    ),
    "a bank of kernels": (partial(fft.convolve, mode="valid"), (9,), COMPLEX, (2, 3), COMPLEX),
    "a real signal": (fft.convolve, (2, 7), REAL, (3,), COMPLEX),
    "a real mask": (partial(fft.apply_filter, dim=(0, 1)), (4, 6), COMPLEX, (6,), REAL),
    "an odd length": (
        partial(fft.apply_filter, size=9, onesided=True),
        (2, 7),
        REAL,
        (5,),
        COMPLEX,
    ),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_values_and_gradients(device, call):
    function, *forms = call
    natives = [
        torch.randn(shape, dtype=dtype, device=device, requires_grad=True)
        for shape, dtype in (forms[:2], forms[2:])
    ]
    wide = [x.to(torch.promote_types(x.dtype, torch.float64)) for x in natives]
    expected = function(*wide)
    seed = torch.randn_like(expected, dtype=COMPLEX if expected.is_complex() else REAL)
    expected = [expected, *torch.autograd.grad(expected, wide, seed.to(expected.dtype))]
    planar = [ours(x, "planar") if x.is_complex() else x for x in natives]
    for inputs in (natives, planar, planar, planar):
        with record_paths() as paths:
            result = function(*inputs)
            results = [result, *torch.autograd.grad(result, inputs, seed)]
        assert paths == {"triton"}
        for got, wanted in zip(results, expected, strict=True):
            assert error_of(got, as_array(wanted)) < 1e-6
