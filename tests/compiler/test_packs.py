"""Ops between pointwise ones leave no pack behind, and give the values of eager mode."""

import pytest
import torch
import torch.nn.functional as F

from complex_tensor._parts.layout import PACK
from tests.compiler.graphs import without_code_generation
from tests.compiler.programs import Way, assert_same_step
from tests.helpers import randn


def written(z):
    w = torch.zeros_like(z)
    w[:, 1:] = z[:, :2]
    w[1] = z[0] * 1j
    return w


MOVES = {
    "pad and flip": lambda z: F.pad(z, (1, 2, 0, 1)).flip(0, -1),
    "roll and repeat": lambda z: z.roll((1, -1), (0, 2)).repeat(2, 1, 2, 1),
    "index": lambda z: z[:, torch.arange(2)[:, None], torch.arange(3)].index_select(
        0, torch.arange(1)
    ),
    "mean": lambda z: z.mT.mean(0) + z.mean((1, 2), keepdim=True),
    "write": written,
    "cat": lambda z: torch.cat((z[..., 1:], z[..., :-1] * 2), -1).mT,
}


@pytest.mark.parametrize("way", [Way("native"), Way("planar")], ids=["native", "planar"])
@pytest.mark.parametrize("name", MOVES)
def test_only_the_result_is_packed(way, name):
    def function(z):
        return MOVES[name](z * z) * 1j

    with without_code_generation() as graphs:
        inputs = [randn(2, 3, 4, requires_grad=True)]
        assert_same_step(way.compile(function), function, inputs, way.tensor)
    assert len(graphs[0].find_nodes(op="call_function", target=PACK)) == 1
