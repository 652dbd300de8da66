"""Attention, against its definition in native complex128."""

import functools

import pytest
import torch
import torch.nn.functional as F
from expecttest import assert_expected_inline

from complex_tensor import ComplexTensor
from complex_tensor.diffusion.attention import attention
from tests.ops.compare import (
    check,
    check_derivatives,
    check_transforms,
    exact,
    make,
    real_products,
)

KINDS = ["planar", "interleaved", "native", "real"]
SELF = [(2, 2, 5, 4)] * 3
CROSS = [(2, 2, 3, 4), (2, 2, 5, 4), (2, 2, 5, 6)]


def definition(q, k, v, attn_mask=None, is_causal=False, scale=None):
    scores = (q @ k.mH).real * (q.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        scores = scores + torch.full_like(scores, -torch.inf).triu(1)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scores = scores.masked_fill(~attn_mask, -torch.inf)
    elif attn_mask is not None:
        scores = scores + attn_mask.real
    return scores.softmax(-1).to(v.dtype) @ v


def inputs_of(shapes, kinds, dtype=torch.float64, device="cpu"):
    kinds = [kinds] * 3 if isinstance(kinds, str) else kinds
    return [make(s, kind, dtype, device, True) for s, kind in zip(shapes, kinds, strict=True)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "shapes",
    [SELF, CROSS, [(3, 4), (5, 4), (5, 2)], [(2, 3, 4, 2), (1, 5, 2), (1, 5, 2)], [(1, 0, 4)] * 3],
    ids=["self", "cross", "unbatched", "broadcast", "empty"],
)
def test_values_and_gradients(device, kind, shapes):
    inputs = inputs_of(shapes, kind, device=device)
    found = check(attention, *inputs, oracle=definition)
    assert (type(found), found.dtype) == (type(inputs[0]), inputs[0].dtype)
    assert getattr(found, "is_planar", False) == (kind == "planar")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_heads_split_from_one_projection(device, layout, dtype):
    def heads(function, qkv):
        return function(*qkv.unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4))

    qkv = make((2, 9, 48), layout, dtype, device, True)
    found = check(
        functools.partial(heads, attention), qkv, oracle=functools.partial(heads, definition)
    )
    assert found.part_dtype == dtype


@pytest.mark.parametrize("kinds", ["zrz", "rzz", "zzr", "rrz", "znn", "nnz"])
def test_mixed_kinds(device, layout, kinds):
    named = [{"z": layout, "r": "real", "n": "native"}[kind] for kind in kinds]
    found = check(attention, *inputs_of(CROSS, named, device=device), oracle=definition)
    assert isinstance(found, ComplexTensor)


def test_conjugated_and_transposed_views(device, layout):
    def viewed(function):
        return lambda q, k, v: function(q.conj(), k.mH, v.mT).conj()

    check(
        viewed(attention),
        *inputs_of([(2, 4, 4)] * 3, layout, device=device),
        oracle=viewed(definition),
    )


@pytest.mark.parametrize("function", [attention, F.scaled_dot_product_attention])
@pytest.mark.parametrize("mask", [None, "bool", "additive"])
@pytest.mark.parametrize("is_causal", [False, True])
def test_masks_and_scale(device, layout, function, mask, is_causal):
    options = {"is_causal": is_causal, "scale": 0.7}
    inputs = inputs_of(CROSS, layout, device=device)
    if mask == "bool":
        options["attn_mask"] = torch.arange(15, device=device).view(3, 5) % 5 != 1
    elif mask:
        inputs.append(make((2, 1, 3, 5), "real", device=device, requires_grad=True))
    check(
        functools.partial(function, **options),
        *inputs,
        oracle=functools.partial(definition, **options),
    )


def test_grouped_queries(device, layout):
    check(
        functools.partial(F.scaled_dot_product_attention, enable_gqa=True),
        *inputs_of([(1, 4, 3, 4), (1, 2, 5, 4), (1, 2, 5, 4)], layout, device=device),
        oracle=lambda q, *kv: definition(q, *(x.repeat_interleave(2, 1) for x in kv)),
    )


def test_dropout_drops_both_parts_together(device, layout):
    q = make((1, 1, 32, 4), layout, torch.float32, device)
    v = torch.ones_like(q) * (1 + 2j)
    found = exact(F.scaled_dot_product_attention(q, q, v, dropout_p=0.5))
    torch.testing.assert_close(found.imag, 2 * found.real)
    assert found.real.std() > 0.05


@pytest.mark.parametrize("kind", KINDS)
def test_derivatives(device, kind):
    check_derivatives(attention, *inputs_of(SELF, kind, device=device))
    assert torch.autograd.gradcheck(attention, inputs_of([(1, 1, 2, 2)] * 3, kind, device=device))


def test_derivatives_with_one_tensor_for_all_and_a_learned_mask(device, layout):
    x = make((1, 2, 3, 4), layout, device=device, requires_grad=True)
    mask = make((3, 3), "real", device=device, requires_grad=True)
    check_derivatives(lambda x, mask: attention(x, x, x, mask), x, mask)


@pytest.mark.parametrize("kind", ["interleaved", "real"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(1, 2, 16, 8), (2, 16, 8)])
def test_a_gradient_penalty_through_the_fused_kernels(device, kind, dtype, shape):
    def gradient(function):
        def of(x):
            out = function(x, x, x)
            return torch.autograd.grad(out, x, torch.ones_like(out), create_graph=True)[0]

        return of

    x = make(shape, kind, dtype, device, True)
    native = exact(x).requires_grad_()
    (found,) = torch.autograd.grad(gradient(attention)(x).real.sum(), x)
    (wanted,) = torch.autograd.grad(gradient(definition)(native).real.sum(), native)
    wanted = wanted if x.is_complex() else wanted.real
    assert (exact(found) - wanted).norm() < (
        1e-4 if dtype == torch.float32 else 3e-2
    ) * wanted.norm()


@pytest.mark.parametrize("function", [attention, F.scaled_dot_product_attention])
def test_torch_func(device, layout, function):
    inputs = inputs_of([(3, 2, 5, 4), (2, 6, 4), (2, 6, 3)], layout, device=device)
    check_transforms(*(functools.partial(f, scale=0.3) for f in (function, definition)), *inputs)


def test_autocast_computes_in_16_bits(device, layout):
    cast = torch.autocast(device, torch.bfloat16)(attention)
    inputs = inputs_of(SELF, layout, torch.float32, device)
    check(cast, *inputs, oracle=definition, dtype=torch.bfloat16)


def test_a_write_to_the_saved_result_is_noticed():
    out = attention(*inputs_of(SELF, "interleaved"))
    out.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.real.sum().backward()


@pytest.mark.parametrize("kind", KINDS)
def test_compiles_as_one_graph(kind):
    torch.compiler.reset()
    compiled = torch.compile(attention, fullgraph=True, backend="aot_eager")
    check(compiled, *inputs_of(SELF, kind, torch.float32), oracle=definition)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(4,), (3, 4), (3, 4)], r"q must be .* not \(4,\)"),
        ([(3, 4), (3, 5), (3, 4)], r"k \(3, 5\) .* q \(3, 4\)"),
        ([(2, 3, 4), (3, 3, 4), (3, 3, 4)], r"k \(3, 3, 4\) .* q \(2, 3, 4\)"),
        ([(3, 4), (3, 4), (2, 4)], r"v \(2, 4\) .* k \(3, 4\)"),
        ([(3, 4), (3, 4), (3, 4), (2, 3)], r"attn_mask \(2, 3\) .* \(3, 3\)"),
    ],
)
def test_bad_shapes(shapes, message):
    with pytest.raises(ValueError, match=message):
        attention(*(make(shape, "planar") for shape in shapes))


def test_a_complex_mask_is_refused():
    with pytest.raises(TypeError, match="attn_mask must be boolean or real"):
        attention(*(make((3, 3), "planar") for _ in range(4)))


def test_real_ops_emitted(layout):
    ops = real_products(attention, *inputs_of(SELF, layout)).removeprefix("_scaled_dot_product_")
    assert_expected_inline(
        ops, """flash_attention_for_cpu([2, 2, 5, 8], [2, 2, 5, 8], [2, 2, 5, 8])"""
    )
