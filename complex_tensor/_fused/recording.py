"""Write down the work that a call gives the device, as a straight-line Python function.

The function's arguments and temporaries are *slots*: real tensors that own or stand for a storage.
Views leave no trace, since any tensor that an op reads is a slot with other strides.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import (
    OpOverload,
    has_own_dispatch,
    quickest_form,
    schema_of,
    tree_leaves,
    written_tensors,
)
from complex_tensor._compat.eager import Onlooker, allocator, has_memory, reinterpret
from complex_tensor._compat.wrapper import shares_storage

aten = torch.ops.aten

_ALLOCATIONS = (
    *(aten.empty, aten.empty_strided, aten.empty_permuted, aten.empty_like),
    *(aten.new_empty, aten.new_empty_strided),
)
_UNREPEATABLE = {
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.inplace_view,
}


class Unrepeatable(Exception):
    """The call did something that the written function would not do in the same way."""


class _Place(NamedTuple):
    """Where a tensor's real numbers lie in its storage."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, tensor: Tensor) -> "_Place":
        real = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        return cls(real.dtype, tuple(real.shape), real.stride(), int(real.storage_offset()))


class Recording(Onlooker):
    """Sees every aten op on plain tensors. Kernels report themselves, through ``launch``."""

    def __init__(self, inputs: Sequence[Tensor], allows_ops: bool) -> None:
        super().__init__()
        self.is_complete = True
        self.written: set[int] = set()
        """The slots that ops wrote to. What a kernel writes is not known."""
        self._allows_ops = allows_ops
        self._inputs = len(inputs)
        # By id, each tensor seen and its slot. Inputs that share memory now may not do so later.
        self._known = {id(x): (weakref.ref(x), slot) for slot, x in enumerate(inputs)}
        if len(self._known) < len(inputs):
            self.give_up()
        self._slots = list(map(_Place.of, inputs))
        self._scope: dict[str, Any] = {"reinterpret": reinterpret}
        self._lines = [
            f"t{i} = {self.constant(torch.view_as_real)}(t{i})"
            for i, tensor in enumerate(inputs)
            if tensor.is_complex()
        ]
        self._last_use: dict[int, int] = {}

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if any(map(has_own_dispatch, types)):
            return NotImplemented  # The subclass runs next, and its ops on parts come back here.
        result = op(*args, **(kwargs or {}))
        self._note(self._note_op, op, args, kwargs or {}, result)
        return result

    def launch(self, kernel: Callable[..., None], tensors: Sequence[Any], *numbers: Any) -> None:
        """Call ``kernel(tensors, *numbers)``, which uses only the tensors' addresses and dtypes."""
        with self.looking_away():
            kernel(tensors, *numbers)
            self._note(self._note_launch, kernel, tensors, numbers)

    def keep(self, tensor: Tensor) -> None:
        """Let ops use ``tensor``, which is never changed or freed."""
        self._add_slot(tensor, self.constant(tensor))

    def give_up(self) -> None:
        self.is_complete = False

    def constant(self, value: Any) -> str:
        name = f"c{len(self._scope)}"
        self._scope[name] = value
        return name

    def slot_of(self, tensor: Tensor) -> int:
        known, slot = self._known.get(id(tensor), (None, 0))
        if known is None or known() is not tensor or not tensor.numel():
            raise Unrepeatable
        self._last_use[slot] = len(self._lines)
        return slot

    def reference(self, tensor: Tensor, address_only: bool = False) -> str:
        """An expression for a tensor in the same place."""
        if tensor.is_neg() or tensor.is_conj():
            raise Unrepeatable
        slot = self.slot_of(tensor)
        base, place, text = self._slots[slot], _Place.of(tensor), f"t{slot}"
        if place.dtype != base.dtype:
            raise Unrepeatable
        if place.offset != base.offset or not (address_only or place == base):
            offset = place.offset - base.offset
            text = f"reinterpret({text}, {place.shape}, {place.strides}, {offset})"
        return f"{self.constant(torch.view_as_complex)}({text})" if tensor.is_complex() else text

    def function(self, result: str) -> Callable[..., Any]:
        """The function of the inputs that does the work again, and returns the expression."""
        parameters = ", ".join(f"t{slot}" for slot in range(self._inputs))
        lines = [f"def replay({parameters}):"]
        for number, line in enumerate(self._lines):
            finished = [slot for slot, last in self._last_use.items() if last == number]
            lines += [line, *(f"del t{slot}" for slot in finished if slot >= self._inputs)]
        exec("\n    ".join([*lines, f"return {result}"]), self._scope)
        return self._scope.pop("replay")

    def _note(self, write: Callable[..., None], *facts: Any) -> None:
        if self.is_complete:
            try:
                write(*facts)
            except Unrepeatable:
                self.give_up()

    def _note_launch(self, kernel: Any, tensors: Sequence[Any], numbers: Sequence[Any]) -> None:
        places = ", ".join("None" if x is None else self.reference(x, True) for x in tensors)
        arguments = ", ".join([f"[{places}]", *map(self.constant, numbers)])
        self._lines.append(f"{self.constant(kernel)}({arguments})")

    def _note_op(self, op: OpOverload, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        operands = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        results, schema = tree_leaves(result), schema_of(op)
        if not _UNREPEATABLE.isdisjoint(op.tags) or not all(map(has_memory, (*operands, *results))):
            raise Unrepeatable
        # Not by the schema: some ops, such as `reshape`, copy for some strides only.
        is_view = results and operands and all(shares_storage(x, operands[0]) for x in results)
        if is_view and not schema.is_mutable:
            slot = self.slot_of(operands[0])
            self._known |= {id(view): (weakref.ref(view), slot) for view in results}
            return
        new = [x for x in results if not any(x is operand for operand in operands)]
        if new and (new[0] is not result or result.is_complex()):
            raise Unrepeatable
        if op.overloadpacket in _ALLOCATIONS:
            geometry = f"{tuple(result.shape)}, {result.stride()}, {self.constant(result.dtype)}"
            line = f"{self.constant(allocator(result.device))}({geometry})"
        elif self._allows_ops:
            arguments = [*map(self._argument, args)]
            arguments += [f"{name}={self._argument(x)}" for name, x in kwargs.items()]
            line = f"{self.constant(quickest_form(op))}({', '.join(arguments)})"
        else:
            raise Unrepeatable
        self.written.update(map(self.slot_of, written_tensors(op, args, kwargs)))
        if new:
            self._add_slot(result, line)
        else:
            self._lines.append(line)

    def _add_slot(self, tensor: Tensor, expression: str) -> None:
        self._known[id(tensor)] = (weakref.ref(tensor), len(self._slots))
        self._lines.append(f"t{len(self._slots)} = {expression}")
        self._slots.append(_Place.of(tensor))

    def _argument(self, value: Any) -> str:
        if isinstance(value, Tensor):
            return self.reference(value)
        if isinstance(value, list | tuple) and any(isinstance(x, Tensor) for x in value):
            return f"[{', '.join(map(self._argument, value))}]"
        return self.constant(value)
