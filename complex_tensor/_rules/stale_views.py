"""Changes of shape in place that leave views behind, such as ``torch.Tensor.t_(z)`` and ``set_``.

Autograd takes an old view anew by running its op on the base, which now means another place. That
matters only once the base requires grad. So the base is marked, and then refuses to be viewed.
"""

import weakref
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from complex_tensor._compat.autograd import base_of
from complex_tensor._compat.dispatch import intercept
from complex_tensor._compat.ops import if_present
from complex_tensor._compat.wrapper import has_views
from complex_tensor._core.reshaping import STALE_VIEWS
from complex_tensor._core.rule_table import rule_table
from complex_tensor._core.tensor import ComplexTensor, split

_CHANGES = "as_strided_ resize_ resize_as_ set_ set_.source_Tensor squeeze_ squeeze_.dim"
_CHANGES += " squeeze_.dims t_ transpose_ unsqueeze_"


def _marking(
    is_set: bool, proceed: Callable[..., Tensor], z: Any, /, *args: Any, **kwargs: Any
) -> Tensor:
    base: Any = base_of(z)
    is_eager = isinstance(base, ComplexTensor) and type(base._parts) is Tensor
    if not is_eager or z.is_inference() or z.is_meta or (base is z and not has_views(z)):
        return proceed(z, *args, **kwargs)

    def geometry() -> Any:
        return z.shape if is_set else (z.shape, z.stride(), z.storage_offset())

    before, remain = geometry(), _whether_views_remain(z, is_set)
    result = proceed(z, *args, **kwargs)
    if geometry() != before:
        _watch_views()
        vars(base)[STALE_VIEWS] = [*_marks(base), remain]
    return result


def _whether_views_remain(z: Any, is_set: bool) -> Callable[[Any], bool]:
    if base_of(z) is not z:
        view = weakref.ref(z)
        return lambda _: view() is not None
    if not is_set:
        return has_views
    memory = StorageWeakRef(split(z).parts.untyped_storage())
    return lambda base: not memory.expired() and (has_views(base) or _has_left(base, memory))


def _has_left(base: Any, memory: StorageWeakRef) -> bool:
    return StorageWeakRef(base._parts.untyped_storage()) != memory


def _marks(base: Tensor) -> list[Callable[[Tensor], bool]]:
    """Those that still hold, each once."""
    marks = dict.fromkeys(vars(base).pop(STALE_VIEWS, ()))
    return [remain for remain in marks if remain(base)]


def _refusing(proceed: Callable[..., Any], z: Tensor, /, *args: Any, **kwargs: Any) -> Any:
    if STALE_VIEWS in vars(z) and (marks := _marks(z)):
        vars(z)[STALE_VIEWS] = marks
        if z.requires_grad and torch.is_grad_enabled():
            raise RuntimeError(
                "this ComplexTensor, or a view of it, changed its shape in place while it had "
                "views, whose gradients would go to the wrong elements; delete the views before "
                "the change, or call it as a method, as in z.t_()"
            )
    return proceed(z, *args, **kwargs)


@cache
def _watch_views() -> None:
    """Only a program that has marked a tensor pays for this."""
    for op in rule_table():
        if op.is_view and op is not torch.ops.aten.detach.default:
            intercept(op)(_refusing)


for _op in if_present(*(x if "." in x else f"{x}.default" for x in _CHANGES.split())):
    intercept(_op)(partial(_marking, _op.__name__.startswith("set_")))
