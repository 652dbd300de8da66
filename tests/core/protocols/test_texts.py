"""What users read. After a wanted change, rewrite the texts with EXPECTTEST_ACCEPT=1."""

# ruff: noqa: E501

import pytest
import torch
from expecttest import assert_expected_inline
from torch import nn

from complex_tensor import ComplexTensor
from tests.helpers import ours

VALUES = torch.tensor([[1 + 2j, -0.5j], [3, 4 - 1j]])


def message(call, *args, **kwargs):
    with pytest.raises((TypeError, ValueError, RuntimeError, BufferError)) as error:
        call(*args, **kwargs)
    return f"{error.typename}: {error.value}"


def test_repr(layout):
    z = ours(VALUES, layout)
    shown = [
        z,
        z[0, 0],
        z[0].conj(),
        z[0].cast_parts(torch.bfloat16),
        z[:0],
        z.to("meta"),
        z[0].clone().requires_grad_(),
        z[0].clone().requires_grad_() * 2,
        nn.Parameter(z[1]),
    ]
    assert_expected_inline(
        "\n".join(map(repr, shown)),
        """\
ComplexTensor([[1.+2.0000j, -0.-0.5000j],
               [3.+0.0000j, 4.-1.0000j]])
ComplexTensor(1.+2.j)
ComplexTensor([1.-2.0000j, -0.+0.5000j])
ComplexTensor([1.+2.0000j, -0.-0.5000j], part_dtype=torch.bfloat16)
ComplexTensor([], size=(0, 2))
ComplexTensor(..., device='meta', size=(2, 2))
ComplexTensor([1.+2.0000j, -0.-0.5000j], requires_grad=True)
ComplexTensor([2.+4.j, -0.-1.j], grad_fn=<MulBackward0>)
Parameter containing:
ComplexTensor([3.+0.j, 4.-1.j], requires_grad=True)""",
    )


def test_repr_follows_the_print_options(layout):
    z = ours(torch.arange(2000) * (1 + 1j) / 3, layout)
    torch.set_printoptions(precision=1, edgeitems=2)
    try:
        text = str(z)
    finally:
        torch.set_printoptions(profile="default")
    assert_expected_inline(
        text,
        """\
ComplexTensor([0.0e+00+0.0e+00j, 3.3e-01+3.3e-01j,  ...,
               6.7e+02+6.7e+02j, 6.7e+02+6.7e+02j])""",
    )


def test_repr_inside_a_transform(layout):
    texts = []
    torch.vmap(lambda row: texts.append(repr(row)) or row)(ours(VALUES, layout))
    assert "4.-1.0000j" in texts[0]


def test_constructor_errors():
    x = torch.ones(2)
    texts = [
        message(ComplexTensor, x, 1.0),
        message(ComplexTensor, x.long(), x),
        message(ComplexTensor, x, x.double()),
        message(ComplexTensor, x, x.to("meta")),
        message(ComplexTensor, x, torch.ones(3)),
        message(ComplexTensor.from_interleaved, x),
        message(ComplexTensor.from_interleaved, VALUES.to_sparse()),
        message(ComplexTensor.from_interleaved, ComplexTensor(x, x), copy=False),
        message(ComplexTensor(x, x).cast_parts, torch.complex64),
    ]
    assert_expected_inline(
        "\n".join(texts),
        """\
TypeError: im must be a real tensor, not float; see torch.as_tensor
TypeError: re must be float16, bfloat16, float32 or float64, not torch.int64
TypeError: re and im must have one dtype, not torch.float32 and torch.float64
ValueError: re and im must be on one device, not cpu and meta
ValueError: re (2,) and im (3,) do not broadcast
TypeError: t must be a complex tensor, not a torch.float32 tensor
TypeError: t must be a dense tensor, not torch.sparse_coo; call t.to_dense() first
ValueError: t is planar, so it cannot be shared as pairs; pass copy=True
TypeError: dtype must be float16, bfloat16, float32 or float64, not torch.complex64""",
    )


def test_planar_errors():
    z = ours(VALUES, "planar")
    texts = [message(z.numpy), message(torch.from_dlpack, z), message(z.data_ptr)]
    assert_expected_inline(
        "\n".join(texts),
        """\
RuntimeError: numpy() needs memory that holds native complex pairs, but this ComplexTensor is planar; call as_interleaved() first, which copies
BufferError: DLPack needs memory that holds native complex pairs, but this ComplexTensor is planar; call as_interleaved() first, which copies
RuntimeError: data_ptr() needs memory that holds native complex pairs, but this ComplexTensor is planar; call as_interleaved() first, which copies""",
    )
