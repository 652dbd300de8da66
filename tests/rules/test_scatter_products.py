"""Scatters that multiply, against NumPy's ``multiply.at``."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.helpers import assert_matches, ours, randn

FORMS = {
    "scatter": lambda z, index, source: z.scatter(0, index, source, reduce="multiply"),
    "scatter_reduce": lambda z, index, source: z.scatter_reduce(0, index, source, "prod"),
    "index_reduce": lambda z, index, source: z.index_reduce(0, index, source, "prod"),
}


class ElementCounter(TorchDispatchMode):
    calls = elements = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if types:
            return NotImplemented
        result = op(*args, **(kwargs or {}))
        self.calls += 1
        if torch.is_tensor(result) and not (op.is_view or op._schema.is_mutable):
            self.elements += result.numel()
        return result


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("count", "targets"), [(1, 1), (7, 3), (37, 50), (30_001, 4)])
def test_factors_of_one_target_are_multiplied(form, count, targets, layout, device):
    z, source = randn(targets), (randn(count) / 100).exp()
    index = torch.randint(targets, (count,))
    expected = z.numpy().copy()
    np.multiply.at(expected, index.numpy(), source.numpy())
    operands = ours(z.to(device), layout), index.to(device), ours(source.to(device), layout)
    assert_matches(FORMS[form](*operands).cpu(), torch.from_numpy(expected))


def test_twice_the_factors_take_twice_the_work_and_few_more_ops():
    counters = [ElementCounter(), ElementCounter()]
    for counter, count in zip(counters, (512, 1024), strict=True):
        z, source = ours(randn(2), "planar"), ours(randn(count), "planar")
        with counter:
            FORMS["scatter"](z, torch.zeros(count, dtype=torch.long), source)
    assert 0 < counters[1].calls < 1.2 * counters[0].calls
    assert counters[1].elements < 2.1 * counters[0].elements


def test_a_stretch_may_overflow_where_the_product_does_not(layout):
    z, source = torch.tensor([1e-30j]), torch.tensor([1e30, 1e30j])
    result = FORMS["scatter"](ours(z, layout), torch.tensor([0, 0]), ours(source, layout))
    assert_matches(result, torch.tensor([-1e30 + 0j]))


@pytest.mark.parametrize("reduce", ["add", "multiply"])
def test_a_few_elements_in_place_cost_no_pass_over_all(reduce, layout):
    expected, index = randn(5000), torch.tensor([7, 7, 3])
    z = ours(expected, layout)
    with ElementCounter() as counter:
        z.scatter_(0, index, 2j, reduce=reduce).put_(index[2:], z[:1])
    expected.scatter_(0, index, 2j, reduce=reduce).put_(index[2:], expected[:1].clone())
    assert_matches(z, expected)
    assert counter.elements < 1000
