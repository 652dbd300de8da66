"""Thin products, against sums of broadcast products."""

import torch
from torch import Tensor

from complex_tensor.testing.harness import LAYOUTS, Case, Inputs, Maker


def _gate(m: Maker) -> Inputs:
    # The values' size is past the smallest that takes tiles, and splits the gate's gradient.
    return {"gate": m(2, 2), "state": m(m.L**3 // 4 // m.B, 2, m.D**2 // 4)}


def _gram(x: Tensor, y: Tensor) -> Tensor:
    return (x.conj()[..., None] * y[..., None, :]).sum(-3)


CASES = [
    Case(
        "matmul.small",
        lambda x, y: x.mH @ y,
        lambda m: {"x": m(m.B, 1, m.L, 3), "y": m(3, m.L, 2)},
        _gram,
        kinds=LAYOUTS,
        fused=True,
        build_seconds=5,
    ),
    Case(
        "einsum.gate",
        lambda gate, state: torch.einsum("ij,ajc->aic", gate, state),
        _gate,
        lambda gate, state: (gate[:, :, None] * state[:, None]).sum(2),
        kinds=LAYOUTS,
        fused=True,
        build_seconds=5,
    ),
]
