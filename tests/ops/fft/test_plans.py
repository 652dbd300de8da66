"""How chains are cut into passes, and whether those fit and build on every card."""

import pytest
import torch

from complex_tensor._ops.fft import steps as s
from complex_tensor._ops.fft.chirps import with_chirps
from complex_tensor._ops.fft.memory import dense_memory
from complex_tensor._ops.fft.schedule import passes, simplified, transforms_in
from complex_tensor._ops.fft.source import write_kernel
from complex_tensor._ops.fft.tiling import choose_tiling, has_tiling
from complex_tensor._parts.layout import Blank
from tests.kernels import cuda_c

DOWN, ACROSS = s.Transform(-2, 8, True), s.Transform(-1, 8, True)
FILTER = [DOWN, ACROSS, s.Multiply(0), *DOWN.adjoint(), *ACROSS.adjoint()]


def test_a_padded_image_is_filtered_in_three_passes_that_skip_its_zeros():
    pads = [s.Resize(dim, 4, 0, 8) for dim in (-2, -1)]
    crops = [pad.adjoint()[0] for pad in pads]
    assert passes([*pads, *FILTER, *crops], [(8, 8)], [-1, -2]) == [
        [pads[1], ACROSS],
        [pads[0], DOWN, s.Multiply(0), *DOWN.adjoint(), crops[0]],
        [*ACROSS.adjoint(), crops[1]],
    ]


def test_transforms_cancel_only_along_a_dim_in_which_the_factor_is_constant():
    assert simplified(FILTER, [(8,)]) == ([ACROSS, s.Multiply(0), *ACROSS.adjoint()], 8)
    assert simplified(FILTER, [(8, 8)]) == (FILTER, 1)


def _kernel(steps, shape, room):
    tensors = [dense_memory(Blank(shape, torch.bfloat16, True))] * 2
    return write_kernel(steps, tensors, shape, room)


def test_another_batch_needs_no_other_kernel():
    assert len({_kernel([DOWN], (n, 8, n + 1), 99 * 1024).source for n in (2, 5, 1000)}) == 1


@pytest.mark.parametrize("room", [99 * 1024, 227 * 1024])
def test_every_length_has_a_block_that_a_card_can_run(room):
    for length in range(2, 16385):
        step = transforms_in(with_chirps([s.Transform(-1, length, True)], room))[0]
        assert has_tiling(step, room) or length > 4096
        assert step.length == length or step.length >= 2 * length - 1
        if has_tiling(step, room):
            for across in (False, True):
                tiling = choose_tiling(step.length, across, room)
                assert tiling.points == step.length
                assert tiling.block <= 1024


@pytest.mark.parametrize(("length", "dim"), [(10080, -1), (1260, -2), (2520, -2), (5040, -2)])
def test_the_largest_blocks_fit_the_smallest_shared_memory(length, dim):
    step, room = s.Transform(dim, length, True), 99 * 1024
    assert has_tiling(step, room)
    assert 8 * 10080 <= _kernel([step], (length, length), room).shared <= room


def test_a_kernel_builds_for_every_card():
    reports = cuda_c.build(_kernel([s.Transform(-1, 60, False)], (3, 60), 99 * 1024).source)
    assert all(" 0 bytes spill stores" in report for report in reports.values())
