"""The kernels behind ordinary calls build for every supported card, and fit its shared memory."""

import pytest
import torch

from complex_tensor import diffusion
from complex_tensor._kernels import runtime
from complex_tensor._ops.matmul.real import summed_products
from tests.helpers import ours, randn

builds = pytest.importorskip("tests.kernels.builds", reason="needs Triton")
triton = pytest.importorskip("triton")
tl = triton.language

CALLS = {
    "pointwise": (torch.exp, (3, 72)),
    "transposing pointwise": (lambda z: z + z.mT, (72, 72)),
    "small product": (lambda z: z @ z, (9, 4, 4)),
    "large product": (lambda z: z @ z.mH, (256, 256)),
    "padding": (lambda z: diffusion.pack_tail(z, 99), (72,)),
}


@pytest.mark.parametrize("name", CALLS)
def test_builds_for_every_card(name):
    function, shape = CALLS[name]
    z = ours(randn(*shape), "interleaved").cast_parts(torch.bfloat16)
    kernels = builds.for_every_card(lambda: function(z))
    assert all("sm_90" in kernel.asm["ptx"] for kernel in kernels)


@pytest.mark.parametrize("depth", [1024, 1025])
def test_the_largest_tile_of_a_real_product_builds_for_every_card(depth):
    x = torch.empty(2, 128, depth)
    assert builds.for_every_card(lambda: summed_products(x, x.mT, (128, 128)))


def transpose(source, target, SIZE: tl.constexpr):
    index = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)
    tl.store(target + index, tl.trans(tl.load(source + index)))


def test_a_kernel_with_too_much_shared_memory_is_found(monkeypatch):
    monkeypatch.setitem(builds.SHARED_MEMORY, 80, 16)
    x = torch.empty(32, 32)
    launch = runtime.Launch(triton.jit(transpose), x.device, (1,), (32,))
    with pytest.raises(AssertionError, match="do not fit sm_80"):
        builds.for_every_card(lambda: launch((x, x)))
