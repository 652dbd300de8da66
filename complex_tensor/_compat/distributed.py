"""The insides of torch.distributed's collectives."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload, overloads_of


def collective_ops(namespace: str, names: str) -> list[OpOverload]:
    """Those of the named ops that this version of torch has."""
    packets = (getattr(getattr(torch.ops, namespace), name, None) for name in names.split())
    return [op for packet in packets if packet is not None for op in overloads_of(packet)]


def reduction_name(reduction: Any) -> str:
    """The name of a functional collective's reduction, or of a boxed ``ReduceOp``."""
    if isinstance(reduction, str):
        return reduction.lower()
    return dist.ReduceOp.RedOpType(reduction.op()).name.lower()


def is_coalescing(boxed_group: Any) -> bool:
    """Whether the group's calls are being batched, so that nobody waits for a single one."""
    return dist.ProcessGroup.unbox(boxed_group) in dist.distributed_c10d._world.pg_coalesce_state


def wait_for(tensor: Tensor) -> Tensor:
    return torch.ops._c10d_functional.wait_tensor(tensor)
