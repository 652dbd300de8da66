"""The norms against their definitions in native complex128."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck, gradgradcheck

from complex_tensor import ComplexTensor, to_native
from complex_tensor._kernels.paths import record_paths
from complex_tensor.diffusion import (
    group_norm,
    layer_norm,
    layer_norm_modulate,
    layer_norm_modulate_select,
    rms_norm,
)

KINDS = ["real", "native", "planar", "interleaved"]
TOLERANCE = {torch.float64: 1e-11, torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 1e-2}


def make(kind, shape, device="cpu", dtype=torch.float64, mean=0.0, spread=1.0):
    re, im = (torch.randn(2, *shape, device=device) * spread + mean).to(dtype)
    if kind in ("real", "native"):
        return re if kind == "real" else torch.complex(re, im)
    z = ComplexTensor(re, im)
    return z if kind == "planar" else ComplexTensor.from_interleaved(z)


def exact(x):
    return to_native(x).to(torch.complex128 if x.is_complex() else torch.float64)


def assert_matches(got, want):
    tolerance = TOLERANCE[got.real.dtype]
    torch.testing.assert_close(exact(got), want, atol=tolerance, rtol=tolerance)


def standard(x, eps, centre=True, whiten=False):
    """The definition, over the last dim."""
    x = x - x.mean(-1, keepdim=True) if centre else x
    if not (whiten and x.is_complex()):
        return x / (x.abs().square().mean(-1, keepdim=True) + eps).sqrt()
    pairs = torch.view_as_real(x)
    values, vectors = torch.linalg.eigh(pairs.mT @ pairs / x.shape[-1])
    return torch.view_as_complex(
        pairs @ (vectors * (values[..., None, :] + eps) ** -0.5) @ vectors.mT
    )


def index_for(x):
    return (torch.arange(x.shape[0] * x.shape[1], device=x.device) % 3 % 2).view(x.shape[:2])


def select(x, residual, gate, table, **options):
    mods = table.unbind()
    return layer_norm_modulate_select(
        x, index_for(x), mods[:3], mods[3:], residual=residual, residual_gate=gate, **options
    )


def select_oracle(x, residual, gate, table, **options):
    total = residual + gate * x
    batches = torch.arange(len(x), device=x.device)[:, None]
    scale, shift, picked = (table[i::3][index_for(x), batches] for i in range(3))
    return standard(total, 1e-6, **options) * (1 + scale) + shift, total, picked


def modulate_oracle(x, scale, shift, w, b, **options):
    y = standard(x, 1e-6, **options) * w + b
    return (y.unflatten(1, (2, -1)) * (1 + scale)).flatten(1, 2) + shift[:, None]


def group_oracle(x, w, b, **options):
    return (
        standard(x.reshape(len(x), 2, -1), 1e-5, **options).view(x.shape) * w[:, None] + b[:, None]
    )


# The function, its oracle, and the shapes of its inputs.
CASES = {
    "layer_norm": (
        lambda x, w, b, **o: layer_norm(x, (2, 3), w, b, **o),
        lambda x, w, b, **o: standard(x.flatten(1), 1e-5, **o).view(x.shape) * w + b,
        [(2, 2, 3), (2, 3), (2, 3)],
    ),
    "rms_norm": (
        lambda x, w, **o: rms_norm(x, 5, w, **o),
        lambda x, w, **o: standard(x, 1e-6, centre=False, **o) * w,
        [(2, 5), (5,)],
    ),
    "group_norm": (
        lambda x, w, b, **o: group_norm(x, 2, w, b, **o),
        group_oracle,
        [(2, 4, 3), (4,), (4,)],
    ),
    "modulate": (
        layer_norm_modulate,
        modulate_oracle,
        [(1, 4, 4), (1, 2, 1, 4), (1, 4), (4,), (4,)],
    ),
    "select": (select, select_oracle, [(2, 2, 4), (2, 2, 4), (2, 1, 4), (6, 2, 4)]),
}
each_case = pytest.mark.parametrize("name", CASES)


def results(value):
    return value if isinstance(value, tuple) else (value,)


def inputs_of(name, first, rest=None, device="cpu"):
    shapes = CASES[name][2]
    kinds = [first] + [rest or first] * len(shapes)
    return [make(k, s, device).requires_grad_() for k, s in zip(kinds, shapes, strict=False)]


def assert_values_and_gradients(function, oracle, inputs):
    natives = [exact(x).detach().requires_grad_() for x in inputs]
    got, want = results(function(*inputs)), results(oracle(*natives))
    for a, b in zip(got, want, strict=True):
        assert_matches(a.detach(), b.detach())
    losses = (sum((to_native(y) + 1).abs().pow(3).sum() for y in ys) for ys in (got, want))
    gradients = map(torch.autograd.grad, losses, (inputs, natives))
    for a, b in zip(*gradients, strict=True):
        torch.testing.assert_close(exact(a), b, atol=1e-8, rtol=1e-8)
    return got


@each_case
@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(
    ("first", "rest"),
    [*((k, k) for k in KINDS), ("planar", "real"), ("real", "planar"), ("native", "planar")],
)
def test_values_and_gradients(device, name, first, rest, whiten):
    function, oracle = (functools.partial(f, whiten=whiten) for f in CASES[name][:2])
    out = assert_values_and_gradients(function, oracle, inputs_of(name, first, rest, device))[0]
    assert isinstance(out, ComplexTensor) == bool({first, rest} & {"planar", "interleaved"})
    if isinstance(out, ComplexTensor):
        assert out.is_planar == ({first, rest} <= {"planar", "real"})


@each_case
@pytest.mark.parametrize("kind", KINDS)
def test_gradcheck(device, name, kind):
    function, inputs = CASES[name][0], inputs_of(name, kind, device=device)
    batched = {"check_batched_grad": True, "fast_mode": True}
    assert gradcheck(function, inputs, check_forward_ad=True, **batched)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, **batched)


@pytest.mark.parametrize("name", ["layer_norm", "group_norm"])
@pytest.mark.parametrize("whiten", [False, True])
def test_slow_gradcheck(device, name, layout, whiten):
    function = functools.partial(CASES[name][0], whiten=whiten)
    assert gradcheck(function, inputs_of(name, layout, device=device))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("kind", ["real", "planar", "interleaved"])
@pytest.mark.parametrize("width", [3000, 4096, 5120, 8192])
def test_model_widths_in_a_column_slice(device, width, kind, dtype):
    w, b = (make(kind, (width,), device, dtype) for _ in range(2))
    for tokens in (1025, 3) if device == "cuda" else (3, 1):
        x = make(kind, (2, tokens, width + 8), device, dtype)[..., 8:]
        with record_paths() as paths:
            got = layer_norm(x, width, w, b)
        assert paths == {"triton" if device == "cuda" else "torch"}
        assert got.real.dtype == dtype
        assert_matches(got, standard(exact(x), 1e-5) * exact(w) + exact(b))


@pytest.mark.parametrize("kind", KINDS)
def test_a_large_mean_does_not_swamp_the_spread(device, kind):
    x = make(kind, (1025, 2, 96), device, torch.float32, mean=10000, spread=0.01)
    for got in (layer_norm(x, 96), group_norm(x, 2)):
        torch.testing.assert_close(exact(got), standard(exact(x), 1e-5), atol=0.1, rtol=0.05)


def test_real_input_equals_torch(device):
    x, w, b = (make("real", shape, device) for shape in [(3, 6, 6), (6,), (6,)])
    assert_matches(layer_norm(x, 6, w, b), F.layer_norm(x, (6,), w, b))
    assert_matches(group_norm(x, 3, w, b), F.group_norm(x, 3, w, b))
    assert_matches(rms_norm(x, [6], w), F.rms_norm(x, (6,), w, 1e-6))


def test_phase_and_conjugation_commute(device, layout):
    x = make(layout, (2, 4, 4), device).transpose(0, 2)
    for norm in (lambda z: layer_norm(z, 2), lambda z: group_norm(z, 2), lambda z: rms_norm(z, 2)):
        assert_matches(norm(x * (0.6 + 0.8j)), exact(norm(x)) * (0.6 + 0.8j))
        assert_matches(norm(x.conj()), exact(norm(x)).conj_physical())


def test_whitening_collinear_parts_stays_finite(device):
    re = 1000 * torch.randn(64, 33, device=device)
    assert layer_norm(ComplexTensor(re, 0.7 * re), 33, whiten=True).isfinite().all()


@pytest.mark.parametrize("shape", [(2, 8), (2, 1, 8), (2, 6, 8), (2, 3, 1, 8), (1, 8)], ids=str)
def test_modulation_shapes_as_chunks(device, layout, shape):
    def function(x, table):
        return layer_norm_modulate(x, *table.chunk(6, -1)[1:3])

    def oracle(x, table):
        table = table.reshape(len(table), -1, 48)
        scale, shift = table.repeat_interleave(6 // table.shape[1], 1).chunk(6, -1)[1:3]
        return standard(x, 1e-6) * (1 + scale) + shift

    inputs = [make(layout, s, device).requires_grad_() for s in [(2, 6, 8), (*shape[:-1], 48)]]
    assert_values_and_gradients(function, oracle, inputs)


@pytest.mark.parametrize("kind", KINDS)
def test_select_without_gradients(device, kind):
    x, residual, gate, table = (x.detach() for x in inputs_of("select", kind, device=device))
    want = select_oracle(*map(exact, (x, residual, gate, table)))
    for a, b in zip(select(x, residual, gate, table), want, strict=True):
        assert_matches(a, b)
    out, picked = select(x, None, None, table)
    assert_matches(out, select_oracle(exact(x), 0, 1, exact(table))[0])
    assert_matches(picked, want[2])


@pytest.mark.parametrize("shape", [(0, 2, 4), (2, 0, 4), (2, 2, 0)], ids=str)
def test_empty(device, layout, shape):
    x, scale = make(layout, shape, device), make(layout, shape, device).requires_grad_()
    for out in (layer_norm(x, shape[-1]), group_norm(x, 2), layer_norm_modulate(x, scale, scale)):
        assert out.shape == shape
    out.abs().sum().backward()
    assert scale.grad.shape == shape


@pytest.mark.parametrize("kind", KINDS)
def test_the_result_takes_writes(device, kind):
    def function(x):
        return layer_norm(x, 4).mul_(2)

    x = make(kind, (2, 4), device).requires_grad_()
    assert_values_and_gradients(function, lambda x: 2 * standard(x, 1e-5), [x])


def test_dtypes(device):
    x, wide = make("planar", (1, 2, 4), device, torch.bfloat16), torch.ones(1, 4, device=device)
    assert layer_norm(x, 4, wide[0]).part_dtype == torch.bfloat16
    assert layer_norm_modulate(x, wide, wide).part_dtype == torch.float32


@pytest.mark.parametrize(
    ("module", "oracle"),
    [
        (lambda: torch.nn.LayerNorm(6), lambda x: standard(x, 1e-5)),
        (lambda: torch.nn.RMSNorm(6), lambda x: standard(x, 0, centre=False)),
        (lambda: torch.nn.GroupNorm(6, 6), lambda x: standard(x, 1e-5)),
    ],
    ids=["layer", "rms", "group"],
)
def test_stock_modules(device, layout, module, oracle):
    module, x = module().to(device, torch.float64), make(layout, (2, 6, 6), device)
    assert_values_and_gradients(module, oracle, [x.requires_grad_()])
    with torch.inference_mode():
        assert_matches(module(x), oracle(exact(x)))
    xs = make(layout, (3, 2, 6, 6), device)
    assert_matches(torch.func.vmap(module)(xs).detach(), oracle(exact(xs)))
    got = torch.func.grad(lambda z: (module(z) + 1).abs().sum())(x.detach())
    assert_matches(
        got.detach(), torch.func.grad(lambda z: (oracle(z) + 1).abs().sum())(exact(x.detach()))
    )


def test_real_tensors_keep_torchs_own_norm_inside_transforms():
    x = make("real", (3, 2, 6))
    with record_paths() as paths:
        got = torch.func.vmap(torch.func.grad(lambda x: F.layer_norm(x, (6,)).exp().sum()))(x)
    assert not paths
    assert_matches(got, torch.func.grad(lambda x: standard(x, 1e-5).exp().sum())(x))


@each_case
def test_torch_func(device, layout, name):
    inputs = [x.detach() for x in inputs_of(name, layout, device=device)]
    xs = make(layout, (3, *inputs[0].shape), device)

    def per_sample(function, xs, rest):
        gradient = torch.func.grad(lambda x: (results(function(x, *rest))[0] + 1).abs().sum())
        return torch.func.vmap(gradient)(xs)

    want = per_sample(CASES[name][1], exact(xs), [exact(x) for x in inputs[1:]])
    assert_matches(per_sample(CASES[name][0], xs, inputs[1:]), want)


@each_case
@pytest.mark.parametrize("kind", ["real", "interleaved"])
def test_compiles_to_one_graph(device, name, kind):
    torch.compiler.reset()
    function = torch.compile(CASES[name][0], fullgraph=True, backend="aot_eager")
    assert_values_and_gradients(function, CASES[name][1], inputs_of(name, kind, device=device))


@pytest.mark.cuda
@each_case
def test_cuda_graph_replay(name, layout):
    function, oracle, _ = CASES[name]
    inputs = [x.detach() for x in inputs_of(name, layout, device="cuda")]
    function(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = results(function(*inputs))[0]
    for x in inputs:
        x.copy_(make(layout, x.shape, "cuda"))
    graph.replay()
    assert_matches(out, results(oracle(*map(exact, inputs)))[0])


@pytest.mark.cuda
def test_offsets_beyond_32_bits():
    x = torch.zeros(2**31 // 4096 + 2, 4096, dtype=torch.bfloat16, device="cuda")
    x[-2:].normal_()
    want = standard(exact(x[-2:]), 1e-5)
    assert_matches(layer_norm(x, 4096)[-2:], want)
    assert_matches(group_norm(x.view(-1, 2, 4096), 2)[-1], want)


X, ROW = torch.zeros(2, 6, 4), torch.zeros(2, 4)
INDEX = torch.zeros(2, 6, dtype=torch.long)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layer_norm(X, 5), r"normalized_shape is \(5,\).*\(2, 6, 4\)"),
        (lambda: layer_norm(X, ()), r"normalized_shape is \(\)"),
        (lambda: layer_norm(X, 4, ROW), r"weight has shape \(2, 4\).*\(4,\)"),
        (lambda: layer_norm(X, 4, eps=-1), "eps must not be negative"),
        (lambda: rms_norm(X, 4, ROW[0].to("meta")), "weight is on meta"),
        (lambda: group_norm(X, 4), r"num_groups is 4.*\(2, 6, 4\)"),
        (lambda: group_norm(X, 2, None, ROW[0]), r"bias has shape \(4,\).*\(6,\)"),
        (lambda: layer_norm_modulate(ROW, ROW, ROW), r"x has shape \(2, 4\)"),
        (
            lambda: layer_norm_modulate(X, X[:, :4, None], ROW),
            r"scale .*\(2, 4, 1, 4\).*\(2, 6, 4\)",
        ),
        (lambda: layer_norm_modulate(X, ROW, X[:, :3]), r"shift has shape \(2, 3, 4\)"),
        (
            lambda: layer_norm_modulate_select(X, INDEX.t(), [ROW] * 3, [ROW] * 3),
            r"index .*\(6, 2\)",
        ),
        (lambda: layer_norm_modulate_select(X, INDEX, [ROW] * 3, [ROW, X, ROW]), r"mods1\[1\] has"),
        (lambda: layer_norm_modulate_select(X, INDEX, [ROW] * 2, [ROW] * 3), "mods0 must be"),
        (lambda: select(X, X, None, ROW.expand(6, 2, 4)), "given together"),
        (lambda: select(X, ROW, X, ROW.expand(6, 2, 4)), r"residual has shape \(2, 4\)"),
    ],
)
def test_bad_values(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_bad_types():
    with pytest.raises(TypeError, match="x must be a floating-point or complex tensor"):
        layer_norm(INDEX, 6)
    with pytest.raises(TypeError, match="index must be an integer"):
        layer_norm_modulate_select(X, INDEX.float(), [ROW] * 3, [ROW] * 3)
