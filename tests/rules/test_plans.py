"""Dispatch runs a repeated op from its record. Nothing may show that, on either CPU path."""

import copy
import itertools
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch.multiprocessing.reductions import StorageWeakRef

import complex_tensor
from complex_tensor._compat.dispatch import INTERCEPTORS
from complex_tensor._core.rule_table import forget_plans, implementations
from complex_tensor._fused import replay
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


def _replayed_result(native, layout):
    """A product that came from a record, and has been read by one."""
    for _ in CALLS:
        z = ours(native, layout) * ours(native, layout)
        z.tril()
    return z, native * native


@pytest.mark.parametrize(
    "change",
    [
        lambda z, other: setattr(z, "data", other),
        lambda z, other: z.set_(other),
        lambda z, other: z.copy_(other),
        lambda z, other: z.real.zero_(),
        lambda z, other: z.t_(),
        lambda z, other: (z[0], z.t_()),
        lambda z, other: z.resize_(2, 2),
        torch.utils.swap_tensors,
    ],
)
def test_a_replayed_result_follows_changes(layout, change):
    z, native = _replayed_result(randn(3, 3), layout)
    other = randn(3, 3)
    change(z, ours(other, layout))
    change(native, other)
    for _ in CALLS:
        assert_matches(z.tril(), native.tril())
        assert_matches(z + z, native + native)


def test_a_replayed_result_lets_go_of_its_old_memory(layout):
    z, _ = _replayed_result(randn(3, 3), layout)
    memory = StorageWeakRef(z.detach().real.untyped_storage())
    z.data = randn(3, 3)
    assert memory.expired()


@pytest.mark.parametrize(
    "use",
    [
        copy.deepcopy,
        lambda z: pickle.loads(pickle.dumps(z)),
        torch.compile(lambda z: z + 1, backend="aot_eager", fullgraph=True),
        torch.func.vmap(torch.exp),
    ],
)
def test_a_replayed_result_is_a_whole_tensor(layout, use):
    for _ in range(2):
        z, native = _replayed_result(randn(3, 3), layout)
        assert_matches(use(z), use(native))


@pytest.mark.parametrize("made_in_inference", [False, True])
def test_a_replayed_result_is_first_read_in_the_other_mode(layout, made_in_inference):
    with torch.inference_mode(made_in_inference):
        z, native = _replayed_result(randn(3, 3), layout)
    with torch.inference_mode(not made_in_inference):
        assert_matches(z.real, native.real)
    with torch.inference_mode(made_in_inference):
        for x in (z, native):
            x.imag.mul_(2)
    assert_matches(z, native)


def test_casts_follow_their_operands_offset(device, layout):
    native = randn(8, 4, 4, device=device)
    for z, expected in zip(ours(native, layout), native, strict=True):
        assert_matches(z.roll(1, 0), expected.roll(1, 0))
        assert_matches(z[1:] @ z.mH, expected[1:] @ expected.mH)


@pytest.mark.parametrize(
    ("op", "call"),
    [
        (aten.matmul.default, lambda z: z @ z[0]),
        (aten.vdot.default, lambda z: torch.vdot(z[0], z[1])),
        (aten.einsum.default, lambda z: torch.einsum("ij,kj->ik", z, z.conj())),
        (aten.cumsum.default, lambda z: z.cumsum(0)),
    ],
)
def test_an_interceptor_is_replayed_until_a_gradient_is_needed(device, layout, op, call):
    for _ in CALLS:
        native = randn(3, 4, device=device)
        assert_matches(call(z := ours(native, layout)), call(native))
    assert any(map(callable, INTERCEPTORS.replayers[op].records.values()))
    for x in (z, native):
        call(x.requires_grad_()).abs().sum().backward()
    assert_matches(z.grad, native.grad)


def test_generated_look_ups_find_the_record_of_each_signature(layout, monkeypatch):
    def function(z, other, *, scale=1):
        other = other[0] if type(other) in (list, tuple) else other
        return z.real * scale if other is None else z.real * other * scale

    z, real = ours(randn(3), layout), torch.arange(3)
    others = [None, 2, 0.0, -0.0, [real], ours(randn(3), layout)], [True, 1.0, 1j, (3,), real]
    for group in others:
        calls = [((z, x), {}) for x in group] + [((z, real), {"scale": k}) for k in (2, 3.0)]
        expected = [function(*args, **kwargs) for args, kwargs in calls]
        replayer = replay.Replayer()
        for args, kwargs in calls * 2:
            replayer.call(None, function, args, kwargs)
        with monkeypatch.context() as patch:
            patch.setattr(replay, "describe", None)
            found = [replayer.call(None, None, *each) for each in calls]
        assert list(map(repr, found)) == list(map(repr, expected))


@pytest.mark.parametrize(
    "call",
    [
        lambda z: F.pad(z, (1, 2), "reflect"),
        lambda z: F.pad(z, (1, 2, 0, 1), "replicate"),
        lambda z: torch.linalg.vector_norm(z, 3, (0, 2), keepdim=True),
        lambda z: z.var(1, correction=0, keepdim=True),
        lambda z: z.var(),
        lambda z: z.sigmoid().tanh_(),
        lambda z: z**2 - z * z.conj(),
        lambda z: torch.baddbmm(z[:, :, :3], z, z.mH, beta=2j, alpha=0.5),
        lambda z: z.index_add(1, torch.tensor([2, 0, 0]), z, alpha=2),
    ],
)
def test_records_pass_their_arguments_to_torchs_bindings(layout, call):
    for _ in CALLS:
        native = randn(2, 3, 4)
        assert_matches(call(ours(native, layout)), call(native))
