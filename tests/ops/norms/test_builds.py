"""The norm kernels build for every card, with vector loads, and once for any number of rows."""

import re

import pytest
import torch

from complex_tensor._ops.norms import plan
from complex_tensor._parts.layout import Split
from tests.ops.norms import launches

builds = pytest.importorskip("tests.kernels.builds", reason="needs Triton")


@pytest.fixture
def built(monkeypatch):
    """The kernels that calls would launch on an H100; nothing runs."""
    kernels = []

    def build(launch, _):
        for card in builds.SHARED_MEMORY:
            builds.check_fits(card, launch.compile(builds.target(card)).metadata.shared)
        kernels.append(launch.compile(builds.target(builds.H100)))

    monkeypatch.setattr(plan.Launch, "interpret", build)
    return kernels


def interleaved(*shape):
    return Split(torch.empty(*shape, 2, dtype=torch.bfloat16).movedim(-1, 0), False)


def store_widths(kernel):
    return set(re.findall(r"st\.global(\.v\d)?\.b\d+", kernel.asm["ptx"]))


def test_row_kernels_build_once_for_any_row_count(built):
    for tokens in (2, 16, 1025):
        x, scale = interleaved(1, tokens, 3000), interleaved(1, 3000)
        operands = [x, None, None, scale, scale]
        launches.rows_forward(operands, 1, True, 1e-6)
        launches.rows_backward(x, operands, (True, False, False, True, True), 1, True, 1e-6)
    assert {kernel.name for kernel in built} == {"forward", "backward", "sum_rows"}
    assert len({id(kernel) for kernel in built}) == 3
    assert store_widths(built[0]) == store_widths(built[1]) == {".v4"}


def test_select_builds(built):
    x, mod = torch.empty(2, 5, 256), torch.empty(2, 256)
    index = torch.empty(2, 5, dtype=torch.bool)
    launches.select(x, index, [mod] * 6, [mod[0], None, x, x], 1e-6, (torch.float32,) * 3)
    assert store_widths(built[0]) == {".v4"}


def test_group_kernels_build(built):
    x = torch.empty(1, 64, 64, 32).permute(0, 3, 1, 2)
    operands = [x, torch.empty(32), None]
    _, statistics = launches.groups_forward(operands, 4, 1e-5)
    launches.groups_backward(x, operands, statistics, (True, False, False))
    names = [kernel.name for kernel in built]
    assert names[:3] == ["forward", "combine_forward", "forward"]
    assert names[3:] == ["backward", "combine_backward", "backward"]
    assert store_widths(built[2]) == store_widths(built[5]) == {".v4"}
