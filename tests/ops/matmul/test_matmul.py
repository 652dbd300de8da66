"""Matrix products of ComplexTensors, against native complex128."""

import re

import pytest
import torch
import torch.nn.functional as F
from expecttest import assert_expected_inline

import complex_tensor
from complex_tensor import ComplexTensor
from tests.ops.compare import check, check_derivatives, exact, make, ours, real_products

PRODUCTS = {
    "mm": (torch.mm, (3, 4), (4, 5)),
    "bmm": (torch.bmm, (2, 3, 4), (2, 4, 5)),
    "mv": (torch.mv, (3, 4), (4,)),
    "dot": (torch.dot, (4,), (4,)),
    "vdot": (torch.vdot, (4,), (4,)),
    "vector @ matrix": (torch.matmul, (4,), (4, 5)),
    "broadcast": (torch.matmul, (2, 1, 3, 4), (3, 4, 5)),
    "adjoints": (lambda a, b: a.mH @ b.mH, (4, 3), (5, 4)),
    "modes": (lambda x, w: torch.einsum("bix,iox->box", x, w), (2, 3, 4), (3, 5, 4)),
    "addmm": (torch.addmm, (5,), (3, 4), (4, 5)),
    "addmm scaled": (lambda *x: torch.addmm(*x, beta=1j, alpha=2 - 1j), (3, 1), (3, 4), (4, 5)),
    "baddbmm": (torch.baddbmm, (5,), (2, 3, 4), (2, 4, 5)),
    "addbmm": (lambda *x: torch.addbmm(*x, beta=0.5), (3, 5), (2, 3, 4), (2, 4, 5)),
    "addmv": (lambda *x: torch.addmv(*x, alpha=3), (3,), (3, 4), (4,)),
    "addr": (lambda *x: torch.addr(*x, alpha=1j), (3, 4), (3,), (4,)),
    "linear": (F.linear, (2, 3, 4), (5, 4), (5,)),
    "linear of many rows": (F.linear, (2, 1, 20, 6), (5, 6), (5,)),
    "linear of sliced rows": (lambda x, w: F.linear(x[1:].conj(), w.mT), (3, 20, 6), (6, 5)),
    "linear of a vector": (F.linear, (4,), (5, 4)),
    "linear of views": (
        lambda x, w, b: F.linear(x.mH, w.conj(), b.conj()).conj(),
        (4, 3),
        (5, 4),
        (5,),
    ),
    "linear of nothing": (F.linear, (0, 3, 4), (5, 4), (5,)),
    "tensordot": (lambda a, b: torch.tensordot(a, b, ([2, 0], [0, 1])), (2, 3, 4), (4, 2, 5)),
    "inner": (torch.inner, (3, 4), (5, 4)),
}
LINALG_PRODUCTS = {
    "vecdot": (lambda a, b: torch.linalg.vecdot(a, b, dim=0), (4, 3), (4, 1)),
    "multi_dot": (lambda *x: torch.linalg.multi_dot(x), (3, 4), (4, 5), (5, 2)),
}
each_product = pytest.mark.parametrize("name", PRODUCTS)


@each_product
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_values_and_gradients(device, layout, name, dtype):
    function, *shapes = PRODUCTS[name]
    found = check(function, *(make(shape, layout, dtype, device, True) for shape in shapes))
    assert (found.part_dtype, found.is_planar) == (dtype, layout == "planar")


@each_product
@pytest.mark.parametrize("other", ["real", "native"])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_one_operand_of_another_kind(device, layout, name, other, requires_grad):
    function, *shapes = PRODUCTS[name]
    for position in range(len(shapes)):
        inputs = [make(shape, layout, device=device, requires_grad=True) for shape in shapes]
        inputs[position] = make(shapes[position], other, device=device, requires_grad=requires_grad)
        assert check(function, *inputs).is_planar == (layout == "planar" and other == "real")


@pytest.mark.parametrize("name", ["addmm scaled", "addbmm", "addmv", "addr", "linear"])
def test_only_the_addend_is_complex(device, layout, name):
    function, *shapes = PRODUCTS[name]
    inputs = [make(shape, "real", device=device, requires_grad=True) for shape in shapes]
    position = 2 if name == "linear" else 0
    inputs[position] = make(shapes[position], layout, device=device, requires_grad=True)
    check(function, *inputs)


@pytest.mark.parametrize("name", ["mm", "vdot", "addmm scaled", "linear"])
@pytest.mark.parametrize("real", [False, True])
def test_derivatives(device, layout, name, real):
    function, *shapes = PRODUCTS[name]
    inputs = [make(shape, layout, device=device, requires_grad=True) for shape in shapes]
    if real:
        inputs[1] = make(shapes[1], "real", device=device, requires_grad=True)
    check_derivatives(function, *inputs)


@pytest.mark.parametrize("name", ["mm", "addmm", "linear", "tensordot", "inner", *LINALG_PRODUCTS])
def test_part_dtypes_promote(device, layout, name):
    function, first, *shapes = (PRODUCTS | LINALG_PRODUCTS)[name]
    inputs = [make(shape, layout, torch.float32, device, True) for shape in shapes]
    check(function, make(first, layout, torch.bfloat16, device, True), *inputs, dtype=torch.float32)


@pytest.mark.parametrize("name", ["mm", "broadcast", "modes", "baddbmm", "linear"])
@pytest.mark.parametrize("kind", ["real", "native", None])
def test_autocast_computes_in_16_bits(device, layout, name, kind):
    function, first, *shapes = PRODUCTS[name]
    inputs = [make(shape, layout, torch.float32, device, True) for shape in shapes]
    first = make(first, kind or layout, torch.float32, device, True)
    cast = torch.autocast(device, torch.bfloat16)(function)
    check(cast, first, *inputs, oracle=function, dtype=torch.bfloat16)


def test_a_backward_pass_under_autocast_keeps_the_part_dtype(device, layout):
    x, weight = (make((70, 70), layout, torch.float32, device, True) for _ in range(2))
    out = F.linear(x, weight)
    with torch.autocast(device, torch.bfloat16):
        out.backward(torch.ones_like(out))
    assert x.grad.part_dtype == weight.grad.part_dtype == torch.float32


def test_autocast_leaves_float64(device, layout):
    a, b = (make((3, 3), layout, device=device) for _ in range(2))
    check(torch.autocast(device, torch.bfloat16)(torch.mm), a, b, dtype=torch.float64)


@pytest.mark.parametrize("function", [torch.addmm, lambda c, a, b: F.linear(a, b.T, c)])
def test_the_sum_with_the_bias_is_rounded_once(device, layout, function):
    # 257 is no bfloat16 value, so a rounded product would leave 0.
    a = torch.full((70, 257), 1 + 0j, device=device)
    operands = (
        torch.full((80,), -256j, device=device),
        a,
        torch.full((257, 80), 1j, device=device),
    )
    found = function(*(ours(z, layout).cast_parts(torch.bfloat16) for z in operands))
    assert (exact(found) == 1j).all()


def test_zero_beta_ignores_nan(device, layout):
    a, b = (make((3, 3), layout, device=device) for _ in range(2))
    addend = ours(torch.full((3, 3), complex("nan"), dtype=torch.complex128, device=device), layout)
    for alpha in (1, 2j):
        check(lambda *x, alpha=alpha: torch.addmm(*x, beta=0, alpha=alpha), addend, a, b)


def test_a_real_operand_is_not_padded_with_zeros(device, layout):
    z = ours(torch.tensor([[complex("inf+1j")]], device=device), layout)
    r = torch.full((1, 1), 2.0, device=device)
    assert exact(z @ r).item() == exact(r @ z).item() == complex("inf+2j")


def test_in_place_and_out(device, layout):
    c, a, b = (make((3, 3), layout, device=device) for _ in range(3))
    check(lambda c, a, b: c.clone().addmm_(a, b, beta=2), c, a, b)
    batches = [make((2, 3, 3), layout, device=device) for _ in range(2)]
    check(lambda c, *ab: c[0, :1].clone().addbmm_(*ab), c, *batches)  # Native resizes here.
    check(lambda c, a, b: torch.mm(a, b, out=torch.empty_like(c).T), c, a, b)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (torch.mm, [(3, 4), (5, 2)]),
        (torch.mm, [(4,), (4, 2)]),
        (torch.bmm, [(2, 3, 4), (1, 4, 2)]),
        (torch.mv, [(3, 4), (3,)]),
        (torch.dot, [(3,), (4,)]),
        (torch.addmm, [(3,), (3, 4), (4, 2)]),
        (torch.addr, [(2, 2), (3,), (4,)]),
        (F.linear, [(3, 4), (2, 5)]),
    ],
)
def test_bad_shapes_raise_as_native_does(layout, function, shapes):
    inputs = [make(shape, layout) for shape in shapes]
    with pytest.raises(RuntimeError) as native:
        function(*map(exact, inputs))
    with pytest.raises(RuntimeError, match=re.escape(str(native.value).split(":")[0][:22])):
        function(*inputs)


def test_complex128_does_not_mix_with_complex64(layout):
    with pytest.raises(RuntimeError, match="same dtype"):
        make((2, 2), layout) @ make((2, 2), layout, torch.float32)


def test_real_ops_emitted():
    x, w, b = (make(shape, "interleaved", requires_grad=True) for shape in [(64, 4), (5, 4), (5,)])
    assert_expected_inline(
        real_products(lambda: F.linear(x, w, b).backward(make((64, 5), "interleaved"))),
        """\
addmm([10], [64, 8], [8, 10])
mm([64, 10], [10, 8])
mm([10, 64], [64, 8])""",
    )
    a, b = make((8, 4), "planar"), make((4, 6), "planar")
    assert_expected_inline(real_products(torch.mm, a, b), """mm([16, 8], [8, 6])""")
    assert_expected_inline(
        real_products(torch.mm, a, make((4, 6), "real")),
        """\
mm.out([8, 4], [4, 6])
mm.out([8, 4], [4, 6])""",
    )


def test_registering_a_bilinear_op(layout):
    library = torch.library.Library(f"products_{layout}", "DEF")
    library.define("shifted(Tensor a, Tensor b, int by) -> Tensor")
    library.impl("shifted", lambda a, b, by: a * b.roll(by), "CPU")
    op = getattr(torch.ops, f"products_{layout}").shifted
    complex_tensor.register_binary_nonlinear(op)
    for kinds in [(layout, layout), (layout, "real"), ("real", layout)]:
        found = check(lambda a, b: op(a, b, 2), *(make((5,), kind) for kind in kinds))
        assert isinstance(found, ComplexTensor)
    with pytest.raises(ValueError, match="already has a rule"):
        complex_tensor.register_binary_nonlinear(torch.ops.aten.mm.default)
