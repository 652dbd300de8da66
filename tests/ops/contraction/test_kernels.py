"""The contraction kernels, and the calls that reach them."""

import random

import pytest
import torch
import torch.nn.functional as F

from complex_tensor import ComplexTensor
from complex_tensor._kernels.paths import record_paths
from complex_tensor._ops.contraction import choice, kernels
from complex_tensor._ops.contraction.run import contract
from complex_tensor._ops.matmul.thin import thin_product
from complex_tensor._parts.layout import Blank
from tests.ops.compare import check, check_derivatives, exact, make, ours
from tests.ops.matmul.test_kernels import hard_matrices, row_error
from tests.ops.operands import EVERY_OPERAND, KINDS, ORDERS, assert_product, operand

DTYPES = [torch.float32, torch.bfloat16, torch.float64, torch.float16]
COMPLEX_OPERANDS = [case for case in EVERY_OPERAND if case[0] != "real"]


@pytest.fixture
def always_tiles(monkeypatch):
    monkeypatch.setattr(choice, "SMALL_WORK", 0)
    kernels.plan.cache_clear()
    yield
    kernels.plan.cache_clear()


def check_product(device, seed, batch, rows, depth, columns):
    draw = random.Random(seed)
    dtype, planar = DTYPES[seed % 4], draw.random() < 0.5
    left, right = draw.sample([draw.choice(EVERY_OPERAND), draw.choice(COMPLEX_OPERANDS)], 2)
    a = operand((*batch, rows, depth), *left, dtype, device)
    b = operand((*batch, depth, columns), *right, dtype, device)
    bias = torch.randn(2, columns, device=device).to(dtype) if draw.random() < 0.5 else None
    assert_product(thin_product(a, b, planar, bias, dtype), a, b, planar, bias)


@pytest.mark.parametrize(("seed", "depth"), list(enumerate([1, 5, 16, 17, 40, 130, 700, 3])))
def test_small_products(device, seed, depth):
    check_product(device, seed, [(), (3,)][seed % 3 > 0], 7, depth, 5)


@pytest.mark.parametrize(
    ("seed", "sizes"),
    list(
        enumerate(
            [
                ((3,), 64, 20, 64),
                ((300,), 3, 5, 2),
                ((2,), 17, 70, 65),
                ((), 3, 9001, 2),
                ((), 101, 513, 1),
                ((), 2, 2, 3000),
                ((2,), 50, 1, 70),
            ]
        )
    ),
    ids=str,
)
def test_tiled_products(device, always_tiles, seed, sizes):
    check_product(device, seed, *sizes)


@pytest.mark.parametrize(
    ("dtype", "conj", "sizes"),
    [
        (torch.bfloat16, (False, True), (2, 33, 21, 20)),
        (torch.float16, (True, False), (1, 10, 700, 9)),
        (torch.float32, (True, True), (1, 60, 30, 60)),
        *(
            pytest.param(dtype, conj, sizes, marks=pytest.mark.cuda)
            for dtype, conj, sizes in [
                (torch.bfloat16, (True, True), (300, 64, 64, 64)),
                (torch.float32, (False, True), (50, 100, 131, 70)),
                (torch.float32, (False, False), (2, 48, 5000, 33)),
                (torch.float16, (False, False), (900, 12, 9, 17)),
                (torch.bfloat16, (False, False), (3, 100, 131, 70)),
            ]
        ),
    ],
    ids=str,
)
def test_products_on_tensor_cores(device, always_tiles, dtype, conj, sizes):
    draw, (batch, rows, depth, columns) = random.Random(str(sizes)), sizes
    a, b = (
        operand(
            (batch, *shape), draw.choice(KINDS[:2]), draw.choice(ORDERS[:3]), bit, dtype, device
        )
        for shape, bit in zip([(rows, depth), (depth, columns)], conj, strict=True)
    )
    blank = Blank((batch, rows, columns), dtype, False)
    out = contract([(0, 1, 3), (0, 3, 2), (), (0, 1, 2)], a, b, None, blank)
    assert_product(out.parts, a, b, False)


@pytest.mark.cuda
@pytest.mark.parametrize("seed", range(24))
def test_tiled_products_of_random_sizes(always_tiles, monkeypatch, seed):
    monkeypatch.setattr("complex_tensor._ops.matmul.thin.is_thin", lambda *args: True)
    draw = random.Random(-seed)
    sides = [draw.choice([1, 2, 3, 4, 7, 8, 16, 21, 32, 64, 100, 129]) for _ in range(3)]
    sides[seed % 3] = min(sides[seed % 3], draw.choice([4, 129]))
    sides[draw.choice([(seed + 1) % 3, (seed + 2) % 3])] *= draw.choice([1, 1, 50])
    check_product("cuda", seed, (draw.choice([1, 5, 60]),), *sides)


def check_by_kernels(function, *inputs):
    with record_paths() as paths:
        found = check(function, *inputs)
    assert "gemm" not in paths and "cuda" in paths
    wanted = function(*(exact(x).requires_grad_(x.requires_grad) for x in inputs))
    long = [dim for dim, size in enumerate(found.shape) if size > 1]
    assert [found.stride(dim) for dim in long] == [wanted.stride(dim) for dim in long]


CALLS = {
    "broadcast": (lambda a, b: a.mH @ b, (2, 1, 4, 3), (3, 4, 5)),
    "expanded": (lambda a, b: a.expand(3, 2, 4) @ b.conj(), (1, 2, 4), (4,)),
    "einsum": (lambda a, b: torch.einsum("...ij,bjz...->zbi", a, b), (1, 2, 3), (4, 3, 5, 2)),
    "three": (lambda a, b: torch.einsum("ij,bj,ci->cb", a, b, b[:2, :2].conj()), (2, 3), (4, 3)),
    "tensordot": (lambda a, b: torch.tensordot(a, b, ([0, 2], [2, 0])), (2, 3, 4), (4, 5, 2)),
    "scalar": (lambda a, b: torch.einsum("ij,ji", a, b), (2, 3), (3, 2)),
    "vdot": (lambda a, b: torch.vdot(a[::2], b), (10,), (5,)),
    "linear": (F.linear, (1, 1, 6), (5, 6), (5,)),
}


@pytest.mark.parametrize("name", CALLS)
def test_calls_and_gradients(device, layout, name):
    function, *shapes = CALLS[name]
    inputs = [make(shape, layout, torch.float32, device, requires_grad=True) for shape in shapes]
    for _ in range(3):  # The third call is replayed.
        check_by_kernels(function, *inputs)


@pytest.mark.parametrize(
    "kinds", [("real", "planar"), ("interleaved", "real"), ("native", "planar")]
)
def test_mixed_kinds_and_dtypes(device, kinds):
    function, *shapes = CALLS["broadcast"]
    triples = zip(shapes, kinds, (torch.float32, torch.bfloat16), strict=True)
    check_by_kernels(function, *(make(*each, device, requires_grad=True) for each in triples))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,bajc->baic", [(2, 2), (5, 30, 2, 50)]),
        ("bixy,ioxy->boxy", [(5, 6, 3, 7), (6, 9, 3, 8)]),
    ],
)
def test_tiles_over_many_dims(device, always_tiles, equation, shapes):
    a, b = (make(shape, "interleaved", torch.float32, device, True) for shape in shapes)
    check_by_kernels(lambda a, b: torch.einsum(equation, a, b[..., 1:]), a, b)


def test_a_result_may_overwrite_the_slice_that_it_came_from(device, layout):
    def mix(x, weight):
        x = x.clone()
        x[..., :2, :2] = torch.einsum("bixy,ioxy->boxy", x[..., :2, :2], weight)
        return x

    shapes = [(2, 3, 4, 4), (3, 3, 2, 2)]
    check_by_kernels(mix, *(make(shape, layout, torch.float32, device, True) for shape in shapes))


def test_higher_derivatives(device):
    a, b = (make(shape, "planar", torch.float64, device, True) for shape in [(2, 3), (2, 3)])
    check_derivatives(lambda a, b: torch.einsum("bi,bi->b", a, b), a, b)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (torch.matmul, [(2, 3, 1), (2, 4, 5)]),
        (torch.matmul, [(2, 3, 4), (3, 4, 5)]),
        (lambda a, b: torch.einsum("ij,jk", a, b), [(3, 4), (5, 6)]),
        (lambda a, b: torch.tensordot(a, b, 1), [(3, 4), (5, 6)]),
    ],
)
def test_sizes_that_do_not_fit_raise(device, function, shapes):
    with pytest.raises(RuntimeError, match=r"size|shape"):
        function(*(make(shape, "planar", device=device) for shape in shapes))


@pytest.mark.parametrize("side", [9, 48])
def test_infinities_stay_in_their_own_results(device, always_tiles, side):
    a, b = torch.randn(2, 1, side, side, dtype=torch.complex64, device=device)
    a[0, 8, -1], b[0, 0, 8], a[0, 3, 3] = float("inf"), float("nan"), torch.finfo().max
    b[0, 3] *= 1e-3
    found = torch.view_as_real(exact(ours(a, "interleaved") @ ours(b, "interleaved")))
    a, b = a.cdouble()[..., None], b.cdouble()[:, None]
    terms = torch.stack((a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real), -1)
    torch.testing.assert_close(found, terms.sum(2), rtol=1e-5, atol=1e-5, equal_nan=True)


@pytest.mark.cuda
@pytest.mark.parametrize("side", [48, 128])
@pytest.mark.parametrize("name", ["normal", "scaled", "nearly real", "positive", "tiny"])
def test_pieces_are_as_accurate_as_native(always_tiles, name, side):
    a, b = hard_matrices(name, side, "cuda")
    batch = a.expand(64, -1, -1).clone(), b.expand(64, -1, -1).clone()
    found = exact(ours(batch[0], "interleaved") @ ours(batch[1], "interleaved"))[0]
    wanted = a.cdouble() @ b.cdouble()
    assert (row_error(found, wanted) <= 1.5 * row_error(torch.bmm(*batch)[0], wanted)).all()
    eye = torch.eye(side, dtype=a.dtype, device="cuda")
    same = exact(ours(a, "interleaved") @ ours(eye, "interleaved"))
    # Only a part under 2⁻¹²² loses bits.
    assert torch.view_as_real(same - a).abs().max() <= (2.0**-144 if name == "tiny" else 0)


@pytest.mark.cuda
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize(
    "sizes",
    [(4000, 4, 16, 4), (100, 64, 64, 64), (1, 1024, 4096, 1), (64, 2, 2**16, 2), (64, 1, 2**18, 1)],
    ids=str,
)
def test_error_is_within_twice_natives_and_repeats(sizes, positive):
    batch, rows, depth, columns = sizes
    draw = torch.rand if positive else torch.randn
    a, b = (
        draw(batch, *shape, dtype=torch.complex64, device="cuda")
        for shape in ((rows, depth), (depth, columns))
    )
    found, again = (exact(ours(a, "interleaved") @ ours(b, "interleaved")) for _ in range(2))
    wanted = a.cdouble() @ b.cdouble()
    assert (found - wanted).norm() <= 2 * (a @ b - wanted).norm()
    assert torch.equal(found, again)


@pytest.mark.cuda
def test_no_operand_is_copied():
    shapes = [(2, 2), (8, 512, 2, 256)]
    gate, state = (make(shape, "interleaved", torch.float32, "cuda", True) for shape in shapes)
    grad = torch.randn_like(state)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    torch.autograd.grad(torch.einsum("ij,bajc->baic", gate, state), (gate, state), grad)
    assert torch.cuda.max_memory_allocated() - before < 2.1 * 8 * state.numel()


@pytest.mark.cuda
def test_sizes_and_strides_past_32_bits():
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB of free memory")
    z = torch.zeros_like(make(1, "planar", torch.float16, "cuda").expand(2**31))
    assert isinstance(z, ComplexTensor) and z.is_planar
    z[0], z[2**30 + 1000], z[-1] = 1j, 2, 3 + 1j
    part = z[: 2**30 + 1024]
    assert exact(torch.vdot(part, part)).item() == 5
    assert exact(torch.dot(z, z)).item() == 11 + 6j
    assert exact(z.view(2, -1) @ z.view(2, -1).mH).tolist() == [[1, 0], [0, 14]]
