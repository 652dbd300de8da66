"""CUDA C for small forward DFTs in a thread's registers, and for tables of roots of unity."""

import functools
import math
import struct
from collections.abc import Iterable

PRIMES = (2, 3, 5, 7)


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
    """An initialiser for an array of complex numbers."""
    pairs = (",".join(map(literal, root(power, order))) for power in powers)
    return "{{" + "},{".join(pairs) + "}}"


def _turned(z: str, power: int, order: int) -> str:
    if 4 * power % order == 0:
        return (z, f"times_minus_i({z})", f"-{z}", f"-times_minus_i({z})")[4 * power // order % 4]
    return "{} * C{{{}, {}}}".format(z, *map(literal, root(power, order)))


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []

    def let(self, expression: str) -> str:
        name = f"z{len(self.lines)}"
        self.lines.append(f"  C {name} = {expression};")
        return name

    def dft(self, x: list[str]) -> list[str]:
        n = len(x)
        if n == 1:
            return x
        if n == 2:
            return [self.let(f"{x[0]} {sign} {x[1]}") for sign in "+-"]
        if n in PRIMES:
            return self._odd_prime(x)
        # X[k + m·q] = Σ_a w_p^(a·q) · w_n^(a·k) · DFT_m(x[a::p])[k], for n = p·m.
        p = next(p for p in (4, *PRIMES) if n % p == 0 and p < n)
        inner = [self.dft(x[a::p]) for a in range(p)]
        outer = [
            self.dft([self.let(_turned(inner[a][k], a * k, n)) for a in range(p)])
            for k in range(n // p)
        ]
        return [column[q] for q in range(p) for column in outer]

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
def butterfly(radix: int) -> str:
    """The function ``dft<radix>``, which works in place."""
    writer = _Writer()
    results = writer.dft([writer.let(f"v[{r}]") for r in range(radix)])
    stores = [f"  v[{r}] = {name};" for r, name in enumerate(results)]
    return "\n".join([f"DEVICE void dft{radix}(C* v) {{", *writer.lines, *stores, "}"])
