"""Finite arguments, against mpmath."""

import math
from functools import cache

import mpmath as mp
import pytest
import torch

from benchmarks.accuracy import DTYPES, FUNCTIONS, errors, run, sample, solve
from complex_tensor import to_native
from complex_tensor._formulas import arithmetic, division, power
from complex_tensor._formulas.pair import Pair
from complex_tensor._formulas.real import LN2, PI, times_constant
from tests.helpers import ours

BOUND = 4
both_dtypes = pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)


@cache
def truth_of(name, dtype):
    return sample(name, dtype, 1000, seed=1)


def assert_accurate(computed, truth):
    assert len(computed)
    error = errors(computed, truth)
    worst = error.argmax()
    assert error[worst] <= BOUND, (
        f"{error[worst]:.1f} eps at {[z[worst].item() for z in truth.operands]}: "
        f"{computed[worst].item()}, not {mp.nstr(truth.results[worst], 17)}"
    )


@both_dtypes
@pytest.mark.parametrize("name", FUNCTIONS)
def test_whole_range(name, dtype, device):
    truth = truth_of(name, dtype)
    assert_accurate(run(FUNCTIONS[name].formula, truth.operands, device), truth)


HARD_CASES = [
    ("acosh", -2 + 1j),
    ("tanh", 50 + 1j),
    ("div", 1e20 + 1e20j, 1e20 + 1e20j),
    ("div", 1e-40 + 0j, 1e-40 + 0j),
    ("div", 3e38 + 3e38j, 1 + 1j),
    ("div", 1e-45 + 1e-45j, 1e-45 + 3e-45j),
    ("asin", 1e4j),
    ("acos", 1 + 1e-45j),
    ("atanh", 1 + 1e-45j),
    ("log", 1.0000001 + 1e-7j),
    ("log1p", 1e-8 + 1e-8j),
    ("log1p", -1.4e-31 + 7e-41j),
    ("sgn", 3e38 + 3e38j),
    ("sqrt", -3e38 + 3e38j),
    ("expm1", 88.8 + 0.8j),
    ("exp2", 0.5 + 1e6j),
    ("sigmoid", math.pi * 1j),
    ("sinc", 1e30 + 50j),
]


@pytest.mark.parametrize("case", HARD_CASES, ids=str)
def test_hard_case_in_complex64(case, device):
    name, *point = case
    truth = solve(name, [torch.tensor([z], dtype=torch.complex64) for z in point])
    computed = run(FUNCTIONS[name].formula, truth.operands, device)
    assert computed.isfinite().all()
    assert_accurate(computed, truth)


@pytest.mark.parametrize(
    ("name", "z"),
    [
        ("log1p", 1e-8 + 1e-8j),
        ("log", 1e-5 + 1j),
        ("exp", 100 + 1e-30j),
        ("sinh", 150 + 1e-40j),
        ("tanh", 30 + 1j),
        ("sqrt", -1 + 1e-30j),
        ("asin", 0.5 + 1e-30j),
        ("atanh", 1e-30 + 2j),
    ],
)
def test_small_part_keeps_its_own_digits(name, z, device):
    truth = solve(name, [torch.tensor([z], dtype=torch.complex64)])
    expected = torch.tensor([complex(truth.results[0])], dtype=torch.complex64)
    computed = run(FUNCTIONS[name].formula, truth.operands, device)
    torch.testing.assert_close(
        torch.view_as_real(computed), torch.view_as_real(expected), rtol=5e-7, atol=0
    )


@both_dtypes
@pytest.mark.parametrize("real_side", [0, 1])
def test_division_with_a_real_side(real_side, dtype, device):
    operands = [z.clone() for z in truth_of("div", dtype).operands]
    operands[real_side].imag = 0
    truth = solve("div", operands)
    mixed = [z.real.clone() if i == real_side else z for i, z in enumerate(truth.operands)]
    assert_accurate(run(division.div, mixed, device), truth)


@both_dtypes
def test_real_exponent(dtype, device):
    z, w = truth_of("pow", dtype).operands
    truth = solve("pow", [z, w.real.to(dtype)])
    z, w = truth.operands
    assert_accurate(run(power.pow, [z, w.real.clone()], device), truth)


@pytest.mark.parametrize("n", range(-5, 8))
def test_integer_power(n):
    z = torch.randn(64, dtype=torch.complex128)
    computed = torch.complex(*power.integer_power(Pair(z.real, z.imag), n))
    torch.testing.assert_close(computed, torch.from_numpy(z.numpy() ** n), rtol=1e-14, atol=0)


@pytest.mark.parametrize("n", [-100, -7, -4.0, -3, 4, 5 + 0j, 12])
def test_operator_keeps_the_bound_of_integer_powers(n, device):
    layout = "planar" if n.real % 2 == 0 else "interleaved"
    size = 2.0 ** (torch.linspace(-120, 120, 200) / abs(n))
    z = torch.polar(size, torch.rand(200) * 7)
    z[0] = 1.59521368e-10 + 2.78366385e-10j if n == -3 else z[1]
    with mp.workprec(200):
        exact = [complex(mp.mpc(each) ** int(n.real)) for each in z.tolist()]
    computed = to_native(ours(z.to(device), layout) ** n).cpu()
    error = (computed / torch.tensor(exact, dtype=torch.complex128) - 1).abs().max()
    assert error <= BOUND * abs(n) * 2.0**-23


def test_exact_where_the_answer_is_representable(device):
    roots = torch.tensor([2, 3j, 2 + 1j, 3 - 4j, 1 + 1j])
    assert torch.equal(run(power.sqrt, [roots * roots], device), roots)
    assert torch.equal(run(division.div, [roots * 6, roots], device), torch.full_like(roots, 6))
    assert run(arithmetic.abs_squared, [roots], device).tolist() == [4, 9, 5, 25, 2]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("constant", "exact"), [(PI, mp.pi), (LN2, mp.ln2)], ids=["pi", "ln2"])
def test_two_word_product(constant, exact, dtype):
    x = torch.randn(200, dtype=dtype) * 1000
    head, tail = times_constant(x, constant)
    with mp.workprec(200):
        rows = zip(x.tolist(), head.tolist(), tail.tolist(), strict=True)
        worst = max(abs((mp.mpf(h) + t) / (exact * v) - 1) for v, h, t in rows)
    assert worst < 4 * torch.finfo(dtype).eps ** 2


@pytest.mark.parametrize("name", ["div", "log1p", "tanh", "asin"])
def test_the_measure_rejects_an_error_of_ten_eps(name):
    truth = truth_of(name, torch.complex64)
    computed = run(FUNCTIONS[name].formula, truth.operands, "cpu")
    with pytest.raises(AssertionError, match="eps at"):
        assert_accurate(computed * (1 + 10 * 2.0**-23), truth)


def test_16_bit_parts_are_refused():
    half = torch.ones(1, dtype=torch.float16)
    with pytest.raises(TypeError, match="float32 or float64"):
        power.sqrt(Pair(half, half))
