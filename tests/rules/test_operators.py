"""Repeated arithmetic runs from a record, and not from its rule. That must not show."""

import operator

import pytest
import torch

from complex_tensor import rule_table
from tests.helpers import assert_matches, ours, randn

OPERATORS = [
    (quick, rule_table()[getattr(torch.ops.aten, name).Tensor].implementation)
    for symbol, name in [("add", "add"), ("sub", "sub"), ("mul", "mul"), ("truediv", "div")]
    for quick in (getattr(operator, symbol), getattr(torch, name))
]
VIEWS = [
    lambda z: z,
    lambda z: z.conj(),
    lambda z: torch._neg_view(z),
    lambda z: z.mT,
    lambda z: z[1, 0, 0, 0],
    lambda z: z[1:2],
    lambda z: z.to(torch.complex64),
]


@pytest.mark.parametrize(("symbol", "function"), OPERATORS)
@pytest.mark.parametrize("other_layout", ["planar", "interleaved"])
@pytest.mark.parametrize("shape", [(2, 1, 3, 3), (3, 2, 3, 3)])
def test_operator_is_its_rule(symbol, function, layout, other_layout, shape, device):
    a, b = randn(*shape, device=device), randn(*shape, device=device)
    for left in VIEWS:
        for right in (VIEWS[0], left):
            z, w = left(ours(a, layout)), right(ours(b, other_layout))
            result, dispatched = symbol(z, w), function(z, w)
            assert_matches(result, symbol(left(a), right(b)), rtol=1e-5, atol=1e-6)
            assert_matches(result, dispatched, rtol=0, atol=0)
            assert result.is_planar == dispatched.is_planar
            assert result.is_contiguous() == dispatched.is_contiguous()


@pytest.mark.parametrize(("symbol", "function"), OPERATORS)
def test_zeros_and_infinities(symbol, function, layout):
    parts = torch.tensor([0.0, -0.0, 1.5, -2.0, torch.inf, -torch.inf, torch.nan])
    pairs = torch.cartesian_prod(*[parts] * 4).view(-1, 2, 2)
    z, w = (ours(torch.view_as_complex(x.contiguous()), layout) for x in pairs.unbind(1))
    result, dispatched = torch.view_as_real(symbol(z, w)), torch.view_as_real(function(z, w))
    torch.testing.assert_close(1 / result, 1 / dispatched, rtol=0, atol=0, equal_nan=True)


def test_operands_from_inference_mode(layout):
    a, b = randn(2, 3), randn(2, 3)
    with torch.inference_mode():
        z, w = ours(a, layout), ours(b, layout)
        inside = z * w
    outside = z * w
    assert (inside.is_inference(), outside.is_inference()) == (True, False)
    assert_matches(inside, a * b)
    assert_matches(outside.mul_(2), 2 * a * b)


def test_profiler_sees_the_op(layout):
    z = ours(randn(3), layout)
    with torch.autograd.profiler.profile() as profile:
        z * z
    assert [event.name for event in profile.function_events if not event.cpu_parent] == [
        "aten::mul"
    ]


@pytest.mark.parametrize("function", [torch.add, torch.sub, torch.rsub, torch.Tensor.add_])
def test_a_boolean_alpha_is_refused_as_for_native(function, layout):
    for z in (randn(3), ours(randn(3), layout)):
        for _ in range(3):
            function(z, z, alpha=1)
        with pytest.raises(RuntimeError, match="Boolean alpha"):
            function(z, z, alpha=True)
