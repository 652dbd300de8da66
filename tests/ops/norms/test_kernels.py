"""The norm kernels against the definitions in native complex128, and autograd on those."""

import itertools

import pytest
import torch

from complex_tensor._ops.norms import groups, plan
from complex_tensor._parts.layout import Split, pack
from tests.ops.norms import launches

TOLERANCE = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 1e-2}
KINDS = ("real", "planar", "interleaved")
# Of x, weight, bias, scale and shift.
MIXES = [
    *((kind,) * 5 for kind in KINDS),
    ("interleaved", "real", "planar", "real", "interleaved"),
    ("real", "planar", "real", "interleaved", "real"),
]


def make(kind, shape, device, dtype=torch.float32):
    if kind is None:
        return None
    re, im = torch.randn(2, *shape, device=device).to(dtype)
    return re if kind == "real" else Split(pack(re, im, kind == "planar"), kind == "planar")


def memory(data):
    return data.parts if isinstance(data, Split) else data


def viewed(data, view):
    return data._replace(parts=view(data.parts)) if isinstance(data, Split) else view(data)


def exact(data):
    if not isinstance(data, Split):
        return data if data is None else data.double().clone()
    z = torch.complex(*data.parts.double())
    return z.conj_physical() if data.conj else z


def like(result, device):
    kind = ("planar" if result.planar else "interleaved") if isinstance(result, Split) else "real"
    return make(kind, exact(result).shape, device, memory(result).dtype)


def assert_matches(got, want):
    tolerance = TOLERANCE[memory(got).dtype]
    scale = max(1.0, want.abs().mean().item())
    torch.testing.assert_close(exact(got), want, atol=tolerance * scale, rtol=tolerance)


def assert_gradients(got, out, grad, leaves):
    given = [leaf for leaf in leaves if leaf is not None]
    wanted = torch.autograd.grad(out, given, exact(grad))
    for gradient, want in zip([g for g in got if g is not None], wanted, strict=True):
        assert_matches(gradient, want)


def normalised(x, dims, centre=True, eps=1e-5):
    x = x - x.mean(dims, keepdim=True) if centre else x
    return x / ((x * x.conj()).real.mean(dims, keepdim=True) + eps).sqrt()


def per_token(modulation, tokens):
    modulation = modulation.reshape(len(modulation), -1, modulation.shape[-1])
    return modulation.repeat_interleave(tokens // modulation.shape[1], 1)


def row_oracle(x, weight, bias, scale, shift, dims=1, centre=True):
    y = normalised(x, tuple(range(-dims, 0)), centre)
    y = y if weight is None else y * weight
    y = y if bias is None else y + bias
    if scale is None:
        return y
    return y * (1 + per_token(scale, x.shape[1])) + per_token(shift, x.shape[1])


def leaves_of(operands):
    return [o if o is None else exact(o).requires_grad_() for o in operands]


def check_rows(operands, device, dims=1, centre=True):
    leaves = leaves_of(operands)
    want = row_oracle(*leaves, dims, centre)
    got = launches.rows_forward(operands, dims, centre, 1e-5)
    assert_matches(got, want.detach())
    grad, needed = like(got, device), tuple(o is not None for o in operands)
    assert_gradients(
        launches.rows_backward(grad, operands, needed, dims, centre, 1e-5), want, grad, leaves
    )


def row_operands(kinds, shape, device, dtype=torch.float32, scale=None, shift=None):
    usual = (shape[0], shape[-1])
    shapes = (shape, shape[-1:], shape[-1:], scale or usual, shift or scale or usual)
    return [make(k, s, device, dtype) for k, s in itertools.zip_longest(kinds, shapes)]


@pytest.mark.parametrize(("kinds", "dtype"), [*zip(MIXES, itertools.cycle(TOLERANCE))], ids=str)
def test_modulated_layer_norm(device, kinds, dtype):
    check_rows(row_operands(kinds, (2, 5, 12), device, dtype), device)


@pytest.mark.parametrize(
    ("kind", "given", "centre"), [("real", 3, True), ("planar", 2, False), ("interleaved", 1, True)]
)
def test_layer_and_rms_norm(device, kind, given, centre):
    check_rows(row_operands([kind] * given, (3, 47, 13), device), device, centre=centre)


@pytest.mark.parametrize(
    ("scale", "shift"),
    [
        ((2, 1, 8), None),
        ((2, 6, 8), None),
        ((2, 3, 1, 8), None),
        ((1, 8), (2, 6, 8)),
        ((1, 2, 1, 8), (2, 3, 1, 8)),
    ],
    ids=str,
)
def test_every_shape_of_modulation(device, scale, shift):
    kinds = ("interleaved", "real", None, "interleaved", "planar")
    check_rows(row_operands(kinds, (2, 6, 8), device, scale=scale, shift=shift), device)


@pytest.mark.parametrize("kind", KINDS[1:])
@pytest.mark.parametrize(
    "view",
    [
        lambda t: t[..., 3:19],
        lambda t: t[..., :16].transpose(-2, -3),
        lambda t: t[..., ::2],
        lambda t: t[..., :1, :16].expand(*t.shape[:-1], 16),
    ],
    ids=["columns", "transposed", "steps", "expanded"],
)
def test_strided_rows_and_chunked_modulation(device, kind, view):
    x = viewed(make(kind, (2, 2, 32), device), view)
    table = make(kind, (2, 6 * 16), device)
    scale, shift = (viewed(table, lambda t, i=i: t.chunk(6, -1)[i]) for i in (1, 4))
    check_rows([x, None, None, scale, shift], device)


@pytest.mark.parametrize(("kind", "width"), [*zip(KINDS, (1025, 1536, 1400), strict=True)])
def test_rows_in_several_tiles(device, kind, width):
    check_rows(row_operands([kind] * 5, (2, 2, width), device), device)


def test_conjugated_operands_and_several_dims(device):
    x, weight = make("interleaved", (3, 4, 6), device), make("planar", (4, 6), device)
    check_rows([x._replace(conj=True), weight._replace(conj=True), None, None, None], device, 2)


@pytest.mark.parametrize("kind", KINDS)
def test_a_large_mean_does_not_swamp_the_spread(device, kind):
    x = viewed(make(kind, (1, 2, 3000), device), lambda t: t.mul_(0.01).add_(10000))
    got = launches.rows_forward([x, None, None, None, None], 1, True, 1e-5)
    assert_matches(got, normalised(exact(x), -1))
    got, _ = launches.groups_forward([x, None, None], 1, 1e-5)
    torch.testing.assert_close(exact(got), normalised(exact(x), (1, 2)), atol=0.1, rtol=0.05)


@pytest.mark.parametrize("kinds", MIXES[::2], ids="-".join)
@pytest.mark.parametrize("with_residual", [False, True])
@pytest.mark.parametrize("width", [40, 1100])
def test_select(device, kinds, with_residual, width):
    shape = (2, 6, width)
    x, weight, bias = row_operands(kinds[:3], shape, device)[:3]
    mods = [make(kinds[3 + i % 2], (2, width), device) for i in range(6)]
    index = torch.randint(2, (6, 2), device=device).t()
    residual = [make(kinds[i] if with_residual else None, shape, device) for i in (1, 3)]
    out, total, gate = launches.select(
        x, index, mods, [weight, bias, *residual], 1e-5, (torch.float32,) * 3
    )
    scale, shift, want_gate = (
        torch.where(index[..., None] != 0, exact(second)[:, None], exact(first)[:, None])
        for first, second in zip(mods[:3], mods[3:], strict=True)
    )
    source = exact(x)
    if with_residual:
        source = exact(residual[0]) + exact(residual[1]) * source
        assert_matches(total, source)
    assert_matches(out, row_oracle(source, exact(weight), exact(bias), scale, shift))
    assert torch.equal(exact(gate), want_gate)


def check_groups(operands, count, device):
    x, weight, bias = leaves = leaves_of(operands)
    want = normalised(x.reshape(len(x), count, -1), -1).reshape(x.shape)
    spread = (-1, *[1] * (x.dim() - 2))
    want = want if weight is None else want * weight.view(spread)
    want = want if bias is None else want + bias.view(spread)
    got, statistics = launches.groups_forward(operands, count, 1e-5)
    assert_matches(got, want.detach())
    grad, needed = like(got, device), tuple(o is not None for o in operands)
    if memory(operands[0]).stride(-1) > 2:
        grad = viewed(grad, lambda t: torch.empty_like(memory(got)).copy_(t))
    assert_gradients(
        launches.groups_backward(grad, operands, statistics, needed), want, grad, leaves
    )


def group_operands(kinds, shape, last, device, dtype=torch.float32):
    order = (shape[0], *shape[2:], shape[1]) if last else shape
    x = make(kinds[0], order, device, dtype)
    x = viewed(x, lambda t: t.movedim(-1, 1 - len(shape))) if last else x
    return [x, *(make(kind, shape[1:2], device, dtype) for kind in kinds[1:3])]


@pytest.mark.parametrize("kinds", [*MIXES[::2], ("planar", None, None)], ids=str)
@pytest.mark.parametrize("last", [False, True])
def test_group_norm_in_one_kernel(device, kinds, last):
    check_groups(group_operands(kinds, (2, 6, 5, 7), last, device), 2, device)


@pytest.mark.parametrize("kinds", MIXES[2::2], ids=str)
@pytest.mark.parametrize("last", [False, True])
def test_group_norm_of_groups_shared_among_programs(device, kinds, last, monkeypatch):
    monkeypatch.setattr(groups, "WHOLE_BYTES", 0)
    check_groups(group_operands(kinds, (1, 6, 1399), last, device), 2, device)
    plan.build.cache_clear()


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((3, 8), torch.float64), ((1, 4, 1500), torch.float16), ((2, 4, 2, 3, 4), torch.bfloat16)],
    ids=str,
)
def test_group_norm_shapes_and_dtypes(device, shape, dtype):
    check_groups(group_operands(MIXES[2], shape, False, device, dtype), 2, device)
