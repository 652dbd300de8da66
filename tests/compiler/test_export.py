import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import complex_tensor
from complex_tensor import ComplexTensor, FallbackWarning
from complex_tensor.compiler import export
from tests.helpers import ours, randn

BATCH = torch.export.Dim("batch")


class BuildsItsOwn(nn.Module):
    def __init__(self, join=ComplexTensor):
        super().__init__()
        self.join = join
        self.weight = nn.Parameter(torch.randn(2, 3, 3))
        self.kernel = nn.Parameter(torch.randn(2, 2, 1, 2))

    def forward(self, re, im):
        z = nn.functional.linear(self.join(re, im), self.join(*self.weight))
        z = nn.functional.conv1d(z[:, None], self.join(*self.kernel)).flatten(1)
        z = (z * z.conj() * 0.1j).exp()
        z[:, 0] = z[:, 1] + 2j
        return z.real + z.imag, z.abs()


class Native(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 4, dtype=torch.complex64)
        self.register_buffer("shift", torch.randn(4, dtype=torch.complex64))
        self.table = torch.randn(4, dtype=torch.complex64)

    def forward(self, z, scale):
        w = torch.tanh(self.linear(z.conj()) * self.table + self.shift) * scale
        return {"value": w / torch.tensor(2 - 1j), "imaginary": w.conj().imag}


def assert_real_aten(program):
    for node in program.graph.nodes:
        for value in torch.utils._pytree.tree_leaves(node.meta.get("val")):
            assert not (isinstance(value, torch.Tensor) and value.is_complex()), node.format_node()
        assert getattr(node.target, "namespace", "aten") == "aten"


def run_in_onnxruntime(program, *inputs):
    onnxruntime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    model = torch.onnx.export(program, verbose=False).model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    feed = {each.name: x.numpy() for each, x in zip(session.get_inputs(), inputs, strict=True)}
    return [torch.from_numpy(x) for x in session.run(None, feed)]


@pytest.mark.parametrize("strict", [False, True])
def test_torch_export_of_a_module_that_builds_its_own(strict):
    module, native = BuildsItsOwn(), BuildsItsOwn(torch.complex)
    native.load_state_dict(module.state_dict())
    examples = torch.randn(2, 3), torch.randn(2, 3)
    program = torch.export.export(module, examples, dynamic_shapes=[{0: BATCH}] * 2, strict=strict)
    assert_real_aten(program)
    inputs = torch.randn(5, 3), torch.randn(5, 3)
    torch.testing.assert_close(program.module()(*inputs), native(*inputs))
    if not strict:
        torch.testing.assert_close(run_in_onnxruntime(program, *inputs), native(*inputs))


@pytest.mark.parametrize("kind", ["native", "planar"])
def test_helper_exports_complex_inputs_and_state_as_pairs(kind):
    module = Native()
    z, scale = randn(5, 3, dtype=torch.complex64), torch.randn(4)
    expected = module(z, scale)
    expected["value"] = torch.view_as_real(expected["value"])
    example = randn(2, 3, dtype=torch.complex64)
    if kind != "native":
        complex_tensor.convert(module)
        example = ours(example, kind)
    shapes = {"z": {0: BATCH}, "scale": None}
    program = export(module, (example,), {"scale": scale}, dynamic_shapes=shapes)
    assert_real_aten(program)
    assert program.state_dict["linear.weight"].shape == (4, 3, 2)
    assert module.linear.weight.is_complex()
    pairs = torch.view_as_real(z)
    torch.testing.assert_close(program.module()(pairs, scale=scale), expected)
    if kind == "native":
        torch.testing.assert_close(run_in_onnxruntime(program, pairs, scale), [*expected.values()])


class Elementary(nn.Module):
    def forward(self, z):
        return z.log(), z.sqrt(), z.abs(), z.angle(), z.sgn(), z.acos(), z.log1p()


def test_elementary_functions_in_onnxruntime():
    z = torch.cat([randn(20, dtype=torch.complex64), torch.tensor([-4, 3e30 + 1j, 2j, 1e-30])])
    expected = [torch.view_as_real(x) if x.is_complex() else x for x in Elementary()(z)]
    actual = run_in_onnxruntime(export(Elementary(), (z,)), torch.view_as_real(z))
    torch.testing.assert_close(actual, expected)


class Accumulates(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2, dtype=torch.complex64))
        self.register_buffer("last", torch.zeros(2, dtype=torch.complex64))

    def forward(self, z):
        self.total.add_(z * self.last)
        self.last = z * 1j
        return self.total * 1


def test_changes_to_complex_buffers_are_kept():
    module, z = Accumulates(), randn(2, dtype=torch.complex64)
    exported = export(module, (z,)).module()
    for _ in range(3):
        torch.testing.assert_close(exported(torch.view_as_real(z)), torch.view_as_real(module(z)))


class Decomposes(nn.Module):
    def forward(self, x):
        return torch.linalg.eigvalsh(x * (1 + 1j))


def test_a_lapack_call_stays_complex_and_is_named():
    x = torch.randn(3, 3)
    with pytest.warns(FallbackWarning, match="_linalg_eigh"):
        program = export(Decomposes(), (x,))
    torch.testing.assert_close(program.module()(x), Decomposes()(x))


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="module must be"):
        export(torch.sin, (torch.ones(1),))
    with pytest.raises(TypeError, match="args must be"):
        export(Decomposes(), torch.ones(1))


def test_export_as_the_first_use_in_a_process():
    script = """
import torch, complex_tensor
layer = complex_tensor.nn.Linear(8, 8, dtype=torch.bfloat16)
z = complex_tensor.ComplexTensor(*torch.randn(2, 3, 8, dtype=torch.bfloat16))
pairs = complex_tensor.compiler.export(layer, (z,)).module()(torch.view_as_real(z).contiguous())
torch.testing.assert_close(pairs, torch.view_as_real(layer(z)), rtol=2**-6, atol=2**-6)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])


class Variadic(nn.Module):
    def forward(self, first, *others, scale=None, last=None):
        return first * others[0] * others[1][0] * scale * last


@pytest.mark.parametrize("form", ["dict", "tuple", "collection"])
def test_dynamic_shapes_for_any_signature(form):
    def arguments(z):
        return (z, z * 2, [z + 1]), {"last": z * 3, "scale": z.real[..., :1].clone()}

    args, kwargs = arguments(randn(3, 4, dtype=torch.complex64))
    dims = {0: BATCH}
    shapes = {"first": (BATCH, None), "others": (dims, [dims]), "scale": dims}
    shapes["last"] = dims
    if form == "collection":
        shapes = torch.export.ShapesCollection()
        for x in torch.utils._pytree.tree_leaves((args, kwargs)):
            shapes[x] = dims
    shapes = tuple(shapes.values()) if form == "tuple" else shapes
    program = export(Variadic(), args, kwargs, dynamic_shapes=shapes)
    args, kwargs = arguments(randn(5, 4, dtype=torch.complex64))
    expected = torch.view_as_real(Variadic()(*args, **kwargs))
    args, kwargs = torch.utils._pytree.tree_map(
        lambda x: torch.view_as_real(x) if x.is_complex() else x, (args, kwargs)
    )
    torch.testing.assert_close(program.module()(*args, **kwargs), expected)


class Filter(nn.Module):
    def forward(self, wave, window):
        spectrum = torch.stft(wave, 16, 3, window=window, return_complex=True)
        return torch.istft(spectrum * (0.5 + 1j), 16, 3, window=window)


def test_an_inverse_stft_in_onnxruntime():
    inputs = torch.randn(2, 48), torch.hann_window(16)
    program = export(Filter(), inputs)
    assert_real_aten(program)
    torch.testing.assert_close(run_in_onnxruntime(program, *inputs), [Filter()(*inputs)])


class Shifts(nn.Module):
    def forward(self, z):
        return torch.fft.fftshift(z), torch.fft.ifftshift(z.real, 1), z.roll(-3 * z.shape[0], 1)


def test_shifts_of_a_dynamic_length_in_onnxruntime():
    shapes = [dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)]
    program = export(Shifts(), (randn(4, 6, dtype=torch.complex64),), dynamic_shapes=shapes)
    assert_real_aten(program)
    z = randn(3, 7, dtype=torch.complex64)
    expected = [torch.view_as_real(x) if x.is_complex() else x for x in Shifts()(z)]
    torch.testing.assert_close(run_in_onnxruntime(program, torch.view_as_real(z)), expected)


def test_make_fx_traces_or_raises():
    def built_inside(x):
        return (ComplexTensor(x, 2 * x) * 1j).exp().abs()

    x = torch.randn(3)
    torch.testing.assert_close(make_fx(built_inside)(x)(x * 3), (x * -6).exp())
    for function, argument in (
        (torch.abs, ComplexTensor(x, x)),
        (lambda x: ComplexTensor(x, x), x),
    ):
        with pytest.raises(NotImplementedError, match="make_fx cannot trace"):
            make_fx(function)(argument)
