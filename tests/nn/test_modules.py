"""What holds for every layer: independent samples, casts, initial values, compilation, errors."""

import copy

import pytest
import torch

from complex_tensor import ComplexTensor, nn
from complex_tensor.testing import check
from tests.diffusion.test_norms import assert_matches, exact, make
from tests.nn import test_definitions


class SelfAttention(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.MultiheadAttention(4, 2, batch_first=True)

    def forward(self, x):
        return self.layer(x, x, x, need_weights=False)[0]


class Recurrent(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layer = kind(4, 2, batch_first=True)

    def forward(self, x):
        return self.layer(x)[0]


TOKENS, COND = (3, 4, 4), (3, 4)
TRANSFORMER = {"dropout": 0.0, "batch_first": True}
# How to build each layer, and the shapes of its inputs.
LAYERS = {
    **{name: entry[:2] for name, entry in test_definitions.LAYERS.items()},
    **{name: (lambda name=name: Recurrent(getattr(nn, name)), TOKENS) for name in ("LSTM", "GRU")},
    **{f"Dropout{n}d": (getattr(nn, f"Dropout{n}d"), (3, 8, *[2] * n)) for n in (1, 2, 3)},
    "Bilinear": (lambda: nn.Bilinear(4, 4, 2), TOKENS, TOKENS),
    "TransformerEncoderLayer": (lambda: nn.TransformerEncoderLayer(4, 2, 4, **TRANSFORMER), TOKENS),
    "TransformerDecoderLayer": (
        lambda: nn.TransformerDecoderLayer(4, 2, 4, **TRANSFORMER),
        TOKENS,
        TOKENS,
    ),
    "Linear": (lambda: nn.Linear(4, 2), TOKENS),
    "LayerNorm": (lambda: nn.LayerNorm(4), TOKENS),
    "GroupNorm": (lambda: nn.GroupNorm(2, 4), TOKENS),
    "RMSNorm": (lambda: nn.RMSNorm(4), TOKENS),
    "MultiheadAttention": (SelfAttention, TOKENS),
    "RotaryEmbedding": (lambda: nn.RotaryEmbedding(4), TOKENS),
    "TimestepEmbedding": (lambda: nn.TimestepEmbedding(4, 2), (3,)),
    "AdaLN": (lambda: nn.AdaLN(4, zero_init=False), TOKENS, COND),
    "DiTBlock": (lambda: nn.DiTBlock(4, 2, zero_init=False), TOKENS, COND),
    **{
        name: (getattr(nn, name), TOKENS)
        for name in ("GELU", "SiLU", "ReLU", "ModReLU", "Cardioid", "ZReLU", "Dropout")
    },
    **{
        f"SpectralConv{n}d": (
            lambda n=n: getattr(nn, f"SpectralConv{n}d")(2, 2, 2, complex_data=True),
            (3, 2, *[4] * n),
        )
        for n in (1, 2, 3)
    },
    **{
        f"{name}{n}d": (lambda k=f"{name}{n}d", a=args: getattr(nn, k)(*a), (3, 2, *[3] * n))
        for name, args in (("Conv", (2, 2, 2)), ("ConvTranspose", (2, 2, 2)), ("BatchNorm", (2,)))
        for n in (1, 2, 3)
    },
}


def inputs_of(name, device, dtype=torch.float32):
    kind = "real" if name == "TimestepEmbedding" else "interleaved"
    return [make(kind, shape, device, dtype) for shape in LAYERS[name][1:]]


def seeded(module, inputs):
    torch.manual_seed(1)
    return module(*inputs)


def test_every_layer_is_listed():
    # These take or give no complex tensor, and have tests of their own.
    others = {
        "functional",
        "init",
        "Embedding",
        "LRU",
        "MSELoss",
        "L1Loss",
        "SmoothL1Loss",
        "HuberLoss",
    }
    assert set(LAYERS) == set(nn.__all__) - others


@pytest.mark.parametrize("name", LAYERS)
def test_only_batch_norm_mixes_samples(device, name):
    module, inputs = LAYERS[name][0]().to(device), inputs_of(name, device)
    before = exact(seeded(module, inputs).detach())
    for x, other in zip(inputs, inputs_of(name, device), strict=True):
        x[1:] = other[1:]
    after = exact(seeded(module, inputs).detach())
    assert torch.equal(before[0], after[0]) != name.startswith("BatchNorm")
    assert not torch.equal(before[1:], after[1:])


@pytest.mark.parametrize("name", [name for name in LAYERS if "Dropout" not in name])
def test_check_takes_a_layer_with_no_oracle(name):
    """It then runs the layer on native inputs and parameters."""
    check(LAYERS[name][0](), *inputs_of(name, "cpu"), forward_only=True)


def test_check_takes_the_other_paths_of_layers():
    z = make("interleaved", (1, 2, 2), "cpu", torch.float32)
    check(nn.MultiheadAttention(2, 1, bias=False), z, z, z, modes=["reverse"])
    check(nn.InstanceNorm1d(2, track_running_stats=True), z, modes=["reverse"])
    check(nn.Embedding(3, 2, padding_idx=0), torch.tensor([1, 2, 1]), modes=["reverse"])


@pytest.mark.parametrize("name", LAYERS)
def test_layers_train_in_bfloat16(device, name):
    module = LAYERS[name][0]().to(device, torch.bfloat16)
    inputs = [x.requires_grad_() for x in inputs_of(name, device, torch.bfloat16)]
    out = module(*inputs)
    assert out.part_dtype == torch.bfloat16
    out.abs().sum().backward()
    for x in (*inputs, *module.parameters()):
        assert type(x.grad) is type(x.detach())
        assert x.grad.real.dtype == torch.bfloat16


class Users(torch.nn.Module):
    def __init__(self):
        super().__init__()
        layers = (nn.Conv2d(2, 2, 2), nn.BatchNorm2d(2), nn.ModReLU(2, 0.3), torch.nn.Linear(2, 2))
        self.layers = torch.nn.Sequential(*layers)


@pytest.mark.parametrize(
    ("cast", "dtype"),
    [
        (lambda m: m.to(torch.bfloat16), torch.bfloat16),
        (lambda m: m.half(), torch.float16),
        (lambda m: m.double(), torch.float64),
        (lambda m: m.double().float(), torch.float32),
        (lambda m: m.to(dtype=torch.float64, memory_format=torch.channels_last), torch.float64),
    ],
)
def test_casts_keep_the_imaginary_part(device, cast, dtype):
    module = Users().to(device)
    module.layers(make("planar", (3, 2, 3, 3), device, torch.float32)).abs().sum().backward()
    weight = module.layers[0].weight
    before = {name: x.clone() for name, x in module.state_dict().items()}
    before["grad"] = weight.grad.clone()
    after = {**cast(module).state_dict(), "grad": weight.grad}
    assert module.layers[0].weight is weight
    assert weight.requires_grad
    for name, old in before.items():
        assert type(after[name]) is type(old)
        if old.is_complex():
            assert after[name].part_dtype == dtype
            assert torch.equal(after[name].imag, old.imag.to(dtype))
        assert torch.equal(after[name].real, old.real.to(dtype if old.dim() else old.dtype))


@pytest.mark.filterwarnings("ignore:Complex modules")
def test_a_complex_dtype_names_a_precision():
    assert nn.Linear(2, 2, dtype=torch.complex128).weight.part_dtype == torch.float64
    module, x = torch.nn.Sequential(nn.BatchNorm1d(2), nn.ModReLU(2)), make("planar", (5, 2))
    want = exact(module.double()(x).detach())
    assert_matches(module.to(torch.complex128)(x).detach(), want)
    assert module[0].bias.part_dtype == torch.float64


def test_copies_and_deferred_initialisation():
    block = nn.DiTBlock(4, 2, zero_init=False)
    late = nn.DiTBlock(4, 2, device="meta").to_empty(device="cpu")
    late.load_state_dict(block.state_dict())
    inputs = inputs_of("DiTBlock", "cpu")
    for other in (late, copy.deepcopy(block)):
        assert all(isinstance(p, ComplexTensor) for p in other.parameters())
        assert torch.equal(exact(other(*inputs)), exact(block(*inputs)))


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Linear", (200, 300)),
        ("Conv2d", (60, 90, 3)),
        ("ConvTranspose1d", (90, 120, 5)),
        ("MultiheadAttention", (200, 2)),
    ],
)
def test_each_part_starts_with_half_of_torchs_variance(name, args):
    real = dict(getattr(torch.nn, name)(*args).named_parameters())
    ours = dict(getattr(nn, name)(*args).named_parameters())
    assert list(ours) == list(real)
    for key in (key for key in ours if key.endswith("weight")):
        parts = torch.view_as_real(exact(ours[key].detach())).reshape(-1, 2)
        relative = parts.T.cov() / real[key].detach().var()
        torch.testing.assert_close(relative, torch.eye(2).double() / 2, atol=0.02, rtol=0)


@pytest.mark.parametrize("name", [name for name in LAYERS if name[-2:] not in ("2d", "3d")])
def test_compiles_to_one_graph(device, set_flag, name):
    set_flag(torch.backends.cudnn, "allow_tf32", False)
    torch.compiler.reset()
    module, inputs = LAYERS[name][0]().to(device), inputs_of(name, device)
    twin = copy.deepcopy(module)
    inputs[0].requires_grad_()
    outs = seeded(torch.compile(module, fullgraph=True, backend="aot_eager"), inputs)
    outs = outs, seeded(twin, inputs)
    ours, theirs = (
        [
            out,
            *torch.autograd.grad((out + 1).abs().sum(), [inputs[0], *m.parameters()]),
            *m.buffers(),
        ]
        for out, m in zip(outs, (module, twin), strict=True)
    )
    for a, b in zip(ours, theirs, strict=True):
        torch.testing.assert_close(exact(a.detach()), exact(b.detach()), atol=1e-4, rtol=1e-4)


@pytest.mark.cuda
def test_dit_block_in_a_cuda_graph():
    block, inputs = (
        LAYERS["DiTBlock"][0]().cuda().requires_grad_(False),
        inputs_of("DiTBlock", "cuda"),
    )
    block(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = block(*inputs)
    inputs[0].mul_(1j)
    graph.replay()
    assert_matches(out, exact(block(*inputs)))


def zeros(*shape):
    return ComplexTensor(torch.zeros(shape), torch.zeros(shape))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.Linear(2, 2, dtype=torch.int32), TypeError, "dtype must be"),
        (lambda: nn.DiTBlock(6, 4), ValueError, "num_heads is 4"),
        (
            lambda: nn.DiTBlock(4, 2)(zeros(1, 2, 5), zeros(1, 4)),
            ValueError,
            r"x has .*\(1, 2, 5\)",
        ),
        (lambda: nn.AdaLN(4)(zeros(1, 2, 4), zeros(1, 3)), ValueError, r"cond has shape \(1, 3\)"),
        (lambda: nn.BatchNorm2d(2)(zeros(3, 2)), ValueError, r"input has shape \(3, 2\)"),
        (lambda: nn.BatchNorm1d(2)(zeros(1, 2)), ValueError, "more than one value"),
        (lambda: nn.BatchNorm1d(2)(torch.zeros(3, 2)), TypeError, "input must be complex"),
        (lambda: nn.RotaryEmbedding(4)(zeros(2, 3)), ValueError, r"\(\.\.\., L, 4\)"),
        (lambda: SelfAttention()(zeros(1, 2, 3)), ValueError, "query has shape"),
        (
            lambda: SelfAttention().layer(*[zeros(2, 4)] * 3, attn_mask=torch.zeros(3, 2)),
            ValueError,
            r"attn_mask has shape \(3, 2\)",
        ),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript")
def test_causal_attention_can_be_traced():
    layer = nn.MultiheadAttention(4, 2, batch_first=True).requires_grad_(False)
    first, second = (make("interleaved", TOKENS, "cpu", torch.float32) for _ in range(2))
    traced = torch.jit.trace(
        lambda x: layer(x, x, x, need_weights=False, is_causal=True)[0], first, check_trace=False
    )
    later = torch.ones(4, 4, dtype=torch.bool).triu(1)
    assert_matches(traced(second), exact(layer(second, second, second, attn_mask=later)[0]))
