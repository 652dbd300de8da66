"""Real, integer and bool operands beside complex ones: in writes, and in derivatives."""

import pytest
import torch
import torch.autograd.forward_ad as forward_ad

from complex_tensor import ComplexTensorMode
from tests.helpers import assert_matches, ours, randn

WRITES = [
    "z.copy_(value)",
    "z.fill_(value)",
    "z[mask] = value",
    "z[:, mask] = value",
    "z.conj()[mask] = value",
    "z[1] = value",
    "z.index_fill_(0, index, value)",
    "z.conj().index_fill_(1, index, value)",
    "z = z.index_fill(0, index, value)",
    "z = z[0, 0].index_fill(0, index[:1], value)",
    "z = z.index_put((mask,), torch.as_tensor(value))",
    "z = z.masked_fill(mask, value)",
    "z = torch.block_diag(z, torch.as_tensor(value, device=z.device))",
]
NUMBERS = (2, True, -0.5, 1 + 2j)
VALUES = [*NUMBERS, *map(torch.tensor, NUMBERS), torch.tensor(1.5).half(), torch.tensor(2j).conj()]


def run(statement, **names):
    device = names["z"].device
    names["mask"] = torch.tensor([True, False, True], device=device)
    names["index"] = torch.tensor([0, 2], device=device)
    exec(statement, {"torch": torch}, names)
    return names["z"]


@pytest.mark.parametrize("statement", WRITES)
def test_scalar_of_any_type_is_written(statement, layout, device):
    z = randn(3, 3)
    for value in VALUES:
        expected = run(statement, z=z.clone(), value=value)
        there = value.to(device) if torch.is_tensor(value) else value
        actual = run(statement, z=ours(z.to(device), layout), value=there)
        assert_matches(actual.cpu(), expected)


def test_values_over_a_limit_take_the_least_modulus(layout, device):
    expected = 2 * randn(20)
    z = ours(expected.to(device), layout)
    for each in (z, expected):
        each[each.abs() > 2] = each.abs().min()
    assert_matches(z.cpu(), expected)


def test_mask_takes_a_real_valued_complex_scalar_into_a_real_tensor(layout):
    x, mask = torch.zeros(2), torch.tensor([True, False])
    x[mask] = ours(torch.tensor(2 + 0j), layout)
    assert x.tolist() == [2, 0]
    with pytest.raises(RuntimeError, match="cannot be converted"):
        x[mask] = ours(torch.tensor(2j), layout)


def derivative(way, function, x):
    direction = torch.linspace(-1, 2, x.numel(), dtype=x.dtype, device=x.device).view_as(x)

    def loss(x):
        return (function(x) * (1 + 2j)).real.sum()

    if way == "jvp":
        return torch.func.jvp(function, (x,), (direction,))[1]
    if way == "dual":
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(function(forward_ad.make_dual(x, direction))).tangent
    if way == "func.grad":
        return torch.func.grad(loss)(x)
    x = x.clone().requires_grad_()
    return torch.autograd.grad(loss(x), x)[0]


all_ways = pytest.mark.parametrize("way", ["jvp", "dual", "grad", "func.grad"])


@all_ways
@pytest.mark.parametrize(
    "statement",
    [
        "z = x ** z",
        "z = z ** x",
        "z = z ** x[0, 0]",
        "z = (z + 0 * x).pow_(x)",
        "z = torch._foreach_pow([x], [z])[0]",
        "z = torch.ldexp(z, x)",
        "z = torch.logaddexp(x, z).exp()",
        "z = z.lerp(z * z, x[0, 0])",
        "z = (z + 0 * x).copy_(x)",
        "z = (z + x).fill_(x[0, 0])",
        "z = z.masked_fill(mask, x[0, 0])",
        "z = z.index_fill(0, index, x[0, 0])",
        "z = z.diagonal_scatter(x[0])",
        "z = z + x; z[mask] = x[0, 0]",
    ],
)
def test_real_operand_has_the_derivative_of_its_cast(statement, way, layout):
    if "foreach" in statement and way in ("jvp", "func.grad"):
        statement = "z = torch.float_power(x, z)"  # torch.func has no foreach ops
    z, x = randn(3, 3), randn(3, 3, dtype=torch.float64)
    expected = derivative(way, lambda x: run(statement, z=z, x=x.to(z.dtype)), x)
    z = ours(z, layout)
    assert_matches(derivative(way, lambda x: run(statement, z=z, x=x), x), expected)


@all_ways
@pytest.mark.parametrize("expression", ["x ** (0.5 + 2j)", "(0.5 + 2j) ** x", "2j - x", "x ** z"])
def test_real_operand_has_the_derivative_of_its_cast_in_the_mode(expression, way):
    z, x = randn(3), randn(3, dtype=torch.float64)
    expected = derivative(way, lambda x: run(f"z = {expression}", z=z, x=x.to(z.dtype)), x)
    with ComplexTensorMode():
        actual = derivative(way, lambda x: run(f"z = {expression}", z=z, x=x), x)
    assert_matches(actual, expected)


@pytest.mark.parametrize(
    "statement",
    [
        "z = z.clone(); z **= x",
        "z = z.clone().pow_(x)",
        "z = z.clone().pow_(exponent=x)",
        "z = torch._foreach_pow([x, z], [x, x])[1]",
        "z = torch.ops.aten.pow.Tensor_Tensor(x, z)",
        "z = torch._foreach_pow([x], 0.5 + 2j)[0]",
        "z = torch._foreach_pow([x], [0.5 + 2j])[0]",
        "z = torch._foreach_pow([x, x], [2.0, 0.5 + 2j])[1]",
        "z = torch._foreach_pow([x], [z])[0]",
        "z = z.clone(); torch._foreach_pow_([z], [x])",
    ],
)
def test_every_spelling_of_a_power_has_both_parts_of_its_tangent_in_the_mode(statement):
    z, x = randn(3), randn(3, dtype=torch.float64)
    expected = derivative("dual", lambda x: run(statement, z=z, x=x.to(z.dtype)), x)
    with ComplexTensorMode():
        actual = derivative("dual", lambda x: run(statement, z=z, x=x), x)
    assert_matches(actual, expected)


@pytest.mark.parametrize("way", ["dual", "jvp"])
@pytest.mark.parametrize(
    "powers", ["[x, x], [z, x]", "[z, x], [x, x]", "[x, z], 2j", "[x, z], [2j, 2]"]
)
def test_each_power_of_a_mixed_list_has_both_parts_of_its_tangent(powers, way, layout):
    statement = f"z = torch._foreach_pow({powers})[0]"
    z, x = randn(3), randn(3, dtype=torch.float64)
    expected = derivative(way, lambda x: run(statement, z=z, x=x.to(z.dtype)), x)
    z = ours(z, layout)
    assert_matches(derivative(way, lambda x: run(statement, z=z, x=x), x), expected)


def test_a_real_power_in_a_list_stays_real_in_the_mode():
    z, x = randn(3), randn(3, dtype=torch.float64)
    with ComplexTensorMode():
        tangent = derivative("dual", lambda x: torch._foreach_pow([x, z], 2)[0], x)
    assert_matches(tangent, derivative("dual", torch.square, x))
