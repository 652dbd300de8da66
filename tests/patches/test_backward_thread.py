import runpy
import threading

import pytest
import torch

from complex_tensor._compat import patching
from complex_tensor._patches import backward_thread
from tests.helpers import assert_matches, ours, randn


@pytest.fixture
def apply_with_cards(monkeypatch):
    """Applies the patch anew, on a machine whose cards are in use or not as given."""
    monkeypatch.setattr(
        torch.autograd, "_engine_run_backward", torch.autograd.graph._engine_run_backward
    )

    def apply(*in_use):
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(in_use))
        monkeypatch.setattr(torch._C, "_cuda_hasPrimaryContext", in_use.__getitem__, raising=False)
        monkeypatch.setattr(patching, "MANIFEST", [])
        monkeypatch.setattr(patching, "ON_A_GPU", patching.Feature("testing"))
        runpy.run_path(backward_thread.__file__)
        patching.ON_A_GPU.require()

    return apply


def seen_in_backward(look, x):
    seen = []
    y = x * 2
    y.register_hook(lambda grad: seen.append(look()))
    torch.autograd.grad(y, x, y.detach(), retain_graph=True)
    y.backward(y.detach())
    return seen


@pytest.mark.parametrize(
    ("in_use", "setting", "threaded"),
    [
        ((True,), "", False),
        ((False, True, False), "", False),
        ((True, True), "", True),
        ((True,), "1", True),
    ],
)
def test_torchs_threads_stay_for_several_cards_and_on_request(
    apply_with_cards, monkeypatch, in_use, setting, threaded
):
    monkeypatch.setenv("COMPLEX_TENSOR_AUTOGRAD_THREADS", setting)
    apply_with_cards(*in_use)
    x = torch.ones(2, requires_grad=True)
    assert seen_in_backward(torch.autograd.is_multithreading_enabled, x) == [threaded] * 2
    assert torch.autograd.is_multithreading_enabled()


def test_a_failed_pass_restores_the_setting(apply_with_cards):
    apply_with_cards(True)
    with pytest.raises(RuntimeError, match="does not require grad"):
        torch.ones(()).backward()
    assert torch.autograd.is_multithreading_enabled()


@pytest.mark.cuda
def test_one_card_keeps_the_pass_on_the_callers_thread(layout):
    native = randn(3, device="cuda", requires_grad=True)
    z = ours(native, layout).detach().requires_grad_()
    cards = sum(map(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count())))
    is_here = [each == threading.get_ident() for each in seen_in_backward(threading.get_ident, z)]
    assert is_here == [cards == 1] * 2
    assert_matches(z.grad, 4 * native.detach())
