"""The kernels of matrix products compile for an H100, and move memory in whole vectors."""

import re

import pytest
import torch

from complex_tensor._ops.matmul import pieces, real_forms
from tests.ops.operands import operand

builds = pytest.importorskip("tests.kernels.builds")


@pytest.mark.parametrize(
    ("kind", "order", "dtype", "count"),
    [
        ("interleaved", "columns", torch.bfloat16, 0),
        ("planar", "rows", torch.bfloat16, 0),
        ("interleaved", "rows", torch.float32, 3),
    ],
)
def test_expansion(kind, order, dtype, count):
    parts = operand((128, 128), kind, order, dtype=dtype).parts
    geometry = (parts.shape, parts.stride(), dtype, parts.device)
    options = (kind == "interleaved", count, True, kind == "planar", False, True)
    launch, shape, out_dtype = real_forms._plan(*geometry, *options)
    out = torch.empty(shape, dtype=out_dtype)
    ptx = builds.build(launch.kernel, parts, out, *launch.fixed, **launch.options).asm["ptx"]
    assert set(re.findall(r"(?:ld|st)\.global\S*", ptx)) == {"ld.global.v4.b32", "st.global.v4.b32"}


@pytest.mark.parametrize("depth", [128, 136])
def test_leading_pieces(depth):
    left, right = torch.empty(2, 200, depth, dtype=torch.bfloat16)

    def add():
        launch = pieces._leading_launch.__wrapped__((200, 200), depth, (depth, depth), left.device)
        launch((left, right, torch.empty(200, 200)))

    (kernel,) = builds.for_every_card(add)
    assert "wgmma" in kernel.asm["ptx"]
    assert set(re.findall(r"cp\.async\.c.\.shared.*0x(\w+),", kernel.asm["ptx"])) == {"10"}
