"""What both ways to compile promise, through Inductor's tracing and graph passes."""

import importlib.util

import pytest
import torch

import complex_tensor
from benchmarks.programs.models import s4d
from complex_tensor import ComplexTensor, to_native
from complex_tensor._parts.layout import PACK
from tests.compiler.graphs import without_code_generation
from tests.compiler.programs import PROGRAMS, WAYS, Way, assert_same_step, chain, mutate
from tests.helpers import assert_matches, ours, randn


@pytest.fixture(params=WAYS)
def way(request):
    return Way(request.param)


@pytest.fixture(autouse=True)
def graphs():
    with without_code_generation() as graphs:
        yield graphs


def packs(graph):
    return graph.find_nodes(op="call_function", target=PACK)


def test_a_chain_packs_only_its_result_and_its_gradients(way, graphs):
    assert_same_step(way.compile(chain), chain, PROGRAMS["chain"][1](), way.tensor)
    forward, backward = graphs
    assert (len(packs(forward)), len(packs(backward))) == (1, 4)


def test_one_graph_serves_all_sizes(way):
    def function(z, w):
        product = (z * w.conj()).reshape(-1)
        return product[1:] * 0.5j, (z.mT @ z).sum(0)

    compiled = way.compile(function, dynamic=True)
    for stance, (rows, columns) in (("default", (3, 4)), ("fail_on_recompile", (7, 5))):
        inputs = [randn(rows, columns, requires_grad=True), randn(columns, requires_grad=True)]
        with torch.compiler.set_stance(stance):
            assert_same_step(compiled, function, inputs, way.tensor)


def test_empty_results_and_sizes_of_one_and_two(layout):
    def function(z):
        return z.tile(0), z.tile(1), (z * z).sum(1, keepdim=True), z[:1, :1] * 2

    way = Way(layout)
    inputs = [randn(3, 2, requires_grad=True)]
    assert_same_step(way.compile(function, dynamic=True), function, inputs, way.tensor)


def test_a_second_call_does_not_recompile(way):
    def function(z):
        return z.real * z

    with torch.autograd._force_original_view_tracking(False):
        way.compile(function)(way.tensor(randn(3)))
        assert ours(randn(3), "planar").real.shape == (3,)  # turns on view replay
        z = randn(3)
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_matches(way.compile(function)(way.tensor(z)), function(z))


@pytest.mark.parametrize("view", [lambda z: z, lambda z: z[1:, ::2].mT, torch.conj])
def test_the_caller_sees_writes_to_an_input(way, view):
    native = randn(4, 6)
    z, x = way.tensor(native), torch.randn(view(native).shape[-1], dtype=torch.float64)
    compiled = way.compile(mutate, fullgraph=way.name != "native" or view is not torch.conj)
    for pair in zip(compiled(view(z), x), mutate(view(native), x), strict=True):
        assert_matches(*pair)
    assert_matches(z, native)


def test_gradients_through_a_written_input(way):
    def function(z, w):
        z.mul_(w)
        return z * z

    compiled = way.compile(function)
    inputs = [randn(3, requires_grad=True), randn(3, requires_grad=True)]
    assert_same_step(
        lambda z, w: compiled(z * 1, w), lambda z, w: function(z * 1, w), inputs, way.tensor
    )


def test_backward_reads_a_written_buffer_as_it_was(way):
    def function(z, re):
        result = z * (torch.complex if way.name == "native" else ComplexTensor)(re, re * 2)
        re.add_(1)
        return result

    compiled, re = way.compile(function), torch.randn(3, dtype=torch.float64)
    assert_same_step(
        lambda z: compiled(z, re.clone()),
        lambda z: z * torch.complex(re, re * 2),
        [randn(3, requires_grad=True)],
        way.tensor,
    )


VIEWS = [torch.conj, lambda z: z[1:, ::2], lambda z: z.mH, lambda z: z[0].expand(3, 6)]


def test_conjugated_and_strided_inputs(way):
    def function(z):
        return z * z + z.imag, z.clone()

    compiled = way.compile(function, dynamic=False)
    for view in VIEWS:
        assert_same_step(
            lambda z, view=view: compiled(view(z)),
            lambda z, view=view: function(view(z)),
            [randn(4, 6, requires_grad=True)],
            way.tensor,
        )


def test_a_conjugated_gradient(way):
    compiled = way.compile(lambda z: z * z)
    inputs = [randn(3, requires_grad=True)]
    assert_same_step(lambda z: compiled(z).conj(), lambda z: (z * z).conj(), inputs, way.tensor)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_outputs_alias_as_in_eager_code(way, requires_grad):
    def function(z):
        w = z * z
        # With gradients, torch refuses more views than these if there is a subclass about.
        more = () if requires_grad else (w.mT[1:], w.conj(), z.conj().imag)
        return z[1], z.conj(), w, w.imag, z.real, *more, to_native(z)

    native = randn(2, 3, requires_grad=requires_grad)
    z = way.tensor(native)
    actual, expected = way.compile(function)(z), function(native)
    with torch.no_grad():
        for source, results in ((z, actual), (native, expected)):
            source.add_(1j)
            results[2].mul_(2)
        if way.name == "planar":  # its native form is a copy
            actual, expected = actual[:-1], expected[:-1]
        for pair in zip(actual, expected, strict=True):
            assert_matches(*pair)
    assert way.name == "planar" or type(actual[-1]) is torch.Tensor


@pytest.mark.parametrize("built_inside", [False, True])
def test_both_parts_of_an_intermediate_are_returned(layout, built_inside):
    def function(z):
        w = z * z
        return w.real, w.imag

    def from_parts(pairs):
        return function(ComplexTensor(pairs[..., 0], pairs[..., 1]))

    compiled = torch.compile(from_parts if built_inside else function, fullgraph=True)
    convert = torch.view_as_real if built_inside else lambda z: z
    assert_same_step(
        lambda z: compiled(convert(z)), function, [randn(3, requires_grad=True)], Way(layout).tensor
    )


def test_a_part_of_a_new_tensor_does_not_alias_its_source():
    x = torch.randn(3)
    original = x.clone()
    torch.compile(lambda x: ComplexTensor(x, x).real, fullgraph=True)(x).zero_()
    complex_tensor.compile(lambda x: torch.complex(x, x).real, fullgraph=True)(x).zero_()
    assert torch.equal(x, original)


def test_a_library_call_is_right_the_first_time(way):
    inputs = [randn(3, 2, requires_grad=True)]
    assert_same_step(way.compile(lambda z: z.pinverse()), torch.pinverse, inputs, way.tensor)


def test_a_solve_from_the_right(way):
    def function(a, b):
        return torch.linalg.solve(a, b, left=False) * 1j

    inputs = [randn(3, 3, requires_grad=True), randn(2, 3, requires_grad=True)]
    assert_same_step(way.compile(function), function, inputs, way.tensor)


def test_a_triangular_solve_has_the_strides_that_inductor_predicts(way, graphs):
    def function(a, b):
        return torch.linalg.solve_triangular(a, b, upper=True)

    inputs = [randn(3, 3, requires_grad=True), randn(3, 2, requires_grad=True)]
    assert_same_step(way.compile(function), function, inputs, way.tensor)
    op = torch.ops.aten.linalg_solve_triangular.default
    calls = [node for graph in graphs for node in graph.find_nodes(op="call_function", target=op)]
    # It takes no conjugate bit into account, and without one the result is column-major.
    assert [node.meta["val"].stride() for node in calls] == [(1, 3), (1, 3)]


def test_a_changing_python_number(way):
    compiled, z = way.compile(lambda z, scale: z * scale + 1j), randn(3)
    for scale in (0.5, 0.25, 3.0, 2, 5, 1j):
        assert_matches(compiled(way.tensor(z), scale), z * scale + 1j)


def test_checkpoint_and_cond(way):
    def function(z):
        w = torch.utils.checkpoint.checkpoint(lambda z: z * z * 1j, z, use_reentrant=False)
        if way.name != "native":  # `cond` takes no subclass
            return w
        return torch.cond(w.real.sum() > 0, lambda w: w * w, lambda w: w + 1, (w,))

    assert_same_step(way.compile(function), function, [randn(3, requires_grad=True)], way.tensor)


def test_a_module_trains(way):
    torch.manual_seed(0)
    native = torch.nn.Linear(3, 2, dtype=torch.complex128)
    module = torch.nn.Linear(3, 2, dtype=torch.complex128)
    module.load_state_dict(native.state_dict())
    if way.name != "native":
        complex_tensor.convert(module)
    z = randn(4, 3)
    for model, x in ((way.compile(module), way.tensor(z)), (native, z)):
        optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            model(x).abs().sum().backward()
            optimizer.step()
    assert_matches(module.weight, native.weight)


def test_a_graph_break_between_complex_ops(way):
    def function(z):
        w = z * z
        torch._dynamo.graph_break()
        w[1:] = z[1:]
        return to_native(w * 1j) if way.name == "planar" else w * 1j

    compiler = complex_tensor.compile if way.name == "native" else torch.compile
    assert_same_step(compiler(function), function, [randn(3, requires_grad=True)], way.tensor)


def test_other_compiled_code_is_left_alone(graphs):
    settings = torch._inductor.config.get_config_copy()
    z = randn(3)
    complex_tensor.compile(lambda z: z * z)(z)
    torch.compile(lambda z: z * z)(z)
    assert [node.target for node in graphs[1].nodes][1:-1] == [torch.ops.aten.mul.Tensor]
    assert torch._inductor.config.get_config_copy() == settings


def test_a_call_skips_the_general_code_for_subclasses(monkeypatch):
    compiled, z = torch.compile(lambda z: z * z), randn(3)
    compiled(ours(z, "planar"))
    if importlib.util.find_spec("torch._functorch._aot_autograd.subclass_codegen") is None:
        monkeypatch.setattr(ComplexTensor, "__tensor_unflatten__", None)
    assert_matches(compiled(ours(z, "planar")), z * z)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.fft.irfft(torch.fft.rfft(x, 32) * torch.fft.rfft(input=x, n=32)),
        lambda x: torch.fft.hfft(x) + torch.fft.fft2(x).imag.sum(),
        lambda x: torch.stft(x, 8, window=x[0, :8], return_complex=True).real,
    ],
)
def test_a_real_signal_in_16_bits_is_transformed(dtype, function):
    x = torch.randn(2, 16).to(dtype).requires_grad_()
    with without_code_generation():
        found = complex_tensor.compile(function, fullgraph=True)(x)
    expected = function(x.double())
    assert found.dtype == dtype
    pairs = [(y, *torch.autograd.grad(y.square().mean(), x)) for y in (found.double(), expected)]
    for rounded, exact in zip(*pairs, strict=True):
        assert (rounded - exact).norm() <= 4 * torch.finfo(dtype).eps * exact.norm()


def test_a_real_signal_that_autocast_widens_keeps_its_dtype():
    x = torch.randn(16).bfloat16()
    with torch.autocast("cpu"):
        found = complex_tensor.compile(lambda x: torch.fft.rfft(x), backend="aot_eager")(x)
        torch.testing.assert_close(found, torch.fft.rfft(x))


def test_a_converted_state_space_layer_compiles_under_autocast(device):
    model, (u,), _ = s4d(small=True)
    model, u = model.to(device), u.to(device).requires_grad_()
    expected = model(u)
    (expected_gradient,) = torch.autograd.grad(expected.square().sum(), u)
    with without_code_generation():
        with torch.autocast(device, torch.bfloat16):
            found = complex_tensor.compile(complex_tensor.convert(model), fullgraph=True)(u)
        (gradient,) = torch.autograd.grad(found.square().sum(), u)
    for rounded, exact in ((found, expected), (gradient, expected_gradient)):
        assert (rounded - exact).norm() <= 4 * torch.finfo(torch.bfloat16).eps * exact.norm()
