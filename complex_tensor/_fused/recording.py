"""Write down the work that a call gives the device, as a straight-line Python function.

The function's arguments and temporaries are *slots*: real tensors that own or stand for a storage.
Most views leave no trace, since any tensor that an op reads is a slot with other strides. A view
with another dtype or conjugate bit is a slot too, which is made only when it is read.
"""

import re
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import (
    OpOverload,
    as_rule,
    has_own_dispatch,
    schema_of,
    tensors_in,
    tree_leaves,
    written_tensors,
)
from complex_tensor._compat.eager import (
    Onlooker,
    allocate_on_cpu,
    allocator,
    caster,
    has_memory,
    quickest_form,
    reinterpret,
)
from complex_tensor._compat.wrapper import shares_storage
from complex_tensor._core.rule_table import rule_table

aten = torch.ops.aten

_ALLOCATIONS = (
    *(aten.empty, aten.empty_strided, aten.empty_permuted, aten.empty_like),
    *(aten.new_empty, aten.new_empty_strided),
)
_CASTS = (
    aten.view_as_real.default,
    aten.view_as_complex.default,
    aten.view.dtype,
    aten._conj.default,
)
_UNREPEATABLE = {
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.inplace_view,
}
_LAPACK_WORDS = ("linalg", "cholesky", "solve", "qr", "lu_")
_ABOUT_DTYPES = (aten.promote_types, aten.result_type, aten.can_cast)
_MOST_LINES = 512
_SLOT = re.compile(r"\bt\d+\b")


class Unrepeatable(Exception):
    """The call did something that the written function would not do in the same way."""


class OtherValues(RuntimeError):
    """Raised by a written function, before it has any effect, for values that it does not suit."""


class _Place(NamedTuple):
    """Where a tensor's elements lie in its storage."""

    kind: tuple[torch.dtype, bool]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, x: Tensor) -> "_Place":
        return cls((x.dtype, x.is_conj()), tuple(x.shape), x.stride(), int(x.storage_offset()))


class Recording(Onlooker):
    """Sees every aten op on plain tensors. Kernels report themselves, through ``launch``."""

    def __init__(
        self, arguments: Sequence[Any], inputs: Sequence[Tensor], allows_ops: bool
    ) -> None:
        """``inputs`` holds the memory of each of ``arguments``."""
        super().__init__()
        self.is_complete = True
        self._written: set[int] = set()
        self._has_launched_or_drawn = False
        self._allows_ops = allows_ops
        self._inputs, self.input_count = inputs, len(inputs)
        # By id, each tensor seen and its slot. Inputs that share memory now may not do so later.
        self._known = {id(x): (weakref.ref(x), slot) for slot, x in enumerate(inputs)}
        self._slots = list(map(_Place.of, inputs))
        # For a slot that views another: that one, and until it is read, the op and its operand.
        self._parents: dict[int, int] = {}
        self._pending: dict[int, tuple[OpOverload, _Place, Any]] = {}
        # Or in the place of the op, the name of a function that needs no dispatch.
        self._casters: dict[int, str] = {}
        self._interleaved = {
            slot: _Place.of(x)
            for slot, x in enumerate(arguments)
            if x is not inputs[slot] and not x._planar
        }
        self._scope: dict[str, Any] = {"reinterpret": reinterpret}
        self._lines = [
            f"t{i} = a{i}" if x is inputs[i] else f"t{i} = a{i}._parts"
            for i, x in enumerate(arguments)
        ]
        self._without_effect = set(self._lines)

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if any(map(has_own_dispatch, types)):
            return NotImplemented  # The subclass runs next, and its ops on parts come back here.
        kwargs = kwargs or {}
        operands = tensors_in(args, kwargs)
        call = _as_called(op, operands)
        result = call(*args, **kwargs)
        self._note(self._note_op, op, call, operands, args, kwargs, result)
        return result

    def launch(self, kernel: Callable[..., None], tensors: Sequence[Any], *numbers: Any) -> None:
        """Call ``kernel(tensors, *numbers)``, which uses only the tensors' addresses and dtypes."""
        self.look_away(lambda: kernel(tensors, *numbers))
        self._note(self._note_launch, kernel, tensors, numbers)

    def expect(self, test: Callable[[Tensor], bool], tensor: Tensor) -> bool:
        """``test(tensor)``. What follows is kept only for values that pass it."""
        passes = self.look_away(lambda: test(tensor))
        if not passes or self._has_launched_or_drawn or self.written_inputs():
            self.give_up()
        self._note(self._note_test, test, tensor)
        return passes

    def keep(self, tensor: Tensor) -> None:
        """Let ops use ``tensor``, which is never changed or freed."""
        self._lines.append(f"t{self._add_slot(tensor)} = {self.constant(tensor)}")

    def give_up(self) -> None:
        self.is_complete = False

    def constant(self, value: Any) -> str:
        name = f"c{len(self._scope)}"
        self._scope[name] = value
        return name

    def has_inputs(self, inputs: Sequence[Tensor]) -> bool:
        """Whether the arguments still have the memory and geometry that they came with."""
        triples = zip(inputs, self._inputs, self._slots, strict=False)
        return all(x is first and _Place.of(x) == place for x, first, place in triples)

    def written_inputs(self) -> set[int]:
        """Those that ops wrote to. What a kernel writes is not known."""
        return {slot for slot in self._written if slot < len(self._inputs)}

    def viewed_input(self, tensor: Tensor) -> int | None:
        slot = self._lineage(self._slot_of(tensor))[-1]
        return slot if slot < len(self._inputs) else None

    def is_cast(self, tensor: Tensor) -> bool:
        """Whether autograd would know the record's tensor as a view."""
        slot = self._slot_of(tensor)
        return slot in self._parents and slot not in self._casters

    def native_source(self, wrapper: Any) -> str | None:
        """The name of a new native tensor that has the memory and geometry of ``wrapper``."""
        root = self._lineage(self._slot_of(wrapper._parts))[-1]
        is_new = root >= len(self._inputs) and not wrapper._planar
        return f"t{root}" if is_new and self._slots[root] == _Place.of(wrapper) else None

    def reference(self, tensor: Tensor, address_only: bool = False, anew: bool = False) -> str:
        """An expression for a tensor in the same place; with ``anew``, not for a slot itself."""
        return self._text(self._slot_of(tensor), _Place.of(tensor), address_only, anew)

    def _text(
        self, slot: int, place: _Place, address_only: bool = False, anew: bool = False
    ) -> str:
        if slot in self._casters:
            return self._cast(slot, place, anew)
        if slot in self._pending:
            op, source, rest = self._pending.pop(slot)
            arguments = ", ".join(
                [self._text(self._parents[slot], source), *map(self.constant, rest)]
            )
            self._lines.append(f"t{slot} = {self.constant(quickest_form(op))}({arguments})")
        base = self._slots[slot]
        if not anew and place.offset == base.offset and (address_only or place == base):
            return f"t{slot}"
        return f"reinterpret(t{slot}, {place.shape}, {place.strides}, {place.offset - base.offset})"

    def _cast(self, slot: int, place: _Place, anew: bool) -> str:
        root = self._lineage(slot)[-1]
        base = self._slots[root]
        old, new = base.kind[0].itemsize, place.kind[0].itemsize
        start = f"t{root}.storage_offset() * {old} // {new}"
        offset = f"{start} + {place.offset - base.offset * old // new}"
        cast = f"{self._casters[slot]}(t{root}, {place.shape}, {place.strides}, {offset})"
        if anew or new != 2 * old or place != self._interleaved.get(root):
            return cast
        cast = re.sub(rf"\bt{root}\b", f"a{root}._parts", cast)  # which may never have to be made
        self._lines.append(f"if a{root}._as_native is None: a{root}._as_native = {cast}")
        return f"a{root}._as_native"

    def _stays_aligned(self, root: int, itemsize: int) -> bool:
        """Whether the slot's offset is a whole number of such elements, in every call."""
        own = self._slots[root].kind[0].itemsize
        return itemsize <= own or (itemsize == 2 * own and root in self._interleaved)

    def _slot_of(self, tensor: Tensor) -> int:
        known, slot = self._known.get(id(tensor), (None, 0))
        if known is None or known() is not tensor or not tensor.numel() or tensor.is_neg():
            raise Unrepeatable
        return slot

    def _lineage(self, slot: int) -> list[int]:
        return [slot, *self._lineage(self._parents[slot])] if slot in self._parents else [slot]

    def function(self, first: list[str], last: list[str], result: str) -> Callable[..., Any]:
        """The function of the inputs that does the work again between these lines, and returns."""
        count = len(self._inputs)
        parameters = ", ".join(f"a{slot}" for slot in range(count))
        body = [*self._lines[:count], *first, *self._lines[count:], *last]
        lines, live = [f"return {result}"], set(_SLOT.findall(result))
        for line in reversed(body):  # Temporaries are freed after their last use.
            used = set(_SLOT.findall(line))
            if line in self._without_effect and used.isdisjoint(live):
                continue
            lines += [*(f"del {name}" for name in used - live), line]
            live |= used
        exec("\n    ".join([f"def replay({parameters}):", *reversed(lines)]), self._scope)
        return self._scope.pop("replay")

    def _note(self, write: Callable[..., None], *facts: Any) -> None:
        if self.is_complete and len(self._lines) > _MOST_LINES:
            self.give_up()
        if self.is_complete:
            try:
                write(*facts)
            except Unrepeatable:
                self.give_up()

    def _note_test(self, test: Callable[[Tensor], bool], tensor: Tensor) -> None:
        call = f"{self.constant(test)}({self.reference(tensor)})"
        self._lines.append(f"if not {call}: raise {self.constant(OtherValues)}")

    def _note_launch(self, kernel: Any, tensors: Sequence[Any], numbers: Sequence[Any]) -> None:
        self._has_launched_or_drawn = True
        places = ", ".join("None" if x is None else self.reference(x, True) for x in tensors)
        arguments = ", ".join([f"[{places}]", *map(self.constant, numbers)])
        self._lines.append(f"{self.constant(kernel)}({arguments})")

    def _note_op(
        self, op: OpOverload, call: Any, operands: Any, args: Any, kwargs: Any, result: Any
    ) -> None:
        if op.overloadpacket in _ABOUT_DTYPES:  # The answer follows from the signature.
            return
        self._has_launched_or_drawn |= torch.Tag.nondeterministic_seeded in op.tags
        results = [x for x in tree_leaves(result) if x is not None]
        if _depends_on_more(op, args) or not all(map(has_memory, (*operands, *results))):
            raise Unrepeatable
        # Not by the schema: some ops, such as `reshape`, copy for some strides only.
        is_view = results and operands and all(shares_storage(x, operands[0]) for x in results)
        if is_view and not schema_of(op).is_mutable:
            for view in results:
                self._note_view(op, operands[0], args[1:], view)
            return
        if op.overloadpacket in _ALLOCATIONS and not (result.is_conj() or kwargs.get("pin_memory")):
            allocate = allocate_on_cpu if result.is_cpu else allocator(result.device)
            geometry = f"{tuple(result.shape)}, {result.stride()}, {self.constant(result.dtype)}"
            self._lines.append(f"t{self._add_slot(result)} = {self.constant(allocate)}({geometry})")
            self._without_effect.add(self._lines[-1])
            return
        if not self._allows_ops:
            raise Unrepeatable
        arguments = [*map(self._argument, args)]
        arguments += [f"{name}={self._argument(x)}" for name, x in kwargs.items()]
        name = self.constant(quickest_form(op) if call is op else as_rule(quickest_form(op)))
        line = f"{name}({', '.join(arguments)})"
        written = written_tensors(op, args, kwargs)
        self._written.update(self._lineage(self._slot_of(x))[-1] for x in written)
        if written or not results:
            if not all(any(x is each for each in written) for x in results):
                raise Unrepeatable
            self._lines.append(line)
        elif isinstance(result, Tensor):
            self._lines.append(f"t{self._add_slot(result)} = {line}")
        elif all(x is None or isinstance(x, Tensor) for x in result):
            names = "".join("_, " if x is None else f"t{self._add_slot(x)}, " for x in result)
            self._lines.append(f"{names}= {line}")
        else:
            raise Unrepeatable

    def _note_view(self, op: OpOverload, base: Tensor, rest: Any, view: Tensor) -> None:
        slots, kind = self._lineage(self._slot_of(base)), _Place.of(view).kind
        alike = next((slot for slot in slots if self._slots[slot].kind == kind), None)
        if alike is not None:
            self._known[id(view)] = (weakref.ref(view), alike)
        elif op in _CASTS:
            slot = self._add_slot(view)
            self._parents[slot] = slots[0]
            if self._stays_aligned(slots[-1], view.itemsize):
                self._casters[slot] = self.constant(caster(view))
            else:
                self._pending[slot] = (op, _Place.of(base), rest)
        else:
            raise Unrepeatable

    def _add_slot(self, tensor: Tensor) -> int:
        self._known[id(tensor)] = (weakref.ref(tensor), len(self._slots))
        self._slots.append(_Place.of(tensor))
        return len(self._slots) - 1

    def _argument(self, value: Any) -> str:
        if isinstance(value, Tensor):
            return self.reference(value)
        if isinstance(value, list | tuple) and any(isinstance(x, Tensor) for x in value):
            return f"[{', '.join(map(self._argument, value))}]"
        return self.constant(value)


def _as_called(op: OpOverload, operands: Sequence[Tensor]) -> Callable[..., Any]:
    """A mode runs its ops with the conjugate bit ignored, on which native kernels may rely."""
    if op.is_view or not any(x.is_complex() for x in operands):
        return op
    is_lapack = op not in rule_table() or any(word in op.name() for word in _LAPACK_WORDS)
    return as_rule(op) if is_lapack or any(x.is_conj() for x in operands) else op


def _depends_on_more(op: OpOverload, args: Any) -> bool:
    """Whether values, or a place in a storage, decide the geometry of the result."""
    if op is aten.index.Tensor:
        return any(x is not None and x.dtype in (torch.bool, torch.uint8) for x in args[1])
    if op is aten.as_strided.default:
        return len(args) > 3 and args[3] is not None
    return "as_strided" in op.name() or not _UNREPEATABLE.isdisjoint(op.tags)
