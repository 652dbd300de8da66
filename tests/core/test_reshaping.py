import gc
import weakref

import pytest
import torch
from torch import nn

from tests.helpers import assert_matches, ours, randn

# Each change in place, and the view that has the same result.
CHANGES = {
    "t_": ("t_", "t", ()),
    "transpose_": ("transpose_", "transpose", (1, 0)),
    "swapaxes_": ("swapaxes_", "swapaxes", (0, 1)),
    "swapdims_": ("swapdims_", "swapdims", (0, 1)),
    "unsqueeze_": ("unsqueeze_", "unsqueeze", (0,)),
    "as_strided_": ("as_strided_", "as_strided", ((3, 3), (1, 3))),
}


def reads_an_old_view(z, change):
    v = z + 1
    row, part = v[0], v.imag[1]
    v = change(v)
    return row + part * 3 + v.mul_(2j)[0]


def writes_to_an_old_view(z, change):
    v = z + 1
    row, part = v[0], v.real[2]
    v = change(v)
    row.mul_(z[1])
    part.mul_(3)
    return v


def changes_a_view(z, change):
    v = z + 1
    change(v[:])[0].mul_(3j)
    return v


def changes_a_constant(z, change):
    v = torch.ones_like(z)
    row = v[0]
    v = change(v)
    row.copy_(z[1])
    return v


PROGRAMS = [reads_an_old_view, writes_to_an_old_view, changes_a_view, changes_a_constant]


def value_and_gradient(program, z, name, *args):
    result = program(z, lambda v: getattr(v, name)(*args))
    weights = torch.arange(1.0, result.numel() + 1).view(result.shape)
    return result, *torch.autograd.grad((result * weights * (2 + 1j)).real.sum(), z)


def assert_same_run(actual, expected):
    for pair in zip(actual, expected, strict=True):
        assert_matches(*pair)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_view_outlives_a_change_of_shape(program, change, layout):
    (in_place, view, args), native = CHANGES[change], randn(3, 3, requires_grad=True)
    assert_same_run(
        value_and_gradient(program, ours(native, layout), in_place, *args),
        value_and_gradient(program, native, view, *args),
    )


def test_a_view_outlives_a_resize(layout):
    native = randn(3, 3, requires_grad=True)
    assert_same_run(
        value_and_gradient(changes_a_constant, ours(native, layout), "resize_", 9, 1),
        value_and_gradient(changes_a_constant, native, "view", 9, 1),
    )


def test_planar_memory_with_views_cannot_grow():
    z = ours(torch.tensor([1j, 2]), "planar")
    view = z[1:]
    with pytest.raises(RuntimeError, match="from_interleaved"):
        z.resize_(3)
    del view
    assert z.resize_(3)[:2].tolist() == [1j, 2]


@pytest.mark.parametrize("program", [reads_an_old_view, writes_to_an_old_view])
def test_in_compiled_code(program):
    compiled = torch.compile(
        lambda z: program(z, lambda v: v.t_()), backend="aot_eager", fullgraph=True
    )
    native = randn(3, 3, requires_grad=True)
    assert_same_run(
        value_and_gradient(lambda z, _: compiled(z), ours(native, "interleaved"), ""),
        value_and_gradient(program, native, "t"),
    )


def test_after_a_graph_break():
    native = randn(3, 4)
    compiled = torch.compile(lambda z: z.conj().resize_(12), backend="aot_eager")
    assert_matches(compiled(ours(native, "planar")), native.conj().view(12))


def test_inside_a_transform():
    def gradient(z, name):
        def loss(z):
            return writes_to_an_old_view(z, lambda v: getattr(v, name)())[0].abs().sum()

        return torch.func.grad(loss)(z)

    native = randn(3, 3)
    assert_matches(gradient(ours(native, "interleaved"), "t_"), gradient(native, "t"))
    with pytest.raises(RuntimeError, match="without the underscore"):
        gradient(ours(native, "planar"), "t_")
    assert torch.vmap(lambda z: (z + 1).t_())(ours(randn(2, 3, 4), "planar")).shape == (2, 4, 3)


def test_the_tensor_keeps_its_identity_and_attributes(layout):
    v = ours(randn(2, 3, requires_grad=True), layout) + 1
    v.note, row = "kept", v[0]
    assert v.t_() is v and v.shape == v.real.shape == (3, 2) and v.note == "kept"
    v.retain_grad()
    gc.collect()
    (v[0].real.sum() + 0 * row.real.sum()).backward()
    assert v.grad.tolist() == [[1, 1], [0, 0], [0, 0]]
    former = weakref.ref(row._base)
    del v, row
    assert former() is None


def test_a_retained_gradient_names_the_fix(layout):
    v = ours(randn(2, 3, requires_grad=True), layout) + 1
    row = v[0]
    v.retain_grad()
    with pytest.raises(RuntimeError, match="retain_grad"):
        v.t_()
    assert v.shape == (2, 3) and row._base is v


def test_a_gradient_changes_where_it_is_kept(layout):
    parameter = nn.Parameter(ours(randn(2, 2), layout))
    parameter[0].real.sum().backward()
    parameter.grad.t_()
    assert parameter.grad.tolist() == [[1, 0], [1, 0]]


def test_a_leaf_changes_shape_only_without_gradients_and_views(layout):
    parameter = nn.Parameter(ours(randn(2, 3), layout))
    row = parameter[0]
    with pytest.raises(RuntimeError, match="leaf Variable"):
        parameter.t_()
    with torch.no_grad():
        with pytest.raises(RuntimeError, match="delete them first"):
            parameter.t_()
        del row
        assert parameter.t_().shape == (3, 2) and parameter.is_leaf


PAST_THE_METHOD = {
    "unbound": torch.Tensor.t_,
    "aten": torch.ops.aten.t_.default,
    "as_strided_": lambda v: torch.as_strided_(v, (3, 3), (1, 3)),
    "set_": lambda v: v.set_(v.new_zeros(4, 3)),
    "resize_as_": lambda v: v.resize_as_(v.new_zeros(3, 1, 3)),
}


@pytest.mark.parametrize("change", PAST_THE_METHOD)
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_change_past_the_method_refuses_the_gradient(program, change, layout):
    z = ours(randn(3, 3, requires_grad=True), layout)
    with pytest.raises(RuntimeError, match=r"as a method|cannot resize variables"):
        program(z, PAST_THE_METHOD[change])


@pytest.mark.parametrize("change", PAST_THE_METHOD)
def test_a_change_past_the_method_is_free_without_gradients_or_views(change, layout):
    native = randn(3, 3)
    z = ours(native, layout)
    row = z[0]
    expected = PAST_THE_METHOD[change](native.clone())
    assert_matches(PAST_THE_METHOD[change](z)[1], expected[1])
    assert_matches(row, native[0])
    del row
    assert_matches(z.requires_grad_()[1], expected[1])


def test_resizing_a_view_of_planar_pairs():
    ours(randn(1), "planar").real.sum()  # from which on torch takes such pairs
    memory = torch.arange(12.0)
    z = torch.view_as_complex(memory[:6].view(2, 3).T)
    assert torch.Tensor.resize_(z, 2).tolist() == [3j, 1 + 4j]
    assert z.resize_(3).tolist() == [3j, 1 + 4j, 2 + 5j]
    with pytest.raises(RuntimeError, match="from_interleaved"):
        z.resize_(4)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "view",
    [lambda z: z.conj()[..., ::2], lambda z: z.conj().imag[..., :2]],
    ids=["conjugate", "negative"],
)
@pytest.mark.parametrize(
    ("name", "args"),
    [("squeeze", (1,)), ("squeeze", ((1,),)), ("swapaxes", (0, 2)), ("swapdims", (0, 2))],
)
def test_reshaping_a_lazy_view_leaves_the_values(name, args, view, mode, layout):
    values = randn(2, 1, 3)
    expected = getattr(view(values), name)(*args)
    for change in (
        lambda v: getattr(v, f"{name}_")(*args),
        lambda v: getattr(torch.ops.aten, f"{name}_")(v, *args),
    ):
        with mode():
            z = ours(values.clone(), layout)
            assert_matches(change(view(z)), expected, rtol=0, atol=0)
            assert_matches(z, values, rtol=0, atol=0)


def test_a_saved_alias_is_no_view_that_a_change_of_shape_leaves_behind(layout):
    def gradients(factor, leaf):
        z = leaf.clone()
        product = torch.kron(factor, z)
        z.transpose_(-2, -1)
        loss = product.abs().sum() + z.diagonal().abs().sum()
        return torch.autograd.grad(loss, leaf)

    factor, leaf = randn(requires_grad=True), randn(2, 3, 4, 1, requires_grad=True)
    found = gradients(ours(factor, layout), ours(leaf, layout))
    assert_matches(found[0], gradients(factor, leaf)[0])
