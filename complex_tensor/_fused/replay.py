"""Repeat a call's work without the Python that planned it.

Checks, promotion and views take longer than most kernels. Their outcome depends only on a call's
signature. So the second call with a signature is recorded, and later ones run the record.

A function that reads a global setting or a storage's size in Python, or has any effect but its ops
and launches, must call ``forbid_replay``. One that chooses by values asks ``values_pass``.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations, starmap
from types import FunctionType
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.overrides import handle_torch_function

from complex_tensor._compat.dispatch import never_compile
from complex_tensor._compat.eager import (
    caster,
    function_mode_goes_first,
    has_memory,
    unwatched_state,
    wrapper_maker,
)
from complex_tensor._compat.products import is_any_autocast_enabled
from complex_tensor._compat.tracing import standing_for
from complex_tensor._compat.wrapper import shares_storage
from complex_tensor._core.rule_table import epoch
from complex_tensor._core.tensor import parts_or_self
from complex_tensor._fused.recording import OtherValues, Recording, Unrepeatable
from complex_tensor._fused.signatures import case_for, describe, look_up, stand_in
from complex_tensor._kernels.cache import BoundedCache
from complex_tensor._kernels.paths import note_path, open_records, record_paths

Function = TypeVar("Function", bound=Callable[..., Any])

MAX_SIGNATURES = 1024
"""For each replayed function."""

_MOST_CASES = 8
_AGAIN = object()


class Replayer:
    """The records of one function.

    With ``writes``, it may write to an argument that it returns. ``below_autograd``, its tensors
    may require grad and its results may be views, since autograd has seen the call already.
    """

    def __init__(self, writes: bool = False, below_autograd: bool = False) -> None:
        self.writes, self.below_autograd = writes, below_autograd
        # True marks a signature that was seen once, and False one that cannot be replayed.
        self.records: BoundedCache[Callable[..., Any] | bool] = BoundedCache(MAX_SIGNATURES)
        self._cases: tuple[str, ...] = ()
        self._only: Any = None

    @never_compile
    def call(
        self, settings: Any, function: Callable[..., Any], args: Sequence[Any], kwargs: Any = None
    ) -> Any:
        """``function(*args, **kwargs)``. The hashable ``settings`` say what else it depends on.

        Look this method up for each call, since an instance puts quicker ones in front of it.
        """
        kwargs = kwargs or {}
        if (state := unwatched_state()) is None:
            return function(*args, **kwargs)
        key = [settings, epoch[0], state, *kwargs]
        tensors: list[Any] = []
        tracks = not self.below_autograd and torch.is_grad_enabled()
        if not describe((*args, *kwargs.values()), key, tensors, tracks):
            return function(*args, **kwargs)
        record: Any = self.records.get(signature := tuple(key))
        if type(record) is not FunctionType:
            signature, record = self._among_aliases(signature, record, tensors)
        if type(record) is FunctionType:
            try:
                return record(*tensors)
            except (RuntimeError, IndexError) as error:  # such as a bad index
                _excuse(record, error)
        elif record is not False:
            if record:
                self._add_case(args, kwargs)
            return self._learn(signature, record, tensors, partial(function, *args, **kwargs))
        return function(*args, **kwargs)

    def _add_case(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        case = case_for(args, kwargs, not self.below_autograd)
        if case is not None and case not in self._cases and len(self._cases) < _MOST_CASES:
            self._cases += (case,)
            walk = partial(Replayer.call, self)
            quick = look_up(self._cases, find=self.records.get, excuse=_excuse, otherwise=walk)
            self.call = quick  # type: ignore[method-assign]

    def call_again(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        """``call`` for a caller that knows the signature to be that of its earlier calls."""
        if (record := self._only) is None:
            result = self.call(_AGAIN, function, args)
            records = [x for key, x in list(self.records.items()) if key[0] is _AGAIN]
            self._only = next((x for x in records if type(x) is FunctionType), None)
            return result
        try:
            return record(*[x for x in args if isinstance(x, Tensor)])
        except RuntimeError:  # Such as a setting that now forbids a recorded op.
            return function(*args)

    def _among_aliases(self, signature: Any, record: Any, tensors: list[Any]) -> tuple[Any, Any]:
        """A record of ``z * z`` reads one operand twice, and so serves no other call."""
        if record is False or (self.writes and _share_memory(*map(parts_or_self, tensors))):
            return signature, False
        memories = [id(parts_or_self(x)) for x in tensors]
        if len(set(memories)) == len(tensors):
            return signature, record
        ids = [*map(id, tensors), *memories]
        signature = (signature, *map(ids.index, ids))
        return signature, self.records.get(signature)

    def _learn(self, signature: Any, seen: Any, tensors: list[Any], run: Callable[[], Any]) -> Any:
        if not seen:
            if seen is None:
                usable = bool(tensors) and all(has_memory(parts_or_self(x)) for x in tensors)
                self.records.remember(signature, usable)
            return run()
        memories = list(map(parts_or_self, tensors))
        # A replayed op would meet autocast, which the recorded one had left behind.
        recording = Recording(tensors, memories, not is_any_autocast_enabled())
        with record_paths() as noted:
            result = recording.watch(run)
        try:
            target = self._target(recording, result, tensors, memories)
            text = self._expression(recording, result, tensors)
            self.records.remember(signature, self._record(recording, text, noted, target))
        except Unrepeatable:
            self.records.remember(signature, False)
        return result

    def _record(
        self, recording: Recording, result: str, paths: set[str], target: int | None
    ) -> Any:
        """``target`` is the position among the tensors of one that is written to and returned."""
        name = recording.constant
        first = [f"if {name(open_records)}: {name(note_path)}({path!r})" for path in paths]
        last = []
        if target is not None:
            memories = ", ".join(f"t{slot}" for slot in range(recording.input_count))
            first.append(f"if {name(_share_memory)}({memories}): raise {name(OtherValues)}")
            if not self.below_autograd:
                last.append(f"{name(torch.autograd.graph.increment_version)}(a{target})")
        record: Any = recording.function(first, last, result)
        record.writes = target is not None
        return record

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
            self.below_autograd and result.is_inference() == torch.is_inference_mode_enabled()
        ):
            raise Unrepeatable
        if memory is not result:
            return _wrapper_expression(recording, result, base, tensors)
        text = recording.reference(memory, anew=base is not None)
        # Autograd restricts writes to views, and `detach` hides that this is one.
        return text if self.below_autograd or not recording.is_cast(memory) else f"{text}.detach()"


def _wrapper_expression(
    recording: Recording, z: Any, base: int | None, tensors: Sequence[Tensor]
) -> str:
    """Source text for ``z``, which is new or views the tensor at position ``base``."""
    parts, attributes = z._parts, {**vars(z), "_signature": stand_in(z)}
    for name in ("_parts", "_as_native", "_parts_of_native"):
        attributes.pop(name, None)
    if (source := recording.native_source(z)) is not None:
        shape, strides, offset = tuple(parts.shape), parts.stride(), parts.storage_offset()
        attributes["_parts_of_native"] = partial(
            caster(parts), shape=shape, strides=strides, offset=offset
        )
    else:
        source = recording.reference(parts, anew=base is not None)
    make = recording.constant(wrapper_maker(z, attributes, is_new=base is None))
    is_view = base is not None and shares_storage(z, tensors[base])
    return f"{make}({source}, a{base})" if is_view else f"{make}({source})"


class Constant:
    """A result that holds no tensor, and follows from the signature alone."""


def replayed(function: Function, *, writes: bool = False) -> Function:
    """``function``, with a ``Replayer`` of its own."""
    replayer = Replayer(writes)

    def call(*args: Any, **kwargs: Any) -> Any:
        if function_mode_goes_first():
            return handle_torch_function(call, (), *args, **kwargs)
        return replayer.call(None, function, args, kwargs)

    return standing_for(function, call)


def _excuse(record: Any, error: Exception) -> None:
    """Raise, unless the function can run after all, and so word any error as native does."""
    if record.writes and type(error) is not OtherValues:
        raise error


def _share_memory(*memories: Tensor) -> bool:
    """If so, a write needs care that a record does not take."""
    if len(memories) == 2:
        return shares_storage(*memories)
    return any(starmap(shares_storage, combinations(memories, 2)))
