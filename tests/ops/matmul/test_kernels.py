"""The Triton kernels of matrix products."""

import random

import pytest
import torch
import torch.nn.functional as F

from complex_tensor import to_native
from complex_tensor._kernels.paths import record_paths
from complex_tensor._ops.matmul import pieces
from complex_tensor._ops.matmul.gemm import matmul
from complex_tensor._ops.matmul.real_forms import expand, join_copy
from complex_tensor._parts.layout import Split
from tests.ops.compare import make
from tests.ops.operands import EVERY_OPERAND, operand, split, value

COMPLEX_OPERANDS = [case for case in EVERY_OPERAND if case[0] != "real"]


@pytest.mark.parametrize("case", COMPLEX_OPERANDS, ids=str)
def test_expanded_and_joined_rows_multiply_to_the_complex_product(device, case):
    draw = random.Random(str(case))
    batch, pairs, planar = draw.choice([(), (2,)]), draw.random() < 0.5, draw.random() < 0.5
    y = operand((*batch, 70, 67), *case, device=device)
    x = operand((*batch, 3, 67), *draw.choice(COMPLEX_OPERANDS), device=device)
    found = join_copy(x.parts, pairs) @ expand(y, x.conj, pairs, planar).mT
    parts = found.chunk(2, -1) if planar else (found[..., 0::2], found[..., 1::2])
    torch.testing.assert_close(torch.complex(*parts), value(x) @ value(y).mT)


def test_pieces_add_up_to_any_value(device):
    bits = torch.randint(-(2**31), 2**31, (2, 64, 64), device=device).to(torch.int32)
    parts = bits.view(torch.float32).nan_to_num(0.0)
    parts[0, 0, :3] = torch.tensor([torch.finfo().max, torch.finfo().tiny, 3 * 2.0**-149])
    whole = torch.cat(parts.unbind(), -1).double()
    high, middle, low, mixed = join_copy(parts, False, in_pieces=True).double().chunk(4, -1)
    assert mixed.isfinite().all()
    # bfloat16 ends at 2⁻¹³³.
    torch.testing.assert_close(high + middle / 2**8 + low / 2**11, whole, rtol=0, atol=2.0**-145)
    rows = expand(Split(parts, True), True, False, True, in_pieces=True)
    middle, high, low = rows[:64].double().chunk(3, -1)
    found = high + middle / 2**8 + low / 2**12
    torch.testing.assert_close(found, whole, rtol=2.0**-20, atol=2.0**-145)


def hard_matrices(name, size, device):
    a, b = torch.randn(2, size, size, dtype=torch.complex64, device=device)
    if name == "scaled":
        scales = torch.logspace(-15, 15, size, device=device)
        return a * scales[:, None], b * scales
    if name == "nearly real":
        return (torch.complex(z.real, 1e-10 * z.imag) for z in (a, b))
    if name == "positive":
        return (torch.complex(z.real.abs(), z.imag.abs() / 4) for z in (a, b))
    return (a * 1e-36, b * 1e30) if name == "tiny" else (a, b)


def row_error(found, exact):
    """The error of each part, relative to that part of its row, averaged over rows."""
    found, exact = torch.view_as_real(found).double(), torch.view_as_real(exact)
    return ((found - exact).norm(dim=1) / exact.norm(dim=1)).mean(0)


@pytest.mark.parametrize("name", ["normal", "scaled", "nearly real", "positive", "tiny"])
def test_pieces_are_as_accurate_as_native(device, layout, name):
    a, b = hard_matrices(name, 2048 if device == "cuda" else 96, device)
    planar = layout == "planar"
    parts = pieces.product_by_pieces(split(a, planar), split(b, planar), planar)
    exact = a.cdouble() @ b.cdouble()
    # The interpreter's stand-in for tensor cores is the same float32 sum that native runs.
    allowed = row_error(a @ b, exact) * (1 if device == "cuda" else 1.5)
    assert (row_error(torch.complex(*parts), exact) <= allowed).all()


@pytest.mark.parametrize("sizes", [(130, 132, 68), (1100, 4, 4), (3, 288, 200)])
def test_pieces_of_sizes_that_fill_no_tile(device, layout, sizes):
    a = operand(sizes[:2], layout, "rows", True, torch.float32, device)
    b = operand(sizes[1:], layout, "columns", False, torch.float32, device)
    found = value(Split(pieces.product_by_pieces(a, b, layout == "planar"), True))
    exact = value(a) @ value(b)
    assert (found - exact).norm() < 5e-7 * exact.norm()


def test_pieces_of_a_tall_operand(device, monkeypatch):
    monkeypatch.setattr(pieces, "MOST_ROWS", 64)
    a = operand((150, 32), "interleaved", "columns", False, torch.float32, device)
    b = operand((32, 12), "planar", "rows", True, torch.float32, device)
    found, exact = value(Split(pieces.product_by_pieces(a, b, False), True)), value(a) @ value(b)
    assert (found - exact).norm() < 5e-7 * exact.norm()


def test_pieces_keep_infinities_and_nans(device, layout):
    a, b = hard_matrices("normal", 64, device)
    a[0, 3], a[1, 5], b[7, 2] = float("inf"), float("nan"), complex(1, -float("inf"))
    b[3, 9], b[3, 10] = 0, 1 + 1j
    planar = layout == "planar"
    parts = pieces.product_by_pieces(split(a, planar), split(b, planar), planar)
    a, b = a.cdouble()[:, :, None], b.cdouble()
    terms = torch.stack((a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real))
    assert terms.isinf().any()
    torch.testing.assert_close(parts, terms.sum(2).float(), equal_nan=True)


@pytest.mark.cuda
@pytest.mark.parametrize("tf32", [False, True])
def test_large_products_follow_the_tf32_setting(layout, tf32, set_flag):
    set_flag(torch.backends.cuda.matmul, "fp32_precision", "tf32" if tf32 else "ieee")
    a = operand((2048, 1024), layout, "columns", True, torch.float32, "cuda")
    b = operand((1024, 2048), layout, "rows", False, torch.float32, "cuda")
    with record_paths() as paths:
        found = value(Split(matmul(a, b, layout == "planar"), True))
    exact = value(a) @ value(b)
    error = (found - exact).norm() / exact.norm()
    assert 1e-5 < error < 1e-3 if tf32 else error < 1e-6
    assert ("pieces" in paths) == (not tf32 and torch.cuda.get_device_capability()[0] == 9)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("flag", "setting", "dtype", "sizes"),
    [
        ("allow_fp16_accumulation", True, torch.float16, (4, 64, 64)),
        ("allow_fp16_accumulation", True, torch.float16, (64, 512, 512)),
        ("allow_fp16_accumulation", True, torch.float16, (2048, 128, 128)),
        ("allow_bf16_reduced_precision_reduction", (False, False), torch.float32, (2048,) * 3),
    ],
    ids=str,
)
def test_settings_that_forbid_a_wider_result(layout, set_flag, flag, setting, dtype, sizes):
    tokens, features, outputs = sizes
    shapes = [(tokens, features), (outputs, features), (outputs,)]
    inputs = [make(shape, layout, dtype, "cuda", requires_grad=True) for shape in shapes]

    def step():
        out = F.linear(*inputs)
        return [out, *torch.autograd.grad(out, inputs, out.detach())]

    for _ in range(3):  # A record of these calls must not outlive the setting.
        wanted = step()
    set_flag(torch.backends.cuda.matmul, flag, setting)
    for found, expected in zip(step(), wanted, strict=True):
        tolerance = 2e-2 if dtype == torch.float16 else 1e-5
        error = to_native(found).cdouble() - to_native(expected).cdouble()
        assert error.norm() <= tolerance * to_native(expected).cdouble().norm()
