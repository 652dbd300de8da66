"""NumPy's numbers mean what Python's do."""

import numpy as np
import pytest
import torch

from complex_tensor import diffusion as d
from complex_tensor import nn
from tests.helpers import assert_matches, ours, randn

CALLS = {
    "timestep_embedding": lambda z, n, f: d.timestep_embedding(z.real[0, 0], n(8), scale=f(2)),
    "timestep_phasor": lambda z, n, f: d.timestep_phasor(z.real[0, 0], n(8), max_period=n(99)),
    "pack_tail": lambda z, n, f: d.pack_tail(z, n(60)),
    "extract_tail": lambda z, n, f: d.extract_tail(z[0, 0], n(3)),
    "add_bias_zero_tail": lambda z, n, f: d.add_bias_zero_tail(z, z[0], n(2)),
    "layer_norm": lambda z, n, f: d.layer_norm(z, (n(4), n(6)), eps=f(0.5)),
    "group_norm": lambda z, n, f: d.group_norm(z, n(2)),
    "modulate": lambda z, n, f: d.modulate(z, z, z, scale_constant=f(0.5)),
    "euler_step": lambda z, n, f: d.euler_step(z, z, f(0.5)),
    "attention": lambda z, n, f: d.attention(z, z, z, scale=f(0.5)),
    "unipc_step": lambda z, n, f: d.unipc_step(*[z] * 5, f(1), n(2), n(2), [f(2)] * 5, [f(3)] * 3)[
        0
    ],
    "ModReLU": lambda z, n, f: nn.ModReLU(n(6), f(-0.5))(z),
    "LayerNorm": lambda z, n, f: nn.LayerNorm(n(6))(z),
    "RMSNorm": lambda z, n, f: nn.RMSNorm(n(6))(z),
    "GroupNorm": lambda z, n, f: nn.GroupNorm(n(2), n(4))(z),
    "BatchNorm": lambda z, n, f: nn.BatchNorm1d(n(4), momentum=f(0.5))(z),
    "RotaryEmbedding": lambda z, n, f: nn.RotaryEmbedding(n(6), f(100))(z),
    "TimestepEmbedding": lambda z, n, f: nn.TimestepEmbedding(n(6))(z.real[0, 0]),
    "DiTBlock": lambda z, n, f: nn.DiTBlock(n(6), n(2))(z, z[:, 0]),
}


@pytest.mark.parametrize("name", CALLS)
def test_same_result(name):
    z, results = ours(randn(2, 4, 6, dtype=torch.complex64), "interleaved"), []
    for kinds in ((int, float), (np.int64, np.float32), (np.uint8, np.float64)):
        torch.manual_seed(0)
        results.append(CALLS[name](z, *kinds))
        assert_matches(results[-1], results[0], rtol=0, atol=0)
