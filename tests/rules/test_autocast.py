"""Under autocast, parts get the dtype that real tensors get."""

import copy

import pytest
import torch
import torch.nn.functional as F

from complex_tensor import convert, to_native
from complex_tensor._core.tensor import part_dtype_of
from tests.helpers import assert_matches, ours, randn

# `h` is a 16-bit matrix, `z` a float32 one, and `i` an index.
EXPRESSIONS = [
    *(f"h.{name}()" for name in ("exp", "log", "reciprocal", "rsqrt", "sinh", "tan", "square")),
    *(f"h.{name}()" for name in ("sum", "prod", "mean", "norm", "trace", "sqrt", "tanh")),
    *(f"h.{name}(0)" for name in ("sum", "prod", "cumsum", "cumprod", "logsumexp")),
    *("h ** 3", "2 ** h", "h ** h", "h * h", "torch.dist(h, h.mT)"),
    *("torch.linalg.vector_norm(h)", "torch.linalg.norm(h, dim=0)", "F.layer_norm(h, (3,))"),
    *("F.pad(h, (1, 1), 'reflect')", "h.index_put((i,), h[:2])", "torch.cat((h, z))"),
    *("z @ z", "z[0] @ z[1]", "z.mv(z[0])", "F.linear(z, z)", "torch.einsum('ij,jk', z, z)"),
    *("z[0].vdot(z[1])", "z[0].dot(z[1])", "h[0].vdot(h[1])", "torch.tensordot(z, z, 1)"),
    "torch.addcmul(h, z, h)",
]
ON_CUDA = [
    *("h[0].vdot(z[1])", "torch.tensordot(h, z, 1)", "torch.cross(h, z, dim=0)"),
    *("z.index_put((i,), h[:2])", "h.scatter_add(0, i[None], z)", "F.l1_loss(h, h.mT)"),
]
ON_CPU = ["h.index_copy(0, i, z[:2])", "torch.fft.fft(h)", "torch.linalg.inv(h)"]
CASES = [
    *(("cpu", x, torch.bfloat16, "planar") for x in EXPRESSIONS + ON_CPU),
    *(("cpu", x, torch.float16, "interleaved") for x in EXPRESSIONS + ON_CPU),
    *(
        pytest.param("cuda", x, torch.float16, "interleaved", marks=pytest.mark.cuda)
        for x in EXPRESSIONS + ON_CUDA
    ),
    *(
        pytest.param("cuda", x, torch.bfloat16, "planar", marks=pytest.mark.cuda)
        for x in ("h.sum()", "h.exp()", "h[0].vdot(z[1])")
    ),
]


def evaluate(expression, h, z):
    index = torch.tensor([0, 2], device=z.device)
    return eval(expression, {"torch": torch, "F": F, "h": h, "z": z, "i": index})


@pytest.mark.parametrize(("kind", "expression", "dtype", "layout"), CASES, ids=str)
def test_parts_get_the_dtype_that_real_tensors_get(kind, expression, dtype, layout):
    z = ours(randn(3, 3, dtype=torch.complex64, device=kind) / 4 + torch.eye(3).to(kind), layout)
    h = z.cast_parts(dtype).requires_grad_()
    with torch.autocast(kind, dtype):
        actual = evaluate(expression, h, z)
        real = evaluate(expression, h.real.detach(), z.real)
    assert part_dtype_of(actual) == part_dtype_of(real)

    wide = h.detach().cpu().cast_parts(torch.float64).requires_grad_()
    exact = evaluate(expression, wide, z.cpu().cast_parts(torch.float64))
    tolerance = 16 * torch.finfo(part_dtype_of(actual)).eps
    assert_matches(to_native(actual).to("cpu", exact.dtype), exact, rtol=tolerance, atol=tolerance)
    if actual.requires_grad:
        for result in (actual, exact):
            result.abs().sum().backward()
        tolerance = 16 * torch.finfo(dtype).eps
        assert h.grad.part_dtype == dtype
        gradient = h.grad.cpu().cast_parts(torch.float64)
        assert_matches(gradient, wide.grad, rtol=tolerance, atol=tolerance)


@pytest.mark.cuda
def test_long_sums_do_not_overflow_float16(layout):
    native = randn(100_000, dtype=torch.complex64, device="cuda")
    z, weight = ours(native, layout), ours(torch.eye(100, device="cuda") + 0j, layout)
    with torch.autocast("cuda", torch.float16):
        h = z.view(-1, 100) @ weight
        energies = torch.vdot(z, z), (h * h.conj()).sum(), (300 * h).norm().square() / 300**2
        assert h.part_dtype == torch.float16
        assert (h + 12).exp().isfinite().all()
    for energy in energies:
        assert_matches(energy.real, native.abs().square().sum(), rtol=1e-3, atol=0)


def test_nothing_is_widened_where_autocast_is_off(device):
    h = ours(randn(3, dtype=torch.complex64, device=device), "planar").cast_parts(torch.float16)
    with torch.autocast(device, torch.float16), torch.autocast(device, enabled=False):
        assert h.prod().part_dtype == h.sum().part_dtype == torch.float16


@pytest.mark.filterwarnings("ignore:.*(ComplexHalf|BComplex32)")
@pytest.mark.parametrize(
    "expression",
    [
        *("h * z", "z * h[0]", "h / z", "h ** z", "z ** h", "h * z.conj()", "h.clone().mul_(z)"),
        *("torch.addcmul(h, h, z)", "torch.kron(z, h)", "h @ z", "torch.tensordot(z, h, 1)"),
        *("torch.linalg.cross(h, z)", "torch.linalg.solve(z, h)", "F.conv1d(h, z[..., None])"),
        *("F.layer_norm(h, (3,), z[0])", "F.scaled_dot_product_attention(h, z, z)"),
    ],
)
def test_bfloat16_parts_meet_a_native_tensor_of_their_dtype(expression, layout):
    values = randn(2, 3, 3, dtype=torch.complex64) / 4 + torch.eye(3)
    narrow = ours(values, layout).cast_parts(torch.bfloat16)
    h, native = narrow[0].clone().requires_grad_(), narrow[1].as_interleaved().requires_grad_()
    wide = [x.cast_parts(torch.float64).requires_grad_() for x in narrow]
    actual, exact = evaluate(expression, h, native.to(h.dtype)), evaluate(expression, *wide)
    assert actual.dtype == h.dtype
    for result in (actual, exact):
        result.abs().sum().backward()
    for got, wanted in ((actual, exact), (h.grad, wide[0].grad), (native.grad, wide[1].grad)):
        assert_matches(to_native(got).cdouble(), wanted, rtol=0.05, atol=0.05)


@pytest.mark.filterwarnings("ignore:.*(ComplexHalf|BComplex32)")
def test_converted_lstm_trains_in_bfloat16():
    native = torch.nn.LSTM(3, 3, dtype=torch.complex64)
    model = convert(copy.deepcopy(native), torch.bfloat16)
    z = randn(2, 1, 3, dtype=torch.complex64) / 2
    actual, expected = model(ours(z, "interleaved").cast_parts(torch.bfloat16))[0], native(z)[0]
    for result in (actual, expected):
        result.abs().sum().backward()
    for got, wanted in ((actual, expected), (model.weight_ih_l0.grad, native.weight_ih_l0.grad)):
        assert_matches(got, wanted, rtol=0.05, atol=0.03)
