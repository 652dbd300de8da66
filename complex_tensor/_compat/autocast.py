"""Autocast's lists of ops, and the dispatch key on which 16-bit parts meet them."""

from collections.abc import Iterator
from typing import Any, Literal

import torch

from complex_tensor._compat.dispatch import Interceptors, OpOverload

# Torch tells which ops it lists for a device, but not under which heading. Two headings are short
# and stable. Any other op computes in float32, which is also the safe guess for a new one.
_LOWERED = {
    *("mm", "bmm", "mv", "matmul", "addmm", "addbmm", "baddbmm", "addmv", "addr", "linear"),
    *("einsum", "chain_matmul", "linalg_multi_dot", "linalg_vecdot", "_addmm_activation", "prelu"),
}
_LOWERED_FAMILIES = ("conv", "attention", "_cell", "_rnn")
_PROMOTED = {
    "cuda": {
        *("addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "vdot", "grid_sampler"),
        *("index_put", "scatter_add", "tensordot"),
    },
    "cpu": {"cat", "stack", "index_copy"},
}
# These are not listed, but for real tensors on CUDA they end in an op of the float32 list.
_END_IN_FLOAT32 = ("aten::trace", "aten::linalg_norm", "aten::linalg_norm.ord_str")

NARROW = Interceptors("TESTING_ONLY_GenericMode", passes_through=True)
"""Only wrappers of 16-bit parts have this key, which lies above our others and is unused too."""
_KEY: Any = torch._C._parse_dispatch_key(NARROW.key)
NARROW_KEYS = torch._C.DispatchKeySet(_KEY)


def call_past_narrow(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    """For a call with a number in a tensor's place, which ``proceed`` cannot pass on."""
    with torch._C._ExcludeDispatchKeyGuard(NARROW_KEYS):
        return op(*args, **kwargs)


def autocast_policy(
    op: OpOverload, device_type: str
) -> Literal["lower", "float32", "promote"] | None:
    """What autocast does to the real operands of ``op`` on this kind of device, if anything."""
    if device_type == "cuda" and op.name() in _END_IN_FLOAT32:
        return "float32"
    key = getattr(torch._C.DispatchKey, f"Autocast{device_type.upper()}", None)
    if key is None or not torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key):
        return None
    if op._opname in _LOWERED or any(word in op._opname for word in _LOWERED_FAMILIES):
        return "lower"
    return "promote" if op._opname in _PROMOTED.get(device_type, _PROMOTED["cuda"]) else "float32"


def autocast_ops() -> Iterator[tuple[OpOverload, str]]:
    """Each aten op that autocast lists for the CPU or for CUDA, with that kind of device."""
    for device_type in _PROMOTED:
        key = f"Autocast{device_type.upper()}"
        listed = torch._C._dispatch_get_registrations_for_dispatch_key(key)  # type: ignore[attr-defined]
        for qualified in (*listed, *(_END_IN_FLOAT32 if device_type == "cuda" else ())):
            namespace, _, full_name = qualified.partition("::")
            name, _, overload = full_name.partition(".")
            if namespace == "aten":
                yield getattr(getattr(torch.ops.aten, name), overload or "default"), device_type
