import re

import pytest
import torch

import complex_tensor
from complex_tensor import diffusion
from tests.compiler.test_lowering import twice
from tests.helpers import ours, randn


@pytest.fixture
def sections(capsys):
    def explain(*args, **kwargs):
        complex_tensor.explain(*args, **kwargs)
        title, *rest = re.split(r"\n  (\S.*):\n", capsys.readouterr().out)
        return {"title": title} | {
            name.split()[0]: text for name, text in zip(rest[::2], rest[1::2], strict=True)
        }

    return explain


@torch.compiler.disable
def skipped(z):
    return z.tanh()


def program(z, w, *, scale):
    product = (z * scale).exp() @ w.mT
    return torch.linalg.eigvals(twice(skipped(product))) + 1


def test_a_compiled_call(sections):
    for _ in range(2):  # the second finds its graphs compiled
        found = sections(program, randn(20, 20), randn(20, 20), scale=2j)
        assert "complex_tensor.compile" in found["title"]
        assert found["fused"].split() == ["mul,", "exp,", "add"]
        assert found["on"].split() == ["matmul"]
        assert "linalg_eig" in found["in"]
        assert re.search(
            r"twice.* at test_explain.py:\d+ - it has no rule\n.*register_", found["fell"]
        )
        line = skipped.__wrapped__.__code__.co_firstlineno + 2
        assert f"aten.tanh.default at test_explain.py:{line}\n    Fix" in found["ran"]
        assert "disable" in found["graph"]


@pytest.mark.filterwarnings("ignore::complex_tensor.FallbackWarning")
def test_an_eager_call(sections, layout):
    z = ours(randn(20, 20), layout)
    with complex_tensor.set_strict(False):
        found = sections(program, z, z, scale=2j)
    assert "eager" in found["title"] and not {"fused", "ran", "graph"} & set(found)
    assert "aten.tanh.default" in found["on"] and "twice" in found["fell"]
    assert "linalg_eig" in found["copied" if layout == "planar" else "in"]


def test_a_compiled_module_with_converted_weights(sections):
    module = complex_tensor.convert(torch.nn.Conv1d(2, 2, 1, dtype=torch.complex128))
    assert "convolution" in sections(module, randn(1, 2, 3))["on"]
    found = sections(torch.compile(module), randn(1, 2, 3))
    assert "complex_tensor.compile" in found["title"] and "conv1d" in found["on"]


def test_fused_functions_are_named_in_eager_mode(sections, layout):
    def block(x):
        for _ in range(2):
            x = diffusion.modulate(diffusion.layer_norm(x, (4,)), x[:, 0], x[:, 1])
        return diffusion.attention(x, x, x)

    found = sections(block, ours(randn(1, 3, 4), layout))
    assert found["on"].strip() == "row_norm (2), modulate (2), attention"


def test_a_layer_with_real_input(sections):
    layer, x = complex_tensor.nn.Linear(3, 2), torch.randn(3)
    assert "eager" in sections(layer.forward, x)["title"]
    assert sections(lambda x: layer(x), x)["on"].split() == ["linear"]


def test_views_compute_nothing(sections):
    def views(z):
        return z.contiguous().mT[0].conj().real, z.detach(), z[0].unsqueeze_(0)

    assert sections(views, randn(2, 3))["title"].endswith("none\n")


def test_writes_to_views_are_listed(sections):
    def writes(z):
        z[0].neg_()
        z[1, 1:] = 0

    assert sections(writes, randn(2, 3))["fused"].split() == ["neg_,", "setitem"]


def test_a_solve_that_checks_its_matrix(sections):
    found = sections(lambda z: torch.linalg.inv(z).matrix_exp(), randn(3, 3))
    assert "linalg_inv" in found["in"] and "matrix_exp" in found["in"]


def test_a_whole_step_with_a_checkpoint(sections):
    def step(z):
        w = torch.utils.checkpoint.checkpoint(lambda z: (z @ z).sin(), z, use_reentrant=False)
        torch.fft.fft(torch.vmap(torch.cos)(w)).real.sum().backward()

    found = sections(step, randn(3, 3, requires_grad=True))
    assert found["fused"].split() == ["sin,", "cos"] and found["on"].split() == ["matmul"]
    assert "_fft_c2c" in found["in"] and "ran" not in found


def test_a_composite_op_in_inference_mode(sections):
    with torch.inference_mode():
        found = sections(torch.fft.fft, ours(randn(4), "interleaved"))
    assert "_fft_c2c" in found["in"] and "fell" not in found


def test_the_mode_is_not_blamed_for_new_tensors_and_copies(sections):
    def function(z):
        return torch.nn.functional.normalize(z.mT.reshape(1, -1)) + torch.ones(6, dtype=z.dtype)

    z = randn(2, 3)
    with complex_tensor.ComplexTensorMode():
        found = sections(function, z)
    assert set(found) == {"title", "on"} and "clamp" not in found["on"]


@pytest.mark.filterwarnings("ignore::complex_tensor.FallbackWarning")
def test_a_call_in_the_mode(sections):
    z = randn(20, 20)
    with complex_tensor.set_strict(False), complex_tensor.ComplexTensorMode():
        found = sections(lambda: (z.sin(), torch.linalg.eigvals(z), twice(z)))
    assert "eager" in found["title"] and "ran" not in found
    assert "aten.sin" in found["on"] and "linalg_eig" in found["in"] and "twice" in found["fell"]


def test_real_code_and_a_bad_argument(sections):
    assert sections(lambda x: x * 2, torch.ones(2))["title"].endswith("none\n")
    with pytest.raises(TypeError, match="fn must be"):
        complex_tensor.explain(3)
