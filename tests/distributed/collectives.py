"""Scenarios for collectives and DTensor. All ranks draw the same data, so each knows the answer."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

from complex_tensor import ComplexTensor
from tests.helpers import assert_matches, ours

PART_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def small_integers(*shape, device):
    """Values whose sums are exact in every part dtype."""
    return torch.view_as_complex(torch.randint(-9, 9, (*shape, 2)).double()).to(device)


def same(actual, expected):
    assert isinstance(actual, ComplexTensor)
    assert_matches(actual.cast_parts(torch.float64), expected, rtol=0, atol=0)


def in_place_collectives(layout, device, folder):
    rank, size = dist.get_rank(), dist.get_world_size()
    for dtype in PART_DTYPES:
        data = small_integers(size, 2 * size, 3, device=device)

        def make(values, dtype=dtype):
            return ours(values, layout).cast_parts(dtype)

        z = make(data[rank])
        dist.broadcast(z, size - 1)
        same(z, data[-1])
        z = make(data[rank])
        dist.all_reduce(z)
        same(z, data.sum(0))
        z = make(data[rank])
        dist.reduce(z, 0)
        if rank == 0:
            same(z, data.sum(0))
        pieces = [make(data[0] * 0) for _ in range(size)]
        dist.all_gather(pieces, make(data[rank]).conj())
        same(torch.stack(pieces), data.conj())
        whole = make(data.flatten(0, 1) * 0)
        dist.all_gather_into_tensor(whole, make(data[rank]))
        same(whole, data.flatten(0, 1))
        piece = make(data[0, :2] * 0)
        dist.reduce_scatter_tensor(piece, make(data[rank]))
        same(piece, data.sum(0).chunk(size)[rank])
        dist.scatter(z, list(make(data)) if rank == 0 else None, 0)
        same(z, data[rank])
        dist.all_to_all_single(z, make(data[rank]))
        same(z, data.chunk(size, 1)[rank].flatten(0, 1))


def views_and_mixed_layouts(layout, device, folder):
    rank, size = dist.get_rank(), dist.get_world_size()
    data = small_integers(size, 3, 4, device=device)
    z = ours(data[rank], layout if rank == 0 else "interleaved")
    works = [dist.all_reduce(view, async_op=True) for view in (z[0], z[1:, ::2])]
    works[0].wait()
    works[1].get_future().wait()
    expected = data[rank].clone()
    expected[0], expected[1:, ::2] = data[:, 0].sum(0), data[:, 1:, ::2].sum(0)
    same(z, expected)


def send_and_receive(layout, device, folder):
    rank, size = dist.get_rank(), dist.get_world_size()
    data = small_integers(size, 5, device=device)
    after, before = (rank + 1) % size, (rank - 1) % size
    mine, received = ours(data[rank], layout), ours(data[0] * 0, layout)
    if size == 1:  # a rank can send to itself only in a batch
        received = ours(data[0] * 0, "interleaved")
        calls = [dist.P2POp(dist.irecv, received, 0), dist.P2POp(dist.isend, mine, 0)]
        works = dist.batch_isend_irecv(calls)
    else:
        works = [dist.irecv(received, before), dist.isend(mine, after)]
    for work in works:
        work.wait()
    same(received, data[before])
    if rank == 1:
        dist.send(mine * 1j, 0)
    elif size > 1 and rank == 0:
        assert dist.recv(received) == 1
        same(received, data[1] * 1j)


def functional_collectives(layout, device, folder):
    rank, size, group = dist.get_rank(), dist.get_world_size(), dist.group.WORLD
    for dtype in PART_DTYPES:
        data = small_integers(size, 2 * size, 3, device=device)
        z = ours(data[rank], layout).cast_parts(dtype)
        for result, expected in (
            (functional.all_reduce(z, "sum", group), data.sum(0)),
            (functional.broadcast(z, 0, group), data[0]),
            (functional.all_gather_tensor(z, 1, group), torch.cat([*data], 1)),
            (functional.reduce_scatter_tensor(z, "sum", 0, group), data.sum(0).chunk(size)[rank]),
        ):
            same(z.new_ones(()) * result, expected)
        same(z, data[rank])


def reductions_without_a_complex_meaning_raise(layout, device, folder):
    data = small_integers(2, device=device)
    z = ours(data, layout)
    for op in (dist.ReduceOp.MAX, dist.ReduceOp.MIN, dist.ReduceOp.PRODUCT):
        with pytest.raises(ValueError, match="complex"):
            dist.all_reduce(z, op)
    with pytest.raises(ValueError, match="no meaning"):
        functional.all_reduce(z, "max", dist.group.WORLD)
    same(z, data)


def redistribution(layout, device, folder):
    size = dist.get_world_size()
    mesh = init_device_mesh(device, (size,))
    data = small_integers(5, 3, device=device)
    for dtype in (torch.bfloat16, torch.float64):
        z = ours(data, layout).cast_parts(dtype)
        sharded = distribute_tensor(z, mesh, [Shard(0)])
        same(sharded.to_local(), data.chunk(size)[dist.get_rank()])
        written = sharded.clone()
        written.conj().real.zero_()
        same(written.full_tensor(), data.imag * 1j)
        for placement in (Shard(1), Shard(0), Replicate()):
            sharded = sharded.redistribute(placements=[placement])
            same((sharded * sharded.conj() * 0 + sharded).full_tensor(), data)
        summed = DTensor.from_local(z, mesh, [Partial()]).redistribute(placements=[Shard(1)])
        same(summed.full_tensor(), data * size)


SCENARIOS = [
    in_place_collectives,
    views_and_mixed_layouts,
    send_and_receive,
    functional_collectives,
    reductions_without_a_complex_meaning_raise,
    redistribution,
]
