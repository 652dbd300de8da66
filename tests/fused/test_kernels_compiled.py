"""Products and norms, which Inductor's graphs hold as single ops that run the eager kernels."""

from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import complex_tensor
from complex_tensor import diffusion, nn
from complex_tensor._kernels.paths import record_paths
from complex_tensor.testing import oracles
from tests.compiler.graphs import without_code_generation
from tests.ops.compare import check, make

OPS, aten = torch.ops.complex_tensor, torch.ops.aten


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()


def run(function, oracle, shapes, kinds, device, dtype=torch.float64, frozen=(), **options):
    """Compare three calls, of which the last is replayed. Returns the ops of the graphs."""
    compiler = complex_tensor.compile if "native" in kinds[:1] else torch.compile
    compiled = compiler(lambda *args: function(*args), fullgraph=True, **options)
    with without_code_generation() as graphs:
        for _ in range(3):
            pairs = zip(shapes, kinds, strict=False)
            inputs = [make(s, kind, dtype, device, kind not in frozen) for s, kind in pairs]
            check(compiled, *inputs, oracle=oracle)
    return [node.target for graph in graphs for node in graph.nodes]


# Inductor rewrites products of vectors as sums before any rule sees them.
PRODUCTS = {
    "linear": (F.linear, [(2, 5, 66), (3, 66), (3,)]),
    "adjoint": (lambda a, b: a.mH @ b.conj(), [(70, 3), (70, 2)]),
    "broadcast": (torch.matmul, [(4, 4), (3, 4, 5)]),
    "scaled": (lambda a, b, c: torch.baddbmm(c, a, b, alpha=2), [(2, 4, 66), (2, 66, 3), (3,)]),
    "summed": (lambda a, b, c: torch.addbmm(c, a, b), [(2, 4, 40), (2, 40, 3), (4, 3)]),
}
KINDS = [
    ("planar",) * 3,
    ("interleaved",) * 3,
    ("native",) * 3,
    ("real", "planar", "interleaved"),
    ("planar", "real", "planar"),
]


@pytest.mark.parametrize(
    ("name", "kinds"),
    [(name, KINDS[(i + j) % len(KINDS)]) for i, name in enumerate(PRODUCTS) for j in (0, 1)],
)
def test_products(device, name, kinds):
    function, shapes = PRODUCTS[name]
    # A real factor that needs a gradient makes a real product before any rule is reached.
    ops = run(function, function, shapes, kinds, device, frozen=["real"])
    # A thin product may be a contraction, or a sum that Inductor fuses, but none is taken apart.
    assert not {aten.mm.default, aten.bmm.default, aten.addmm.default} & set(ops)
    assert OPS.matmul.default in ops or name in ("adjoint", "broadcast")


def layer_norm(x, shape):
    return oracles.layer_norm(x, 1, 0)


def modulated(x, scale, shift, weight):
    return oracles.layer_norm(x, weight, 0, 1e-6) * (1 + scale) + shift


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "kinds", [("planar",) * 4, ("interleaved",) * 4, ("planar", "interleaved", "real", "real")]
)
def test_norms(device, kinds, dynamic):
    def conjugated(function):
        return lambda x, scale, *rest: function(x.conj(), scale.conj(), *rest).conj() * x

    shapes = [(2, 4, 6), (2, 1, 6), (2, 4, 6), (6,)]
    functions = map(conjugated, (diffusion.layer_norm_modulate, modulated))
    ops = run(*functions, shapes, kinds, device, dynamic=dynamic)
    assert ops.count(OPS.row_norm.default) == ops.count(OPS.row_norm_backward.default) == 1


def test_a_norm_of_a_transpose_keeps_its_order_in_memory(device, layout):
    def with_norm(norm):
        return lambda x: norm(x.mT, (4,)).mT.reshape(-1)

    functions = map(with_norm, (diffusion.layer_norm, layer_norm))
    assert OPS.row_norm.default not in run(*functions, [(4, 6)], [layout], device)


def test_a_checkpointed_layer_in_bfloat16(device, layout):
    def layer(norm, activation):
        return lambda x, weight: activation(F.linear(norm(x, (8,)), weight))

    def each_part(z):
        return torch.complex(F.gelu(z.real), F.gelu(z.imag))

    ours = layer(diffusion.layer_norm, nn.GELU())
    ops = run(
        lambda *args: checkpoint(ours, *args, use_reentrant=False),
        layer(layer_norm, each_part),
        *([(5, 8), (16, 8)], [layout] * 2, device, torch.bfloat16),
    )
    assert ops.count(OPS.row_norm.default) == 2


def test_generated_code_calls_the_kernels_at_new_sizes(device, layout):
    def layer(norm):
        return lambda x, weight: F.linear(norm(x * 2, (6,)), weight).exp()

    compiled = torch.compile(layer(diffusion.layer_norm), fullgraph=True, dynamic=True)
    for tokens in (5, 7):
        inputs = [make(s, layout, torch.float64, device, True) for s in ((tokens, 6), (3, 6))]
        stance = torch.compiler.set_stance("fail_on_recompile") if tokens == 7 else nullcontext()
        with stance, record_paths() as paths:
            check(compiled, *inputs, oracle=layer(layer_norm))
        assert "triton" in paths


@pytest.mark.parametrize("inside", [False, True])
def test_a_write_to_the_input_of_a_norm(device, layout, inside):
    def residual(x):
        x += norm(x)
        return x

    def plain_norm(x):
        return diffusion.layer_norm(x, 6)

    norm = plain_norm if inside else torch.compile(plain_norm, fullgraph=True)
    step = torch.compile(residual, fullgraph=True) if inside else residual
    x = make((4, 6), layout, torch.float64, device, True)
    check(lambda x: step(x * 1), x, oracle=lambda x: x + layer_norm(x, 6))


def test_a_gradient_penalty_through_a_norm(device, layout):
    def penalty(norm):
        def function(x):
            gain = x.real * 2
            loss = (norm(x * gain, 6) ** 3).real.sum()
            return x * torch.autograd.grad(loss, gain, create_graph=True)[0]

        return function

    with torch._dynamo.config.patch(trace_autograd_ops=True):
        run(*map(penalty, (diffusion.layer_norm, layer_norm)), [(4, 6)], [layout], device)


def test_a_norm_of_rows_that_a_mask_picks(device, layout):
    def picked(norm):
        return lambda x: norm(x[mask], 6).sum(0)

    mask = torch.tensor([True, False, True, True], device=device)
    functions = map(picked, (diffusion.layer_norm, layer_norm))
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        run(*functions, [(4, 6)], [layout], device)


def test_export_keeps_to_standard_ops(device):
    layer = torch.nn.Sequential(nn.LayerNorm(6), nn.Linear(6, 3)).to(device)
    x = make((2, 6), "planar", torch.float32, device)
    program = complex_tensor.compiler.export(layer, (x,))
    assert not any("complex_tensor" in str(node.target) for node in program.graph.nodes)
