"""Repeat a call's device work without the Python that planned it.

On a GPU, checks, promotion and views take longer than most kernels. Their outcome depends only on
a call's *signature*: the geometry of its tensors, and the values of its other arguments. So the
second call with a signature is recorded, and later ones run the record.

A function may be replayed only if it reads no global setting, and no tensor's values, in Python.
Where it does, it must call ``forbid_replay``.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import Parameter

from complex_tensor._compat.dispatch import never_compile
from complex_tensor._compat.eager import dispatch_keys, has_memory, runs_unobserved
from complex_tensor._compat.products import is_any_autocast_enabled
from complex_tensor._compat.tracing import standing_for
from complex_tensor._compat.wrapper import shares_storage
from complex_tensor._core.tensor import ComplexTensor, wrap_like
from complex_tensor._fused.recording import Recording, Unrepeatable
from complex_tensor._kernels import runtime
from complex_tensor._kernels.cache import BoundedCache
from complex_tensor._kernels.paths import note_path, record_paths

Function = TypeVar("Function", bound=Callable[..., Any])

MAX_SIGNATURES = 256
"""For each replayed function."""

_PLAIN = {type(None), bool, int, str, torch.dtype, torch.Size}


class _Record(NamedTuple):
    run: Callable[..., Any]
    paths: frozenset[str]
    target: int | None
    """The position among the tensors of the one that the call writes to and returns."""


class Replayer:
    """The records of one function. With ``writes``, it may write to an argument that it returns."""

    def __init__(self, writes: bool = False) -> None:
        self.writes = writes
        # True marks a signature that was seen once, and False one that cannot be replayed.
        self.records: BoundedCache[_Record | bool] = BoundedCache(MAX_SIGNATURES)

    @never_compile
    def __call__(
        self, settings: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        """``function(*args, **kwargs)``. The hashable ``settings`` say what else it depends on."""
        key = [settings, is_any_autocast_enabled() and _autocast_dtypes(), *kwargs]
        tensors: list[Any] = []
        memories: list[Tensor] = []
        values = (*args, *kwargs.values()) if kwargs else args
        if not (runs_unobserved() and _describe(values, key, tensors, memories)):
            return function(*args, **kwargs)
        signature = tuple(key)
        record: Any = self.records.get(signature)
        if type(record) is _Record:
            run, paths, target = record
            if target is not None and not _may_write(tensors[target], target, memories):
                return function(*args, **kwargs)
            result = run(*memories)
            for path in paths:
                note_path(path)
            if target is None:
                return result
            torch.autograd.graph.increment_version(tensors[target])
            return tensors[target]
        if record is None:
            self.records.remember(signature, _suits_kernels(memories))
        if not record:
            return function(*args, **kwargs)
        # A replayed op would meet autocast, which the recorded one had left behind.
        recording = Recording(memories, allows_ops=not is_any_autocast_enabled())
        with record_paths() as noted, recording.looking():
            result = function(*args, **kwargs)
        try:
            record = self._finish(recording, result, tensors, memories, frozenset(noted))
        except Unrepeatable:
            record = False
        self.records.remember(signature, record)
        return result

    def _finish(
        self,
        recording: Recording,
        result: Any,
        tensors: Sequence[Tensor],
        memories: Sequence[Tensor],
        paths: frozenset[str],
    ) -> _Record:
        returned = (position for position, x in enumerate(tensors) if x is result)
        target = next(returned, None) if self.writes else None
        if (
            not recording.is_complete
            or "torch" in paths  # Its plans keep buffers of their own.
            or any(slot < len(tensors) and slot != target for slot in recording.written)
            or not (target is None or _may_write(result, target, memories))
        ):
            raise Unrepeatable
        text = _expression(recording, result, len(tensors)) if target is None else "None"
        return _Record(recording.function(text), paths, target)


def replayed(function: Function, *, writes: bool = False) -> Function:
    """``function``, with a ``Replayer`` of its own."""
    replayer = Replayer(writes).__call__

    def call(*args: Any, **kwargs: Any) -> Any:
        return replayer(None, function, *args, **kwargs)

    return standing_for(function, call)


def replayed_with_writes(function: Function) -> Function:
    return replayed(function, writes=True)


def _describe(
    values: Sequence[Any], key: list[Any], tensors: list[Tensor], memories: list[Tensor]
) -> bool:
    """Add the signature of ``values`` to ``key``, and their tensors to the lists, if possible."""
    for x in values:
        kind = type(x)
        if kind is ComplexTensor:
            memory = x._parts
            if type(memory) is not Tensor:
                return False
            key += (kind, x._planar, x.is_conj())
        elif kind is Tensor or kind is Parameter:
            memory = x
        elif kind in _PLAIN:
            key += (kind, x)
            continue
        elif kind is float or kind is complex:
            # Equal numbers may differ in the sign of a zero.
            key += (kind, x if x and kind is float else repr(x))
            continue
        elif kind is tuple or kind is list:
            key += (kind, len(x))
            if not _describe(x, key, tensors, memories):
                return False
            continue
        else:
            return False
        if not (memory.is_cuda or runtime.interpret_on_cpu) or (
            x.requires_grad and torch.is_grad_enabled()
        ):
            return False
        try:
            keys, place = dispatch_keys(memory).raw_repr(), memory.get_device()
            alignment = memory.data_ptr() & 15
            key += (keys, place, alignment, memory.dtype, memory.shape, memory.stride())
        except RuntimeError:  # Sparse and batched tensors have no address.
            return False
        tensors.append(x)
        memories.append(memory)
    return True


def _autocast_dtypes() -> tuple[Any, ...]:
    kinds = ("cuda", "cpu")
    return tuple(torch.is_autocast_enabled(k) and torch.get_autocast_dtype(k) for k in kinds)


def _suits_kernels(memories: Sequence[Tensor]) -> bool:
    return bool(memories) and all(map(has_memory, memories)) and runtime.can_launch(*memories)


def _may_write(tensor: Tensor, position: int, memories: Sequence[Tensor]) -> bool:
    """Whether a write needs neither an error nor care for operands that overlap."""
    if tensor.is_inference() and not torch.is_inference_mode_enabled():
        return False
    target = memories[position]
    return sum([shares_storage(target, memory) for memory in memories]) == 1


def _expression(recording: Recording, result: Any, inputs: int) -> str:
    """Source text that rebuilds ``result``, whose tensors must all be new."""
    if result is None:
        return "None"
    if type(result) is tuple or type(result) is list:
        items = "".join(f"{_expression(recording, item, inputs)}, " for item in result)
        return f"({items})" if type(result) is tuple else f"[{items}]"
    memory = result._parts if type(result) is ComplexTensor else result
    if type(memory) is not Tensor or recording.slot_of(memory) < inputs:
        raise Unrepeatable
    text = recording.reference(memory)
    if memory is not result:
        if result.is_conj():
            raise Unrepeatable
        return f"{recording.constant(wrap_like(result))}({text})"
    # Autograd restricts writes to views, and `detach` hides that this is one.
    return f"{text}.detach()" if result.is_complex() else text
