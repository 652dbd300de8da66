"""Every way of turning a complex product into a real one, on parts."""

import itertools
import random

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from complex_tensor._ops.matmul.gemm import matmul
from complex_tensor._ops.matmul.plan import Plan, choose
from complex_tensor._parts.layout import Split
from tests.ops.operands import EVERY_OPERAND, assert_product, operand, split

# Each form is the cheapest for one of the first three.
SIZES = [(150, 66, 3), (3, 66, 150), (3, 70, 2), (1, 67, 1), (4, 1, 5), (0, 3, 2), (2, 0, 3)]
PAIRINGS = [
    (left, right)
    for left, right in itertools.product(EVERY_OPERAND, repeat=2)
    if not left[0] == right[0] == "real"
]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("batch", [(), (3,)])
def test_any_operands(device, layout, batch, dtype, set_flag, monkeypatch):
    monkeypatch.setattr("complex_tensor._ops.matmul.gemm.thin_product", lambda *args: None)
    for name in ("bf16", "fp16"):  # By default cuBLAS may round partial sums to 16 bits.
        flag = f"allow_{name}_reduced_precision_reduction"
        set_flag(torch.backends.cuda.matmul, flag, False)
    draw = random.Random(f"{layout}{batch}{dtype}")
    for left, right in draw.sample(PAIRINGS, 150 if device == "cpu" else 12):
        rows, depth, columns = draw.choice(SIZES)
        a = operand((*batch, rows, depth), *left, dtype, device)
        b = operand((*batch, depth, columns), *right, dtype, device)
        bias = torch.randn(2, columns, device=device).to(dtype) if draw.random() < 0.5 else None
        wide = draw.random() < 0.3
        parts = matmul(a, b, layout == "planar", bias, wide)
        assert parts.dtype == (torch.float32 if wide and dtype.itemsize == 2 else dtype)
        assert_product(parts, a, b, layout == "planar", bias)


@pytest.mark.parametrize(
    ("kind", "sizes", "orders", "plan"),
    [
        ("interleaved", (4096, 64, 64), ("rows", "columns"), Plan("expand right", "pairs", None)),
        ("interleaved", (1, 512, 512), ("rows", "columns"), Plan("expand left", None, "pairs")),
        ("interleaved", (64, 4096, 64), ("columns", "rows"), Plan("fold", "pairs", "pairs")),
        ("planar", (512, 512, 512), ("rows", "rows"), Plan("expand left", None, "halves")),
        ("planar", (512, 512, 1), ("rows", "rows"), Plan("fold", "halves", "halves")),
    ],
)
def test_the_large_operand_is_not_copied(kind, sizes, orders, plan):
    a, b = operand(sizes[:2], kind, orders[0]), operand(sizes[1:], kind, orders[1])
    assert choose(a.parts, b.parts, kind == "planar", has_bias=False) == plan


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize("real", [None, 0, 1])
def test_one_symbolic_trace_serves_other_sizes(layout, real, batch):
    planar = layout == "planar"

    def operands(rows, depth, columns):
        a = operand((*batch, rows, depth), "real" if real == 0 else layout)
        b = operand((*batch, depth, columns), "real" if real == 1 else layout, "columns")
        return a, b, torch.randn(2, columns, dtype=torch.float64)

    def product(*tensors):
        a, b = (x if i == real else Split(x, planar) for i, x in enumerate(tensors[:2]))
        return matmul(a, b, planar, tensors[2])

    def memory(values):
        return [x.parts if isinstance(x, Split) else x for x in values]

    graph = make_fx(product, tracing_mode="symbolic")(*memory(operands(5, 6, 7)))
    schemas = [getattr(node.target, "_schema", None) for node in graph.graph.nodes]
    assert not any(schema.is_mutable for schema in schemas if schema)
    a, b, bias = operands(40, 9, 4)
    assert_product(graph(*memory((a, b, bias))), a, b, planar, bias)


@pytest.mark.parametrize("sizes", SIZES[:3])
def test_each_part_of_each_row_is_accurate_on_badly_scaled_data(device, layout, sizes):
    planar = layout == "planar"
    a, b = (torch.randn(s, dtype=torch.complex64, device=device) for s in (sizes[:2], sizes[1:]))
    a, b = (torch.complex(z.real, 1e-10 * z.imag) for z in (a, b))
    a = a * torch.logspace(-15, 15, len(a), device=device)[:, None]
    wanted = torch.view_as_real(a.cdouble() @ b.cdouble()).movedim(-1, 0)
    found = matmul(split(a, planar), split(b, planar), planar)
    assert ((found - wanted).norm(dim=2) <= 1e-5 * wanted.norm(dim=2)).all()


@pytest.mark.parametrize("sizes", SIZES[:3])
def test_infinities_and_nans_are_those_of_the_sum_of_terms(device, layout, sizes):
    planar = layout == "planar"
    a, b = (torch.randn(s, dtype=torch.complex128, device=device) for s in (sizes[:2], sizes[1:]))
    a[0, 3], a[1, 5], b[3, 1] = float("inf"), float("nan"), 0
    x = a[:, :, None]
    terms = torch.stack((x.real * b.real - x.imag * b.imag, x.real * b.imag + x.imag * b.real))
    found = matmul(split(a, planar), split(b, planar), planar)
    assert found.isinf().any()
    torch.testing.assert_close(found, terms.sum(2), equal_nan=True)
