"""Ctrl-C at any bytecode of this package leaves torch's state as it was."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import complex_tensor
from complex_tensor import ComplexTensor
from complex_tensor._core.rule_table import forget_plans
from tests.helpers import ours, randn

PACKAGE = str(Path(complex_tensor.__file__).parent)


def is_run_by_the_package(frame):
    """Its own code, and whatever Python that calls, such as torch's context managers."""
    while frame is not None and not frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
    return frame is not None


def state():
    return (
        torch._C._dispatch_tls_local_include_set().raw_repr(),
        torch._C._dispatch_tls_local_exclude_set().raw_repr(),
        torch._C._len_torch_dispatch_stack(),
        torch._C._len_torch_function_stack(),
        torch.utils._python_dispatch.is_in_torch_dispatch_mode(),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch._C._is_view_replay_enabled(),
        torch._C._is_fwd_grad_enabled(),
        torch.is_autocast_enabled("cpu"),
    )


def places_that_leak(call):
    """Interrupts the first visit of each bytecode near a change of state."""
    before, visits = state(), []

    def run(on_bytecode):
        def trace(frame, event, _):
            if not is_run_by_the_package(frame):
                return None
            frame.f_trace_opcodes = True
            if event == "opcode":
                on_bytecode(frame)
            return trace

        previous = sys.gettrace()
        # Python 3.12 reports bytecodes only if some frame asked for them before `settrace`.
        sys._getframe().f_trace_opcodes = True
        sys.settrace(trace)
        try:
            call()
        except KeyboardInterrupt:
            return state()  # while the traceback lives, as it does at a prompt
        finally:
            sys.settrace(previous)

    for _ in range(3):  # so that the runs below are alike
        call()
    run(lambda frame: visits.append((frame.f_code, frame.f_lasti, state())))
    changes = [i for i in range(1, len(visits)) if visits[i][2] != visits[i - 1][2]]
    near = sorted({j for i in changes for j in range(max(i - 25, 0), min(i + 12, len(visits)))})
    assert near, "the call changes no state"
    for target in {visits[j][:2]: j for j in reversed(near)}.values():
        count = itertools.count()

        def interrupt(frame, target=target, count=count):
            if next(count) == target:
                raise KeyboardInterrupt

        if run(interrupt) not in (None, before) or state() != before:
            return f"{visits[target][0]} at {visits[target][1]}"
    return None


def in_transform(z):
    return torch.vmap(lambda x: x.real[0])(z)


def reads_a_native_gradient(z):
    z.grad = randn(2, 2)
    return z.grad


CALLS = {
    "a composite rule": lambda z: z.conj().cumprod(0),
    "a view of a native tensor": lambda z: ComplexTensor.from_interleaved(randn(2), copy=False),
    "pairs": lambda z: torch.view_as_complex(torch.view_as_real(z)),
    "a part in a transform": in_transform,
    "a recorded call": lambda z: (forget_plans(), z.t(), z.t()),
    "a gradient": reads_a_native_gradient,
    "a cast": lambda z: complex_tensor.convert(torch.nn.ParameterList([z])).double(),
}


@pytest.mark.parametrize("name", CALLS)
def test_an_interrupt_leaves_no_trace(name):
    z, before = ours(randn(2, 2), "planar"), state()
    # A leak stays in the thread, where it would fail other tests.
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(places_that_leak, lambda: CALLS[name](z)).result() is None
    assert state() == before
