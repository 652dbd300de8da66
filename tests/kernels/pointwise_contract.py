"""What ``evaluate`` promises on every path. Both test_pointwise.py files import these tests."""

import random

import pytest
import torch

from complex_tensor._formulas.arithmetic import add, mul
from complex_tensor._formulas.pair import Pair
from complex_tensor._kernels.pointwise import evaluate, evaluate_sums
from complex_tensor._parts.layout import Split
from tests.kernels.operands import native, split, strides, whole_numbers

VIEWS = {
    "dense": lambda z: (z[0], z[1]),
    "odd": lambda z: (z[0].flatten()[:77], z[1].flatten()[3:80]),
    "row": lambda z: (z[0], z[1, :, :1]),
    "column": lambda z: (z[0], z[1, ..., :1]),
    "outer": lambda z: (z[0, :, :1, :1], z[1, 0]),
    "transposed": lambda z: (z[0].mT, z[1].mT.contiguous()),
    "permuted": lambda z: (z[0, :, 1:].permute(2, 0, 1).contiguous(), z[1, :, 1:].permute(2, 0, 1)),
    "transposed row": lambda z: (z[0].mT.contiguous().mT + 0, z[1, 0].contiguous()),
    "stepped": lambda z: (z[0, ..., ::2], z[1, ..., 1::2]),
    "chunks": lambda z: z[0].chunk(2, -1),
    "one element": lambda z: (z[0], z[1, 1, 2, 3]),
    "no dims": lambda z: (z[0, 0, 0, 1], z[1, 1, 2, 3]),
    "empty": lambda z: (z[0, :, :0], z[1, :, :1]),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    ("layouts", "dtype"),
    [
        (("planar", "planar"), torch.bfloat16),
        (("interleaved", "interleaved"), torch.float32),
        (("planar", "interleaved"), torch.float16),
        (("interleaved", "planar"), torch.float64),
    ],
)
def test_strides_offsets_and_broadcast(device, view, layouts, dtype):
    z, w = VIEWS[view](whole_numbers(2, 3, 40, 48, device=device))
    operands = [split(z, layouts[0], dtype), split(w, layouts[1], dtype)._replace(conj=True)]
    (result,) = evaluate(mul, operands, dtype, layouts[0] == "planar")
    assert result.parts.dtype == dtype
    assert torch.equal(native(result), (z * w.conj()).cdouble())
    assert view == "empty" or strides(result) == (z * w).stride()


def test_results_have_native_strides(device):
    generator = random.Random(0)

    def operand(shape):
        shape = [generator.choice([n, n, n, 1]) for n in shape[generator.choice([0, 0, 0, 1]) :]]
        order = generator.sample(range(len(shape)), len(shape))
        x = torch.empty_permuted(shape, order, device=device)
        return x.copy_(torch.randn(shape))

    for _ in range(15 if device == "cuda" else 60):
        shape = [generator.choice([1, 2, 3]) for _ in range(generator.randint(1, 4))]
        x, y = operand(shape), operand(shape)
        (result,) = evaluate(add, [x, y], torch.float32, True)
        assert torch.equal(result, x + y)
        assert result.stride() == (x + y).stride(), (x.shape, x.stride(), y.shape, y.stride())


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.bfloat16])
def test_real_operands_of_any_dtype(device, layout, dtype):
    z, x = whole_numbers(5, 8, device=device), torch.arange(8, device=device).to(dtype)
    (result,) = evaluate(mul, [split(z, layout), x], torch.float32, layout == "planar")
    assert torch.equal(native(result), (z * x).cdouble())


@pytest.mark.parametrize("number", [0.1, 1e300, 3, True, 0.1 - 1e-200j])
def test_numbers_keep_double_precision(device, number):
    x = torch.randn(9, dtype=torch.float64, device=device)
    on_host = torch.tensor(number, dtype=torch.cdouble if type(number) is complex else torch.double)
    for operand in (number, split(on_host, "planar") if on_host.is_complex() else on_host):
        (result,) = evaluate(mul, [x, operand], torch.float64, True)
        assert torch.equal(native(result), x * number)


def test_a_number_beyond_float32_is_infinite(device):
    (result,) = evaluate(mul, [torch.ones(2, device=device), -1e300], torch.float32, True)
    assert result.tolist() == [-torch.inf] * 2


def several(z, x):
    return z, z.re > x, x, Pair(x, torch.zeros_like(x))


def test_results_are_new_and_have_the_full_shape(device, layout):
    z, x = whole_numbers(3, 4, device=device), torch.randn(4, device=device)
    operand = split(z, layout)
    results = evaluate(several, [operand, x], torch.float32, layout == "planar")
    expected = [z.cdouble(), z.real > x, x.repeat(3, 1), x.repeat(3, 1).cdouble()]
    operand.parts.zero_()
    x.zero_()
    for result, value in zip(results, expected, strict=True):
        torch.testing.assert_close(native(result), value, rtol=0, atol=0)
        assert strides(result) == (4, 1)


def swapped(z):
    return Pair(z.im, z.re)


def test_out_may_be_an_operand(device, layout):
    z = whole_numbers(6, 8, device=device)
    operand = split(z, layout)
    evaluate(swapped, [operand], torch.float32, True, [operand])
    assert torch.equal(native(operand), torch.complex(z.imag, z.real).cdouble())


def test_out_is_written_through_its_view_only(device, layout):
    z = whole_numbers(4, device=device)
    whole = split(torch.zeros(3, 9, dtype=torch.complex64, device=device), layout, torch.float16)
    target = Split(whole.parts[:, :, 1:5], whole.planar, conj=True)
    evaluate(mul, [split(z, "planar"), 2.0], torch.float32, True, [target])
    expected = torch.zeros(3, 9, dtype=torch.cdouble, device=device)
    expected[:, 1:5] = 2 * z.conj()
    assert torch.equal(native(whole), expected)


def test_neg_bits(device):
    z, w = whole_numbers(2, 8, device=device)
    expected = z.real - z.imag
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.Negative)):
        (result,) = evaluate(add, [z.real, z.conj().imag], torch.float32, True)
    assert torch.equal(result, expected)
    evaluate(add, [z.real, z.conj().imag], torch.float32, True, [w.conj().imag])
    assert torch.equal(w.imag, -expected)


def test_result_dtypes(device):
    x = torch.randn(64, device=device)
    dtypes = (torch.bfloat16, torch.float64)
    results = evaluate(lambda x: (x, x), [x], torch.float32, True, result_dtypes=dtypes)
    torch.testing.assert_close(results, [x.to(dtype) for dtype in dtypes], rtol=0, atol=0)


def test_errors_are_natives(device):
    x, y = torch.ones(2, 3, device=device), torch.ones(4, device=device)
    for operands, out, message in [
        ([x, y], None, r"tensor a \(3\) must match the size of tensor b \(4\) at .* dimension 1"),
        ([x, x], [x[0]], r"output with shape \[3\] doesn't match the broadcast shape \[2, 3\]"),
        ([x, x], [x[:1].expand(2, 3)], "more than one element of the written-to tensor"),
        ([x, x.to("meta")], None, "Expected all tensors to be on the same device"),
        ([x, 1j], [x], "complex result can't be written"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            evaluate(add, operands, torch.float32, True, out)
    assert (x == 1).all()


def test_out_in_another_order_than_the_operands(device, layout):
    z = whole_numbers(2, 24, 40, device=device)
    targets = [split(z, layout), split(z.mT.contiguous().mT, layout)]
    evaluate(
        lambda z, w: (mul(z, w), z),
        [split(z, layout), split(z[:, :1, :1], layout)],
        torch.float32,
        True,
        targets,
    )
    assert torch.equal(native(targets[0]), (z * z[:, :1, :1]).cdouble())
    assert torch.equal(native(targets[1]), z.cdouble())


def terms(z, w):
    return mul(z, w), mul(z, z), w.re


@pytest.mark.parametrize(
    ("shape", "summed"),
    [((2, 24, 8), (2, 1, 8)), ((2, 37, 8), (8,)), ((3, 16), (3, 1)), ((8,), ()), ((0, 4), (4,))],
)
def test_sums(device, layout, shape, summed):
    z, w = whole_numbers(*shape, device=device), whole_numbers(*summed, device=device)
    operands = [split(x, layout, torch.bfloat16) for x in (z, w)]
    shapes, dtypes = [shape, summed, summed], (torch.bfloat16, torch.float32, torch.float64)
    results = evaluate_sums(terms, operands, torch.float32, layout == "planar", shapes, dtypes)
    assert torch.equal(native(results[0]), (z * w).cdouble())
    assert torch.equal(native(results[1]), (z * z).sum_to_size(summed).cdouble())
    assert torch.equal(results[2], w.real.double().expand(shape).sum_to_size(summed))
