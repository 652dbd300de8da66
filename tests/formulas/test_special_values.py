"""Zeros, infinities and NaN, against NumPy and C99 Annex G."""

import cmath
import sys
from math import inf, nan, pi

import numpy as np
import pytest
import torch

from benchmarks.accuracy import DTYPES, FUNCTIONS, run
from complex_tensor._formulas.pair import Pair

pytestmark = pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)

PARTS = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.0, -2.0, inf, -inf, nan]
GRID = np.array([complex(x, y) for x in PARTS for y in PARTS])
NUMPY = {
    **{name: getattr(np, name) for name in ["abs", "angle", "sqrt", "exp", "log", "log2", "log10"]},
    **{name: getattr(np, name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ["sin", "cos", "tan"]},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ["sinh", "cosh", "tanh"]},
    "log1p": np.log1p,
    "sgn": np.sign,
    "reciprocal": lambda z: 1 / z,
    "rsqrt": lambda z: 1 / np.sqrt(z),
}
# NumPy's builds differ here. Annex G leaves the sign of the infinity open, and C17 changed acosh.
PINNED = {
    "asin": [(complex(x, nan), complex(nan, inf)) for x in (inf, -inf)],
    "asinh": [(complex(nan, y), complex(inf, nan)) for y in (inf, -inf)],
    "acosh": [(complex(0, nan), complex(nan, pi / 2))],
}


def compute(name, operands, dtype, device):
    tensors = [torch.from_numpy(np.asarray(z, complex)).to(dtype) for z in operands]
    return run(FUNCTIONS[name].formula, tensors, device).numpy()


def assert_same(computed, expected, operands, signed_zeros=True):
    for got, want in [(computed.real, expected.real), (computed.imag, expected.imag)]:
        same = np.isclose(got, want, rtol=2e-6, atol=0, equal_nan=True)
        if signed_zeros:
            same &= (want != 0) | (np.signbit(got) == np.signbit(want))
        wrong = np.nonzero(~same)[0][:5]
        assert same.all(), [([z[i] for z in operands], computed[i], expected[i]) for i in wrong]


@pytest.mark.skipif(sys.platform != "linux", reason="signs that Annex G leaves open are glibc's")
@pytest.mark.parametrize("name", NUMPY)
def test_grid_matches_numpy(name, dtype, device):
    with np.errstate(all="ignore"):
        expected = NUMPY[name](GRID)
    for z, value in PINNED.get(name, []):
        where = np.isclose(GRID.real, z.real, equal_nan=True)
        expected[where & np.isclose(GRID.imag, z.imag, equal_nan=True)] = value
    assert_same(compute(name, [GRID], dtype, device), expected, [GRID])


@pytest.mark.parametrize(("name", "reference"), [("mul", np.multiply), ("div", np.divide)])
def test_grid_of_pairs_matches_numpy(name, reference, dtype, device):
    operands = [np.repeat(GRID, len(GRID)), np.tile(GRID, len(GRID))]
    with np.errstate(all="ignore"):
        expected = reference(*operands)
    assert_same(compute(name, operands, dtype, device), expected, operands)


@pytest.mark.parametrize("name", ["expm1", "exp2"])
def test_limits_follow_exp(name, dtype, device):
    z = GRID[~np.isfinite(GRID)]
    scaled = z.copy()
    scaled.imag *= np.log(2)
    with np.errstate(all="ignore"):
        expected = np.exp(z) - 1 if name == "expm1" else np.exp(scaled)
    assert_same(compute(name, [z], dtype, device), expected, [z], signed_zeros=False)


LIMITS = {
    "pow": [
        (0, 0, 1),
        (nan, 0, 1),
        (inf, 0, 1),
        (0, 2, 0),
        (0, 1 + 1j, 0),
        (0, -2, complex(inf, nan)),
        (0, 1j, complex(nan, nan)),
        (0.5, inf, 0),
        (inf, -2, 0),
    ],
    "z**-2": [(0, complex(inf, nan)), (inf, 0)],
    "sigmoid": [(0, 0.5), (complex(inf, 1), 1), (complex(-inf, 1), 0), (nan, complex(nan, nan))],
    "sinc": [(0, 1), (1, 0), (-3, 0), (1000j, inf), (complex(0, inf), complex(nan, nan))],
    "logaddexp": [
        (0, 0, cmath.log(2)),
        (-inf, -inf, -inf),
        (inf, inf, inf),
        (complex(-inf, 1), 1 + 7j, 1 + 7j),
        (complex(inf, 1), 1 + 2j, complex(inf, 1)),
        (nan, -inf, complex(nan, nan)),
        (complex(-inf, nan), 1, complex(nan, nan)),
    ],
}


@pytest.mark.parametrize("name", LIMITS)
def test_limits_beyond_annex_g(name, dtype, device):
    *operands, expected = np.array(LIMITS[name], complex).T.copy()
    assert_same(compute(name, operands, dtype, device), expected, operands, signed_zeros=False)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_parts_may_differ_in_shape_and_device(name, dtype, device):
    """Python numbers arrive as 0-dim CPU tensors, and a real term leaves a part unbroadcast."""
    formula, real = FUNCTIONS[name].formula, dtype.to_real()
    count = 2 if name in ("mul", "div", "pow", "logaddexp") else 1
    vector = torch.tensor([0.25, -3.0], dtype=real, device=device)
    number = torch.tensor(0.75, dtype=real)
    for uneven in [Pair(vector, number), Pair(number, vector)]:
        even = Pair(*(part.to(device).expand(2) for part in uneven))
        torch.testing.assert_close(formula(*[uneven] * count), formula(*[even] * count))
