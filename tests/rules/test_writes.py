"""Views, writes and changes of shape, each run on a native tensor and on ours."""

import pytest
import torch

from tests.helpers import assert_matches, ours, randn

STATEMENTS = [
    "z[:, 1] = 9",
    "z[0] = z[1].conj()",
    "z.conj()[0] = 2 + 3j",
    "z.conj().mul_(1j)",
    "z.conj().imag.add_(1)",
    "z.real = z.imag",
    "z.imag = 0",
    "z.mul_(z)",
    "z.add_(z.conj())",
    "z.diagonal().zero_()",
    "z[0].expand(2, 3).fill_(1j)",
    "z.unfold(1, 2, 1)[..., 0].neg_()",
    "z.as_strided((2, 2), (1, 3), 1).exp_()",
    "z.view(-1)[::2].div_(2j)",
    "z.split(2, 1)[1].copy_(torch.ones(1, device=z.device))",
    "torch.view_as_real(z).mul_(2)",
    "z.data.sub_(1)",
    "z.detach().sqrt_()",
    "z.to(z.dtype, copy=True).zero_()",
    "z.conj_physical().zero_()",
    "z.conj_physical_()",
    "z.eq_(z[0, 0].clone())",
    "z.t_()",
    "z.transpose_(0, 1).unsqueeze_(-1)",
    "z.unsqueeze_(0).squeeze_()",
    "z.as_strided_((2,), (4,))",
    "z.resize_(2, 2)",
    "z.resize_(20)[9:] = 0",
    "torch.mul(z.clone(), 2j, out=z)",
    "torch.add(z.real.clone(), 1, out=z)",
    "torch.exp(z[0].clone(), out=z.resize_(0))",
    "torch.sum(z.clone(), 0, out=z[1])",
]


@pytest.mark.parametrize("statement", STATEMENTS)
def test_statement_changes_what_it_changes_natively(statement, layout, device):
    native = randn(3, 3, device=device)
    z = ours(native, layout)
    for tensor in (native, z):
        exec(statement, {"z": tensor, "torch": torch})
    assert_matches(z, native)
    assert z.stride() == native.stride()
    assert z.is_planar == (layout == "planar")


@pytest.mark.parametrize(
    ("target", "source"),
    [("z[1:]", "z[:-1]"), ("z", "z.t()"), ("z", "z[0]"), ("z", "z.real"), ("z", "z.mH")],
)
@pytest.mark.parametrize("method", ["copy_", "mul_", "add_"])
def test_overlapping_operand_is_read_before_the_write(target, source, method, layout, device):
    native = randn(40, 40, device=device)
    z = ours(native, layout)
    exec(f"{target}.{method}({source}.clone())", {"z": native})
    exec(f"{target}.{method}({source})", {"z": z})
    assert_matches(z, native)


@pytest.mark.parametrize(
    "statement",
    [
        "z.real.clone().add_(z)",
        "z[0].add_(z.clone())",
        "z[0].copy_(z.clone())",
        "z[0].expand(3, 3).mul_(2)",
        "z.abs_()",
        "z.view(4)",
        "z.t().view(9)",
        "z.select(2, 0)",
        "z[3]",
        "z.permute(0, 0)",
        "z.expand(2, 3)",
        "z + z[:2]",
        "z - z.real.bool()",
        "z.sum((0, 0))",
        "torch.cat([z, z[:, :2]])",
        "torch.stack([z, z[:2]])",
        "torch.exp(z, out=z.real.clone())",
    ],
)
def test_error_is_natives_and_changes_nothing(statement, layout, device):
    native = randn(3, 3, device=device)
    z = ours(native, layout)
    with pytest.raises((RuntimeError, IndexError)) as expected:
        exec(statement, {"z": native.clone(), "torch": torch})
    with pytest.raises(expected.type) as actual:
        exec(statement, {"z": z, "torch": torch})
    assert str(actual.value)[:60] == str(expected.value)[:60]
    assert_matches(z, native, rtol=0, atol=0)


def test_native_tensor_takes_writes_from_ours(layout, device):
    target, native = randn(3, device=device), randn(3, device=device)
    expected = target * native
    assert target.mul_(ours(native, layout)) is target
    assert_matches(target, expected)


def test_views_in_inference_mode(layout):
    native = randn(2, 3)
    z = ours(native, layout)
    with torch.inference_mode():
        z.reshape(-1)[0] = 1j
        z.conj().imag[1] = 2
        inference = z * z.real
    native[0, 0] = 1j
    native.imag[1] = -2
    assert_matches(z, native)
    assert_matches(inference.t()[0], (native * native.real).t()[0])


def test_resized_out_takes_the_strides_of_the_result(layout):
    native = randn(2, 3).mT
    z = ours(native, layout)
    actual, expected = (torch.mul(x, x, out=x.new_empty(0)) for x in (z, native))
    assert actual.stride() == expected.stride()
    assert_matches(actual, expected)


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize("length", [0, 1])
def test_planar_out_does_not_grow_away_from_its_base(length):
    native = randn(2)
    base, z = ours(native, "planar"), ours(randn(5), "planar")
    with pytest.raises(RuntimeError, match="give out= a tensor of that shape"):
        torch.exp(z, out=base[:length])
    assert_matches(base, native)


def test_diagonal_of_a_new_tensor_is_filled_in_compiled_code(layout):
    def filled(z):
        return z.cumsum(1).fill_diagonal_(0.5)

    native = randn(4, 2)
    assert_matches(torch.compile(filled, backend="aot_eager")(ours(native, layout)), filled(native))


def test_foreach_write_to_a_compiled_input_is_differentiated():
    def update(z, w):
        torch._foreach_add_([z], [2 * w])

    z, w = ours(randn(2), "interleaved"), ours(randn(2, requires_grad=True), "planar")
    z = z.requires_grad_().clone()
    torch.compile(update, backend="aot_eager")(z, w)
    z.real.sum().backward()
    assert w.grad.tolist() == [2, 2]
