"""The CPU's fast path keeps the promises of the real kernels."""

import math
import random

import pytest
import torch

from benchmarks.accuracy import DTYPES, FUNCTIONS, Truth, solve
from complex_tensor import set_real_kernels, to_native
from complex_tensor._kernels.paths import record_paths
from complex_tensor._rules import borrowed
from tests.formulas.test_accuracy import assert_accurate, truth_of
from tests.formulas.test_special_values import GRID, assert_same
from tests.helpers import assert_matches, ours, randn
from tests.opdb.entries import COLUMNS, ENTRIES
from tests.opdb.sweep import surprises, sweep

both_dtypes = pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
ALWAYS = ["mul", "abs", "z**3"]
IF_MODERATE = ["div", "reciprocal", "sgn"]
IF_SMALL = borrowed.C_LIBRARY.split()


@pytest.fixture(autouse=True)
def _fast_path():
    with set_real_kernels(False):
        yield


def run(name, operands):
    """The result, and whether torch's complex kernel gave it."""
    function = FUNCTIONS[name].native or getattr(torch, name)
    operands = [ours(z, "interleaved") for z in operands]
    with record_paths() as paths:
        result = function(*operands)
    return to_native(result), paths == {"borrowed"}


@both_dtypes
@pytest.mark.parametrize("name", ALWAYS + IF_MODERATE + IF_SMALL)
def test_accuracy_over_the_whole_range(name, dtype):
    truth = truth_of(name, dtype)
    result, is_borrowed = run(name, truth.operands)
    assert is_borrowed == (name not in IF_MODERATE)
    assert_accurate(result, truth)


@both_dtypes
@pytest.mark.parametrize("name", IF_MODERATE)
def test_accuracy_where_the_values_allow_the_complex_kernel(name, dtype):
    operands, results, scales = truth_of(name, dtype)
    sizes = torch.cat([torch.view_as_real(z) for z in operands], 1).abs()
    limit = 2.0 ** (60 if dtype == torch.complex64 else 500)
    (kept,) = ((sizes == 0) | (sizes < limit) & (sizes > 1 / limit)).all(1).nonzero(as_tuple=True)
    truth = Truth([z[kept] for z in operands], *([x[i] for i in kept] for x in (results, scales)))
    result, is_borrowed = run(name, truth.operands)
    assert is_borrowed
    assert_accurate(result, truth)


@both_dtypes
@pytest.mark.parametrize("finite", [False, True])
@pytest.mark.parametrize("name", ALWAYS + IF_MODERATE + IF_SMALL)
def test_special_values_are_those_of_the_real_kernels(name, finite, dtype):
    grid = torch.from_numpy(GRID).to(dtype)
    grid = grid[grid.isfinite()] if finite else grid
    operands = torch.cartesian_prod(grid, grid).T.clone() if name in ("mul", "div") else [grid]
    with set_real_kernels():
        expected, _ = run(name, operands)
    result = run(name, operands)[0]
    assert_same(result.numpy(), expected.numpy(), operands, signed_zeros=name != "sgn")


@pytest.mark.skipif(not IF_SMALL, reason="only glibc's functions are borrowed")
@pytest.mark.parametrize("method", ["sigmoid", "sigmoid_"])
def test_accuracy_of_sigmoid_at_its_poles_and_beyond_its_range(method):
    poles = torch.arange(1, 95, 2, dtype=torch.float64) * math.pi
    reals = torch.tensor([0, 1e-40, -1e-9, 1e-4, 3, -90, 299])
    z = torch.complex(*torch.broadcast_tensors(reals[:, None], poles.float())).flatten()
    for values in (z, z, z, z - 800):
        source = ours(values, "interleaved")
        with record_paths() as paths:
            result = getattr(source, method)()
        assert (paths == {"borrowed"}) == (values is z)
        assert_accurate(to_native(result), solve("sigmoid", [values]))


UNPADDED = {
    "add": lambda z: z + z,
    "add_": lambda z: z.clone().add_(z, alpha=2),
    "sub": lambda z: torch.zeros_like(z) - z,
    "mul": lambda z: z * 2,
    "mul by a tensor": lambda z: torch.full((8, 1), 2.0) * z,
    "div": lambda z: z / 2,
    "mean": lambda z: z.mean(0),
    "sum": lambda z: z.sum(0),
    "cumsum": lambda z: z.cumsum(0),
    "index_add": lambda z: z.index_add(0, torch.arange(8), z),
    "scatter_add": lambda z: z.scatter_add(0, torch.zeros(z.shape).long(), z),
    "index_put": lambda z: z.index_put((torch.arange(8),), z, accumulate=True),
    "unfold_backward": lambda z: torch.ops.aten.unfold_backward(z, (47,), 0, 40, 1),
}


@pytest.mark.parametrize("name", UNPADDED)
def test_an_infinite_part_does_not_spread(name):
    result = UNPADDED[name](ours(torch.full((8, 40), complex(math.inf, 1)), "interleaved"))
    assert result.real.isinf().all() and result.imag.isfinite().all()


def test_negation_keeps_the_side_of_a_cut():
    z = ours(torch.full((64,), 4 + 0j), "interleaved")
    assert_matches((-z).sqrt(), torch.full((64,), -2j))


BY_VALUES = {
    "div": lambda z: z / z.clone(),
    "div of a conjugate": lambda z: z.conj() / z.clone(),
    "div_": lambda z: z.clone().div_(z),
    "div by a number": lambda z: z / (4 + 4j),
    "reciprocal": lambda z: z.reciprocal(),
    "sgn": lambda z: z.sgn(),
}


@pytest.mark.parametrize("name", BY_VALUES)
def test_values_are_looked_at_in_every_call(name):
    """The third call is replayed, and torch's kernel would overflow in the fourth."""
    for value in (1 + 1j, 2 - 1j, 3 + 1j, 3e38 + 3e38j, 1 + 2j):
        native = torch.full((8,), value)
        z = ours(native, "interleaved")
        with record_paths() as paths:
            result = BY_VALUES[name](z)
        assert ("torch" in paths) == (abs(value) > 4)
        expected = BY_VALUES[name](native.cdouble())
        torch.testing.assert_close(to_native(result).cdouble(), expected, rtol=1e-5, atol=0)


def test_a_replayed_write_adds_an_infinite_value_once():
    z, index = ours(torch.zeros(3, dtype=torch.complex64), "interleaved"), torch.arange(3)
    for real in (1, 1, 1, math.inf):
        z.index_add_(0, index, ours(torch.full((3,), complex(real, 1)), "interleaved"))
    assert z.tolist() == [complex(math.inf, 4)] * 3


def test_division_by_a_number_that_float32_takes_for_zero():
    z = ours(torch.full((2,), 2.0**-400 + 0j, dtype=torch.complex128), "interleaved")
    assert (z / complex(2.0**-1060, 0)).tolist() == [2.0**660] * 2


def test_the_switch_reaches_stored_plans():
    z, w = (ours(randn(4, 4), "interleaved") for _ in range(2))

    def borrows(z, w):
        with record_paths() as paths:
            for _ in range(3):
                z * w, z @ w.mH, z.cumsum(0), z[[0, 2]]
        return "borrowed" in paths

    assert borrows(z, w)
    with set_real_kernels():
        assert not borrows(z, w)
        with set_real_kernels(False):
            assert borrows(z, w)
        assert not borrows(z, w)
    assert borrows(z, w)
    assert not borrows(z.to_planar(), w.to_planar())
    assert not borrows(z.cast_parts(torch.bfloat16), w.cast_parts(torch.bfloat16))


def test_an_operand_that_overlaps_the_target_is_read_first():
    native = randn(9)
    z = ours(native, "interleaved")
    z[1:].mul_(z[:-1])
    assert_matches(z[1:], native[1:] * native[:-1])


_MAIN = """mul div abs sgn exp sum mean prod cumsum cumprod mm bmm addmm vdot mv cat roll tril
gather index_select index_add index_put where masked_fill clone constant_pad_nd __getitem__"""


@pytest.mark.parametrize("name", sorted({*_MAIN.split(), *random.Random(0).sample([*ENTRIES], 10)}))
def test_op_db(name):
    outcome = sweep(name, "cpu", (*COLUMNS, "refusals"), samples=2, variations=1)
    assert list(surprises(outcome, show=3)) == []


@both_dtypes
@pytest.mark.parametrize("exponent", [0.3, 7.25])
def test_accuracy_of_a_fractional_power(dtype, exponent):
    z = randn(200, dtype=dtype) * (4 * randn(200, dtype=dtype.to_real())).exp()
    z[:3] = torch.tensor([complex(-2, 0.0), complex(-2, -0.0), 1j])
    truth = solve("pow", [z, torch.full_like(z, exponent)])
    source = ours(z, "interleaved")
    with record_paths() as paths:
        result = source**exponent
    assert paths == {"borrowed"}
    assert_accurate(to_native(result), truth)


@pytest.mark.cuda
def test_a_gpu_adds_up_repeated_indices_as_single_numbers():
    native, index = randn(16, device="cuda", requires_grad=True), torch.randint(16, (3, 500))
    z, seed = ours(native, "interleaved"), randn(3, 500, device="cuda")
    (expected,) = torch.autograd.grad(native[index], native, seed)
    for _ in range(3):  # The last is a replay.
        with set_real_kernels(False), record_paths() as paths:
            (found,) = torch.autograd.grad(z[index], z, ours(seed, "interleaved"))
        assert "borrowed" in paths
        torch.testing.assert_close(to_native(found), expected)
