"""Plans suit the card's limits, and new lengths reuse earlier builds."""

import random

import pytest
import torch

from complex_tensor._ops.contraction import tiles
from complex_tensor._ops.contraction.dims import Dim, merged
from complex_tensor._ops.contraction.kernels import Storage, plan


def plan_of(batch, rows, depth, columns, dtype=torch.float32):
    dims = [
        Dim(batch, (2 * rows * depth, 2 * depth * columns, 0, 2 * rows * columns)),
        Dim(rows, (2 * depth, 0, 0, 2 * columns)),
        Dim(columns, (0, 2, 0, 2)),
        Dim(depth, (2, 2 * columns, 0, 0)),
    ]
    pairs = Storage(dtype, "PAIRS", False, 1)
    return plan(merged(dims), (pairs, pairs, Storage(dtype), pairs), torch.device("cpu"))


def test_new_lengths_seldom_need_a_new_build():
    sources = {plan_of(1000, 8, length, 8).launch.source for length in range(300, 3000, 13)}
    assert len(sources) <= 6
    assert len({plan_of(batch, 4, 4, 4).launch.source for batch in range(10**5, 10**6, 9973)}) <= 2


def test_any_shape_fits_the_shared_memory_of_every_card():
    draw = random.Random(0)
    for _ in range(60):
        sizes = [draw.choice([1, 2, 5, 9, 17, 31, 64, 127, 130, 5000]) for _ in range(4)]
        dtype = draw.choice([torch.float16, torch.float32, torch.float64])
        assert plan_of(*sizes, dtype).launch.shared <= 64 * 1024


@pytest.mark.parametrize(("rows", "columns"), [(128, 50), (50, 50), (100, 37), (4, 50)])
def test_an_outer_product_writes_its_short_rows_whole(rows, columns):
    dims = [
        Dim(columns, (0, 2, 0, 2)),
        Dim(rows, (2, 0, 0, 2 * columns)),
        Dim(4000, (2 * rows, 2 * columns, 0, 2 * rows * columns)),
    ]
    tile, _ = tiles.choose_tile(dims, 8, [tiles.Limits(128, 2048, 16, 528)])
    assert tile[0] == columns
