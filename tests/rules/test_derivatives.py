"""Conjugates on their way to a rule. test_kernels_derivatives.py has the fused gradients."""

import pytest
import torch

from complex_tensor._compat.detours import DETOURS
from complex_tensor._compat.dispatch import INTERCEPTORS
from complex_tensor._core.rule_table import plans
from tests.helpers import assert_matches, ours, randn


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("function", [torch.mul, torch.div])
def test_a_conjugate_reaches_the_rule_as_it_is(layout, function, requires_grad, monkeypatch):
    natives = [randn(3, 4, requires_grad=requires_grad), randn(4, requires_grad=requires_grad)]
    z, w = (ours(x, layout) for x in natives)
    expected = function(function(natives[0].conj(), 2j), natives[1].conj())
    with monkeypatch.context() as patch:
        patch.setitem(plans, torch.ops.aten.clone.default, lambda *_, **__: pytest.fail("copied"))
        result = function(function(z.conj(), 2j), w.conj())
    assert_matches(result, expected)
    if requires_grad:
        found = torch.autograd.grad(result.abs().sum(), (z, w))
        wanted = torch.autograd.grad(expected.abs().sum(), natives)
        for mine, theirs in zip(found, wanted, strict=True):
            assert_matches(mine, theirs)


def test_a_number_may_come_first(layout):
    native = randn(3, requires_grad=True)
    assert_matches(torch.div(2, ours(native, layout).conj()), 2 / native.conj())


def test_no_interceptor_lies_on_the_way_that_a_detour_skips():
    assert DETOURS.handlers.keys().isdisjoint(INTERCEPTORS.handlers)
