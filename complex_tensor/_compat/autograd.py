"""What autograd and torch.func are doing at the moment."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import _autograd, _functorch
from torch._functorch import eager_transforms
from torch.autograd import forward_ad

in_transform = torch._C._are_functorch_transforms_active
current_node = torch._C._current_autograd_node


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


def bare_apply(function: Any) -> Callable[..., Any]:
    """``function.apply`` without its Python, for calls in which ``torch.func`` has no part."""
    return super(torch.autograd.Function, function).apply


def in_compiled_backward() -> bool:
    return type(current_node()).__name__ == "CompiledFunctionBackward"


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


def bump_versions(tensors: list[Tensor]) -> None:
    """Tell autograd that these tensors were written."""
    torch.autograd.graph.increment_version(tensors)


def hook_once(tensor: Tensor, hook: Callable[..., Any]) -> None:
    if torch.is_grad_enabled() and hook not in (tensor._backward_hooks or {}).values():
        tensor.register_hook(hook)


def allow_writes(view: Tensor, source: Tensor) -> None:
    """Treat the view that an ``autograd.Function`` made of ``source`` as a built-in op's view."""
    origin = _autograd.CreationMeta.DEFAULT
    if source._is_view():
        origin = _autograd._get_creation_meta(source)
    _autograd._set_creation_meta(view, origin)


def is_writable(tensor: Tensor) -> bool:
    """False for the views to which autograd refuses a write, such as those from ``unbind``."""
    is_view = tensor._is_view()
    return not is_view or _autograd._get_creation_meta(tensor) == _autograd.CreationMeta.DEFAULT


def is_write_to_view(node: Any) -> bool:
    return node is not None and node.name().endswith("CopySlices")


def saved_tensors_are_hooked() -> bool:
    """Whether a checkpoint or ``saved_tensors_hooks`` decides how autograd saves tensors."""
    return _autograd._top_saved_tensors_default_hooks(True) is not None


def base_of(tensor: Tensor) -> Tensor:
    """The tensor that autograd takes ``tensor`` for a view of, or itself."""
    return tensor if tensor._base is None else tensor._base
