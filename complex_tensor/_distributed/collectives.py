"""Collectives. Contiguous real pairs travel, so ranks need not agree on a layout."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload, schema_of, tree_leaves, tree_map
from complex_tensor._compat.distributed import (
    collective_ops,
    is_coalescing,
    reduction_name,
    wait_for,
)
from complex_tensor._compat.imports import when_imported
from complex_tensor._compat.patching import PAIRS, TENSORS
from complex_tensor._compat.state import without_grad
from complex_tensor._core.operands import is_complex, parts_of, wrap_new
from complex_tensor._core.rule_table import Implementation, Rule, add_rule
from complex_tensor._core.tensor import is_planar, part_dtype_of, split, wrap
from complex_tensor._rules.writes import write

_LINEAR_REDUCTIONS = ("sum", "avg", "premul_sum")


def _is_wire_ready(z: Tensor) -> bool:
    parts, planar, conj = split(z)
    return not (planar or conj or parts.is_neg()) and z.is_contiguous()


def _pairs(z: Tensor) -> Tensor:
    """Contiguous pairs: the memory of ``z`` if it is that, and otherwise a copy."""
    pairs = parts_of(z).movedim(0, -1)
    return pairs if _is_wire_ready(z) else pairs.clone(memory_format=torch.contiguous_format)


def _named_arguments(op: OpOverload, args: Any, kwargs: Any) -> dict[str, Any]:
    arguments = schema_of(op).arguments
    given = {argument.name: argument.default_value for argument in arguments}
    given.update(zip(given, args, strict=False), **kwargs)
    if "reduce_op" in given and reduction_name(given["reduce_op"]) not in _LINEAR_REDUCTIONS:
        raise ValueError(
            f"op {reduction_name(given['reduce_op'])} has no meaning for the parts of a complex "
            "tensor; use sum or avg"
        )
    return given


def _call_on_pairs(op: OpOverload, args: Any, kwargs: Any) -> tuple[Any, dict[int, Tensor]]:
    pairs = {id(z): _pairs(z) for z in tree_leaves((args, kwargs)) if is_complex(z)}
    args, kwargs = tree_map(lambda value: pairs.get(id(value), value), (args, kwargs))
    return op(*args, **kwargs), pairs


class _WorkThenCopy(dist.Work):
    """A collective whose results still have to be copied from pairs into their tensors."""

    # The dispatcher holds only the C++ half of these.
    unfinished: set["_WorkThenCopy"] = set()  # noqa: RUF012

    def __init__(
        self, work: dist.Work, copy_back: Callable[[], None], results: list[Tensor]
    ) -> None:
        super().__init__()
        self.work, self.copy_back, self.results = work, copy_back, results
        self.unfinished.add(self)

    def _finish(self) -> list[Tensor]:
        if self in self.unfinished:
            self.copy_back()
            self.unfinished.discard(self)
        return self.results

    def wait(self, *args: Any, **kwargs: Any) -> bool:
        done = self.work.wait(*args, **kwargs)
        self._finish()
        return done

    def is_completed(self) -> bool:
        return self.work.is_completed() and (self not in self.unfinished or self.wait())

    def get_future(self) -> Any:
        return self.work.get_future().then(lambda done: (done.value(), self._finish())[1])

    def result(self) -> list[Tensor]:
        return self.results

    def _source_rank(self) -> int:
        return self.work._source_rank()


def _eager(op: OpOverload, receives: bool) -> Implementation:
    """An op of ``torch.distributed``: it fills its first argument, and returns a handle last."""

    def collective(*args: Any, **kwargs: Any) -> Any:
        given = _named_arguments(op, args, kwargs)
        targets = tree_leaves(args[0]) if receives else []
        if any(z.is_complex() and part_dtype_of(z) == torch.bfloat16 for z in targets):
            PAIRS.require()  # DDP begins with a broadcast, and then views its buckets as complex
        staged = [z for z in targets if is_complex(z) and not _is_wire_ready(z)]
        if staged and is_coalescing(given["process_group"]):
            raise ValueError(
                "a tensor that receives inside a batch of collectives must be interleaved and "
                "contiguous; receive into ComplexTensor.from_interleaved(z).contiguous()"
            )
        result, pairs = _call_on_pairs(op, args, kwargs)
        work = result[-1] if isinstance(result, tuple) else result

        def copy_back() -> None:
            for z in staged:
                without_grad(write, z, wrap(pairs[id(z)].movedim(-1, 0), planar=False))

        if staged:
            started = dist.Work.unbox(work)
            if started is None:  # it ran on the current stream
                copy_back()
            else:
                work = _WorkThenCopy(started, copy_back, targets).boxed()
        return (args[0], work) if isinstance(result, tuple) else work

    return collective


def _functional(op: OpOverload) -> Implementation:
    """A functional collective. It is waited for at once, since its result has to be read."""

    def collective(*args: Any, **kwargs: Any) -> Any:
        given = _named_arguments(op, args, kwargs)
        result = tree_map(wait_for, _call_on_pairs(op, args, kwargs)[0])

        def restore(pairs: Tensor, like: Tensor) -> Tensor:
            return wrap_new(pairs.movedim(-1, 0), is_planar(like)) if like.is_complex() else pairs

        result = tree_map(restore, result, args[0])
        if not schema_of(op).is_mutable:
            return result
        return tree_map(write, given.get("out", args[0]), result)

    return collective


for _op in collective_ops(
    "c10d",
    "broadcast_ allreduce_ allreduce_coalesced_ reduce_ gather_ scatter_ recv_ recv_any_source_ "
    "allgather_ _allgather_base_ allgather_coalesced_ allgather_into_tensor_coalesced_ alltoall_ "
    "alltoall_base_ reduce_scatter_ _reduce_scatter_base_ reduce_scatter_tensor_coalesced_",
):
    add_rule(Rule(_op, "collective", _eager(_op, receives=True)))
for _op in collective_ops("c10d", "send"):
    add_rule(Rule(_op, "collective", _eager(_op, receives=False)))
for _op in (
    *collective_ops(
        "_c10d_functional",
        "broadcast broadcast_ all_reduce all_reduce_ all_reduce_coalesced all_reduce_coalesced_ "
        "all_gather_into_tensor all_gather_into_tensor_out all_gather_into_tensor_coalesced "
        "reduce_scatter_tensor reduce_scatter_tensor_coalesced all_to_all_single",
    ),
    *collective_ops("_dtensor", "shard_dim_alltoall"),
):
    add_rule(Rule(_op, "collective", _functional(_op)))


def _register_waits(_: ModuleType) -> None:
    for op in collective_ops("_c10d_functional", "wait_tensor _wrap_tensor_autograd"):
        add_rule(Rule(op, "collective", lambda z: z))


TENSORS.defer(lambda: when_imported("torch.distributed._functional_collectives", _register_waits))
