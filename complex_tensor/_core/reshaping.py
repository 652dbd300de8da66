"""``t_()`` and the other changes of shape in place, on a tensor that has views or is one.

After a write, autograd takes a subclass's view anew by running the view's op on its base. If the
base has another shape by then, ``base[0]`` is another place. So the Python object becomes a view of
its former self, which keeps its shape and its views.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import base_of
from complex_tensor._compat.dispatch import never_compile
from complex_tensor._compat.state import with_grad
from complex_tensor._compat.wrapper import has_views, swap_identities

STALE_VIEWS = "_stale_views"
"""The attribute in which ``_rules/stale_views.py`` marks a tensor."""


def reshaping(name: str, view: Callable[..., Tensor | None] | None = None) -> Callable[..., Any]:
    """The method ``name``, where ``view`` takes the same arguments and leaves ``z`` alone."""
    in_place, view = getattr(Tensor, name), view or getattr(Tensor, name.removesuffix("_"))

    @never_compile
    def method(z: Any, /, *args: Any, **kwargs: Any) -> Any:
        base = base_of(z)
        if z.is_inference() or torch.is_inference_mode_enabled():
            return in_place(z, *args, **kwargs)
        if base is z and not has_views(z):
            # Inside a call torch holds `z` too, so there any other user of its memory seems a view.
            marks = vars(z).get(STALE_VIEWS)
            result = in_place(z, *args, **kwargs)
            if marks is None:
                vars(z).pop(STALE_VIEWS, None)
            return result
        if z.requires_grad and (base.is_leaf or z.is_leaf or not torch.is_grad_enabled()):
            if base is z and not torch.is_grad_enabled():
                raise RuntimeError(
                    f"{name}() without gradients would mislead the views of this ComplexTensor, "
                    "which requires grad; delete them first, or take a new view"
                )
            return in_place(z, *args, **kwargs)
        if z.retains_grad:
            raise RuntimeError(
                f"{name}() cannot move the retained gradient of a ComplexTensor that has views or "
                "is one; call retain_grad() afterwards"
            )
        reshaped = with_grad(view, z, *args, **kwargs)
        if reshaped is None:
            return in_place(z, *args, **kwargs)
        swap_identities(z, reshaped)
        return z

    method.__name__ = name
    return method


def plane_and_room(z: Any) -> tuple[int, int]:
    """How far apart planar parts lie, and how many elements fit in each from where ``z`` starts."""
    parts = z._parts
    length = parts.untyped_storage().nbytes() // parts.element_size()
    # `view` gives an empty tensor arbitrary strides.
    plane = parts.stride(0) if z.numel() else length // 2
    return plane, max(min(plane, length - plane - parts.storage_offset()), 0)


def resized(z: Any, *args: Any, **kwargs: Any) -> Tensor | None:
    """What ``z.resize_`` gives, if that is a view of ``z``."""
    like = torch.empty(0, device="meta").resize_(*args, **kwargs)
    if z._planar and like.numel() > plane_and_room(z)[1]:
        raise RuntimeError(
            "resize_() would move the imaginary parts of a planar ComplexTensor, which its views "
            "or its base could not follow; use ComplexTensor.from_interleaved(z), or a clone"
        )
    fits = not z.requires_grad and z.is_contiguous() and like.numel() <= z.numel()
    return z.as_strided(like.shape, like.stride()) if fits else None
