"""Products with a zero or unread part: right values, and half the arithmetic."""

import pytest
import torch

import complex_tensor
from tests.compiler.programs import assert_same_step
from tests.helpers import randn

C = torch.complex128
SIDE = 16

# Each program, and how many real products its forward pass needs.
PROGRAMS = {
    "cast on the left": (lambda x, z, w: x.to(C) @ w.conj(), 2),
    "cast on the right, then moved": (lambda x, z, w: w @ (x.to(C) * 2).mT.flip(0), 2),
    "imaginary operand": (lambda x, z, w: (x * 1j).conj() @ w, 2),
    "real result": (lambda x, z, w: (z @ w).real, 2),
    "imaginary result": (lambda x, z, w: ((z.conj() @ w) * x + z).imag, 2),
    "turned result": (lambda x, z, w: ((z.mH @ w.conj()).conj() * 2j).real, 2),
    "one real product": (lambda x, z, w: ((x * 1j) @ w).real + ((x * 1j) @ (x * 2j)).real, 2),
    "linear": (lambda x, z, w: torch.nn.functional.linear(x.to(C), w, z[0]).imag, 1),
    "batched": (lambda x, z, w: (z[None].mT @ w[None]).imag, 2),
    "nothing to skip": (lambda x, z, w: ((x.to(C) + 1j) @ w * z).real, 4),
    "both parts read": (lambda x, z, w: (y := z @ w).real * y.imag, 4),
}


def _counting(counts):
    def backend(module, inputs):
        products = [node for node in module.graph.nodes if str(node.target).endswith("mm.default")]
        terms = (x.meta["val"].numel() * x.args[-2].meta["val"].shape[-1] for x in products)
        counts.append(sum(terms) / SIDE**3)
        return module.forward

    return backend


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_gradients_and_arithmetic(name):
    function, products = PROGRAMS[name]
    inputs = [randn(SIDE, SIDE, dtype=each, requires_grad=True) for each in (torch.float64, C, C)]
    counts = []
    compiled = complex_tensor.compile(function, backend=_counting(counts))

    def using_all(function):
        return lambda *inputs: (function(*inputs), *(x * 1 for x in inputs))

    assert_same_step(using_all(compiled), using_all(function), inputs)
    assert counts[0] == products
    assert counts[1] <= 2 * products
