"""Convolutions of ComplexTensors, against native complex128."""

import functools
import re

import pytest
import torch
import torch.nn.functional as F
from expecttest import assert_expected_inline

from tests.ops.compare import (
    check,
    check_derivatives,
    check_transforms,
    exact,
    make,
    real_products,
)


def case(function, x, weight, outputs, **options):
    return functools.partial(function, **options), x, weight, (outputs,)


def general(x, weight, bias):
    return torch.convolution(x, weight, bias, (2,), (1,), (1,), True, (1,), 2)


CONVOLUTIONS = {
    "1d": case(F.conv1d, (2, 3, 7), (4, 3, 3), 4, stride=2, padding=1),
    "2d groups": case(F.conv2d, (2, 4, 5, 6), (6, 2, 3, 2), 6, groups=2, dilation=(1, 2)),
    "2d same": case(F.conv2d, (2, 3, 5, 5), (2, 3, 3, 3), 2, padding="same"),
    "2d depthwise": case(F.conv2d, (1, 3, 4, 4), (3, 1, 2, 2), 3, groups=3),
    "2d unbatched": case(F.conv2d, (3, 5, 5), (2, 3, 3, 3), 2, padding="valid"),
    "2d empty": case(F.conv2d, (0, 3, 5, 5), (2, 3, 3, 3), 2),
    "3d": case(F.conv3d, (1, 2, 3, 4, 4), (3, 2, 2, 2, 2), 3, padding=1),
    "transposed 1d": case(F.conv_transpose1d, (4, 5), (4, 3, 3), 6, groups=2),
    "transposed 2d": case(
        F.conv_transpose2d, (2, 3, 4, 4), (3, 2, 3, 3), 2, stride=2, output_padding=1
    ),
    "transposed 3d": case(F.conv_transpose3d, (1, 2, 2, 3, 3), (2, 3, 2, 2, 2), 3),
}
each_convolution = pytest.mark.parametrize("name", CONVOLUTIONS)


@pytest.fixture(autouse=True)
def _exact_and_repeatable(set_flag):
    set_flag(torch.backends.cudnn, "allow_tf32", False)
    set_flag(torch.backends.cudnn, "deterministic", True)


def inputs_of(name, kinds, dtype=torch.float64, device="cpu"):
    shapes = CONVOLUTIONS[name][1:]
    return [make(s, kind, dtype, device, True) for s, kind in zip(shapes, kinds, strict=False)]


@each_convolution
@pytest.mark.parametrize("kinds", ["zzz", "zz", "zrr", "zrz", "zr", "rzz", "zzr", "nzn"])
def test_values_and_gradients(device, layout, name, kinds):
    named = [{"z": layout, "r": "real", "n": "native"}[kind] for kind in kinds]
    found = check(CONVOLUTIONS[name][0], *inputs_of(name, named, device=device))
    assert found.is_planar == (layout == "planar" and "n" not in kinds)
    assert found.is_contiguous()


@pytest.mark.parametrize("name", ["2d groups", "transposed 2d", "3d"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("learned", [False, True])
def test_channels_last(device, layout, name, dtype, learned):
    order = torch.channels_last_3d if name == "3d" else torch.channels_last

    def convolve(x, weight, bias):
        x, weight = (z.contiguous(memory_format=order) for z in (x, weight))
        return CONVOLUTIONS[name][0](x, weight.conj(), bias)

    x, weight, bias = inputs_of(name, [layout] * 3, dtype, device)
    found = check(convolve, x, weight.requires_grad_(learned), bias, dtype=dtype)
    real = convolve(x.real, weight.real, bias.real)
    assert found.is_contiguous(memory_format=order) == real.is_contiguous(memory_format=order)


def test_views_as_operands(device, layout):
    def convolve(x, weight, bias):
        return F.conv2d(x.conj()[:, 1:].mT, weight.conj().transpose(0, 1), bias[::2]).conj()

    shapes = [(2, 4, 5, 6), (3, 2, 2, 2), (4,)]
    check(convolve, *(make(shape, layout, device=device, requires_grad=True) for shape in shapes))


def test_the_general_op(device, layout):
    inputs = [
        make(s, layout, device=device, requires_grad=True) for s in [(2, 4, 5), (4, 3, 3), (6,)]
    ]
    check(general, *inputs, oracle=lambda *z: F.conv_transpose1d(*z, 2, 1, 1, 2))


@pytest.mark.parametrize("name", ["2d groups", "transposed 1d"])
@pytest.mark.parametrize("weight", ["complex", "real"])
def test_derivatives(device, layout, name, weight):
    kinds = [layout, layout if weight == "complex" else "real", layout]
    check_derivatives(CONVOLUTIONS[name][0], *inputs_of(name, kinds, device=device))


@pytest.mark.parametrize("name", ["2d same", "transposed 2d"])
def test_autocast_computes_in_16_bits(device, layout, name):
    function = CONVOLUTIONS[name][0]
    inputs = inputs_of(name, [layout] * 3, torch.float32, device)
    cast = torch.autocast(device, torch.bfloat16)(function)
    check(cast, *inputs, oracle=function, dtype=torch.bfloat16)


@pytest.mark.parametrize("weight", ["complex", "real"])
def test_torch_func(device, layout, weight):
    function = CONVOLUTIONS["2d groups"][0]
    kinds = [layout, layout if weight == "complex" else "real", layout]
    check_transforms(function, function, *inputs_of("2d groups", kinds, device=device))


def test_the_result_may_be_written_to(device, layout):
    def convolve(x, weight):
        return F.conv2d(x.contiguous(memory_format=torch.channels_last), weight).mul_(2j)

    check(convolve, *inputs_of("2d same", [layout] * 2, device=device))


def test_a_write_to_a_shared_input_is_noticed():
    x = make((1, 3, 4, 4), "interleaved").contiguous(memory_format=torch.channels_last)
    out = F.conv2d(x, make((2, 3, 2, 2), "interleaved", requires_grad=True))
    x.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.real.sum().backward()


@pytest.mark.parametrize(
    ("shapes", "groups"),
    [
        ([(1, 3, 4, 4), (2, 2, 1, 1)], 1),
        ([(1, 4, 4, 4), (3, 2, 1, 1)], 2),
        ([(1, 2, 4, 4), (2, 2, 1, 1), (3,)], 1),
        ([(4, 4), (2, 2, 1, 1)], 1),
        ([(1, 2, 4, 4), (2, 2, 5, 5)], 1),
    ],
)
def test_bad_shapes_raise_as_native_does(layout, shapes, groups):
    inputs = [make(shape, layout) for shape in shapes]
    with pytest.raises(RuntimeError) as native:
        F.conv2d(*map(exact, inputs), groups=groups)
    with pytest.raises(RuntimeError, match=re.escape(str(native.value))):
        F.conv2d(*inputs, groups=groups)


def test_integers_and_a_lone_complex_bias_are_refused(layout):
    with pytest.raises(RuntimeError, match="none an integer"):
        F.conv1d(torch.ones(1, 2, 3, dtype=torch.int64), make((2, 2, 1), layout))
    with pytest.raises(RuntimeError, match="input or weight complex"):
        F.conv1d(*inputs_of("1d", ["real", "real", layout]))


def test_real_ops_emitted(layout):
    x, weight, bias = inputs_of("2d same", [layout] * 3)
    assert_expected_inline(
        real_products(F.conv2d, x, weight, bias), """convolution([2, 6, 5, 5], [4, 6, 3, 3], [4])"""
    )
    assert_expected_inline(
        real_products(F.conv2d, x, make(weight.shape, "real")),
        """convolution([4, 3, 5, 5], [2, 3, 3, 3])""",
    )
