"""Each layer against its definition, which is written on native tensors with no code of ours."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from complex_tensor import ComplexTensor, nn, to_native
from tests.helpers import assert_matches, ours, randn


def parts(function):
    return lambda z, *rest: torch.complex(function(z.real, *rest), function(z.imag, *rest))


def greatest(windows):
    return windows.gather(-1, windows.abs().argmax(-1, keepdim=True))[..., 0]


def windows(z, rank):
    for dim in range(2, 2 + rank):
        z = z.unfold(dim, 2, 2)
    return z.flatten(-rank)


def instance(z):
    dims = list(range(2, z.dim()))
    off = z - z.mean(dims, keepdim=True)
    return off / (off.abs().square().mean(dims, keepdim=True) + 1e-5).sqrt()


SIGNAL = (2, 4, 6)
# How to build each layer, the shape of its input, and its definition.
LAYERS = {
    "LeakyReLU": (lambda: nn.LeakyReLU(0.2), SIGNAL, parts(lambda x: F.leaky_relu(x, 0.2))),
    "PReLU": (lambda: nn.PReLU(4), SIGNAL, parts(lambda x: F.leaky_relu(x, 0.25))),
    "ELU": (lambda: nn.ELU(0.5), SIGNAL, parts(lambda x: F.elu(x, 0.5))),
    "Tanh": (nn.Tanh, SIGNAL, parts(torch.tanh)),
    "Sigmoid": (nn.Sigmoid, SIGNAL, parts(torch.sigmoid)),
    "GLU": (lambda: nn.GLU(1), SIGNAL, parts(lambda x: F.glu(x, 1))),
    "Softshrink": (nn.Softshrink, SIGNAL, lambda z: torch.polar((z.abs() - 0.5).relu(), z.angle())),
    "ClampModulus": (
        lambda: nn.ClampModulus(0.5, 1),
        SIGNAL,
        lambda z: torch.polar(z.abs().clamp(0.5, 1), z.angle()),
    ),
    "OnParts": (lambda: nn.OnParts(torch.nn.Mish(inplace=True)), SIGNAL, parts(F.mish)),
    "OnModulus": (
        lambda: nn.OnModulus(torch.nn.Tanh()),
        SIGNAL,
        lambda z: torch.polar(z.abs().tanh(), z.angle()),
    ),
    "Upsample": (
        lambda: nn.Upsample(scale_factor=2, mode="bilinear"),
        (*SIGNAL, 3),
        parts(lambda x: F.interpolate(x, scale_factor=2, mode="bilinear")),
    ),
}
for n in (1, 2, 3):
    for name, argument, definition in (
        ("AvgPool", 2, lambda z, n=n: windows(z, n).mean(-1)),
        ("AdaptiveAvgPool", 2, lambda z, n=n: windows(z, n).mean(-1)),
        ("MaxPool", 2, lambda z, n=n: greatest(windows(z, n))),
        ("AdaptiveMaxPool", 2, lambda z, n=n: greatest(windows(z, n))),
        ("InstanceNorm", 3, instance),
    ):
        layer = getattr(nn, f"{name}{n}d")
        LAYERS[layer.__name__] = (lambda f=layer, a=argument: f(a), (2, 3, *[4] * n), definition)


@pytest.mark.parametrize("kind", ["planar", "interleaved", "native"])
@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients(device, name, kind):
    build, shape, definition = LAYERS[name]
    layer, native = build().to(device, torch.float64), randn(*shape, device=device).requires_grad_()
    z = native if kind == "native" else ours(native, kind)
    found, expected = layer(z), definition(native)
    assert type(found) is type(z) and getattr(found, "is_planar", False) == (kind == "planar")
    assert_matches(found, expected)
    seed = torch.randn_like(expected)
    assert_matches(
        *(torch.autograd.grad(y, x, seed)[0] for y, x in ((found, z), (expected, native)))
    )
    if kind == "planar":
        assert torch.autograd.gradcheck(layer, z, fast_mode=True, nondet_tol=1e-12)


def test_modulus_activations_at_zero(device, layout):
    z = ours(torch.zeros(3, dtype=torch.complex128, device=device, requires_grad=True), layout)
    for layer in (
        nn.ModReLU(init=0.5).to(device),
        nn.Softshrink(),
        nn.ClampModulus(1),
        nn.Cardioid(),
    ):
        out = layer(z)
        (grad,) = torch.autograd.grad(out.real.sum(), z, create_graph=True)
        assert not out.any() and grad.isfinite().all()


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_channel_dropout(device, layout, rank):
    native = randn(20, 20, *[2] * rank, device=device)
    ratios = (
        to_native(getattr(nn, f"Dropout{rank}d")(0.25)(ours(native, layout))) / native
    ).flatten(2)
    kept = ratios[..., :1].abs() > 0.5
    assert_matches(ratios, (kept / 0.75).to(ratios.dtype).expand_as(ratios))
    assert 0.65 < kept.double().mean() < 0.85


def test_instance_norm_tracks_statistics(layout):
    layer = nn.InstanceNorm1d(4, momentum=1.0, track_running_stats=True, dtype=torch.float64)
    native = randn(*SIGNAL)
    assert_matches(layer(ours(native, layout)), instance(native))
    mean, var = native.mean((0, 2))[:, None], native.var(2).mean(0)[:, None]
    assert_matches(layer.eval()(ours(native, layout)), (native - mean) / (var + 1e-5).sqrt())


def test_bilinear_and_embedding(device, layout):
    x, y = randn(5, 2, device=device), randn(5, 3, device=device)
    layer = nn.Bilinear(2, 3, 4, device=device, dtype=torch.float64)
    weight, bias = map(to_native, (layer.weight, layer.bias))
    assert_matches(layer(ours(x, layout), y), torch.einsum("bi,oij,bj->bo", x, weight, y) + bias)
    table, index = nn.Embedding.from_pretrained(y, False, 0), torch.tensor([0, 2, 2], device=device)
    assert_matches(table(index), y[index])
    table(index).real.sum().backward()
    assert table.weight.grad.real[:, 0].tolist() == [0, 0, 2, 0, 0]
    assert abs(nn.Embedding(100, 100).weight.abs().square().mean() - 1) < 0.05


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("name", ["MSELoss", "L1Loss", "SmoothL1Loss", "HuberLoss"])
def test_losses(device, layout, name, reduction):
    z, w = randn(3, 4, device=device).requires_grad_(), randn(3, 4, device=device)
    distance, layer = (z - w).abs(), getattr(nn, name)(reduction=reduction)
    expected = getattr(torch.nn, name)(reduction=reduction)(distance, torch.zeros_like(distance))
    assert_matches(layer(z, w), expected)
    assert_matches(layer(ours(z, layout), w), expected)
    assert torch.autograd.gradcheck(layer, (ours(z, layout), w), fast_mode=True)


@pytest.mark.parametrize("order", [1.0, 2.0])
def test_an_embedding_limits_the_rows_that_it_reads(device, order):
    table = randn(4, 3, device=device).sgn() * torch.tensor([[2], [0.1], [3], [4]], device=device)
    layer = nn.Embedding.from_pretrained(table, freeze=False, max_norm=1.5, norm_type=order)
    indices = torch.tensor([[2, 1], [2, 0]], device=device)
    expected = table.clone()
    expected[[0, 2]] = table[[0, 2]].sgn() * 1.5 / 3 ** (1 / order)
    found = layer(indices)
    assert_matches(found, expected[indices])
    assert_matches(layer.weight, expected)
    found.real.sum().backward()
    assert layer.weight.grad.real[:, 0].tolist() == [1, 1, 2, 0]


def times(a, b):
    return torch.complex(a.real * b.real, a.imag * b.imag)


def recur(name, x, state, weight_ih, weight_hh, bias_ih, bias_hh):
    sigmoid, tanh, (h, c), out = parts(torch.sigmoid), parts(torch.tanh), state, []
    for step in x:
        given, own = step @ weight_ih.T + bias_ih, h @ weight_hh.T + bias_hh
        if name == "LSTM":
            i, f, g, o = (given + own).chunk(4, -1)
            c = times(sigmoid(f), c) + times(sigmoid(i), tanh(g))
            h = times(sigmoid(o), tanh(c))
        else:
            (r, u, _), new = (given + own).chunk(3, -1), given.chunk(3, -1)[2]
            new = tanh(new + times(sigmoid(r), own.chunk(3, -1)[2]))
            h = new + times(sigmoid(u), h - new)
        out.append(h)
    return torch.stack(out)


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_recurrent_layers(device, layout, name):
    layer = getattr(nn, name)(3, 2, 2, batch_first=True, bidirectional=True).to(
        device, torch.float64
    )
    x, states = randn(3, 5, 3, device=device).requires_grad_(), randn(2, 4, 3, 2, device=device)
    hx = tuple(states) if name == "LSTM" else states[0]
    expected, weights = x.transpose(0, 1), list(map(to_native, layer.parameters()))
    for at in (0, 2):
        there = recur(name, expected, states[:, at], *weights[4 * at : 4 * at + 4])
        back = recur(name, expected.flip(0), states[:, at + 1], *weights[4 * at + 4 : 4 * at + 8])
        expected = torch.cat((there, back.flip(0)), -1)
    found, last = layer(ours(x, layout), hx)
    assert_matches(found, expected.transpose(0, 1))
    assert_matches((last[0] if name == "LSTM" else last)[-1], back[-1])
    grads = (torch.autograd.grad(y.abs().sum(), [*layer.parameters()]) for y in (found, expected))
    for got, want in zip(*grads, strict=True):
        assert_matches(got, want)
    packed = pack_padded_sequence(
        ours(x, layout), [2, 5, 3], batch_first=True, enforce_sorted=False
    )
    padded, _ = pad_packed_sequence(layer(packed)[0], batch_first=True)
    assert_matches(padded[0, :2], layer(x[0, :2])[0])
    assert torch.view_as_real(layer(100 * x)[0]).abs().max() <= 1


@pytest.mark.parametrize("norm_first", [False, True])
def test_transformer_layers_are_torchs_on_real_values(norm_first):
    options = {
        "dropout": 0.0,
        "batch_first": True,
        "norm_first": norm_first,
        "dtype": torch.float64,
    }
    x, memory = torch.randn(2, 2, 3, 4, dtype=torch.float64)
    masks = torch.ones(3, 3, dtype=torch.bool).triu(1), torch.tensor([[0, 0, 1], [0, 0, 0]]).bool()
    for name, args in (("Encoder", masks), ("Decoder", (memory, masks[0], None, None, masks[1]))):
        real, layer = (
            getattr(x, f"Transformer{name}Layer")(4, 2, 6, **options) for x in (torch.nn, nn)
        )
        layer.load_state_dict(real.state_dict())
        z = ComplexTensor(x, torch.zeros_like(x))
        assert_matches(layer(z, *args), real(x, *args) + 0j)
        stack = getattr(torch.nn, f"Transformer{name}")(layer, 1)
        assert_matches(stack(z, *args), real(x, *args) + 0j)


def test_cross_attention_in_a_dit_block(layout):
    block = nn.DiTBlock(4, 2, zero_init=False, context_dim=3, dtype=torch.float64)
    x, cond, context = (ours(randn(*shape), layout) for shape in ((2, 5, 4), (2, 4), (2, 6, 3)))
    mask = (torch.arange(6) < 4).expand(2, 6)
    out = block(x, cond, context=context, context_mask=mask)
    assert_matches(out, block(x, cond, context=context[:, :4]))
    assert not torch.allclose(out, block(x, cond, context=context))
    assert_matches(nn.DiTBlock(4, 2, context_dim=3).double()(x, cond, context=context), x)
    with pytest.raises(ValueError, match="context must be given"):
        block(x, cond)


def test_a_timestep_without_dims():
    layer = nn.TimestepEmbedding(4)
    assert_matches(layer(torch.tensor(7)), layer(torch.tensor([7])))


@pytest.mark.parametrize(
    ("fill", "variance"),
    [
        (nn.init.xavier_uniform_, 2 / 600),
        (nn.init.xavier_normal_, 2 / 600),
        (nn.init.kaiming_uniform_, 2 / 400),
        (nn.init.kaiming_normal_, 2 / 400),
        (lambda w: nn.init.rayleigh_(w, "he"), 2 / 400),
        (nn.init.unitary_, 1 / 200),
    ],
)
def test_initial_variance(fill, variance):
    for weight in (nn.Conv1d(200, 100, 2).weight, torch.empty(100, 200, 2, dtype=torch.complex64)):
        values = to_native(fill(weight).detach())
        expected = variance / 2 if fill is nn.init.unitary_ else variance
        assert math.isclose(values.abs().square().mean(), expected, rel_tol=0.03)
        assert values.square().mean().abs() < 0.03 * expected


def test_unitary_matrices():
    for shape in ((5, 3), (3, 5)):
        q = nn.init.unitary_(randn(*shape), gain=2)
        assert_matches(q.mH @ q if shape[0] == 5 else q @ q.mH, 4 * torch.eye(3, dtype=q.dtype))


def test_what_would_lose_digits_or_a_part_is_refused():
    with pytest.raises(RuntimeError, match="same dtype"):
        nn.GRU(2, 2)(randn(3, 2))
    with pytest.raises(TypeError, match="weight must be real"):
        nn.functional.prelu(randn(3), torch.tensor([1j]))


def test_modulus_activations_of_integers():
    x = torch.tensor([-2, 0, 3])
    assert nn.ModReLU(init=-1.0)(x).tolist() == [-1, 0, 2]
    assert nn.Cardioid()(x).tolist() == [0, 0, 3]
