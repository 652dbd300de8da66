"""Results of a compiled graph that are views of an input or of another result.

Autograd follows a later write only if such a view is taken anew outside the graph. AOTAutograd does
that for the views that it knows by their storage, and a wrapper's is not that of its parts. For a
subclass it goes by the strides of what the graph returned, which may be a copy that lies otherwise.
"""

import operator
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complex_tensor._compat.autograd import base_of, is_writable
from complex_tensor._compat.eager import holds, without_neg_bit
from complex_tensor._compat.tracing import refuse_graph
from complex_tensor._compat.wrapper import mark_as_alias
from complex_tensor._core.conversions import to_native
from complex_tensor._core.tensor import ComplexTensor, is_planar, parts_or_self

_OF_RESULT = "alias_of_intermediate_base_is_user_output"


class Place(NamedTuple):
    """Where a view lies in its base, and with which lazy signs."""

    strides: tuple[int, ...]
    bytes_in: int
    is_conj: bool
    negates: bool
    sequence: tuple[()] = ()
    """It travels in the field for torch's record of a view's ops, of which torch reads this."""


def _place_in(base: Tensor, view: Tensor) -> Place:
    # After a write to `z.conj().imag`, the traced `z` is lazily negated and the real one is not.
    negates = view.is_neg() != base.is_neg()
    return Place(view.stride(), _start(view) - _start(base), view.is_conj(), negates)


def _is_static(place: Place) -> bool:
    return all(type(number) is int for number in (*place.strides, place.bytes_in))


def _start(x: Tensor) -> Any:
    return x.storage_offset() * _unit(x)


def _unit(x: Tensor) -> int:
    """The bytes in one step of the strides."""
    if isinstance(x, ComplexTensor):
        return x._parts.element_size() * (1 if x._planar else 2)
    return x.element_size()


def returned_place(base: Tensor, returned: Tensor) -> Place:
    """For a view whose place was symbolic, and which the graph returns as a view."""
    place = _place_in(base, returned)._replace(negates=False)
    # A shorter memory is a copy of the input, which starts at that one's first element.
    is_copy = memory_of(returned).nbytes() < memory_of(base).nbytes()
    return place._replace(bytes_in=_start(returned)) if is_copy else place


def view_like(base: Tensor, traced: Tensor, place: Place) -> Tensor:
    """The view of ``base`` at ``place`` that has the shape, class and dtype of ``traced``."""
    start = _start(base) + place.bytes_in
    view = base.conj() if base.is_conj() else base
    is_ours = isinstance(traced, ComplexTensor)
    if view.is_complex() and not is_ours and (is_planar(view) or not traced.is_complex()):
        view = torch.view_as_real(view)
    if traced.is_complex() and not view.is_complex():
        steps = (*(2 * step for step in place.strides), 1)
        view = torch.view_as_complex(
            view.as_strided((*traced.shape, 2), steps, start // _unit(view))
        )
    if not is_ours:
        view = to_native(view)
    elif not isinstance(view, ComplexTensor):
        view = ComplexTensor.from_interleaved(view, copy=False)
    if view.dtype != traced.dtype:
        view = view.view(traced.dtype)
    view = view.as_strided(traced.shape, place.strides, start // _unit(view))
    if place.negates:
        view = without_neg_bit(view)  # which flips the bit
    return view.conj() if place.is_conj else view


def memory_of(x: Tensor) -> torch.UntypedStorage:
    return parts_or_self(x).untyped_storage()


def with_known_views(results: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
    """Traced ``results``, with stand-ins that AOTAutograd knows for views where a write matters."""
    views_by_base: dict[int, list[Tensor]] = {}
    for x in results:
        if isinstance(x, Tensor) and (not x.requires_grad or is_writable(x)):
            views_by_base.setdefault(id(base_of(x)), []).append(x)
    stand_ins: dict[int, Tensor] = {}
    for views in views_by_base.values():
        base = base_of(views[0])
        is_ours = isinstance(base, ComplexTensor)
        crossing = [x for x in views if isinstance(x, ComplexTensor) != is_ours]
        if crossing and (any(x is base for x in inputs) or _share_gradients(views)):
            stand_ins |= {id(x): _stand_in(base, x) for x in crossing}
    return [stand_ins.get(id(x), x) for x in results]


def with_places(metadata: Any, inputs: Sequence[Any], results: Sequence[Any]) -> Any:
    """AOTAutograd's ``metadata``, with a note of where each of the traced views lies."""
    infos = [
        _of_constant(info, view, results) or _of_known_view(info, view, metadata, inputs, results)
        for info, view in zip(metadata.output_info, results, strict=True)
    ]
    is_same = all(map(operator.is_, infos, metadata.output_info))
    return metadata if is_same else replace(metadata, output_info=infos)


def _of_known_view(info: Any, view: Any, metadata: Any, inputs: Any, results: Any) -> Any:
    is_of_input = info.output_type.name == "alias_of_input"
    if not is_of_input and info.output_type.name != _OF_RESULT:
        return info
    base = (inputs if is_of_input else results)[info.base_idx]
    if not isinstance(base, ComplexTensor) and not isinstance(view, ComplexTensor):
        return info
    if _is_static(place := _place_in(base, view)):
        return replace(info, view_meta_sequence=place)
    is_written = metadata.input_info[info.base_idx].mutates_data if is_of_input else base._version
    if is_written or place.negates or (place.is_conj and not isinstance(view, ComplexTensor)):
        refuse_graph("it returns a negated view, or one of written memory, with a dynamic shape")
    return info


def _of_constant(info: Any, view: Any, results: Sequence[Any]) -> Any:
    """A view of another result with no gradient, which torch lets go. A write may bring one."""
    if not isinstance(view, Tensor) or info.output_type.name != "non_alias":
        return None
    base = base_of(view)
    position = next((i for i, x in enumerate(results) if x is base and x is not view), None)
    if position is None or base.requires_grad or not base.is_complex() or base.is_conj():
        return None
    if not _is_static(place := _place_in(base, view)):
        return None
    kind = type(info.output_type)[_OF_RESULT]
    return replace(info, output_type=kind, base_idx=position, view_meta_sequence=place)


def _stand_in(base: Tensor, view: Tensor) -> Tensor:
    if is_planar(view):
        refuse_graph("it returns a planar view of a real tensor beside that tensor")
    stand_in = view_like(base, view, _place_in(base, view))
    mark_as_alias(stand_in, base)
    return stand_in


def _share_gradients(views: list[Tensor]) -> bool:
    pairs = combinations([x for x in views if x.requires_grad], 2)
    return any(x is not y and _may_overlap(x, y) for x, y in pairs)


def _may_overlap(x: Tensor, y: Tensor) -> bool:
    """False for views of different parts, in either layout."""
    if x.is_complex() or y.is_complex():
        return True
    gap = y.storage_offset() - x.storage_offset()
    if holds(gap % 2 == 1) and all(holds(step % 2 == 0) for step in (*x.stride(), *y.stride())):
        return False
    return not (holds(gap > _reach(x)) or holds(-gap > _reach(y)))


def _reach(x: Tensor) -> int:
    return sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
