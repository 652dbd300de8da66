"""Writes and shared memory at the borders of compiled code."""

from functools import partial

import pytest
import torch
from torch._dynamo import graph_break
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor.utils import clone_preserve_strides
from torch.utils._pytree import tree_map_only

from complex_tensor import ComplexTensor
from tests.compiler.graphs import without_code_generation
from tests.compiler.programs import WAYS, Way, assert_same_step
from tests.helpers import assert_matches, randn


@pytest.fixture(params=WAYS)
def way(request):
    return Way(request.param)


WRITES = (lambda z: z.mul_(2), lambda z: z.imag.add_(1), lambda z: z[0].zero_())


def test_a_write_to_a_saved_input_or_result_is_noticed(way):
    def assert_raises(result):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            result.real.sum().backward()

    compiled = way.compile(lambda z, w: torch.linalg.inv(z * z + w))
    source = way.tensor(randn(2, 2, requires_grad=True))
    with without_code_generation():
        for write in WRITES:
            z, w = source * 1, source * 1
            result = compiled(z, w)
            write(w)  # which was not saved
            torch.autograd.grad(result.real.sum(), source, retain_graph=True)
            write(z)
            assert_raises(result)
        if way.name != "planar":  # whose result is a copy of the saved one
            assert_raises(compiled(source * 1, source * 1).mul_(2))


def test_a_checkpoint_around_compiled_code(way):
    def outer(function):
        return lambda z: torch.utils.checkpoint.checkpoint(function, z * 2, use_reentrant=False)

    compiled, z = way.compile(lambda z: z * z, backend="aot_eager"), randn(3, requires_grad=True)
    for wrap in (lambda function: function, outer):
        assert_same_step(wrap(compiled), wrap(torch.square), [z], way.tensor)


def written_conjugate(z):
    base = z.clone()
    view = base.conj()
    graph_break()
    view.mul_(2j)
    return base, view


def written_base(z):
    base = z * 2
    view = base.mH[1:]
    graph_break()
    base.mul_(1j)
    return base, view * z[0, 0]


def written_part(z):
    base = z * 2
    view = base.conj().imag
    graph_break()
    view.add_(1)
    return base + 1, view * 2


def both_parts(z):
    base = z * 2
    real, imag = base.real, base.imag
    graph_break()
    real.mul_(3)
    return real + imag, imag * 2


def view_of_written_slice(z):
    view = (z * 2)[1:, ::2].conj()
    graph_break()
    view.mul_(1j)
    return view[1:], view * 2


def several_views(z):
    base = z * 2
    views = base.mH, base[1:]
    graph_break()
    return views[0] * 2, views[1] * 1j


@pytest.mark.parametrize(
    "function",
    [
        written_conjugate,
        written_base,
        written_part,
        both_parts,
        view_of_written_slice,
        several_views,
    ],
)
@pytest.mark.parametrize("way", [Way(name) for name in WAYS[:2]], ids=WAYS[:2])
def test_a_view_crosses_a_graph_break(way, function):
    compiled = way.compile(function, backend="aot_eager", fullgraph=False)
    z = randn(3, 3, requires_grad=True)
    assert_same_step(compiled, function, [z], way.tensor)
    with torch.no_grad():
        for pair in zip(compiled(way.tensor(z)), function(z), strict=True):
            assert_matches(*pair)


def shared(native):
    return ComplexTensor.from_interleaved(native, copy=False)


# Of an input ``z``, an intermediate ``w``, and a real input ``x``. With whether they compile.
SHARED_RESULTS = {
    "w, w.real": True,
    "w.conj().imag, w": True,
    "torch.view_as_real(w), w, w.imag[0]": True,
    "w.real.T, w.imag[1]": True,
    "z.imag[0], z[0]": True,
    "shared(native), native": True,
    "shared(torch.view_as_complex(x.unflatten(1, (2, 2)))), w": True,
    "shared(torch.view_as_complex(x.view(-1, 2)[1:])), z.conj().imag": True,
    "w[0], w.real": False,
    "w.real, w.real[0]": False,
}


@pytest.mark.parametrize("results", SHARED_RESULTS)
def test_a_write_to_a_result_reaches_the_gradients_of_its_views(results, layout):
    def writing(function):
        def run(z, x):
            z, x = z * 1, x * 1
            views = function(z, x)
            views[0].mul_(3), views[1].mul_(5)
            return *views, z, x

        return run

    scope = {"torch": torch, "shared": shared}
    source = f"lambda z, x: (lambda w, native: ({results}))(z * 2j, torch.complex(x, 2 * x))"
    way, reference = Way(layout), eval(source, scope | {"shared": torch.ops.aten.alias})
    options = {"backend": "aot_eager", "fullgraph": SHARED_RESULTS[results]}
    compiled = way.compile(eval(source, scope), **options)
    inputs = [randn(3, 3), randn(3, 4, dtype=torch.float64)]
    inputs = [x.requires_grad_() for x in inputs]
    assert_same_step(writing(compiled), writing(reference), inputs, way.tensor)


def test_a_write_to_a_returned_part_of_a_constant_input_is_differentiated(layout):
    z, x = Way(layout).tensor(randn(2, 3)), randn(3, dtype=torch.float64, requires_grad=True)
    torch.compile(lambda z: z.imag[0], backend="aot_eager", fullgraph=True)(z).copy_(x)
    assert_matches(torch.autograd.grad(z.abs().square().sum(), x)[0], 2 * x.detach())


@pytest.mark.parametrize("dynamic", [False, True])
def test_views_of_an_input_that_the_backend_has_copied(layout, dynamic):
    """On a GPU, Inductor copies misaligned inputs, and those of a CUDA graph."""

    def copying(graph, _):
        copies = partial(tree_map_only, torch.Tensor, clone_preserve_strides)
        return make_boxed_func(lambda *inputs: graph(*copies(inputs)))

    def function(z):
        return z[1], z.imag[0]

    native = randn(4, 3)
    backend = aot_autograd(fw_compiler=copying)
    compiled = torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic)
    z = Way(layout).tensor(native)
    for rows in (slice(0, 2), slice(1, 3)):
        for pair in zip(compiled(z[rows]), function(native[rows]), strict=True):
            assert_matches(*pair)


@pytest.mark.parametrize("place", ["[1:3]", "[:, 1:]"])
def test_views_of_a_written_slice_without_gradients(layout, place):
    def function(z):
        z.mul_(2)
        return z[1], z.imag[0]

    native = randn(4, 3)
    z = Way(layout).tensor(native)
    with torch.no_grad():
        actual = torch.compile(function)(eval(f"z{place}"))
    expected = function(eval(f"native{place}"))
    z.add_(1j), native.add_(1j)
    for pair in zip((*actual, z), (*expected, native), strict=True):
        assert_matches(*pair)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_written_view_that_inductor_computes_by_itself(layout, dynamic):
    def function(z):
        w = z * 2
        return z[1].zero_(), z.imag[:, 1], w, w[2].zero_()

    compiled = torch.compile(function, fullgraph=not dynamic, dynamic=dynamic)
    inputs = [randn(4, 3, requires_grad=True)]
    assert_same_step(
        lambda z: compiled(z * 1), lambda z: function(z * 1), inputs, Way(layout).tensor
    )


@pytest.mark.parametrize("shape", [(2, 4), (4, 3)])
def test_pairs_that_do_not_lie_along_the_last_dim_of_an_input(shape):
    def function(x):
        return shared(torch.view_as_complex(x.T.view(-1, 2)))

    x = randn(*shape[::-1], dtype=torch.float64).T.requires_grad_()
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    assert_same_step(compiled, lambda x: torch.view_as_complex(x.T.view(-1, 2)), [x])


def test_views_of_constants_cross_a_graph_break(way):
    def function(z, x):
        w = z * 2
        negated, part, row = z.conj().imag, w.conj().imag, w[1]
        graph_break()
        z.mul_(3)
        return w, negated, part, row

    def written(function):
        def run(z, x):
            w, negated, part, row = function(z * 1, x)
            part.mul_(x)
            return w + negated + row

        return run

    inputs = [randn(2, 3), randn(3, dtype=torch.float64, requires_grad=True)]
    compiled = way.compile(function, fullgraph=False)
    assert_same_step(written(compiled), written(function), inputs, way.tensor)


def test_a_native_view_of_one_planar_number_is_no_copy():
    z = Way("planar").tensor(torch.tensor(1 + 2j))
    pairs = torch.compile(
        lambda z: torch.view_as_complex(torch.view_as_real(z)), backend="aot_eager"
    )
    pairs(z).mul_(2)
    assert z.item() == 2 + 4j


def test_a_gradient_that_was_written_through_its_conjugate(layout):
    def function(z):
        product, view = (z.real > 0) * z, z.mH
        view[:, torch.tensor([1])] = 2 + 0j
        return product, view

    compiled = torch.compile(function, backend="aot_eager")
    inputs = [randn(3, 2, requires_grad=True)]
    way = Way(layout)
    assert_same_step(lambda z: compiled(z * 1), lambda z: function(z * 1), inputs, way.tensor)


def test_a_native_input_meets_a_tensor_that_is_built_inside():
    def function(join):
        return lambda x, z: (join(x, 2 * x) * z).real

    inputs = [randn(3, dtype=torch.float64, requires_grad=True), randn(3, requires_grad=True)]
    with without_code_generation():
        compiled = torch.compile(function(ComplexTensor), fullgraph=True)
        assert_same_step(compiled, function(torch.complex), inputs)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_native_view_of_an_input_crosses_a_graph_break(requires_grad):
    def function(z, other):
        view, doubled = z.as_interleaved(), other * 2
        graph_break()
        return view, view * doubled

    native, other = randn(3, 4), randn(4, requires_grad=requires_grad)
    z = Way("interleaved").tensor(native)
    view, product = torch.compile(function, backend="aot_eager")(z, other)
    assert_matches(product, native * other * 2)
    z.mul_(2)
    assert_matches(view, native * 2)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_views_of_an_input_after_a_write_to_a_negated_part(layout, requires_grad):
    def function(z):
        z.conj().imag.mul_(2)
        return z.conj(), z[0], z.real, z.imag, z.conj().imag

    native = randn(3, requires_grad=requires_grad)
    z, native = Way(layout).tensor(native) * 1, native * 1
    actual = torch.compile(function, backend="aot_eager")(z)
    for pair in zip((*actual, z), (*function(native), native), strict=True):
        assert_matches(*pair)


@pytest.mark.parametrize(
    "view",
    [
        lambda z: z.unfold(0, 3, 1),
        lambda z: z.imag.unfold(0, 4, 2),
        lambda z: z.as_strided((4, 3), (1, 1)),
        lambda z: z.real.expand(2, 6),
    ],
)
def test_a_result_may_overlap_itself(way, view):
    def gradient(function, z):
        result = function(z)
        weights = torch.arange(result.numel()).view(result.shape)
        return torch.autograd.grad((result * weights).abs().square().sum(), z)[0]

    def doubled(z):
        return view(z * 2)

    native = randn(6, requires_grad=True)
    with without_code_generation():
        found = gradient(way.compile(doubled), way.tensor(native))
    assert_matches(found, gradient(doubled, native))
