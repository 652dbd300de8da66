"""The product with a table has float32's accuracy, at any size and with TF32 allowed."""

import pytest
import torch

from complex_tensor import fft
from complex_tensor._kernels.paths import record_paths
from complex_tensor._ops.modes.op import TableProduct


@pytest.mark.parametrize(
    ("rows", "width", "kernels"),
    [
        ((3, 70, 33), 6, {"cuda"}),
        ((3, 300, 34), 141, {"cuda", "triton"}),
        ((5, 1100), 18, {"cuda", "triton"}),
        ((2, 7), 130, {"cuda", "triton"}),
        ((1,), 1, {"cuda"}),
        ((9, 70), 66, {"triton"}),
        ((9, 32), 16, {"triton"}),
    ],
)
def test_values_and_gradients(device, set_flag, rows, width, kernels):
    set_flag(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    x = torch.randn(*rows[:-1], rows[-1] + 1, device=device)[..., 1:].requires_grad_()
    table, seed = torch.randn(rows[-1], width, device=device), torch.randn(width, device=device)
    with record_paths() as paths:
        out = TableProduct()(x, table)
        (grad,) = torch.autograd.grad(out, x, seed.expand_as(out))
    assert paths == kernels
    for found, exact in (
        (out, x.double() @ table.double()),
        (grad, table.double() @ seed.double()),
    ):
        exact = exact.expand_as(found)
        assert (found - exact).norm() < 4e-7 * exact.norm()


@pytest.mark.parametrize(("depth", "width"), [(70, 6), (100, 24), (36, 10)])
def test_rows_that_move_in_twos_and_fours(device, depth, width):
    x, table = torch.randn(131, depth, device=device), torch.randn(depth, width, device=device)
    exact = x.double() @ table.double()
    assert (TableProduct()(x, table) - exact).norm() < 4e-7 * exact.norm()


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("length", "modes"), [(60, 12), (100, 12), (250, 16), (256, 12), (421, 16), (16384, 16)]
)
def test_the_error_is_close_to_that_of_a_whole_transform(length, modes):
    x = torch.randn(4096, length, device="cuda")
    exact = torch.fft.rfft(x.double())[:, :modes]
    whole = torch.fft.rfft(x)[:, :modes]
    assert (fft.truncated_rfft(x, modes) - exact).norm() < 1.5 * (whole - exact).norm()
