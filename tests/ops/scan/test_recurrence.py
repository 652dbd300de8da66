"""``linear_recurrence`` and ``nn.LRU`` without a kernel; and the kernel's builds."""

import pytest
import torch

import complex_tensor
from complex_tensor import ComplexTensor, linear_recurrence, nn, to_native
from complex_tensor._kernels import nvrtc
from tests.helpers import assert_matches, ours, randn
from tests.kernels import cuda_c
from tests.ops.scan.loop import gates, loop


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [1, 2, 3, 7, 12])
def test_values_and_gradients(length, reverse, layout):
    for gate, initial in (((2, length, 3), (3,)), ((3,), (2, 3)), ((length, 1), None)):
        natives = [gates(*gate), randn(2, length, 3), *([randn(*initial)] if initial else [])]
        natives = [x.requires_grad_() for x in natives]
        inputs = [ours(x, layout) for x in natives]
        actual = linear_recurrence(*inputs[:2], 1, *inputs[2:], reverse=reverse)
        expected = loop(*natives[:2], 1, *natives[2:], reverse=reverse)
        assert type(actual) is ComplexTensor and actual.is_contiguous()
        assert_matches(actual, expected)
        seed = torch.randn_like(expected)
        gradients = torch.autograd.grad(actual, inputs, seed)
        for pair in zip(gradients, torch.autograd.grad(expected, natives, seed), strict=True):
            assert_matches(*pair)


def test_numbers_real_operands_and_dtypes():
    x = torch.randn(5, 2)
    assert_matches(linear_recurrence(0.5, x, 0, initial=2), loop(0.5, x, 0, 2))
    assert_matches(linear_recurrence(0.5j, x, -1, initial=1j), loop(0.5j, x, -1, 1j))
    narrow = ours(randn(5, 2), "planar").cast_parts(torch.bfloat16)
    assert linear_recurrence(0.5j, narrow, 0).part_dtype == torch.bfloat16
    assert linear_recurrence(x, narrow, 0).part_dtype == torch.float32
    for shape in ((0, 2), (3, 0)):
        assert linear_recurrence(0.5, randn(*shape), 0, initial=1).shape == shape


def test_transforms():
    a, b = gates(4, 3), randn(4, 5, 3)
    mapped = torch.func.vmap(lambda a, b: linear_recurrence(a, b, 0))(a, b)
    assert_matches(mapped, loop(a[:, None], b, 1))
    actual, expected = (
        torch.func.jvp(lambda a, f=f: f(a, b, 1), (a[0],), (a[1],))
        for f in (linear_recurrence, loop)
    )
    assert_matches(actual[1], expected[1])


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"a": "gate"}, TypeError, "a must be a tensor"),
        ({"b": torch.ones(4, 3, dtype=torch.long)}, TypeError, "b must be a floating-point"),
        ({"a": torch.ones(2)}, ValueError, "do not broadcast"),
        ({"a": torch.ones(3, device="meta")}, ValueError, "a is on meta"),
        ({"dim": 2}, IndexError, "out of range"),
        ({"dim": 0.0}, TypeError, "dim must be an integer"),
        ({"initial": torch.ones(4, 3)}, ValueError, r"initial has shape \(4, 3\)"),
        ({"a": 1, "b": torch.ones(())}, ValueError, "no dims"),
    ],
)
def test_bad_arguments(change, error, words):
    with pytest.raises(error, match=words):
        linear_recurrence(**{"a": gates(3), "b": randn(4, 3), "dim": 0, **change})


def lru_by_definition(layer, u, state=None):
    gate = torch.exp(-layer.nu_log.exp() + 1j * layer.theta_log.exp())
    drive = u.to(gate.dtype) @ to_native(layer.B).T * layer.gamma_log.exp()
    h = loop(gate, drive, -2, state)
    return (h @ to_native(layer.C).T).real + layer.D * u, h[..., -1, :]


def test_lru_follows_its_definition_whole_in_pieces_and_by_steps():
    layer, u = nn.LRU(3, 4, dtype=torch.float64), torch.randn(2, 6, 3, dtype=torch.float64)
    expected, last = lru_by_definition(layer, u)
    weights = list(layer.parameters())
    gradients = (torch.autograd.grad(y.square().sum(), weights) for y in (layer(u), expected))
    for pair in zip(*gradients, strict=True):
        assert_matches(*pair)
    first, state = layer.step(u[:, 0])
    middle, state = layer(u[:, 1:5], state, return_state=True)
    final, state = layer.step(u[:, 5], state)
    assert_matches(torch.cat((first[:, None], middle, final[:, None]), 1), expected)
    assert_matches(state, last)


def test_lru_starts_on_its_ring_with_a_state_of_unit_variance():
    layer = nn.LRU(16, 256, r_min=0.5, r_max=0.9, max_phase=0.3)
    modulus = (-layer.nu_log.exp()).exp()
    assert 0.5 <= modulus.min() < 0.52 and 0.88 < modulus.max() <= 0.9
    assert 0.28 < layer.theta_log.exp().max() <= 0.3
    _, state = layer(torch.randn(8, 40, 16), return_state=True)
    assert 0.85 < state.abs().square().mean() < 1.15


def test_lru_in_16_bits_keeps_its_gate_and_state_in_float32():
    layer = nn.LRU(8, r_min=0.999, r_max=0.9999, dtype=torch.bfloat16)
    u = torch.randn(1, 500, 8).bfloat16()
    y, state = layer(u, return_state=True)
    assert y.dtype == torch.bfloat16 and layer.step(u[:, 0], state)[1].part_dtype == torch.float32
    _, exact = lru_by_definition(layer.double(), u.double())
    assert (to_native(state) - exact).norm() < 0.02 * exact.norm()


def test_lru_refuses_bad_arguments():
    with pytest.raises(ValueError, match="r_min"):
        nn.LRU(3, r_min=0.9, r_max=0.5)
    with pytest.raises(TypeError, match="input must be real"):
        nn.LRU(3)(randn(2, 3))
    with pytest.raises(ValueError, match="input has shape"):
        nn.LRU(3)(torch.ones(3))
    with pytest.raises(ValueError, match="state has shape"):
        nn.LRU(3).step(torch.ones(2, 3), randn(3, 3))


def test_lru_compiles_whole():
    layer, u = nn.LRU(3, 2), torch.randn(2, 3, 3)
    actual, expected = torch.compile(layer, backend="aot_eager", fullgraph=True)(u), layer(u)
    assert_matches(actual, expected)
    assert_matches(*(torch.autograd.grad(y.sum(), layer.B)[0] for y in (actual, expected)))


def test_lru_exports_for_any_length():
    layer, shapes = nn.LRU(3, 2), [{1: torch.export.Dim("length", max=8)}]
    program = complex_tensor.compiler.export(layer, (torch.randn(2, 4, 3),), dynamic_shapes=shapes)
    assert not any("complex" in str(node.target) for node in program.graph.nodes)
    u = torch.randn(2, 7, 3)
    assert_matches(program.module()(u), layer(u))


def test_the_largest_tiles_build_for_every_card(monkeypatch):
    sources = []
    monkeypatch.setattr(nvrtc, "emulate_on_cpu", lambda launch, _: sources.append(launch.source))
    a, b = (randn(*shape, requires_grad=True) for shape in ((3,), (1100, 3)))
    torch.autograd.grad(linear_recurrence(a, b, 0), (a, b), b.detach())
    assert len(sources) == 2
    for source in sources:
        assert all("registers" in text for text in cuda_c.build(source).values())
