"""Ops that move elements with a generated kernel, against native's values and strides."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from complex_tensor._kernels.paths import record_paths
from complex_tensor._kernels.pointwise import tiling
from complex_tensor._rules import movers
from tests.helpers import assert_matches, ours

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def _every_size_is_large(monkeypatch):
    monkeypatch.setattr(movers, "LARGE", 0)


MOVES = {
    "roll": lambda z, i: z.roll((3, -13), (0, 2)),
    "roll by whole vectors": lambda z, i: torch.fft.fftshift(z, (1, 2)),
    "roll of a slice": lambda z, i: z[:1, 1:, ::2].roll((1, 1), (0, 1)),
    "repeat": lambda z, i: z[:, :1].repeat(1, 3, 2),
    "flip": lambda z, i: z.flip(0, -1),
    "flip of a conjugate": lambda z, i: z.conj().flip(1),
    "tril": lambda z, i: z.tril(-1),
    "triu": lambda z, i: z.triu(2),
    "pad": lambda z, i: F.pad(z, (1, 2, 0, 0, 2, 0)),
    "pad by whole vectors": lambda z, i: F.pad(z, (4, 8, 0, 3)),
    "pad with a number": lambda z, i: torch.constant_pad_nd(z, (2, 1), 3 - 1j),
    "crop": lambda z, i: F.pad(z, (-1, -2, 0, -1)),
    "reflect": lambda z, i: F.pad(z, (7, 2, 1, 4), "reflect"),
    "replicate": lambda z, i: F.pad(z, (3, 0), "replicate"),
    "slice backward": lambda z, i: aten.slice_backward(z, (3, 9, 8), 1, -7, -2, 1),
    "index": lambda z, i: z[:, :, i - 2],
    "index of rows": lambda z, i: z[:, i],
    "index_select": lambda z, i: z.index_select(-2, i),
    "gather": lambda z, i: z.gather(1, i[:6].view(2, 1, 3).expand(2, 7, 3)),
    "cat": lambda z, i: torch.cat((z[:, 1:].conj(), z.real, z), 1),
    "stack": lambda z, i: torch.stack((z, z.conj()), -2),
    "stack last": lambda z, i: torch.stack((z, z.imag, z), -1),
    "stack short runs": lambda z, i: torch.stack((z[..., :2].conj(), z[..., 3:5]), 2),
    "cat of equals": lambda z, i: torch.cat((z, z.conj()), -1),
    "fill": lambda z, i: torch.full_like(z, 2 - 1j),
    "strided copy": lambda z, i: z[..., ::2].contiguous(),
    "cast": lambda z, i: z.to(torch.complex128),
    "real copy": lambda z, i: torch.empty_like(z).copy_(z.real[0]),
}


def operands(device):
    index = torch.tensor([4, 0, 0, 3, 1, 2, 4], device=device)
    return torch.randn(3, 5, 8, dtype=torch.complex64, device=device), index


@pytest.mark.parametrize("name", MOVES)
def test_a_move_equals_natives(device, layout, name):
    z, index = operands(device)
    source = ours(z, layout)
    with record_paths() as paths:
        result = MOVES[name](source, index)
    assert paths == {"triton"}
    assert result.is_planar == source.is_planar
    assert_matches(result, MOVES[name](z, index), rtol=0, atol=0)
    assert result.stride() == MOVES[name](z, index).stride()


@pytest.mark.parametrize(
    "function",
    [
        lambda z, i: F.pad(z, (7, 2, 0, 4), "reflect"),
        lambda z, i: F.pad(z, (3, 0, 1, 2), "replicate"),
        lambda z, i: z.index_add(1, i[:5], z * 2),
        lambda z, i: (z * 2).index_add_(-1, i, z[..., 1:]),
    ],
)
def test_moves_that_add(device, layout, function):
    z, index = operands(device)
    source = ours(z.requires_grad_(), layout)
    result, expected = function(source, index), function(z, index)
    assert_matches(result, expected)
    seed = torch.randn_like(expected)
    (gradient,) = torch.autograd.grad(result, source, ours(seed, layout))
    assert_matches(gradient, torch.autograd.grad(expected, z, seed)[0])


@pytest.mark.parametrize("name", ["roll", "reflect", "gather", "pad by whole vectors"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_other_dtypes_with_64_bit_offsets(device, layout, name, dtype, monkeypatch):
    monkeypatch.setattr(tiling, "INT32_LIMIT", 0)
    z, index = operands(device)
    source = ours(z, layout).cast_parts(dtype)
    assert_matches(MOVES[name](source, index), MOVES[name](source.as_interleaved(), index))


@pytest.mark.parametrize(
    "move",
    [
        lambda z, i: z.flip(0, 0),
        lambda z, i: z.roll(1, 3),
        lambda z, i: F.pad(z, (8, 0), "reflect"),
        lambda z, i: F.pad(z, (-5, -5)),
        lambda z, i: z.gather(1, i.expand(4, 1, 7)),
        lambda z, i: torch.cat((z, z[1:]), 1),
        lambda z, i: torch.stack((z, z), -5),
        lambda z, i: z.copy_(z[:2].clone()),
    ],
)
def test_bad_arguments_get_natives_error(device, move):
    z, index = operands(device)
    with pytest.raises((RuntimeError, IndexError)) as native:
        move(z, index)
    with pytest.raises(native.type):
        move(ours(z, "planar"), index)


@pytest.mark.cuda
def test_an_index_out_of_range_stops_the_kernel():
    program = """
import torch, complex_tensor
z = complex_tensor.ComplexTensor(*torch.ones(2, 4, 2**16, device="cuda"))
z[torch.tensor([0, 4], device="cuda")]
torch.cuda.synchronize()  # which prints the kernel's message
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode and "index out of bounds" in result.stderr, result.stderr
