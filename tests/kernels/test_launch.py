"""``Launch`` against Triton's own launch, through a driver that only takes notes."""

from types import SimpleNamespace

import pytest
import torch

from complex_tensor._kernels import runtime
from complex_tensor._ops.norms import plan

triton = pytest.importorskip("triton")
tl = triton.language


def scale(source, target, factor: tl.float64, count, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    tl.store(target + index, tl.load(source + index, index < count) * factor, index < count)


@pytest.fixture
def launches(monkeypatch):
    """Each launch's kernel, grid, stream, metadata and arguments, with tensors as addresses."""
    notes = []

    def launcher(source, _):
        def launch(*args):
            values = [x.data_ptr() if torch.is_tensor(x) else x for x in args[9:]]
            notes.append((source, *args[:6], values))

        return launch

    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 7,
        get_current_target=lambda: triton.backends.compiler.GPUTarget("cuda", 90, 32),
        launcher_cls=launcher,
        utils=SimpleNamespace(
            get_device_properties=lambda _: {"max_shared_mem": 2**16},
            # No module, or Triton would later ask the real driver to unload it.
            load_binary=lambda *_: (None, 11, 32, 0, 1024),
        ),
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(runtime, "current_cuda_device", lambda: 0)
    monkeypatch.setattr(runtime, "current_cuda_stream", lambda _: 7)
    return notes


def test_later_launches_equal_tritons_own_and_respect_alignment(launches):
    launch = runtime.Launch(triton.jit(scale), torch.device("cuda", 0), (3,), (5, 8))
    x, y = torch.zeros(2, 8, dtype=torch.float64)
    for source in (x, x, x[1:], x[1:]):
        launch((source, y), (0.1,))
    assert launches[0] == launches[1] and launches[2] == launches[3]
    assert launches[1][-1] == [x.data_ptr(), y.data_ptr(), 0.1, 5, 8]
    aligned, misaligned = launches[1][0], launches[3][0]
    assert aligned.signature["factor"] == "fp64"
    assert aligned.attrs[0,] and not misaligned.attrs.get((0,))


def test_the_installed_triton_is_a_checked_one():
    assert runtime.knows_launcher()


def test_an_unchecked_triton_gets_every_launch_through_its_public_api(launches, monkeypatch):
    kernel, public_calls = triton.jit(scale), []
    kernel.add_pre_run_hook(lambda *args, **_: public_calls.append(args))
    monkeypatch.setattr(triton, "__version__", "3.60.0")
    monkeypatch.setattr(runtime, "knows_launcher", runtime.knows_launcher.__wrapped__)
    launch, x = runtime.Launch(kernel, torch.device("cuda", 0), (3,), (5, 8)), torch.zeros(8)
    for _ in range(3):
        launch((x, x), (0.1,))
    assert len(public_calls) == len(launches) == 3


def test_a_kernel_does_not_depend_on_tritons_default_for_fused_multiply_adds(launches, monkeypatch):
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "0")
    kernel, x = triton.jit(scale), torch.zeros(8)
    for options in ({}, runtime.EXACT):
        runtime.Launch(kernel, torch.device("cuda", 0), (3,), (5, 8), **options)((x, x), (0.1,))
    built = kernel.device_caches[0][0].values()
    assert [each.metadata.enable_fp_fusion for each in built] == [True, False]


def fill(target, count, BLOCK: tl.constexpr):
    tl.store(target[0] + tl.arange(0, BLOCK), 1.0, tl.arange(0, BLOCK) < count)


def test_a_norms_launch_is_the_same_through_the_public_api(launches, monkeypatch):
    monkeypatch.setattr(plan, "current_cuda_device", lambda: 0)
    buffer = plan.Buffer(0, (8,), (1,), 0, torch.float32, plan.Storage.REAL)
    kernel = triton.jit(fill)
    for is_known in (True, False):
        monkeypatch.setattr(plan, "knows_launcher", lambda is_known=is_known: is_known)
        plan.Launch(kernel, 3, 4, (buffer.view(0, 0), 5), {"BLOCK": 8}).run([4096], 7)
    assert launches[0] == launches[1]
