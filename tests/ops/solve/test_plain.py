"""The definition in real ops, which exported graphs hold; and the kernel's builds."""

import pytest
import torch
from torch import linalg

import complex_tensor
from complex_tensor._core.rule_table import forget_plans
from complex_tensor._kernels import nvrtc
from complex_tensor._kernels.paths import record_paths
from complex_tensor._ops.solve.launch import MOST_ROWS
from tests.helpers import assert_matches, ours, randn
from tests.kernels import cuda_c
from tests.kernels.cards import SHARED_MEMORY
from tests.ops.solve.calls import CALLS, definite, factors, leaves


@pytest.fixture
def as_if_exporting(monkeypatch):
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: True)
    yield
    forget_plans()


def assert_same_in_real_ops(function, *natives):
    with record_paths() as paths:
        actual = leaves(function(*(ours(x, "planar") for x in natives)))
    assert "native" not in paths
    expected = leaves(function(*natives))
    assert actual[0].stride() == expected[0].stride()
    for each, native in zip(actual, expected, strict=True):
        assert_matches(each, native)


@pytest.mark.parametrize("name", CALLS)
def test_values_and_strides(name, as_if_exporting):
    assert_same_in_real_ops(CALLS[name], randn(2, 3, 3, 3), randn(2, 3, 3, 2))


def test_singular_matrices(as_if_exporting):
    a = torch.randint(-1, 2, (100, 3, 3)) * (1j + torch.zeros((), dtype=torch.cdouble))
    for function in (
        factors,
        linalg.slogdet,
        lambda a: linalg.cholesky_ex(a * 1j).info,
    ):
        assert_same_in_real_ops(function, a)


class Receiver(torch.nn.Module):
    def forward(self, a, b):
        return linalg.solve(a, torch.cholesky_solve(b, linalg.cholesky(a)))


def test_an_exported_graph_has_only_real_aten_ops():
    batch = {0: torch.export.Dim("batch")}
    examples = (definite(randn(3, 2, 2)), randn(3, 2, 1))
    program = complex_tensor.compiler.export(Receiver(), examples, dynamic_shapes=(batch, batch))
    for node in program.graph.nodes:
        assert not any(word in str(node.target) for word in ("linalg", "cholesky", "complex"))
    inputs = (definite(randn(5, 2, 2)), randn(5, 2, 1))
    actual = program.module()(*map(torch.view_as_real, inputs))
    assert_matches(actual, torch.view_as_real(Receiver()(*inputs)))


def test_the_largest_tiles_build_for_every_card(monkeypatch):
    launches = []
    monkeypatch.setattr(nvrtc, "emulate_on_cpu", lambda launch, _: launches.append(launch))
    a = ours(randn(1, 16, 16), "planar")
    linalg.solve_triangular(a, a, upper=True)
    linalg.inv_ex(a[:, :3, :3].cast_parts(torch.bfloat16))
    linalg.inv_ex(ours(randn(1, MOST_ROWS, MOST_ROWS), "planar"))
    assert len(launches) == 3
    for launch in launches:
        assert launch.shared + 1024 <= min(SHARED_MEMORY.values())
        reports = cuda_c.build(launch.source).values()
        assert all(" 0 bytes spill stores" in text for text in reports)
