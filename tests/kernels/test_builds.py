"""The kernels behind ordinary calls build for every supported card, and fit its shared memory."""

import pytest
import torch
import torch.nn.functional as F

from complex_tensor._kernels import runtime
from tests.helpers import ours, randn

builds = pytest.importorskip("tests.kernels.builds", reason="needs Triton")
triton = pytest.importorskip("triton")
tl = triton.language


def z(*shape, layout="interleaved", dtype=torch.bfloat16):
    return ours(randn(*shape), layout).cast_parts(dtype)


CALLS = {
    "pointwise": lambda: z(3, 72).exp(),
    "transposing pointwise": lambda: z(72, 72, dtype=torch.float64) + z(72, 72).mT,
    "small product": lambda: z(9, 4, 4) @ z(9, 4, 4),
    "large product": lambda: z(256, 256) @ z(256, 256).mH,
    "padding": lambda: F.pad(z(2, 72), (1, 1)),
}


@pytest.mark.parametrize("name", CALLS)
def test_builds_for_every_card(name):
    assert all("sm_90" in kernel.asm["ptx"] for kernel in builds.for_every_card(CALLS[name]))


def transpose(source, target, SIZE: tl.constexpr):
    index = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)
    tl.store(target + index, tl.trans(tl.load(source + index)))


def test_a_kernel_with_too_much_shared_memory_is_found(monkeypatch):
    monkeypatch.setitem(builds.SHARED_MEMORY, 80, 16)
    x = torch.empty(32, 32)
    launch = runtime.Launch(triton.jit(transpose), x.device, (1,), (32,))
    with pytest.raises(AssertionError, match="do not fit sm_80"):
        builds.for_every_card(lambda: launch((x, x)))
