"""What autograd and torch.func are doing at the moment."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import _autograd, _functorch
from torch._functorch import eager_transforms
from torch.autograd import forward_ad

in_transform = torch._C._are_functorch_transforms_active


def is_transformed(tensor: Tensor) -> bool:
    """Whether ``tensor`` is a wrapper of torch.func or of batched gradients, hiding its class."""
    return _functorch.is_functorch_wrapped_tensor(tensor) or is_batched_gradient(tensor)


def is_batched_gradient(tensor: Tensor) -> bool:
    """Whether ``is_grads_batched`` made it. ``autograd.Function`` cannot see through these."""
    return _functorch.is_legacy_batchedtensor(tensor)


def needs_autograd(*tensors: Tensor) -> bool:
    """Whether a computation on ``tensors`` has to go through its ``autograd.Function``."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor.requires_grad:
                return True
    return forward_ad._current_level >= 0 or in_transform()


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def recording_real_tensors() -> bool:
    """Whether ``make_fx`` is recording ops on real tensors, as ``torch.func.linearize`` has it."""
    keys = torch._C._TorchDispatchModeKey
    active = [torch._C._get_dispatch_mode(key) is not None for key in (keys.PROXY, keys.FAKE)]
    return active == [True, False]


def may_batch_tangents() -> bool:
    """Whether forward mode is at work, perhaps under a ``vmap``. Valid below autograd too."""
    if not in_forward_mode():
        return False
    if eager_transforms.JVP_NESTING:
        return True
    # The older vmap of `autograd.functional.jacobian` tells its depth only when that changes.
    torch._C._vmapmode_increment_nesting()
    return torch._C._vmapmode_decrement_nesting() > 0


def hook_once(tensor: Tensor, hook: Callable[..., Any]) -> None:
    if torch.is_grad_enabled() and hook not in (tensor._backward_hooks or {}).values():
        tensor.register_hook(hook)


def allow_writes(view: Tensor, source: Tensor) -> None:
    """Treat the view that an ``autograd.Function`` made of ``source`` as a built-in op's view."""
    origin = _autograd.CreationMeta.DEFAULT
    if source._is_view():
        origin = _autograd._get_creation_meta(source)
    _autograd._set_creation_meta(view, origin)


def replay_views() -> None:
    """From now on in this thread, have autograd rebuild views by their ops, not by their strides.

    To differentiate a write to a view, autograd takes the same view of the base's gradient. The
    strides of a view of planar parts mean nothing in a gradient of another layout.
    """
    torch._C._set_view_replay_enabled(True)


def differentiating_write_to_view() -> bool:
    node = torch._C._current_autograd_node()
    return node is not None and node.name().endswith("CopySlices")


def differentiating_view_as_real() -> bool:
    node = torch._C._current_autograd_node()
    return node is not None and node.name().startswith("ViewAsRealBackward")
