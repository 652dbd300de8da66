import copy
import io

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from complex_tensor import ComplexTensor, ComplexTensorMode
from complex_tensor._compat.eager import is_watched
from tests.helpers import assert_matches, randn


def write_through_pairs(z, x):
    pairs = torch.stack((x, x * x), -1)
    torch.view_as_complex(pairs).mul_(z)
    return pairs


def fill_zeros(z, x):
    out = torch.zeros(2, 8, dtype=z.dtype, device=z.device)
    out[1, ::2] = z[::2] * x[1::2]
    out.imag[0] += x
    return out


PROGRAMS = {
    "arithmetic": lambda z, x: (z * z.conj() + x).exp() / (z + 2),
    "literal": lambda z, x: ((x - 0.5j * x) ** 3).imag + z,
    "constructors": lambda z, x: torch.complex(x, x * 2) * torch.polar(x.abs(), x) * z,
    "constant": lambda z, x: torch.tensor([1j], device=z.device) * z + x.to(z.dtype),
    "fft": lambda z, x: torch.fft.irfft(torch.fft.rfft(x) * z[:5]),
    "stft": lambda z, x: torch.stft(x, 4, window=x[:4].detach(), return_complex=True) * z[0],
    "matmul": lambda z, x: z.view(2, 4) @ (z * x).view(2, 4).mH,
    "write through pairs": write_through_pairs,
    "fill zeros": fill_zeros,
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("backward_inside", [True, False])
def test_values_and_gradients_are_natives(name, backward_inside, device):
    z = randn(8, device=device, requires_grad=True)
    x = randn(8, dtype=torch.float64, device=device, requires_grad=True)

    def gradients(result):
        return torch.autograd.grad(result.abs().square().sum(), (z, x))

    expected = PROGRAMS[name](z, x)
    with ComplexTensorMode():
        actual = PROGRAMS[name](z, x)
        found = gradients(actual) if backward_inside else None
    assert isinstance(actual, ComplexTensor) == expected.is_complex()
    assert_matches(actual, expected)
    for gradient, wanted in zip(found or gradients(actual), gradients(expected), strict=True):
        assert_matches(gradient, wanted)


def test_writes_reach_native_tensors_and_their_views(device):
    z = randn(2, 3, device=device)
    expected = z.clone()
    expected[0] *= 2j
    expected.real[1] = 1
    with ComplexTensorMode():
        row = z[0]
        assert row.mul_(2j) is row
        z.real[1] = 1
    assert_matches(z, expected)


def test_no_native_complex_arithmetic_runs():
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if ComplexTensor in types:
                return NotImplemented
            if not op.is_view and any(torch.is_tensor(x) and x.is_complex() for x in args):
                complex_ops.append(op)
            return op(*args, **(kwargs or {}))

    complex_ops, z = [], randn(3, 3)
    with Recorder():
        z * z
        assert complex_ops == [torch.ops.aten.mul.Tensor]
        with ComplexTensorMode():
            (z * z @ z).exp().sum()
    assert len(complex_ops) == 1


def test_bfloat16_pairs_square_near_a_million(device):
    pairs = torch.tensor([[1e6, -2e6]], dtype=torch.bfloat16, device=device, requires_grad=True)
    exact = pairs.detach().double().requires_grad_()
    expected = torch.view_as_complex(exact) ** 2
    with ComplexTensorMode():
        for z in (torch.view_as_complex(pairs), torch.complex(*pairs.unbind(-1))):
            squared = z * z
            assert squared.part_dtype == torch.bfloat16
            assert_matches(squared.cast_parts(torch.float64), expected, rtol=2**-8, atol=0)
    (gradient,) = torch.autograd.grad(squared.imag.sum(), pairs)
    assert_matches(gradient.double(), torch.autograd.grad(expected.imag.sum(), exact)[0])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_signal_goes_through_an_fft(dtype, device):
    def shift(x):
        return torch.fft.irfft(torch.fft.rfft(x) * 1j)

    x = randn(2, 12, dtype=dtype, device=device, requires_grad=True)
    exact = x.detach().double().requires_grad_()
    with ComplexTensorMode():
        shifted = shift(x)
    shifted.square().sum().backward()
    shift(exact).square().sum().backward()
    eps = torch.finfo(dtype).eps
    assert shifted.dtype == dtype
    assert_matches(shifted.double(), shift(exact), rtol=0, atol=4 * eps)
    assert_matches(x.grad.double(), exact.grad, rtol=0, atol=16 * eps)


def test_native_tensors_keep_their_habits():
    z, file = randn(2), io.BytesIO()
    text, values = repr(z.conj()), z.conj().tolist()
    with ComplexTensorMode():
        assert (repr(z.conj()), z.conj().tolist()) == (text, values)
        assert type((z * 1).as_interleaved()) is torch.Tensor
        torch.save(z, file)
        copies = copy.deepcopy(z), torch.load(io.BytesIO(file.getvalue()))
    for each in copies:
        assert_matches(each, z)


def test_mode_ends_with_its_block():
    with pytest.raises(RuntimeError, match="scalar type"), ComplexTensorMode():
        torch.complex(torch.ones(1), torch.ones(1, dtype=torch.float64))
    assert type(randn(1) * 2) is torch.Tensor
    with pytest.raises(RuntimeError):
        torch.fft.rfft(torch.ones(4, dtype=torch.bfloat16))


def test_data_of_native_parameters_is_read_and_set(device):
    model = torch.nn.Linear(2, 2, dtype=torch.complex128, device=device)
    real = torch.nn.Parameter(torch.ones(2))
    expected = model.weight.detach() * 2j, model.bias.detach() + 1
    with ComplexTensorMode():
        real.data.mul_(2)
        twin = copy.deepcopy(model)
        twin.weight.data = twin.weight.data * 2j
        with torch.no_grad():
            twin.bias.set_(twin.bias + 1)
    assert real.tolist() == [2, 2]
    for actual, wanted in zip(twin.parameters(), expected, strict=True):
        assert_matches(actual, wanted)


def test_complex_number_fills_a_real_tensor_without_promoting_it():
    x, mask = torch.zeros(2), torch.tensor([True, False])
    with ComplexTensorMode():
        filled = x.masked_fill(mask, 2 + 0j)
    assert_matches(filled, x.masked_fill(mask, 2 + 0j))


def test_stft_method_takes_bfloat16():
    x, window = torch.randn(16).bfloat16(), torch.ones(4)
    with ComplexTensorMode():
        spectrum = x.stft(4, window=window.bfloat16(), return_complex=True)
    expected = x.float().stft(4, window=window, return_complex=True)
    assert_matches(spectrum, expected, rtol=2**-7, atol=1e-6)


def test_real_code_runs_as_it_does_outside(device):
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            ops.append(op)
            return op(*args, **(kwargs or {}))

    x = torch.randn(2, 3, 8, device=device, requires_grad=True)
    block = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0, device=device)
    ops = []
    with Recorder():
        torch.autograd.grad(block(x).sum(), x)
        count = len(ops)
        with ComplexTensorMode():
            torch.autograd.grad(block(x).sum(), x)
    assert ops[:count] == ops[count:]


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_view_sees_a_foreach_write_to_its_base(dtype, device):
    x = randn(2, dtype=dtype, device=device, requires_grad=True)
    with ComplexTensorMode():
        base = x.clone()
        view = base[:]
        torch._foreach_add_([base], [x])
        (gradient,) = torch.autograd.grad(view.sum().real, x)
    assert gradient.tolist() == [2, 2]


@pytest.mark.filterwarnings("ignore:torch.chain_matmul is deprecated")
def test_arguments_that_torch_hides_from_modes_still_count():
    x, weight, out = torch.tensor([[1.0, 3.0]]), torch.tensor([[1.0, 0.0]]), torch.zeros(1, 1)
    with ComplexTensorMode(), torch.device("cpu"):
        assert torch.nn.functional.l1_loss(x, 0 * x, weight=weight) == 1
        assert torch.nn.functional.l1_loss(x, 0 * x) == 2
        torch.chain_matmul(x, x.mT, out=out)
        with pytest.raises(RuntimeError, match="unique dim order"):
            torch.empty(1, 1, 1, 1).dim_order(ambiguity_check=True)
    assert out == 10


def test_no_mode_is_on_in_the_backward_pass():
    z, seen = randn(2, requires_grad=True), []
    with ComplexTensorMode():
        result = z * z
        result.register_hook(lambda _: seen.append(is_watched()))
        torch.autograd.grad(result.abs().sum(), z)
    assert seen == [False]


@pytest.mark.parametrize(
    "make",
    [
        lambda x: torch.tensor([[1j]]),
        lambda x: torch.zeros(2, dtype=torch.complex64),
        lambda x: x.cfloat(),
        lambda x: x.type_as(x * 1j),
        lambda x: torch.where(x > 0, x, 1j),
        lambda x: torch.linalg.eig(x).eigenvalues,
        lambda x: torch.fft.ihfft(x),
    ],
)
def test_complex_values_made_from_real_ones_are_ours(make):
    x = torch.randn(2, 2, requires_grad=True)
    with ComplexTensorMode():
        actual = make(x)
    expected = make(x)
    assert isinstance(actual, ComplexTensor)
    assert actual.requires_grad == expected.requires_grad
    assert_matches(actual, expected)


def test_new_leaf_gets_its_gradient():
    with ComplexTensorMode():
        z = torch.tensor([3 + 4j], requires_grad=True)
        z.abs().backward()
    assert_matches(z.grad, torch.tensor([0.6 + 0.8j]))


def test_write_to_a_saved_native_operand_is_noticed():
    z, w = randn(2, 2, requires_grad=True), randn(2, 2)
    with ComplexTensorMode():
        product = z @ w
        w.mul_(2)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            product.abs().sum().backward()


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_recomputes_in_the_mode(reentrant, device):
    def filtered(x):
        spectrum = torch.fft.rfft(x) * torch.complex(x[:, :3], x[:, 1:])
        return torch.fft.irfft(torch.nn.functional.linear(spectrum, spectrum[:1].expand(3, 3)))

    x = randn(2, 4, dtype=torch.bfloat16, device=device, requires_grad=True)
    with ComplexTensorMode():
        (expected,) = torch.autograd.grad(filtered(x).square().sum(), x)
        result = checkpoint(filtered, x, use_reentrant=reentrant)
    result.square().sum().backward()
    assert_matches(x.grad, expected)


def test_write_through_bfloat16_pairs_is_differentiated():
    x = randn(4, dtype=torch.bfloat16, requires_grad=True)
    z, exact = torch.tensor([2j, -1, 1, 0.5j]), x.detach().float().requires_grad_()
    write_through_pairs(z, exact).sum().backward()
    with ComplexTensorMode():
        write_through_pairs(z, x).sum().backward()
    assert_matches(x.grad.float(), exact.grad, rtol=2**-6, atol=2**-6)


def test_compiled_code_keeps_its_real_graph_and_our_results():
    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    def real(x):
        return torch.nn.functional.gelu(x @ x.mT).sum(0)

    def mixed(x, z):
        return (torch.fft.fft(real(x)) + z * z).exp()

    x, z, graphs = torch.randn(3, 3) / 4, randn(3, dtype=torch.complex64), []
    with ComplexTensorMode():
        assert_matches(torch.compile(real, backend=backend, fullgraph=True)(x), real(x))
        actual = torch.compile(mixed, backend="aot_eager")(x, z)
    assert len(graphs) == 1
    assert isinstance(actual, ComplexTensor)
    assert_matches(actual, mixed(x, z))


def test_a_function_that_returns_its_argument_returns_the_native_tensor():
    def program(z):
        h = z * 2
        with ComplexTensorMode() if z is ours else torch.enable_grad():
            assert torch.nn.functional.silu(h, inplace=True) is h
            assert torch.nn.functional.feature_alpha_dropout(h, 0.0) is h
        return h, *torch.autograd.grad(h.abs().sum(), z)

    # On CUDA native has no derivative of a complex silu to compare with.
    native = torch.randn(5, dtype=torch.complex128, requires_grad=True)
    ours = native.detach().clone().requires_grad_()
    for got, want in zip(program(ours), program(native), strict=True):
        assert_matches(got, want)
