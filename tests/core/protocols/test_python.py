"""Numbers, containers, copies and threads."""

import cmath
import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from complex_tensor import ComplexTensor
from tests.helpers import assert_matches, ours, randn

READS = {
    "item": lambda z: z[1, 0].item(),
    "tolist": lambda z: z.tolist(),
    "tolist of one": lambda z: z[0, 0].tolist(),
    "tolist of none": lambda z: z[:, :0].tolist(),
    "complex": lambda z: complex(z[:1, 1]),
    "cmath": lambda z: cmath.exp(z[0, 1]),
    "float of a real value": lambda z: float(z[1, 1]),
    "bool": lambda z: [bool(x) for x in z.flatten()],
    "iteration": lambda z: [[x.item() for x in row] for row in z],
    "reversed": lambda z: [row.tolist() for row in reversed(z)],
    "len": len,
    "contains": lambda z: (0 in z, 7j in z, z[0, 1] in z),
    "format": lambda z: f"{z[0, 1]} {z[0, 1]:.2f} {z[1, 0]:>12}",
    "dict key": lambda z: {z: 1}[z],
    "list of scalars": lambda z: torch.tensor([z[0, 1], z[1, 0], 2.0]).tolist(),
}
ERRORS = {
    "item of many": lambda z: z.item(),
    "complex of many": complex,
    "bool of many": bool,
    "float": lambda z: float(z[0, 1]),
    "index": lambda z: [1][z[0, 0]],
    "iteration over a scalar": lambda z: list(z[0, 0]),
    "format of many": lambda z: f"{z:.2f}",
    "deepcopy of a result": lambda z: copy.deepcopy(z.requires_grad_() * 2),
}
VALUES = [[0, 1.5 - 2j], [0.25j, 3]]


@pytest.mark.parametrize("conj", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize("name", READS)
def test_reads_are_natives(name, dtype, conj, layout, device):
    native = torch.tensor(VALUES, device=device)
    z = ours(native, layout).cast_parts(dtype)
    if conj:
        native, z = native.conj(), z.conj()
    assert READS[name](z) == READS[name](native)


@pytest.mark.parametrize("name", ERRORS)
def test_errors_are_natives(name, layout):
    with pytest.raises((RuntimeError, TypeError, ValueError)) as native:
        ERRORS[name](torch.tensor(VALUES))
    with pytest.raises(native.type):
        ERRORS[name](ours(torch.tensor(VALUES), layout))


def test_a_tensor_that_requires_grad_can_be_read(layout):
    z = ours(torch.tensor([1j], requires_grad=True), layout) * 2
    assert (z.tolist(), f"{z[0]:.0f}") == ([2j], "0+2j")


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize(
    ("construct", "shares"),
    [
        (torch.tensor, False),
        (torch.as_tensor, True),
        (torch.asarray, True),
        (copy.copy, True),
        (copy.deepcopy, False),
        (lambda z: pickle.loads(pickle.dumps(z)), False),
        (lambda z: z.new_tensor(z), False),
        (lambda z: z.new(z), True),
        (lambda z: z.new_tensor(z.tolist()), False),
        (lambda z: z.new(z.tolist()), False),
    ],
)
def test_constructors_keep_the_kind_of_tensor(construct, shares, layout, device):
    z = ours(torch.tensor(VALUES, device=device), layout).cast_parts(torch.bfloat16)
    result = construct(z)
    assert isinstance(result, ComplexTensor) and result.tolist() == VALUES
    assert (result.is_planar, result.part_dtype) == (z.is_planar, z.part_dtype)
    assert result.device == z.device
    z.zero_()
    assert (result.tolist() != VALUES) == shares


def test_new_tensor_options(layout):
    z = ours(randn(2), layout)
    assert z.new_tensor([0.1j], requires_grad=True).requires_grad
    assert z.new_tensor([0.1j]).item() == 0.1j and z.new(2, 3).shape == (2, 3)
    assert z.new_tensor([1], dtype=torch.int32).dtype == torch.int32


def test_deepcopy_keeps_views_gradients_and_attributes(layout, device):
    z = ours(randn(2, 3, device=device, requires_grad=True), layout)
    z.real.sum().backward()
    z.notes = ["kept", z]
    copied, again, column = copy.deepcopy([z, z, z.detach()[:, 1]])
    assert copied is again and copied.requires_grad and copied.notes[1] is copied
    assert copied.grad is not z.grad and torch.equal(copied.grad, z.grad)
    column.zero_()
    assert copied[:, 1].tolist() == [0, 0] and z[0, 1] != 0


def test_deepcopy_of_a_parameter_and_of_a_conjugate(layout):
    parameter = nn.Parameter(ours(randn(3), layout), requires_grad=False)
    copied, conjugate = copy.deepcopy((parameter, parameter.conj()))
    assert isinstance(copied, nn.Parameter) and not copied.requires_grad
    assert not conjugate.is_conj()
    assert_matches(conjugate, copied.conj())


def test_python_callbacks(layout):
    native = torch.tensor(VALUES)
    z, other = ours(native, layout), ours(native * 2, layout)
    z.apply_(lambda x: x * 1j).map_(other, lambda x, y: x + y).map2_(other, native, max_by_abs)
    expected = (native * (2 + 1j)).map2_(native * 2, native, max_by_abs)
    assert_matches(z, expected)


def max_by_abs(*values):
    return max(values, key=abs)


def test_assert_close(layout, device):
    native = randn(3, device=device)
    z = ours(native, layout)
    for actual, expected in [(z, z.clone()), (z, native), (native, z), (z.conj(), native.conj())]:
        torch.testing.assert_close(actual, expected)
        with pytest.raises(AssertionError, match="Mismatched elements: 3 / 3"):
            torch.testing.assert_close(actual + 1e-3j, expected)


def test_threads_give_the_results_of_one_thread(layout, device):
    weight = randn(4, 4, device=device, requires_grad=True)
    inputs = randn(8, 4, device=device)

    def gradient(w, x):
        y = (w @ x).tanh() * 2
        y.imag.mul_(3)
        return torch.autograd.grad(y.abs().sum(), w)[0]

    shared = ours(weight, layout)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: gradient(shared, ours(x, layout)), inputs))
    assert_matches(torch.stack(results), torch.stack([gradient(weight, x) for x in inputs]))
