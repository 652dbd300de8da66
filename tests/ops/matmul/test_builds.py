"""The kernels of matrix products compile for an H100, and move memory in whole vectors."""

import re

import pytest
import torch

from complex_tensor._ops.matmul import direct, real_forms
from tests.ops.operands import operand

builds = pytest.importorskip("tests.kernels.builds")


@pytest.mark.parametrize(
    ("kind", "order", "dtype", "pieces"),
    [
        ("interleaved", "columns", torch.bfloat16, 0),
        ("planar", "rows", torch.bfloat16, 0),
        ("interleaved", "rows", torch.float32, -1),
    ],
)
def test_expansion(kind, order, dtype, pieces):
    parts = operand((128, 128), kind, order, dtype=dtype).parts
    geometry = (parts.shape, parts.stride(), dtype, parts.device)
    options = (kind == "interleaved", pieces, True, kind == "planar", False, True)
    launch, shape, out_dtype = real_forms._plan(*geometry, *options)
    out = torch.empty(shape, dtype=out_dtype)
    ptx = builds.build(launch.kernel, parts, out, *launch.fixed, **launch.options).asm["ptx"]
    assert set(re.findall(r"(?:ld|st)\.global\S*", ptx)) == {"ld.global.v4.b32", "st.global.v4.b32"}


def test_direct_product_sums_16_bit_parts_in_float32():
    a, b = (operand((8, 8), "interleaved", conj=True, dtype=torch.float16) for _ in range(2))
    (x, left), (y, right) = direct._describe(a), direct._describe(b)
    launch, _, _ = direct._plan(left, right, (1, 2), False, x.device, (x.dtype, x.dtype))
    ptx = builds.build(launch.kernel, x, y, x, x, *launch.fixed).asm["ptx"]
    assert set(re.findall(r"fma\.rn\.(\w+)", ptx)) == {"f32"}
