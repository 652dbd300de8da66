"""Each kind of kernel builds, keeps its sums in registers, and fits shared memory."""

import re

import pytest
import torch

from tests.kernels import cuda_c
from tests.ops.contraction.test_tiles import plan_of

builds = pytest.importorskip("tests.kernels.builds")


@pytest.mark.parametrize(
    ("dtype", "side", "cards"),
    [
        (torch.float32, 128, cuda_c.ARCHITECTURES),
        (torch.float16, 3, ["sm_90"]),
        (torch.float32, 16, ["sm_89"]),
        (torch.bfloat16, 64, ["sm_80", "sm_120"]),
    ],
)
def test_batches_of_square_matrices(dtype, side, cards):
    launch = plan_of(2**12, side, side, side, dtype).launch
    for report in cuda_c.build(launch.source, cards).values():
        assert int(re.search(r"(\d+) bytes stack frame", report)[1]) < 64
    for card in builds.SHARED_MEMORY:
        builds.check_fits(card, launch.shared)
