"""A fused op's launches as one op on real tensors, which a compiler cannot see into.

Every such op has one schema. Its text is JSON that holds the whole call: the op's settings, its
results' shapes and its arguments, with the places of the tensors and symbolic sizes in them.
"""

import dataclasses
import json
import pkgutil
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import LIBRARY
from complex_tensor._compat.products import autocast_off
from complex_tensor._compat.state import without_grad
from complex_tensor._core.tensor import identity
from complex_tensor._fused.replay import replayed
from complex_tensor._kernels.pointwise import evaluate
from complex_tensor._kernels.pointwise.operands import memory
from complex_tensor._parts.layout import Blank

_defined: set[str] = set()


def define_ops(name: str) -> None:
    for each in {name, f"{name}_backward"} - _defined:
        _defined.add(each)
        LIBRARY.define(
            f"{each}(Tensor[] tensors, SymInt[] sizes, str call) -> Tensor[]",
            tags=(torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag),
        )
        LIBRARY.impl(each, _real, "CompositeExplicitAutograd")
        torch.library.register_fake(f"complex_tensor::{each}", _fake, lib=LIBRARY)


def call_whole(op: Any, method: str, blanks: Sequence[Blank | None], *args: Any) -> list[Any]:
    """``op.method(*args)``, whose results are like ``blanks``."""
    tensors: list[Tensor] = []
    sizes: list[torch.SymInt] = []
    call = json.dumps(_encode((blanks, op, method, args), tensors, sizes))
    name = op.name if method == "forward" else f"{op.name}_backward"
    whole = getattr(torch.ops.complex_tensor, name).default
    results = iter(without_grad(whole, tensors, sizes, call))
    return [blank and blank.holding(next(results)) for blank in blanks]


def _encode(x: Any, tensors: list[Tensor], sizes: list[torch.SymInt]) -> Any:
    if isinstance(x, torch.SymFloat):
        # As a product with a tensor, a new value needs no new graph.
        x = torch.ones((), dtype=torch.float64, device=tensors[0].device).mul(x)
    if isinstance(x, Tensor | torch.SymInt):
        kind, found = ("tensor", tensors) if isinstance(x, Tensor) else ("size", sizes)
        found.append(x)  # type: ignore[attr-defined, arg-type]
        return [kind, len(found) - 1]
    if isinstance(x, torch.dtype):
        return ["dtype", str(x)]
    if isinstance(x, complex):
        return ["complex", x.real, x.imag]
    kind = f"{type(x).__module__}:{type(x).__qualname__}"
    if dataclasses.is_dataclass(x):
        x = [getattr(x, field.name) for field in dataclasses.fields(x)]
    elif not isinstance(x, tuple | list):
        return x
    elif not hasattr(x, "_fields"):
        kind = "tuple"
    return [kind, *(_encode(item, tensors, sizes) for item in x)]


def _decode(x: Any, tensors: Sequence[Tensor], sizes: Sequence[int]) -> Any:
    if not isinstance(x, list):
        return x
    kind, *items = (_decode(item, tensors, sizes) for item in x)
    if kind in ("tensor", "size"):
        return (tensors if kind == "tensor" else sizes)[items[0]]
    if kind == "dtype":
        return pkgutil.resolve_name(items[0])
    if kind == "tuple":
        return tuple(items)
    return (complex if kind == "complex" else pkgutil.resolve_name(kind))(*items)


def _fake(tensors: Sequence[Tensor], sizes: Sequence[int], call: str) -> list[Tensor]:
    blanks = _decode(json.loads(call), tensors, sizes)[0]
    return [memory(blank.empty(tensors[0].device)) for blank in blanks if blank]


def _real(tensors: Sequence[Tensor], sizes: Sequence[int], call: str) -> list[Tensor]:
    with autocast_off():
        return _run(tensors, sizes, call)


@replayed
def _run(tensors: Sequence[Tensor], sizes: Sequence[int], call: str) -> list[Tensor]:
    blanks, op, method, args = _decode(json.loads(call), tensors, sizes)
    results = []
    for result, blank in zip(getattr(op, method)(*args), blanks, strict=True):
        # Compiled code has been promised new memory with these strides.
        if blank and (not blank.describes(result) or any(memory(result) is x for x in tensors)):
            target = blank.empty(tensors[0].device)
            (result,) = evaluate(identity, (result,), blank.dtype, bool(blank.planar), [target])
        results += [memory(result)] if blank else []
    return results
