"""Scenarios that train across ranks, against one process on the whole batch."""

import copy

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

import complex_tensor
from complex_tensor import ComplexTensor
from tests.helpers import assert_matches, ours, randn

STEPS, BATCH = 4, 4


class TinyDiT(nn.Module):
    """Real and complex parameters side by side, in sizes that two ranks cannot share evenly."""

    def __init__(self):
        super().__init__()
        self.condition = nn.Linear(1, 5, dtype=torch.float64)
        self.embed = complex_tensor.nn.Linear(3, 9, dtype=torch.float64)
        self.block = complex_tensor.nn.DiTBlock(
            9, 3, mlp_ratio=1, cond_dim=5, zero_init=False, dtype=torch.float64
        )
        self.head = complex_tensor.nn.Linear(9, 1, dtype=torch.float64)

    def forward(self, x, t):
        return self.head(self.block(self.embed(x), self.condition(t)))


def in_layout(model, layout, device):
    model.to(device)
    for parameter in model.parameters():
        if layout == "planar" and parameter.is_complex():
            parameter.data = parameter.data.to_planar()
    return model


def sharded(model, device):
    mesh = init_device_mesh(device, (dist.get_world_size(),))
    fully_shard(model.block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def adamw(model, **options):
    return torch.optim.AdamW(model.parameters(), lr=0.01, eps=1e-4, **options)


def train(model, optimizer, steps, layout, device, whole_batch=False):
    """Each step adds up the gradients of two backward passes."""
    for step in steps:
        optimizer.zero_grad()
        for half in range(2):
            generator = torch.Generator().manual_seed(2 * step + half)
            x = randn(BATCH, 2, 3, generator=generator).to(device)
            t = torch.rand(BATCH, 1, generator=generator, dtype=torch.float64).to(device)
            if not whole_batch:
                x, t = (v.chunk(dist.get_world_size())[dist.get_rank()] for v in (x, t))
            (model(ours(x, layout), t) - 1j).abs().square().mean().backward()
        optimizer.step()


def weights(model):
    return [p.full_tensor() if isinstance(p, DTensor) else p for p in model.parameters()]


def assert_same_weights(model, reference, layout, **tolerances):
    for actual, expected in zip(weights(model), weights(reference), strict=True):
        assert_matches(actual, expected, **tolerances)
        if expected.is_complex():
            assert isinstance(actual, ComplexTensor)
            assert actual.is_planar == (layout == "planar")


def trained_alone(model, layout, device):
    reference = copy.deepcopy(model)
    train(reference, adamw(reference), range(STEPS), layout, device, whole_batch=True)
    assert not any(map(torch.equal, reference.parameters(), model.parameters()))
    return reference


def ddp(layout, device, folder):
    start = in_layout(TinyDiT(), layout, device)
    reference = trained_alone(start, layout, device)
    for options in ({}, {"gradient_as_bucket_view": True, "find_unused_parameters": True}):
        model = copy.deepcopy(start)
        with torch.no_grad():  # the first broadcast has to undo this
            for parameter in model.parameters():
                parameter.mul_(1 + dist.get_rank())
        wrapped = DistributedDataParallel(model, **options)
        train(wrapped, adamw(wrapped), range(STEPS), layout, device)
        assert_same_weights(model, reference, layout)


def fsdp(layout, device, folder):
    start = in_layout(TinyDiT(), layout, device)
    reference = trained_alone(start, layout, device)
    for options in ({"foreach": False}, {"foreach": True}, {"fused": True}):
        model = sharded(copy.deepcopy(start), device)
        train(model, adamw(model, **options), range(STEPS), layout, device)
        assert_same_weights(model, reference, layout)


def bfloat16_gradients_are_averaged(layout, device, folder):
    mesh = init_device_mesh(device, (dist.get_world_size(),))
    x = torch.arange(3.0, device=device) * (1 + 2j)
    mean_scale = (dist.get_world_size() + 1) / 2
    for wrap in (DistributedDataParallel, lambda model: fully_shard(model, mesh=mesh)):
        model = in_layout(complex_tensor.nn.Linear(3, 5, dtype=torch.bfloat16), layout, device)
        z = ours(x * (1 + dist.get_rank()), layout).cast_parts(torch.bfloat16)
        wrapped = wrap(model)
        wrapped(z).real.sum().backward()
        gradient = model.weight.grad
        gradient = gradient.full_tensor() if isinstance(gradient, DTensor) else gradient
        assert gradient.part_dtype == torch.bfloat16
        assert_matches(gradient, (x.conj() * mean_scale).expand(5, 3), rtol=0, atol=0)


def sharded_model_is_cast_with_both_parts(layout, device, folder):
    mesh = init_device_mesh(device, (dist.get_world_size(),))
    reference = in_layout(complex_tensor.nn.Linear(3, 5, dtype=torch.float64), layout, device)
    model = fully_shard(copy.deepcopy(reference), mesh=mesh)
    for each in (model, reference):
        each.to(torch.float32).bfloat16()
    assert model.weight.to_local().part_dtype == torch.bfloat16
    assert_same_weights(model, reference, layout, rtol=0, atol=0)
    x = ours(randn(2, 3).to(device), layout).cast_parts(torch.bfloat16)
    assert_matches(model(x), reference(x), rtol=2**-7, atol=2**-7)


def column_and_row_parallel_pair(layout, device, folder):
    linear = complex_tensor.nn.Linear
    layers = linear(3, 6, dtype=torch.float64), nn.Tanh(), linear(6, 5, dtype=torch.float64)
    reference = in_layout(nn.Sequential(*layers), layout, device)
    mesh = init_device_mesh(device, (dist.get_world_size(),))
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    model = parallelize_module(copy.deepcopy(reference), mesh, plan)
    native = randn(4, 3).to(device).requires_grad_()
    input_gradients = []
    for each in (model, reference):
        optimizer, x = adamw(each), ours(native, layout)
        for _ in range(STEPS):
            optimizer.zero_grad()
            (each(x) - 1j).abs().square().sum().backward()
            optimizer.step()
        input_gradients.append(x.grad)
    assert_matches(*input_gradients)
    assert_same_weights(model, reference, layout)


def resume_from_a_checkpoint(layout, device, folder):
    def state(model, optimizer):
        return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))

    def resumed(model, alone):
        optimizer = adamw(model)
        loaded = state(model, optimizer)
        checkpoint.load(loaded, checkpoint_id=folder, no_dist=alone)
        set_state_dict(
            model, optimizer, model_state_dict=loaded["model"], optim_state_dict=loaded["optimizer"]
        )
        train(model, optimizer, range(2, STEPS), layout, device, whole_batch=alone)
        return model

    unbroken = sharded(in_layout(TinyDiT(), layout, device), device)
    optimizer = adamw(unbroken)
    train(unbroken, optimizer, range(2), layout, device)
    checkpoint.save(state(unbroken, optimizer), checkpoint_id=folder)
    train(unbroken, optimizer, range(2, STEPS), layout, device)

    on_all_ranks = resumed(sharded(in_layout(TinyDiT(), layout, device), device), alone=False)
    assert_same_weights(on_all_ranks, unbroken, layout, rtol=0, atol=0)
    assert_same_weights(resumed(in_layout(TinyDiT(), layout, device), alone=True), unbroken, layout)


def sync_batch_norm(layout, device, _):
    """The ranks' batches differ in size."""
    rank, native = dist.get_rank(), randn(7, 2, 3, device=device, requires_grad=True)
    own = torch.arange(7).tensor_split(dist.get_world_size())[rank]
    whole = complex_tensor.nn.BatchNorm1d(2, device=device, dtype=torch.float64)
    shared = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole))
    z, seed = ours(native[own].detach().requires_grad_(), layout), randn(7, 2, 3, device=device)
    expected, result = whole(native), shared(z)
    (expected * seed).real.sum().backward()
    (result * seed[own]).real.sum().backward()
    assert_matches(result, expected[own])
    assert_matches(z.grad, native.grad[own])
    dist.all_reduce(shared.weight.grad)
    torch.testing.assert_close(shared.weight.grad, whole.weight.grad)
    torch.testing.assert_close(shared.state_dict(), whole.state_dict())


def clip_values_of_shards(layout, device, _):
    mesh, native = init_device_mesh(device, (dist.get_world_size(),)), randn(3, device=device)
    expected = torch.complex(native.real.clamp(-0.3, 0.3), native.imag.clamp(-0.3, 0.3))
    for foreach in (False, True):
        parameter = nn.Parameter(DTensor.from_local(ours(native, layout), mesh, [Shard(0)]))
        parameter.grad = parameter.detach().clone()
        nn.utils.clip_grad_value_(parameter, 0.3, foreach)
        assert_matches(parameter.grad.to_local(), expected)


SCENARIOS = [
    sync_batch_norm,
    clip_values_of_shards,
    ddp,
    fsdp,
    bfloat16_gradients_are_averaged,
    sharded_model_is_cast_with_both_parts,
    column_and_row_parallel_pair,
    resume_from_a_checkpoint,
]
