"""Inductor rewrites some real functions, and may contract products and sums."""

import torch

import complex_tensor
from complex_tensor._formulas.pair import Pair
from tests.formulas.test_accuracy import FUNCTIONS, assert_accurate, truth_of

# The formulas that rest on exact steps, or on real functions near zero.
DELICATE = ["expm1", "exp2", "log1p", "tanh"]


def test_accuracy_survives_inductor(device):
    truths = [truth_of(name, torch.complex64) for name in DELICATE]
    inputs = [truth.operands[0].to(device) for truth in truths]

    # Unlike torch.compile, it keeps subnormal numbers on CUDA.
    @complex_tensor.compile(
        fullgraph=True, options={"cpp.enable_floating_point_contract_flag": "fast"}
    )
    def compute(pairs):
        return [FUNCTIONS[name].formula(z) for name, z in zip(DELICATE, pairs, strict=True)]

    results = compute([Pair(z.real.contiguous(), z.imag.contiguous()) for z in inputs])
    for result, truth in zip(results, truths, strict=True):
        assert_accurate(torch.complex(*result).cpu(), truth)
