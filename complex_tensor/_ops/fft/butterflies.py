"""CUDA C for small forward DFTs in a thread's registers, and for tables of roots of unity."""

import functools
import math
import struct
from collections.abc import Iterable
from fractions import Fraction

SMALL_PRIMES = (2, 3, 5, 7)
PRIMES = (*SMALL_PRIMES, 11, 13, 17, 19, 23, 29, 31)


def literal(x: float) -> str:
    """``x`` as a C float."""
    (rounded,) = struct.unpack("f", struct.pack("f", x))
    return f"{rounded:.8e}f"


def root(power: int, order: int) -> tuple[float, float]:
    """``exp(-2πi · power / order)``, exactly on the axes."""
    angle = 2 * math.pi * (power % order) / order
    re, im = math.cos(angle), -math.sin(angle)
    return (round(re), round(im)) if 4 * power % order == 0 else (re, im)


def roots(powers: Iterable[int], order: int) -> str:
    return initialiser(root(power, order) for power in powers)


def initialiser(numbers: Iterable[Iterable[float]]) -> str:
    """For an array of complex numbers, from the parts of each."""
    pairs = (",".join(map(literal, parts)) for parts in numbers)
    return "{{" + "},{".join(pairs) + "}}"


def twiddle_powers(radix: int) -> list[int]:
    """The powers of a stage's twiddle that its butterfly loads."""
    if radix == 1:
        return []
    p = _least_prime(radix)
    return [*range(1, p), *(p * power for power in twiddle_powers(radix // p))]


def _least_prime(n: int) -> int:
    return next(p for p in PRIMES if n % p == 0)


class _Writer:
    def __init__(self, twiddles: dict[int, str]) -> None:
        self.names: dict[str, str] = {}
        self.twiddles = twiddles

    def let(self, expression: str) -> str:
        return self.names.setdefault(expression, f"z{len(self.names)}")

    def dft(self, x: list[str], power: int) -> list[str]:
        """The DFT of ``x[r] · w^(power·r)``, where ``w`` is the stage's twiddle."""
        n = len(x)
        if n == 1:
            return x
        # X[k + m·q] = Σ_a w_p^(a·q) · (w^power · w_n^k)^a · DFT_m(x[a::p])[k], for n = p·m.
        p = _least_prime(n)
        inner = [self.dft(x[a::p], power * p) for a in range(p)]
        outer = []
        for k in range(n // p):
            terms = [self._term(inner[a][k], a * power, Fraction(a * k, n)) for a in range(p)]
            if p == 2:
                outer.append(self._sum_and_difference(inner[0][k], *terms[1]))
            else:
                outer.append(self._odd_prime([self.let(" * ".join(term)) for term in terms]))
        return [column[q] for q in range(p) for column in outer]

    def _term(self, z: str, power: int, turns: Fraction) -> list[str]:
        """One or two factors, whose product is ``z · w^power · exp(-2πi · turns)``."""
        quarters, rest = divmod(turns, Fraction(1, 4))
        z = (z, f"times_minus_i({z})", f"-{z}", f"-times_minus_i({z})")[quarters % 4]
        factors = [self.let(self.twiddles[power])] if power else []
        if rest:
            factors.append("C{{{}, {}}}".format(*map(literal, root(*rest.as_integer_ratio()))))
        return [z, self.let(" * ".join(factors))] if factors else [z]

    def _sum_and_difference(self, a: str, b: str, factor: str | None = None) -> list[str]:
        if factor is None:
            return [self.let(f"{a} {sign} {b}") for sign in "+-"]
        # a - b·w = 2a - (a + b·w), which makes six instructions of eight.
        total = self.let(f"multiply_add({b}, {factor}, {a})")
        parts = (f"fma(2.f, {a}.{part}, -{total}.{part})" for part in ("re", "im"))
        return [total, self.let("C{{{}, {}}}".format(*parts))]

    def _odd_prime(self, x: list[str]) -> list[str]:
        """X[±k] = x[0] + Σ_j cos(θjk)·(x[j] + x[-j]) ∓ i·Σ_j sin(θjk)·(x[j] - x[-j])."""
        n = len(x)
        half = range(1, n // 2 + 1)
        sums = {j: self.let(f"{x[j]} + {x[-j]}") for j in half}
        gaps = {j: self.let(f"{x[j]} - {x[-j]}") for j in half}
        result = [self.let(" + ".join([x[0], *sums.values()]))] * n
        for k in half:
            cosines = (f"{sums[j]} * {literal(root(j * k, n)[0])}" for j in half)
            sines = (f"{gaps[j]} * {literal(-root(j * k, n)[1])}" for j in half)
            even = self.let(" + ".join([x[0], *cosines]))
            odd = self.let(f"times_minus_i({' + '.join(sines)})")
            result[k], result[-k] = self.let(f"{even} + {odd}"), self.let(f"{even} - {odd}")
        return result


@functools.cache
def butterfly(radix: int, span: int) -> str:
    """The function ``dft<radix>_<span>``, which works in place.

    Unless ``span`` is 1, it first multiplies element ``r`` by the ``r``-th power of a twiddle.
    Its argument ``w`` has the ``twiddle_powers`` of that, ``span`` apart.
    """
    writer = _Writer({power: f"w[{row * span}]" for row, power in enumerate(twiddle_powers(radix))})
    results = writer.dft([writer.let(f"v[{r}]") for r in range(radix)], int(span > 1))
    lines = [f"  C {name} = {expression};" for expression, name in writer.names.items()]
    stores = [f"  v[{r}] = {name};" for r, name in enumerate(results)]
    head = f"DEVICE void dft{radix}_{span}(C* v, const C* w = nullptr) {{"
    return "\n".join([head, *lines, *stores, "}"])
