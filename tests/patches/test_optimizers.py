import copy
import io

import pytest
import torch
from torch import nn, optim

from complex_tensor import ComplexTensor
from tests.helpers import assert_matches, ours, randn

OPTIMIZERS = {
    "ASGD": {},
    "Adadelta": {"weight_decay": 0.1},
    "Adagrad": {"weight_decay": 0.1, "initial_accumulator_value": 0.1},
    "Adam": {"amsgrad": True, "weight_decay": 0.1},
    "AdamW": {"maximize": True},
    "Adamax": {"weight_decay": 0.1},
    "NAdam": {"weight_decay": 0.1},
    "RAdam": {"weight_decay": 0.1},
    "RMSprop": {"momentum": 0.9, "centered": True},
    "Rprop": {},
    "SGD": {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1},
}


def twin_parameters(layout, device, dtype=torch.complex128):
    """Native parameters and ours with the same values; each list ends in a real one."""
    values = [randn(*shape, dtype=dtype, device=device) for shape in [(3, 2), (2,), ()]]
    real = torch.randn(2, dtype=dtype.to_real(), device=device)
    native = [nn.Parameter(x.clone()) for x in (*values, real)]
    return native, [nn.Parameter(x) for x in (*(ours(x, layout) for x in values), real)]


def loss_of(parameters):
    weight, bias, scale, real = parameters
    y = (weight * bias).exp() / 4 + scale * real
    return (y - 1j).abs().square().sum() + weight.imag.sum()


def train(parameters, optimizer, steps=3):
    def closure():
        optimizer.zero_grad()
        loss = loss_of(parameters)
        loss.backward()
        return loss

    for _ in range(steps):
        optimizer.step(closure)


def assert_all_match(actual, expected, **tolerances):
    for z, native in zip(actual, expected, strict=True):
        assert_matches(z, native, **tolerances)


def test_every_stock_optimizer_is_listed():
    stock = {name for name, cls in vars(optim).items() if isinstance(cls, type)}
    refuse_complex = {"Adafactor", "Muon", "SparseAdam"}
    assert stock - refuse_complex - {"Optimizer", "LBFGS"} == set(OPTIMIZERS)


@pytest.mark.parametrize("foreach", [False, True, None])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_steps_are_natives(name, foreach, layout, device):
    native, parameters = twin_parameters(layout, device)
    start = parameters[0].detach().clone()
    for each in (native, parameters):
        train(each, getattr(optim, name)(each, lr=0.01, foreach=foreach, **OPTIMIZERS[name]))
    assert_all_match(parameters, native)
    assert not torch.equal(parameters[0], start)
    assert parameters[0].is_planar == (layout == "planar")


@pytest.mark.parametrize("line_search", [None, "strong_wolfe"])
def test_lbfgs(line_search, layout, device):
    native, parameters = twin_parameters(layout, device)
    for each in (native, parameters):
        train(each, optim.LBFGS(each, lr=0.1, max_iter=3, line_search_fn=line_search), steps=2)
    assert_all_match(parameters, native)


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_bfloat16_parts_move_as_real_pairs_do(name, foreach, layout, device):
    pairs = nn.Parameter(torch.randn(8, 2, device=device).bfloat16())
    z = nn.Parameter(ours(ComplexTensor(*pairs.detach().unbind(-1)), layout))
    start = pairs.detach().clone()
    optimizers = [getattr(optim, name)([p], lr=0.5, foreach=foreach) for p in (pairs, z)]
    for _ in range(3):
        target = torch.randn_like(pairs)
        for optimizer, view in zip(optimizers, (pairs, torch.view_as_real(z)), strict=True):
            optimizer.zero_grad()
            (view * target).sum().backward()
            optimizer.step()
    assert z.part_dtype == z.grad.part_dtype == torch.bfloat16
    assert not torch.equal(pairs, start)
    # Complex arithmetic rounds once where a real kernel may round twice.
    torch.testing.assert_close(torch.view_as_real(z), pairs, rtol=2**-6, atol=2**-6)


@pytest.mark.parametrize("direction", ["ours to ours", "ours to native", "native to ours"])
@pytest.mark.parametrize("name", ["Adam", "SGD", "RMSprop", "LBFGS"])
def test_state_dict_resumes_training(name, direction, layout, device):
    twins = dict(zip(("native", "ours"), twin_parameters(layout, device), strict=True))
    source, target = (copy.deepcopy(twins[kind]) for kind in direction.split(" to "))
    options = OPTIMIZERS.get(name, {"max_iter": 2})
    first, second = (getattr(optim, name)(p, lr=0.01, **options) for p in (source, target))
    train(source, first, steps=2)
    file = io.BytesIO()
    torch.save((source, first.state_dict()), file)
    file.seek(0)
    values, state = torch.load(file, weights_only=True)
    with torch.no_grad():
        torch._foreach_copy_(target, values)
    second.load_state_dict(state)
    train(source, first, steps=2)
    train(target, second, steps=2)
    assert_all_match(target, source)


@pytest.mark.parametrize("foreach", [False, True, None])
@pytest.mark.parametrize("norm_type", [1, 2, 3, torch.inf])
def test_clipping_by_norm(norm_type, foreach, layout, device):
    norms, twins = [], twin_parameters(layout, device)
    for each in twins:
        loss_of(each).backward()
        norms.append(nn.utils.clip_grad_norm_(each, 0.5, norm_type, foreach=foreach))
    assert norms[0] > 0.5
    assert_matches(*norms)
    assert_all_match(*([p.grad for p in each] for each in twins))


@pytest.mark.parametrize("foreach", [False, True])
def test_clipping_by_value_bounds_each_part(foreach, layout, device):
    native, parameters = twin_parameters(layout, device)
    for each in (native, parameters):
        loss_of(each).backward()
    nn.utils.clip_grad_value_(parameters, 0.5, foreach=foreach)
    for z, unclipped in zip(parameters, native, strict=True):
        assert_matches(pairs_of(z.grad), pairs_of(unclipped.grad).clamp(-0.5, 0.5))
    with pytest.raises(RuntimeError, match="complex"):
        parameters[0].grad.clamp_(-1, 1)


def pairs_of(x):
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


@pytest.mark.parametrize("name", ["Adam", "AdamW", "SGD"])
def test_fused_steps_are_natives_unfused_ones(name, layout, device):
    native, parameters = twin_parameters(layout, device, torch.complex64)
    parameters[0].data = parameters[0].data.t().contiguous().t()
    # The gradient of the bias arrives in the other layout, and one parameter has bfloat16 parts.
    other = "planar" if layout == "interleaved" else "interleaved"
    parameters[1].register_hook(lambda grad: ours(grad, other))
    narrow = nn.Parameter(
        ours(torch.ones(2, device=device) * 1j, layout).cast_parts(torch.bfloat16)
    )
    narrow.grad = torch.ones_like(narrow) * 1j
    options = {"lr": 0.01, **OPTIMIZERS[name]}
    fused = getattr(optim, name)([narrow, *parameters], fused=True, **options)
    fused.zero_grad = nn.ParameterList(parameters).zero_grad
    train(native, getattr(optim, name)(native, **options))
    train(parameters, fused)
    assert_all_match(parameters, native)
    assert narrow.real.abs().max() == 0 and 0.02 < (narrow.imag - 1).abs().min() < 0.1


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (2, 3, 2)])
def test_orthogonal_initialisation(shape, dtype, layout, device):
    weight = nn.Parameter(ours(randn(*shape, device=device), layout).cast_parts(dtype))
    w = nn.init.orthogonal_(weight, gain=2).detach().cast_parts(torch.float64).flatten(1)
    gram = w @ w.mH if len(w) < w.shape[1] else w.mH @ w
    identity = torch.eye(len(gram), dtype=torch.complex128, device=device)
    assert_matches(gram, 4 * identity, rtol=0, atol=1e-13 if dtype == torch.float64 else 0.05)
    assert w.imag.abs().max() > 0.1
    with pytest.raises(RuntimeError, match="sign"):
        w.sign()


def test_grad_scaler_unscales_and_steps(layout, device):
    native, parameters = twin_parameters(layout, device, torch.complex64)
    train(native, optim.SGD(native, lr=0.01), steps=2)
    optimizer, scaler = optim.SGD(parameters, lr=0.01), torch.amp.GradScaler(device)
    for _ in range(2):
        optimizer.zero_grad()
        scaler.scale(loss_of(parameters)).backward()
        scaler.step(optimizer)
        scaler.update()
    assert_all_match(parameters, native)


@pytest.mark.parametrize("part", ["real", "imag"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_grad_scaler_skips_the_step_if_either_part_overflows(dtype, part, layout, device):
    values = ours(randn(3, dtype=torch.complex64, device=device), layout)
    z, other = nn.Parameter(values.cast_parts(dtype).clone()), nn.Parameter(values.clone())
    optimizer, scaler = optim.SGD([z, other], lr=1), torch.amp.GradScaler(device, init_scale=4.0)
    scaler.scale((z + other).real.sum()).backward()
    getattr(z.grad, part)[1] = torch.inf
    scaler.step(optimizer)
    scaler.update()
    assert torch.equal(z, values.cast_parts(dtype))
    assert (z.grad[0].item(), other.grad[0].item(), scaler.get_scale()) == (1, 1, 2)


def test_averaged_model(layout):
    results = []
    for each in twin_parameters(layout, "cpu"):
        model = nn.ParameterList(each)
        averaging = optim.swa_utils.get_ema_multi_avg_fn(0.5)
        averaged = optim.swa_utils.AveragedModel(model, multi_avg_fn=averaging)
        for _ in range(2):
            train(each, optim.SGD(each, lr=0.01), steps=1)
            averaged.update_parameters(model)
        results.append(list(averaged.parameters()))
    assert_all_match(*results)


def test_foreach_is_a_default_for_the_class(layout):
    from torch.optim.optimizer import _foreach_supported_types
    from torch.utils._foreach_utils import _has_foreach_support

    z = ours(randn(2), layout)
    assert type(z) in _foreach_supported_types and _has_foreach_support([z], z.device)
