import copy
import weakref

import pytest
import torch
from torch import nn

from complex_tensor import ComplexTensor, convert
from tests.helpers import assert_matches, ours, randn


def holder(layout, device="cpu"):
    """A stock module with a complex parameter that has a gradient, a buffer, and real layers."""
    module = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).to(device)
    module.z = nn.Parameter(ours(randn(2, 3, 2, 2, dtype=torch.complex64, device=device), layout))
    module.table = nn.Buffer(ours(randn(3, dtype=torch.complex64, device=device), layout))
    module.z.abs().sum().backward()
    return module


def test_parameter_shares_memory_and_is_registered(layout):
    z = ours(randn(2), layout)
    module = nn.Module()
    module.z = nn.Parameter(z)
    z.zero_()
    assert isinstance(module.z, nn.Parameter) and isinstance(module.z, ComplexTensor)
    assert list(module.parameters()) == [module.z] and module.z.tolist() == [0, 0]
    assert not isinstance(module.z * 2, nn.Parameter)


@pytest.mark.parametrize("kind", ["planar", "interleaved", "native"])
def test_setting_data_takes_the_memory(kind, layout, device):
    parameter = nn.Parameter(ours(randn(2, device=device), layout))
    source = randn(4, 3, dtype=torch.complex64, device=device)
    source = (source if kind == "native" else ours(source, kind))[1:].t().conj()
    parameter.data = source
    source.mul_(2)
    assert_matches(parameter.detach(), source)
    assert parameter.stride() == source.stride() and parameter.is_planar == (kind == "planar")
    parameter.real.sum().backward()
    assert_matches(parameter.grad, torch.ones_like(source))


def test_writes_through_data_land_outside_autograd(layout):
    parameter = nn.Parameter(ours(torch.tensor([1 + 2j]), layout))
    loss = (parameter * parameter).real.sum()
    parameter.data *= 2
    loss.backward()
    assert parameter.item() == 2 + 4j


def test_data_that_cannot_be_taken_changes_nothing(layout):
    z, native = ours(torch.tensor([1j]), layout), torch.tensor([2j])
    with pytest.raises(TypeError, match="data must be a complex tensor"):
        z.data = torch.ones(1)
    for target, source in [(native, z), (z, z.to("meta"))]:
        with pytest.raises(RuntimeError, match="incompatible tensor type"):
            target.data = source
    assert (z.tolist(), native.tolist()) == ([1j], [2j])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_grad_has_the_class_and_part_dtype_of_its_leaf(dtype, layout, device):
    z = ours(randn(2, device=device), layout).cast_parts(dtype).requires_grad_()
    for passes in (1, 2):
        z.backward(torch.full((2,), 1 + 2j, device=device))
        assert isinstance(z.grad, ComplexTensor) and z.grad.part_dtype == dtype
        assert z.grad is z.grad and z.grad.tolist() == [passes * (1 + 2j)] * 2
    del z.grad
    assert z.grad is None


def test_an_assigned_native_grad_keeps_its_memory(layout):
    z, bucket = ours(randn(2, requires_grad=True), layout), torch.zeros(4, dtype=torch.complex128)
    z.grad = bucket[2:]
    z.grad.add_(1j)
    z.real.sum().backward()
    assert bucket.tolist() == [0, 0, 1 + 1j, 1 + 1j]


@pytest.mark.filterwarnings("ignore:Using backward")
def test_grad_keeps_its_graph(layout):
    z, seed = ours(randn(2, requires_grad=True), layout), randn(2, requires_grad=True)
    z.backward(seed * 3, create_graph=True)
    with torch.no_grad():
        grad = z.grad
    assert torch.autograd.grad(grad.real.sum(), seed)[0].tolist() == [3, 3]


CASTS = {
    "half": (lambda m: m.half(), torch.float16),
    "bfloat16": (lambda m: m.bfloat16(), torch.bfloat16),
    "double": (lambda m: m.double(), torch.float64),
    "float": (lambda m: m.double().float(), torch.float32),
    "to": (lambda m: m.to(torch.bfloat16), torch.bfloat16),
    "to the same": (lambda m: m.to("cpu", torch.float32), torch.float32),
    "to a tensor's": (lambda m: m.to(torch.ones(1).double()), torch.float64),
}


@pytest.mark.filterwarnings("error:Casting complex")
@pytest.mark.parametrize("name", CASTS)
def test_module_casts_reach_both_parts(name, layout, device):
    cast, dtype = CASTS[name]
    module = holder(layout, device)
    parameter, grad = module.z, module.z.grad
    before = [torch.view_as_real(z).detach().clone() for z in (parameter, grad, module.table)]
    cast(nn.Sequential(module))
    assert module.z is parameter and parameter.grad is grad and parameter.requires_grad
    for z, pairs in zip((parameter, grad, module.table), before, strict=True):
        assert z.is_planar == (layout == "planar")
        torch.testing.assert_close(torch.view_as_real(z).cpu(), pairs.to(dtype).cpu())
    assert module[0].weight.dtype == dtype and module[1].num_batches_tracked.dtype == torch.int64


@pytest.mark.filterwarnings("ignore:Complex modules")
def test_a_complex_dtype_widens_bfloat16_parts(layout):
    assert holder(layout).bfloat16().to(torch.complex64).z.part_dtype == torch.float32


def test_a_tensor_cast_to_a_real_dtype_still_discards(layout):
    with pytest.warns(UserWarning, match="discards the imaginary part"):
        assert nn.Parameter(ours(torch.tensor([1 + 2j]), layout)).to(torch.float32).item() == 1


def test_memory_format(layout):
    module = holder(layout).to(torch.float64, memory_format=torch.channels_last)
    assert module.z.is_contiguous(memory_format=torch.channels_last)


def test_a_parameter_in_use_can_be_moved(layout):
    module = holder(layout)
    graph, reference = (module.z * module.z).real.sum(), weakref.ref(module.z)
    module.to("cpu").double()
    assert reference() is module.z and graph.requires_grad


def test_an_impossible_cast_loses_nothing(layout):
    module = holder(layout)
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(TypeError, match="float8"):
        module.to(torch.float8_e5m2)
    torch.testing.assert_close(module.state_dict(), before)


def test_meta_and_to_empty(layout, device):
    module = holder(layout).bfloat16()
    state = copy.deepcopy(module.state_dict())
    module.to("meta")
    assert module.z.is_meta and module.z.grad.is_meta and (module.table * 1j).abs().shape == (3,)
    module.to_empty(device=device).load_state_dict(state)
    assert isinstance(module.z, nn.Parameter) and module.z.part_dtype == torch.bfloat16
    assert module.z.is_planar == (layout == "planar") and module.z.device.type == device
    assert module.z.tolist() == state["z"].tolist()


def test_built_on_the_meta_device(device):
    with torch.device("meta"):
        module = convert(nn.Linear(2, 2, dtype=torch.complex64), torch.float64)
    module.to_empty(device=device).reset_parameters()
    assert module.weight.part_dtype == torch.float64 and module.weight.abs().max() <= 1


@pytest.mark.cuda
def test_to_cuda_and_back(layout):
    module = holder(layout)
    parameter, values = module.z, module.z.tolist()
    module.cuda()
    assert module.z is parameter and parameter.real.is_cuda and parameter.grad.real.is_cuda
    assert module.cpu().z.tolist() == values


def test_share_memory(layout):
    module = holder(layout).share_memory()
    assert module.z.is_shared() and module.table.is_shared()


def test_converted_module_gives_natives_outputs_and_gradients(device):
    options = {"dtype": torch.complex128, "device": device}
    native = nn.Sequential(nn.Conv1d(2, 3, 2, **options), nn.Tanh(), nn.Linear(3, 2, **options))
    converted, x = convert(copy.deepcopy(native)), randn(2, 2, 4, device=device)
    outputs = [module(x) for module in (converted, native)]
    assert isinstance(outputs[0], ComplexTensor)
    assert_matches(*outputs)
    sum(y.abs().sum() for y in outputs).backward()
    for z, expected in zip(converted.parameters(), native.parameters(), strict=True):
        assert isinstance(z, ComplexTensor)
        assert_matches(z.grad, expected.grad)


def test_converted_rnn_uses_its_new_parameters():
    native = nn.RNN(2, 2, dtype=torch.complex128)
    converted, x = convert(copy.deepcopy(native)), randn(3, 2)
    for module in (converted, native):
        module(x)[0].abs().sum().backward()
    assert_matches(converted.weight_hh_l0.grad, native.weight_hh_l0.grad)


@pytest.mark.parametrize("part_dtype", [None, torch.bfloat16, torch.float64])
def test_convert_keeps_ties_views_and_flags(part_dtype):
    module = nn.Sequential(*(nn.Linear(2, 2, dtype=torch.complex64) for _ in range(2)))
    module[1].weight = module[0].weight
    module[0].weight.note = "kept"
    module[0].weight.grad = torch.full_like(module[0].weight, 1j)
    module[1].bias.requires_grad_(False)
    module.register_buffer("column", module[0].weight.detach()[:, 1].conj(), persistent=False)
    module.scale = scale = nn.Parameter(torch.ones(1))
    assert convert(module, part_dtype) is module
    weight = module[0].weight
    assert module[1].weight is weight and module.scale is scale and weight.note == "kept"
    assert weight.part_dtype == (part_dtype or torch.float32) and weight.grad[0, 0] == 1j
    assert not module[1].bias.requires_grad and "column" not in module.state_dict()
    module.column.fill_(2j)
    assert weight[:, 1].tolist() == [-2j, -2j]
    assert convert(module, part_dtype)[0].weight is weight


def test_convert_refuses_bad_input_and_changes_nothing():
    module = nn.Linear(2, 2, dtype=torch.complex64)
    with pytest.raises(TypeError, match=r"module must be a torch\.nn\.Module, not Parameter"):
        convert(module.weight)
    with pytest.raises(TypeError, match="part_dtype must be"):
        convert(module, torch.complex64)
    with pytest.raises(ValueError, match=r"module\.1\.weight is not initialised"):
        convert(nn.Sequential(module, nn.LazyLinear(2, dtype=torch.complex64)))
    module.register_buffer("sparse", randn(2).to_sparse())
    with pytest.raises(TypeError, match=r"module\.sparse must be a dense tensor"):
        convert(module)
    assert type(module.weight) is nn.Parameter


def test_parameters_to_vector_and_back(layout):
    parameters = [nn.Parameter(ours(randn(2, 2), layout)) for _ in range(2)]
    expected = parameters[1].detach() * 2
    nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(parameters) * 2, parameters)
    assert_matches(parameters[1].detach(), expected)
