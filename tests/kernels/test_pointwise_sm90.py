"""What the generated kernels compile to on an H100."""

import re

import pytest
import torch

from complex_tensor._formulas.arithmetic import mul
from complex_tensor._kernels.pointwise import reduction, tiling, triton_plan
from complex_tensor._kernels.pointwise.operands import Request, result_geometry
from tests.kernels.operands import split
from tests.kernels.pointwise_ops import EXACT_OPS, ROUNDED_OPS, all_of

builds = pytest.importorskip("tests.kernels.builds", reason="needs Triton")


def compiled(formula, operands, dtype, planar=True):
    request = Request(formula, dtype, planar, None)
    plan = triton_plan.plan_kernel(request, result_geometry(operands, None), operands, None)
    return built(plan, operands)


def built(plan, operands):
    launch, calls = plan.launch, []
    plan.launch = lambda tensors, floats: calls.append((*tensors, *floats))
    plan(operands, None)
    return builds.build(launch.kernel, *calls[0], *launch.fixed, **launch.options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_product_with_a_row_moves_16_bytes_at_a_time(layout, dtype):
    z = torch.zeros(2, 3, 40, dtype=torch.complex64)
    operands = [split(z, layout, dtype), split(z[:, :1], layout, dtype)]
    kernel = compiled(mul, operands, dtype, layout == "planar")
    accesses = set(re.findall(r"(?:ld|st)\.global\S*", kernel.asm["ptx"]))
    assert accesses == {"ld.global.v4.b32", "st.global.v4.b32"}
    assert kernel.metadata.shared == 0
    assert "shfl" not in kernel.asm["ptx"]


def test_arithmetic_is_ieee():
    x = torch.zeros(64)
    ptx = compiled(lambda x, s: (x * x + s).sqrt() / x, [x, 2.0], x.dtype).asm["ptx"]
    assert "div.rn.f32" in ptx and "sqrt.rn.f32" in ptx and ".param .f64" in ptx
    assert not re.search(r"\.ftz|\.approx|\.full|fma\.", ptx)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_every_op_compiles(dtype, monkeypatch):
    monkeypatch.setattr(tiling, "VECTOR_BYTES", dtype.itemsize)
    x = torch.zeros(64, dtype=dtype)
    ops = EXACT_OPS | ROUNDED_OPS
    assert compiled(all_of(ops), [x, x], dtype).asm["ptx"].count("st.global") == len(ops)


def test_a_transposed_operand_moves_16_bytes_at_a_time(layout):
    z = torch.zeros(2, 64, 64, dtype=torch.complex64)
    operands = [split(x, layout, torch.bfloat16) for x in (z, z.mT, z[:, :1])]
    kernel = compiled(lambda z, w, row: mul(mul(z, w), row), operands, torch.bfloat16)
    accesses = set(re.findall(r"(?:ld|st)\.global\S*", kernel.asm["ptx"]))
    assert accesses == {"ld.global.v4.b32", "st.global.v4.b32"}


@pytest.mark.parametrize("dim", [1, 2])
def test_a_summing_loop_keeps_its_values_in_their_threads(layout, dim):
    z = split(torch.zeros(2, 64, 64, dtype=torch.complex64), layout, torch.bfloat16)
    terms = reduction.Reduction(lambda z, w: (z, mul(z, w)), picked=(1,), whole=(0,))
    request = Request(terms.terms, torch.bfloat16, z.planar, None)
    job = reduction._Job(terms, request, (dim,), (2, 64), 0)
    kernel = built(reduction._plan(job, [z, z]), [z, z])
    assert set(re.findall(r"ld\.global\S*", kernel.asm["ptx"])) == {"ld.global.v4.b32"}
    # Triton's IR also shows changes of layout that move nothing, so this reads the instructions.
    loop = re.search(r"(\$L__BB\w+):.*?bra(?:\.uni)?\s+\1;", kernel.asm["ptx"], re.DOTALL)[0]
    exchange = re.compile(r"shfl|\.shared|bar\.sync")
    assert "ld.global" in loop and not exchange.search(loop)
    assert exchange.search(kernel.asm["ptx"])
