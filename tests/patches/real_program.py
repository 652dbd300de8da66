"""Prints what a program without a ComplexTensor can see of torch, as lines of JSON.

It runs in three processes, which are forked once torch is loaded, since that takes seconds: one
without the package, one that imports it, and one that has also used it.
"""

import hashlib
import json
import multiprocessing
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard
from torch.testing._internal.distributed.fake_pg import FakeStore


def graph_names(tensor):
    nodes, names = [tensor.grad_fn], []
    while nodes:
        names.append((node := nodes.pop()).name())
        nodes += [following for following, _ in node.next_functions if following is not None]
    return names


def written_views():
    x = torch.randn(2, 3, dtype=torch.complex64, requires_grad=True)
    y = x + 1
    row = y[0].imag
    y.t_()
    y.real[1].mul_(2)
    return graph_names(row), graph_names(y), repr(torch.autograd.grad(row.sum(), x))


def transforms():
    a, b = torch.randn(2, 3, 2, 2)
    gradient = torch.func.grad(lambda x, y: nn.functional.layer_norm(x @ y * 2, (2,))[0, 0])
    return repr(torch.vmap(gradient)(a, b))


def training():
    model = nn.Linear(2, 2, dtype=torch.complex64)
    for optimizer in (torch.optim.Adam(model.parameters()), torch.optim.LBFGS(model.parameters())):

        def closure():
            model.zero_grad()
            (loss := model(torch.ones(2) * 1j).abs().square().sum()).backward()
            return loss

        optimizer.step(closure)
    return repr(model.double().state_dict())


def deepest_cast():
    def survives(depth):
        module = nn.Linear(1, 1)
        for _ in range(depth):
            module = nn.Sequential(module)
        try:
            module.float()
        except RecursionError:
            return False
        return True

    return next(depth for depth in range(sys.getrecursionlimit(), 0, -25) if survives(depth))


def sharded_pairs():
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    mesh, local = init_device_mesh("cpu", (2,)), torch.zeros(2, 2, dtype=torch.complex64)
    tensors = (
        DTensor.from_local(local, mesh, [Shard(dim)], shape=shape, stride=(shape[1], 1))
        for dim, shape in ((0, (3, 2)), (1, (2, 3)), (1, (2, 4)))
    )
    return [repr(torch.view_as_real(z)._spec) for z in tensors]


def torch_itself():
    """The kernels of torch's ops, and the file that defines each of its functions and methods."""
    digest = hashlib.sha256()
    for name in sorted(torch._C._dispatch_get_all_op_names()):
        if not name.startswith("complex_tensor::"):
            digest.update(torch._C._dispatch_dump_table(name).encode())
    modules = [vars(module) for name, module in sys.modules.items() if name.startswith("torch")]
    values = [value for names in modules for value in names.values()]
    values += [x for cls in {x for x in values if type(x) is type} for x in vars(cls).values()]
    owners = [x.__code__.co_filename for x in values if type(x) is type(torch_itself)]
    return {
        "kernels": digest.hexdigest(),
        "ours": [x for x in owners if "complex_tensor" in x and "torch" not in Path(x).parts],
        "apply": type(vars(nn.Module)["_apply"]).__name__,
        "finders": [getattr(each, "__name__", type(each).__name__) for each in sys.meta_path],
    }


def report(stage):
    if stage != "alone":
        import complex_tensor
    if stage == "used":
        planar = complex_tensor.ComplexTensor(torch.ones(2), torch.ones(2))
        torch.func.grad(lambda z: z.real[0])(planar)
    torch.manual_seed(0)
    parts = (torch_itself, written_views, transforms, training, deepest_cast, sharded_pairs)
    print(json.dumps({part.__name__: part() for part in parts}), flush=True)


if __name__ == "__main__":
    import torch._dynamo  # which optimizers load

    for stage in ("alone", "imported", "used"):
        process = multiprocessing.get_context("fork").Process(target=report, args=(stage,))
        process.start()
        process.join()
        assert process.exitcode == 0
