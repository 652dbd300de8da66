"""Each spelling's contraction has the values and strides of torch's own call."""

import random

import pytest
import torch

from complex_tensor._ops.contraction.spellings import for_einsum, for_matmul, for_tensordot
from tests.helpers import randn


def spans(tensors):
    return tuple(tuple(size != 1 for size in x.shape) for x in tensors)


def assert_same(found, wanted):
    torch.testing.assert_close(found, wanted)
    long = [dim for dim, size in enumerate(wanted.shape) if size > 1]
    assert [found.stride(dim) for dim in long] == [wanted.stride(dim) for dim in long]


def random_einsum(draw):
    sizes = {name: draw.choice([1, 2, 3, 3]) for name in "abcdZ"} | {"...": 2}
    terms = [draw.sample(list(sizes), draw.randint(0, 4)) for _ in range(draw.choice([2, 2, 3, 4]))]
    tensors = []
    for term in terms:
        names = [x for name in term for x in [name] * (draw.randint(0, 2) if name == "..." else 1)]
        tensors.append(randn(*(sizes[name] if draw.random() < 0.9 else 1 for name in names)))
    equation = ", ".join(map("".join, terms))
    if draw.random() < 0.8:
        names = sorted({name for term in terms for name in term})
        equation += " -> " + "".join(draw.sample(names, draw.randint(0, len(names))))
    path = [x for left in range(len(terms), 1, -1) for x in draw.sample(range(left), 2)]
    return equation, tensors, tuple(path) if draw.random() < 0.5 else None


def test_einsum():
    draw, taken = random.Random(0), 0
    for _ in range(600):
        equation, tensors, path = random_einsum(draw)
        wanted = torch.ops.aten.einsum(equation, tensors, path=path)
        if steps := for_einsum(equation, spans(tensors), path):
            taken += 1
            for first, second, op, place in steps:
                right, left = tensors.pop(second), tensors.pop(first)
                tensors.insert(place, op.plain(None, left, right))
            assert_same(tensors[0], wanted)
    assert taken > 150


@pytest.mark.parametrize(
    "equation",
    [
        *("ij,jk,k", "ij", "i,jk", "ijk,jk", "ij,jk->il", "ij,jk->ii", "ij,j1", "i..j,jk"),
        *("......,jk", "ij,jk->i->k", "ij,jk- >i", ". ..j,jk", "ij,jk->i,k", "ij,\tjk"),
    ],
)
def test_a_wrong_equation_is_left_to_torch(equation):
    tensors = [randn(2, 2), randn(2, 2)]
    with pytest.raises(RuntimeError):
        torch.einsum(equation, *tensors)
    assert for_einsum(equation, spans(tensors), None) is None


@pytest.mark.parametrize(
    "shapes",
    [((2, 3, 4), (4,)), ((4,), (2, 4, 3)), ((3, 4), (5, 2, 4, 3)), ((5, 1, 3, 4), (2, 4, 1))],
)
def test_matmul(shapes):
    a, b = (randn(*shape, requires_grad=True) for shape in shapes)
    assert_same(for_matmul(a.dim(), b.dim()).plain(None, a, b), a @ b)


def test_tensordot():
    a, b = randn(2, 3, 4), randn(4, 5, 1)
    for dims in (([-1], [0]), ([0, 2], [-1, 0]), ([], [])):
        assert_same(for_tensordot(3, 3, *dims).plain(None, a, b), torch.tensordot(a, b, dims))
    for dims in (([3], [0]), ([0, -3], [0, 1]), ([0], [0, 1]), ([0, 1], [0])):
        assert for_tensordot(3, 3, *dims) is None
