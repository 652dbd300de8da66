"""The tiled kernel builds for every card, keeps its sums in registers, and fits shared memory."""

import re

import pytest
import torch

from complex_tensor._ops.contraction.dims import Dim, merged
from complex_tensor._ops.contraction.kernels import Storage, plan
from tests.kernels import cuda_c

builds = pytest.importorskip("tests.kernels.builds")


@pytest.mark.parametrize(
    ("dtype", "side", "cards"),
    [
        (torch.float32, 128, cuda_c.ARCHITECTURES),
        (torch.float16, 3, ["sm_90"]),
        (torch.bfloat16, 64, ["sm_80", "sm_120"]),
    ],
)
def test_batches_of_square_matrices(dtype, side, cards):
    row, matrix = 2 * side, 2 * side**2
    strides = [(row, 0, 0, row), (0, 2, 0, 2), (2, row, 0, 0)]
    dims = [*(Dim(side, each) for each in strides), Dim(2**12, (matrix, matrix, 0, matrix))]
    pairs = Storage(dtype, "PAIRS", False, 1)
    launch = plan(merged(dims), (pairs, pairs, Storage(dtype), pairs), torch.device("cpu")).launch
    for report in cuda_c.build(launch.source, cards).values():
        assert int(re.search(r"(\d+) bytes stack frame", report)[1]) < 64
    for card in builds.SHARED_MEMORY:
        builds.check_fits(card, launch.shared)
