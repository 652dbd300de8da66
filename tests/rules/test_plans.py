"""Dispatch runs a repeated op from its record. Nothing may show that, on either CPU path."""

import itertools

import pytest
import torch

import complex_tensor
from complex_tensor._core.rule_table import forget_plans, implementations
from tests.helpers import assert_matches, ours, randn

aten = torch.ops.aten
CALLS, NAMES = range(4), itertools.count()


@pytest.fixture(autouse=True, params=[True, False], ids=["real kernels", "borrowed kernels"])
def _either_path(request):
    with complex_tensor.set_real_kernels(request.param):
        yield
    forget_plans()


@pytest.mark.parametrize(
    ("op", "call"),
    [
        (aten.mul.Tensor, lambda z: z * z),
        (aten.add.Tensor, lambda z: z + z.real.float()),
        (aten.add_.Tensor, lambda z: z.clone().add_(z)),
        (aten.sum.dim_IntList, lambda z: z.sum(0)),
        (aten.transpose.int, lambda z: z.transpose(0, 1)),
        (aten.unbind.int, lambda z: z.unbind()[1]),
    ],
)
def test_a_rule_runs_twice(device, layout, monkeypatch, op, call):
    rule, runs = implementations[op], []
    monkeypatch.setitem(implementations, op, lambda *a, **k: runs.append(0) or rule(*a, **k))
    forget_plans()
    for _ in CALLS:
        native = randn(3, 4, device=device)
        assert_matches(call(ours(native, layout)), call(native))
    assert len(runs) == 2


def test_views_at_other_offsets_alias_their_base(device, layout):
    native = randn(6, 2, 4, device=device)
    z = ours(native, layout)
    for x in (native, z):
        for row in x:
            row.mT.conj()[1:].mul_(2j)
    assert_matches(z, native)
    assert [row.mT[1:].storage_offset() for row in z] == [8 * i + 1 for i in range(6)]
    for i in range(6):
        assert_matches(z[i].as_strided((2,), (1,), 3), native.flatten()[3:5])


def test_new_geometry_is_noticed(device, layout):
    native, other = randn(3, 3, device=device), randn(2, 5, device=device)
    z = ours(native, layout)
    for _ in CALLS:
        z.sum(0)
    assert_matches(z.t_().sum(0), native.sum(1))
    z.data = other
    assert_matches(z.sum(0), other.sum(0))


def test_a_bad_index_has_natives_error_after_good_ones(layout):
    z = ours(randn(3, 4), layout)
    for _ in CALLS:
        z[:, torch.tensor([1, 2])]
    with pytest.raises(IndexError, match="size 4"):
        z[:, torch.tensor([1, 9])]


def test_a_users_rule_runs_every_time(layout):
    factors = []

    @torch.library.custom_op(f"plans::scaled_{next(NAMES)}", mutates_args=())
    def scaled(z: torch.Tensor) -> torch.Tensor:
        return z.clone()

    complex_tensor.register_complex(scaled._opoverload, lambda z: z * factors[-1])
    z = ours(randn(3), layout)
    for factor in CALLS:
        factors.append(factor)
        assert_matches(scaled(z), z * factor)


def test_values_that_python_or_a_pointer_reads_are_read_each_time(layout):
    start, z = ours(torch.tensor(0j), layout), ours(randn(8), layout)
    for k in CALLS:
        assert torch.linspace(start, ours(torch.tensor(k * 1j), layout), 2)[-1] == k * 1j
        with torch.inference_mode():
            assert len(z.tensor_split(torch.tensor([k + 1]))[0]) == k + 1
        with pytest.warns(UserWarning, match="discards the imaginary part"):
            z.to(torch.float64)
