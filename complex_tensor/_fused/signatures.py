"""A call's signature: the geometry of its tensors, and the values of its other arguments.

``describe`` walks any arguments. That takes as long as a small kernel, so ``look_up`` writes the
same walk as straight-line code, for the kinds of arguments that a function really gets.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from complex_tensor._compat.dispatch import never_compile
from complex_tensor._compat.eager import unwatched_state
from complex_tensor._core.rule_table import epoch
from complex_tensor._core.tensor import ComplexTensor
from complex_tensor._kernels.cache import BoundedCache, tensor_signature

_PLAIN = {type(None), int, str, torch.Size, torch.dtype, torch.device, torch.layout}
_PLAIN |= {torch.memory_format}
_MOST_TESTS = 40
# A ComplexTensor keeps a short stand-in for its signature, which is quick to hash and compare.
_stand_ins: BoundedCache[object] = BoundedCache(2**14)


def describe(values: Iterable[Any], key: list[Any], tensors: list[Tensor], tracks: bool) -> bool:
    """Add the signature of ``values`` to ``key``, and their tensors to the list, if possible.

    If autograd ``tracks`` the call, no tensor may require grad.
    """
    for x in values:
        kind = type(x)
        if kind is ComplexTensor:
            if (tracks and x.requires_grad) or (own := x._signature or stand_in(x)) is None:
                return False
            key.append(own)
            tensors.append(x)
        elif kind in _PLAIN:
            key.append(x)
        elif kind is Tensor or kind is Parameter:
            if (tracks and x.requires_grad) or (own := tensor_signature(x)) is None:
                return False
            key.append(own)
            tensors.append(x)
        elif kind is list or kind is tuple:
            key += (kind, len(x))
            if not describe(x, key, tensors, tracks):
                return False
        elif kind is float or kind is bool or kind is complex:
            # Equal numbers may differ in type, and in the sign of a zero.
            key += (kind, x if x and kind is not complex else repr(x))
        else:
            return False
    return True


def stand_in(z: Any) -> object:
    own = tensor_signature(z._parts) if type(z._parts) is Tensor else None
    if own is None:
        return None
    signature = (own, z._planar, z.stride(), z.is_conj(), z.is_inference())
    if (found := _stand_ins.get(signature)) is None:
        _stand_ins.remember(signature, found := object())
    z._signature = found
    return found


class _Walk:
    """What ``describe`` does with values of these kinds, as expressions."""

    def __init__(self) -> None:
        self.kinds: list[str] = []
        self.tensors: list[str] = []
        self.signed: list[str] = []
        self.key: list[str] = []

    def add(self, x: Any, name: str) -> None:
        kind = type(x)
        if kind in _PLAIN:
            self.kinds.append(f"type({name}) in PLAIN")
            self.key.append(name)
        elif kind is list or kind is tuple:
            self.kinds += [f"type({name}) is {kind.__name__}", f"len({name}) == {len(x)}"]
            self.key += [kind.__name__, str(len(x))]
            for position, each in enumerate(x):
                self.add(each, f"{name}[{position}]")
        elif isinstance(x, Tensor):
            own, at = kind is ComplexTensor, len(self.tensors)
            self.kinds.append(f"type(x{at} := {name}) {'is ComplexTensor' if own else 'in REAL'}")
            signature = f"x{at}._signature" if own else f"tensor_signature(x{at})"
            self.signed.append(f"(s{at} := {signature})")
            self.key.append(f"s{at}")
            self.tensors.append(f"x{at}")
        else:
            self.kinds.append(f"type({name}) is {kind.__name__}")
            text = f"repr({name})"
            self.key += [kind.__name__, text if kind is complex else f"{name} or {text}"]


def case_for(args: Sequence[Any], kwargs: dict[str, Any], tracked: bool) -> str | None:
    """The lines of ``look_up`` for calls like this one, which ``describe`` has accepted."""
    walk = _Walk()
    walk.kinds += [f"count == {len(args)}", f"names == {tuple(kwargs)}" if kwargs else "not names"]
    walk.key += map(repr, kwargs)
    for position, x in enumerate(args):
        walk.add(x, f"args[{position}]")
    for name, x in kwargs.items():
        walk.add(x, f"kwargs[{name!r}]")
    if len(walk.kinds) > _MOST_TESTS:
        return None
    wanted = " or ".join(f"{x}.requires_grad" for x in walk.tensors)
    return _CASE.format(
        kinds=" and ".join(walk.kinds),
        needs_grad=f"grad_is_enabled() and ({wanted})" if tracked else False,
        signed=" and ".join(walk.signed),
        key=", ".join(walk.key),
        tensors=", ".join(walk.tensors),
    )


_CASE = """
        if {kinds}:
            if {needs_grad}:
                return function(*args, **kwargs) if kwargs else function(*args)
            record = {signed} and find((settings, epoch[0], state, {key}))
            if type(record) is FunctionType:
                try:
                    return record({tensors})
                except (RuntimeError, IndexError) as error:
                    excuse(record, error)
                return function(*args, **kwargs) if kwargs else function(*args)"""
_LOOK_UP = """
def call(settings, function, args, kwargs=None):
    if (state := unwatched_state()) is not None:
        count, names = len(args), kwargs and tuple(kwargs){cases}
    return otherwise(settings, function, args, kwargs)
"""


def look_up(cases: Iterable[str], **names: Callable[..., Any]) -> Callable[..., Any]:
    """``Replayer.call`` for these cases, given ``find``, ``excuse`` and ``otherwise``."""
    scope = {
        "ComplexTensor": ComplexTensor,
        "FunctionType": FunctionType,
        "PLAIN": _PLAIN,
        "REAL": (Tensor, Parameter),
        "epoch": epoch,
        "grad_is_enabled": torch.is_grad_enabled,
        "tensor_signature": tensor_signature,
        "unwatched_state": unwatched_state,
        **names,
    }
    exec(_compiled(_LOOK_UP.format(cases="".join(cases))), scope)
    call: Any = scope.pop("call")
    # Python tunes a code object to the globals that it runs with.
    call.__code__ = call.__code__.replace()
    return never_compile(call)


@lru_cache(maxsize=512)
def _compiled(source: str) -> CodeType:
    return compile(source, "<look-up of a record>", "exec")
