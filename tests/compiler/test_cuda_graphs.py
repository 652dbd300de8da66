"""``mode="reduce-overhead"`` with calls that a CUDA graph cannot hold."""

import pytest
import torch
from torch._inductor.utils import get_first_incompatible_cudagraph_node

from complex_tensor._ops.solve.launch import MOST_ROWS
from tests.compiler.graphs import without_code_generation
from tests.compiler.programs import WAYS, Way, assert_same_step
from tests.helpers import randn

SIDE = MOST_ROWS + 4  # Smaller solves run on our kernel, which a graph can capture.


def _positive(z):
    return z.mH @ z + torch.eye(z.shape[-1], device=z.device)


UNCAPTURABLE = {
    "cholesky_solve": lambda z: (
        torch.cholesky_solve(z * 2, torch.linalg.cholesky(_positive(z))) * z
    ),
    "solve": lambda z: torch.linalg.solve(_positive(z), z) * z,
    "eigenvalues": lambda z: torch.linalg.eigvalsh(_positive(z)) * z[..., 0],
    "real_solver": lambda z: torch.linalg.svdvals((z * z).real) * z[..., 0],
    "conjugate": lambda z: (z * z).conj(),
}


def _is_captured_whole(function):
    with without_code_generation() as graphs:
        Way("native").compile(function)(randn(2, SIDE, SIDE))
    return get_first_incompatible_cudagraph_node(graphs[0].owning_module) is None


def test_solvers_and_lazy_conjugates_are_left_out():
    assert _is_captured_whole(lambda z: torch.fft.fft(z * z.conj()))
    for name in ("solve", "real_solver", "conjugate"):
        assert not _is_captured_whole(UNCAPTURABLE[name])


@pytest.mark.cuda
@pytest.mark.parametrize("name", UNCAPTURABLE)
@pytest.mark.parametrize("way", [Way(way) for way in WAYS[:2]], ids=WAYS[:2])
def test_replays_are_right(way, name):
    compiled = way.compile(UNCAPTURABLE[name], mode="reduce-overhead")
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        inputs = [randn(3, SIDE, SIDE, device="cuda", requires_grad=True)]
        assert_same_step(compiled, UNCAPTURABLE[name], inputs, way.tensor)
