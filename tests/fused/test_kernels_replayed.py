"""From its third call with a signature, a function runs from a record. Nothing may show that."""

import threading
import weakref

import pytest
import torch
import torch.nn.functional as F

from complex_tensor import ComplexTensor, nn, to_native
from complex_tensor import diffusion as d
from complex_tensor._fused import replay
from complex_tensor._kernels.paths import record_paths
from tests.diffusion.fused_cases import CASES, KINDS, arguments, as_tuple
from tests.helpers import assert_matches, ours

CALLS = range(4)


def natives(device, *shapes):
    return [torch.randn(shape, dtype=torch.complex128, device=device) for shape in shapes]


def counting(function, **options):
    """A replayed ``function``, and a list that grows whenever its Python runs."""
    runs = []
    return replay.replayed(lambda *args: runs.append(None) or function(*args), **options), runs


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", CASES)
def test_fused_functions_on_new_values(device, name, kind):
    forms = []
    for _ in CALLS:
        given, plain = arguments(name, kind, (2, 6, 4), device)
        with record_paths() as paths:
            results = as_tuple(CASES[name].function(*given))
        for result, value in zip(results, as_tuple(CASES[name].plain(*plain)), strict=True):
            assert_matches(result, value)
        forms.append([(type(x), x.stride(), getattr(x, "is_planar", None), paths) for x in results])
    assert forms[-1] == forms[0]


def layer_norm(x):
    x = x - x.mean(-1, keepdim=True)
    return x / (x.abs().square().mean(-1, keepdim=True) + 1e-6).sqrt()


FUNCTIONS = {
    "linear": (F.linear, F.linear, [(2, 40, 66), (3, 66), (3,)]),
    "wide linear": (F.linear, F.linear, [(2, 66), (70, 66), (70,)]),
    "matmul": (torch.matmul, torch.matmul, [(2, 2), (3, 2, 5)]),
    "adjoint": (lambda a, b: a.mH @ b, lambda a, b: a.mH @ b, [(70, 3), (70, 2)]),
    "einsum": (*[lambda x, w: torch.einsum("bix,iox->box", x, w)] * 2, [(2, 3, 4), (3, 5, 4)]),
    "product": (lambda a, b: a * b, lambda a, b: a * b, [(3, 5), (5,)]),
    "gate": (d.residual_gate_add, lambda x, u, g: x + u * g, [(2, 6, 4), (2, 6, 4), (2, 1, 4)]),
    "norm": (
        d.layer_norm_modulate,
        lambda x, scale, shift: layer_norm(x) * (1 + scale) + shift,
        [(2, 6, 8), (2, 1, 8), (2, 1, 8)],
    ),
    "gelu": (nn.GELU(), lambda z: torch.complex(F.gelu(z.real), F.gelu(z.imag)), [(3, 4)]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_on_new_values(device, layout, name):
    function, plain, shapes = FUNCTIONS[name]
    for call in (*CALLS, "conjugated gradient"):
        values = [x.requires_grad_() for x in natives(device, *shapes)]
        given = [ours(x.detach(), layout).requires_grad_() for x in values]
        expected = plain(*values)
        with torch.no_grad():
            assert_matches(function(*given), expected)
        seed = torch.randn_like(expected)
        grad = ours(seed, layout) if call in CALLS else ours(seed.conj_physical(), layout).conj()
        found = torch.autograd.grad(function(*given), given, grad)
        for got, want in zip(found, torch.autograd.grad(expected, values, seed), strict=True):
            assert_matches(got, want)


def test_python_stops_running_and_results_stay_apart(device, layout):
    function, runs = counting(d.modulate)
    inputs = [natives(device, (2, 3, 4), (2, 4), (2, 4)) for _ in CALLS]
    results = [function(*(ours(x, layout) for x in values)) for values in inputs]
    assert len(runs) == 2
    for result, values in zip(results, inputs, strict=True):
        assert_matches(result, CASES["modulate"].plain(*values))


def test_what_differs_between_calls_is_noticed(device, layout):
    wide, other = natives(device, (4, 9), (4, 4))
    z, w = ours(wide, layout), ours(other, layout)
    views = [
        *(lambda x, start=start: x[:, start : start + 4] for start in (0, 0, 0, 4, 1)),
        lambda x: x[:, :4].conj(),
        lambda x: torch._neg_view(x[:, :4]),
        lambda x: x[:, :4].T,
        lambda x: x[:, :4].conj().imag,
    ]
    for view in views * 3:
        assert_matches(d.euler_step(view(z), w, 2.0), view(wide) + 2 * other)
    zeros = torch.full((8,), -0.0, device=device)
    for step in (0.0, 0.0, 0.0, -0.0):
        signs = d.euler_step(zeros, torch.ones_like(zeros), step).signbit()
        assert torch.equal(signs, (zeros + step).signbit())


def test_a_scalar_tensor_is_read_on_each_call(device):
    x, v = torch.randn(2, 8, device=device)
    for step in map(torch.tensor, (0.5, 1.5, 2.5, 3.5)):
        torch.testing.assert_close(d.euler_step(x, v, step), x + v * step)
    period = torch.tensor(0.0)
    for value in (10.0, 10.0, 10.0, 1000.0):
        found = d.timestep_embedding(x, 8, max_period=period.fill_(value))
        assert torch.equal(found, d.timestep_embedding(x, 8, max_period=value))


def test_operands_that_were_one_tensor_when_recorded(device, layout):
    a, b = natives(device, (3, 3), (3, 3))
    z, w = ours(a, layout), ours(b, layout)
    for _ in CALLS:
        assert_matches(z @ z, a @ a)
    assert_matches(z @ w, a @ b)


def test_a_write_checks_for_overlap_and_counts_as_one(device, layout):
    (native,) = natives(device, (9000,))
    z, out = ours(native, layout), ours(native, layout)
    for _ in CALLS:
        version, target = out._version, out[4:]
        assert d.euler_step(z[:-4], z[4:], 2.0, out=target) is target
        assert out._version > version
    d.euler_step(z[:-4], z[4:], 2.0, out=z[4:])
    assert_matches(z[4:], native[:-4] + 2 * native[4:])


def test_gradients_are_tracked_after_calls_without_them(device, layout):
    x, update, gate = (ours(x, layout) for x in natives(device, (3, 4), (3, 4), (4,)))
    for _ in CALLS:
        d.residual_gate_add(x, update, gate)
    d.residual_gate_add(x, update.requires_grad_(), gate).real.sum().backward()
    assert_matches(update.grad, to_native(gate).conj().expand(3, 4))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.sum().item(),
        lambda x: x[x > 0],
        lambda x: x[1:],
        lambda x: x.add_(1) * 2,
        lambda x: x * torch.tensor([2.0], device=x.device),
    ],
)
def test_what_a_record_cannot_hold_keeps_running(device, function):
    replayed, runs = counting(function)
    for _ in CALLS:
        x = torch.randn(16, device=device)
        assert torch.equal(replayed(x.clone()), function(x))
    assert len(runs) == len(CALLS)


@pytest.mark.parametrize("depth", [4, 66])
def test_autocast_is_followed(device, depth):
    x, weight = (ours(z.cfloat(), "interleaved") for z in natives(device, (70, depth), (3, depth)))
    for dtype in [torch.float32] * 3 + [torch.bfloat16] * 3 + [torch.float16, torch.float32]:
        enabled = dtype != torch.float32
        with torch.autocast(device, dtype if enabled else None, enabled):
            assert F.linear(x, weight).part_dtype == (x @ weight.T).part_dtype == dtype


def test_a_recording_keeps_no_temporary_alive(device):
    alive = []

    def function(x):
        temporary = x * 2
        result, watcher = temporary + 1, weakref.ref(temporary)
        del temporary
        alive.append(watcher() is not None)
        return result

    replayed = replay.replayed(function)
    for _ in CALLS:
        assert replayed(torch.ones(2, device=device)).tolist() == [3, 3]
    assert alive == [False, False]


def test_records_are_bounded(device, monkeypatch):
    monkeypatch.setattr(replay, "MAX_SIGNATURES", 4)
    replayer = replay.Replayer()
    for length in range(1, 10):
        replayer.call(None, torch.neg, [torch.ones(length, device=device)])
    assert len(replayer.records) == 4


def test_another_thread_is_not_recorded(device):
    elsewhere = torch.zeros(4, device=device)

    def function(x):
        thread = threading.Thread(target=elsewhere.add_, args=(1,))
        thread.start()
        thread.join()
        return x * 2

    replayed, runs = counting(function)
    for _ in CALLS:
        assert replayed(torch.ones(4, device=device)).tolist() == [2] * 4
    assert elsewhere.tolist() == [len(runs)] * 4 == [2] * 4


@pytest.mark.cuda
def test_a_change_of_the_tf32_setting_is_followed(set_flag):
    a, b = (ComplexTensor(*torch.randn(2, 2048, 2048, device="cuda")) for _ in range(2))
    exact = to_native(a).cdouble() @ to_native(b).cdouble()
    for precision in ["tf32"] * 3 + ["ieee"] * 3 + ["tf32"]:
        set_flag(torch.backends.cuda.matmul, "fp32_precision", precision)
        error = (to_native(a @ b) - exact).norm() / exact.norm()
        assert (error > 1e-5) == (precision == "tf32")
