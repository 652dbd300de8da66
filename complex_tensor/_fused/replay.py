"""Repeat a call's work without the Python that planned it.

Checks, promotion and views take longer than most kernels. Their outcome depends only on a call's
*signature*: the geometry of its tensors, and the values of its other arguments. So the second call
with a signature is recorded, and later ones run the record.

A function that reads a global setting or a storage's size in Python, or has any effect but its ops
and launches, must call ``forbid_replay``. One that chooses by values asks ``values_pass``.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.overrides import handle_torch_function

from complex_tensor._compat.dispatch import never_compile
from complex_tensor._compat.eager import (
    function_mode_goes_first,
    has_memory,
    is_watched,
    wrapper_maker,
)
from complex_tensor._compat.products import is_any_autocast_enabled
from complex_tensor._compat.tracing import standing_for
from complex_tensor._compat.wrapper import shares_storage
from complex_tensor._core.rule_table import epoch
from complex_tensor._core.tensor import ComplexTensor, parts_or_self
from complex_tensor._fused.recording import OtherValues, Recording, Unrepeatable
from complex_tensor._kernels.cache import BoundedCache, tensor_signature
from complex_tensor._kernels.paths import note_path, record_paths

Function = TypeVar("Function", bound=Callable[..., Any])

MAX_SIGNATURES = 1024
"""For each replayed function."""

_PLAIN = {type(None), int, str, torch.Size, torch.dtype, torch.device, torch.layout}
_PLAIN |= {torch.memory_format}
# A ComplexTensor keeps a short stand-in for its signature, which is quick to hash and compare.
_stand_ins: BoundedCache[object] = BoundedCache(2**14)
_default_dtype, _in_inference_mode = torch.get_default_dtype, torch.is_inference_mode_enabled


class _Record(NamedTuple):
    run: Callable[..., Any]
    paths: frozenset[str]
    target: int | None
    """The position among the tensors of the one that the call writes to and returns."""


class Replayer:
    """The records of one function.

    With ``writes``, it may write to an argument that it returns. ``below_autograd``, its tensors
    may require grad and its results may be views, since autograd has seen the call already.
    """

    def __init__(self, writes: bool = False, below_autograd: bool = False) -> None:
        self.writes, self.below_autograd = writes, below_autograd
        # True marks a signature that was seen once, and False one that cannot be replayed.
        self.records: BoundedCache[_Record | bool] = BoundedCache(MAX_SIGNATURES)
        self._only: _Record | None = None

    @never_compile
    def call(
        self, settings: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        """``function(*args, **kwargs)``. The hashable ``settings`` say what else it depends on."""
        key = [settings, epoch[0], _default_dtype(), _in_inference_mode(), *kwargs]
        tensors: list[Any] = []
        tracks = not self.below_autograd and torch.is_grad_enabled()
        values = (*args, *kwargs.values()) if kwargs else args
        if is_watched() or not _describe(values, key, tensors, tracks):
            return function(*args, **kwargs)
        if is_any_autocast_enabled():
            key += [
                torch.is_autocast_enabled(k) and torch.get_autocast_dtype(k) for k in _AUTOCASTS
            ]
        signature = tuple(key)
        record: Any = self.records.get(signature)
        if type(record) is not _Record:
            if record is False or (self.writes and _share_memory(tensors)):
                return function(*args, **kwargs)
            if len({id(parts_or_self(x)) for x in tensors}) < len(tensors):
                # A record of `z * z` reads one operand twice, and so serves no other call.
                ids = [*map(id, tensors), *(id(parts_or_self(x)) for x in tensors)]
                record = self.records.get(signature := (signature, *map(ids.index, ids)))
            if type(record) is not _Record:
                return self._learn(signature, record, tensors, lambda: function(*args, **kwargs))
        run, paths, target = record
        for path in paths:
            note_path(path)
        if target is None:
            try:
                return run(*tensors)
            except (RuntimeError, IndexError):
                pass  # Such as a bad index. The function words the error as native does.
        elif not _share_memory(tensors):
            try:
                result = run(*tensors)
            except OtherValues:
                pass
            else:
                if not self.below_autograd:
                    torch.autograd.graph.increment_version(result)
                return result
        return function(*args, **kwargs)

    def call_again(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        """``call`` for a caller that knows the signature to be that of its earlier calls."""
        if (record := self._only) is None:
            result = self.call(None, function, *args)
            records = [x for key, x in list(self.records.items()) if key[0] is None]
            self._only = next((x for x in records if type(x) is _Record), None)
            return result
        for path in record.paths:
            note_path(path)
        try:
            return record.run(*[x for x in args if isinstance(x, Tensor)])
        except RuntimeError:  # Such as a setting that now forbids a recorded op.
            return function(*args)

    def _learn(self, signature: Any, seen: Any, tensors: list[Any], run: Callable[[], Any]) -> Any:
        if not seen:
            if seen is None:
                usable = bool(tensors) and all(has_memory(parts_or_self(x)) for x in tensors)
                self.records.remember(signature, usable)
            return run()
        memories = list(map(parts_or_self, tensors))
        # A replayed op would meet autocast, which the recorded one had left behind.
        recording = Recording(tensors, memories, not is_any_autocast_enabled(), self.below_autograd)
        with record_paths() as noted:
            result = recording.watch(run)
        try:
            target = self._target(recording, result, tensors, memories)
            text = self._expression(recording, result, tensors)
            self.records.remember(
                signature, _Record(recording.function(text), frozenset(noted), target)
            )
        except Unrepeatable:
            self.records.remember(signature, False)
        return result

    def _target(self, recording: Recording, result: Any, tensors: Any, memories: Any) -> int | None:
        returned = (position for position, x in enumerate(tensors) if x is result)
        target = next(returned, None) if self.writes else None
        if (
            not recording.is_complete
            or not recording.written_inputs() <= {target}
            or (self.writes and self.below_autograd and target is None)
            or not recording.has_inputs(list(map(parts_or_self, tensors)))
        ):
            raise Unrepeatable
        return target

    def _expression(self, recording: Recording, result: Any, tensors: Sequence[Tensor]) -> str:
        """Source text that rebuilds ``result``."""
        if type(result) is tuple or type(result) is list:
            items = "".join(f"{self._expression(recording, x, tensors)}, " for x in result)
            return f"({items})" if type(result) is tuple else f"[{items}]"
        if result is None or isinstance(result, Constant):
            return recording.constant(result)
        for position, x in enumerate(tensors):
            if x is result:
                return f"a{position}"
        if not isinstance(result, Tensor) or type(memory := parts_or_self(result)) is not Tensor:
            raise Unrepeatable
        base = recording.viewed_input(memory)
        if base is not None and not (
            self.below_autograd and result.is_inference() == _in_inference_mode()
        ):
            raise Unrepeatable
        text = recording.reference(memory, anew=base is not None)
        if memory is result:
            # Autograd restricts writes to views, and `detach` hides that this is one.
            return (
                text if self.below_autograd or not recording.is_cast(memory) else f"{text}.detach()"
            )
        is_view = base is not None and shares_storage(result, tensors[base])
        attributes = {**vars(result), "_parts": None, "_signature": _stand_in(result)}
        make = recording.constant(wrapper_maker(result, attributes, is_new=base is None))
        return f"{make}({text}, a{base})" if is_view else f"{make}({text})"


class Constant:
    """A result that holds no tensor, and follows from the signature alone."""


_AUTOCASTS = ("cuda", "cpu")


def replayed(function: Function, *, writes: bool = False) -> Function:
    """``function``, with a ``Replayer`` of its own."""
    replay = Replayer(writes).call

    def call(*args: Any, **kwargs: Any) -> Any:
        if function_mode_goes_first():
            return handle_torch_function(call, (), *args, **kwargs)
        return replay(None, function, *args, **kwargs)

    return standing_for(function, call)


def _describe(values: Sequence[Any], key: list[Any], tensors: list[Tensor], tracks: bool) -> bool:
    """Add the signature of ``values`` to ``key``, and their tensors to the list, if possible."""
    for x in values:
        kind = type(x)
        if kind is ComplexTensor:
            if (tracks and x.requires_grad) or (own := x._signature or _stand_in(x)) is None:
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
            if not _describe(x, key, tensors, tracks):
                return False
        elif kind is float or kind is bool or kind is complex:
            # Equal numbers may differ in type, and in the sign of a zero.
            key += (kind, x if x and kind is not complex else repr(x))
        else:
            return False
    return True


def _stand_in(z: Any) -> object:
    own = tensor_signature(z._parts) if type(z._parts) is Tensor else None
    if own is None:
        return None
    signature = (own, z._planar, z.stride(), z.is_conj(), z.is_inference())
    if (found := _stand_ins.get(signature)) is None:
        _stand_ins.remember(signature, found := object())
    z._signature = found
    return found


def _share_memory(tensors: Sequence[Tensor]) -> bool:
    """If so, a write needs care that a record does not take."""
    memories = [x._parts if type(x) is ComplexTensor else x for x in tensors]
    while memories:
        last = memories.pop()
        for other in memories:
            if shares_storage(last, other):
                return True
    return False
