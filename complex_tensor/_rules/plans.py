"""Put records in front of rules and interceptors, so that a repeated call skips their Python."""

from typing import Any

import torch

from complex_tensor._compat.dispatch import INTERCEPTORS, OpOverload, is_composite, schema_of
from complex_tensor._compat.ops import if_present
from complex_tensor._core.rule_table import Implementation, implementations, plans, rule_table
from complex_tensor._fused.replay import Replayer
from complex_tensor._kernels.runtime import forbid_replay
from complex_tensor._rules.postponed import postponable

# A user's rule may read anything. The others have effects that a record would not repeat.
_UNREPLAYED_FAMILIES = ("custom", "collective", "foreach")
_READ_STORAGES = ("as_strided", "storage", "set_", "resize", "_same_feature_meta")
# Where no gradient is needed, the interceptors of these ops depend on the signature alone.
_REPLAYED_INTERCEPTORS = """_to_copy addbmm addmm addmv baddbmm bmm cumprod cumsum dot einsum
linalg_det linalg_slogdet linalg_solve_ex linear matmul mm mv prod prod.dim_int tensordot vdot"""


def is_replayed(op: OpOverload) -> bool:
    rule = rule_table().get(op)
    if rule is None:
        return False
    return (
        op.namespace == "aten"
        and rule.family not in _UNREPLAYED_FAMILIES
        and torch.Tag.inplace_view not in op.tags
        and not any(word in op.name() for word in _READ_STORAGES)
    )


def _is_integer_tensor(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.dtype in (torch.int32, torch.int64)


def _plan(op: OpOverload) -> Implementation:
    implementation = postponable(op, implementations[op])
    if is_replayed(op):
        replayer = Replayer(writes=schema_of(op).is_mutable, below_autograd=True)
        return lambda args, kwargs: replayer.call(None, implementation, args, kwargs)

    only_calls_ops = op.namespace == "aten" and is_composite(op) and op not in rule_table()

    def unrecorded(args: Any, kwargs: Any) -> Any:
        # A composite may read sizes from an integer tensor's memory, which no recording sees.
        if not only_calls_ops or any(map(_is_integer_tensor, args)):
            forbid_replay()
        return implementation(*args, **(kwargs or {}))

    return unrecorded


plans.stand_in = _plan
for _name in _REPLAYED_INTERCEPTORS.split():
    for _op in if_present(_name if "." in _name else f"{_name}.default"):
        INTERCEPTORS.replayers[_op] = Replayer()
