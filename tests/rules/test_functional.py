"""Torch's own functions that have one complex meaning, against the same on real parts."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils import parametrizations, rnn

from complex_tensor import ComplexTensor, nn, to_native
from tests.helpers import assert_matches, ours, randn


def grid(x, rank):
    return torch.linspace(-1, 1, 2 * 3**rank * rank).view(2, *[3] * rank, rank).sin().to(x)


def indices(x, *shape):
    return torch.arange(torch.Size(shape).numel(), device=x.device).view(shape)


def packed(x):
    lengths = torch.tensor([2, 3, 1])
    return rnn.pad_packed_sequence(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))[0]


# The shape of the input, and a function that is linear in it.
LINEAR = {
    "no channels": ((4, 4), lambda x: F.adaptive_avg_pool2d(x, 1)),
    "a write to pooled values": ((2, 4, 4), lambda x: F.avg_pool2d(x, 2).mul_(3)),
    "a write to an embedding": ((6, 3), lambda x: F.embedding(indices(x, 2), x).mul_(3)),
    "unbatched avg_pool2d": ((3, 4, 5), lambda x: F.avg_pool2d(x, 3, 2, 1, True, False)),
    "antialiased": (
        (1, 2, 6, 6),
        lambda x: F.interpolate(x, (3, 4), mode="bicubic", antialias=True),
    ),
    "grid_sample": ((2, 2, 4, 4), lambda x: F.grid_sample(x, grid(x.real, 2), align_corners=True)),
    "grid_sample 3d": (
        (2, 1, 2, 3, 2),
        lambda x: F.grid_sample(x, grid(x.real, 3), align_corners=False),
    ),
    "max_unpool1d": ((1, 1, 4), lambda x: F.max_unpool1d(x, 2 * indices(x, 1, 1, 4), 2)),
    "max_unpool3d": ((1, 1, 1, 2, 2), lambda x: F.max_unpool3d(x, indices(x, *x.shape), 2)),
    "embedding": ((6, 3), lambda x: F.embedding(indices(x, 2, 4) % 5, x, padding_idx=1)),
    "embedding_bag": ((6, 3), lambda x: F.embedding_bag(indices(x, 2, 3), x)),
    "fold": ((1, 4, 4), lambda x: F.fold(x, (3, 3), 2)),
    "unfold": ((1, 2, 3, 3), lambda x: F.unfold(x, 2)),
    "pixel_shuffle": ((1, 4, 2, 2), lambda x: F.pixel_shuffle(x, 2)),
    "channel_shuffle": ((1, 4, 2), lambda x: F.channel_shuffle(x, 2)),
    "circular pad": ((1, 2, 3), lambda x: F.pad(x, (1, 2), "circular")),
    "conv_tbc": ((4, 2, 1), lambda x: F.conv_tbc(x, grid(x.real, 1).mT, x.real.new_zeros(3))),
    "packed": ((3, 3, 2), packed),
}
for n, smooth in ((1, "linear"), (2, "bilinear"), (3, "trilinear")):
    shape = (2, 2, *[3] * n)
    for name in (f"avg_pool{n}d", f"adaptive_avg_pool{n}d"):
        LINEAR[name] = (shape, lambda x, name=name: getattr(F, name)(x, 2))
    for mode in ("nearest", "nearest-exact", "area", smooth):
        LINEAR[f"{mode} {n}d"] = (
            shape,
            lambda x, m=mode: F.interpolate(x, scale_factor=1.5, mode=m),
        )


@pytest.mark.parametrize("name", LINEAR)
def test_linear_functions(device, layout, name):
    shape, function = LINEAR[name]
    native = randn(*shape, device=device).requires_grad_()
    z = ours(native, layout)
    found, expected = (
        function(z.conj()),
        torch.complex(function(native.real), -function(native.imag)),
    )
    assert isinstance(found, ComplexTensor) and found.is_planar == z.is_planar
    assert_matches(found, expected)
    seed = torch.randn_like(expected)
    assert_matches(
        *(torch.autograd.grad(y, x, seed)[0] for y, x in ((found, z), (expected, native)))
    )


def cosine(z, w, dim):
    return (z.conj() * w).sum(dim).real / z.norm(dim=dim) / w.norm(dim=dim)


OTHERS = {
    "cosine_similarity": (lambda z, w: F.cosine_similarity(z, w, 0), lambda z, w: cosine(z, w, 0)),
    "with a real one": (
        lambda z, w: F.cosine_similarity(z, w.real[:1]),
        lambda z, w: cosine(z, w.real[:1], 1),
    ),
    "cosine_embedding_loss": (
        lambda z, w: F.cosine_embedding_loss(z, w, torch.ones(4, device=z.device)),
        lambda z, w: (1 - cosine(z, w, 1)).mean(),
    ),
    "mse_loss to a real target": (
        lambda z, w: F.mse_loss(z, w.real),
        lambda z, w: (z - w.real).abs().square().mean(),
    ),
    **{
        f"pdist {p}": (
            lambda z, w, p=p: F.pdist(z[:2] * w[:2], p),
            lambda z, w, p=p: (z[:1] * w[:1] - z[1] * w[1]).norm(p, 1),
        )
        for p in (1, 2)
    },
    "instance_norm": (
        lambda z, w: F.instance_norm(z[None], weight=w[:, 0], eps=0.0),
        lambda z, w: ((z - z.mean(1, True)) / z.std(1, False, True) * w[:, :1])[None],
    ),
}


@pytest.mark.parametrize("name", OTHERS)
def test_functions_of_the_modulus(device, layout, name):
    function, definition = OTHERS[name]
    natives = [randn(4, 3, device=device).requires_grad_() for _ in range(2)]
    given = [ours(x, layout) for x in natives]
    assert_matches(function(*given), definition(*natives))
    assert torch.autograd.gradcheck(function, given, fast_mode=True)


def test_inside_transforms(layout):
    native = randn(2, 1, 4, 4)

    def energy(z):
        return F.mse_loss(F.avg_pool2d(z, 2), torch.zeros(1, 2, 2, dtype=z.dtype))

    expected = native.unflatten(2, (2, 2)).unflatten(4, (2, 2)).mean((3, 5)) / 8
    found = torch.vmap(torch.func.grad(energy))(ours(native, layout))
    assert_matches(found, expected.repeat_interleave(2, 2).repeat_interleave(2, 3))


def test_weight_norm(device):
    layer = nn.Conv2d(2, 3, 2, device=device, dtype=torch.float64)
    before = to_native(layer.weight).detach().clone()
    weight = parametrizations.weight_norm(layer).parametrizations.weight
    assert_matches(layer.weight, before)
    assert_matches(weight.original0.flatten(), before.flatten(1).norm(dim=1))
    layer.weight.abs().square().sum().backward()
    assert_matches(weight.original0.grad, 2 * weight.original0.detach())
    assert weight.original1.grad.abs().max() < 1e-12


def test_local_response_norm_takes_the_modulus(layout):
    native = randn(2, 4, 3)
    factor = F.local_response_norm(native.abs(), 2, alpha=1.0) / native.abs()
    assert_matches(F.local_response_norm(ours(native, layout), 2, alpha=1.0), native * factor)


@pytest.mark.parametrize(
    ("function", "real"),
    [
        (lambda x: F.affine_grid(x, (4, 1, 3, 2), False),) * 2,
        (
            lambda x: F.native_channel_shuffle(x.mT.repeat(1, 2, 1), 2),
            lambda x: x.mT[:, [0, 0, 1, 1, 2, 2]],
        ),
    ],
)
def test_affine_grid_and_channel_shuffle_act_on_each_part(function, real, layout):
    native = randn(4, 2, 3, requires_grad=True)
    z = ours(native, layout)
    found, expected = function(z), torch.complex(real(native.real), real(native.imag))
    assert found.is_planar == z.is_planar
    assert_matches(found, expected)
    seed = torch.randn_like(expected)
    assert_matches(
        *torch.autograd.grad(found, z, seed), *torch.autograd.grad(expected, native, seed)
    )
