"""Private torch API for running kernels outside the dispatcher."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

_KEY = torch._C.DispatchKey
_WITHOUT_MEMORY = (_KEY.ZeroTensor, _KEY.Functionalize, _KEY.FuncTorchBatched, _KEY.Python)
# Tensors have only a few dozen different sets of dispatch keys.
_has_memory_by_keys: dict[int, bool] = {}

_stack_length = torch._C._len_torch_dispatch_stack
dispatch_keys = torch._C._dispatch_keys
# `(tensor, shape, strides, added offset)` to an alias that autograd does not know as a view.
reinterpret: Any = torch._C._dynamo.guards._reinterpret_tensor  # type: ignore[attr-defined]
# `(shape, strides, dtype)` to a new tensor, without the dispatcher.
allocate_on_cpu: Any = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]
# CPU builds of torch lack these.
current_cuda_device: Any = getattr(torch._C, "_cuda_getDevice", None)
current_cuda_stream: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)


class OpInterceptor(TorchDispatchMode):
    """A dispatch mode that does not import Dynamo, which takes seconds, on its first op."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


class Onlooker(OpInterceptor):
    """A mode that only watches, so ``dispatch_mode_count`` leaves it out. It is pushed first."""

    # `with mode:` would also set flags that all threads share.
    @contextmanager
    def looking(self) -> Iterator[None]:
        torch._C._push_on_torch_dispatch_stack(self)
        try:
            yield
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    @contextmanager
    def looking_away(self) -> Iterator[None]:
        torch._C._pop_torch_dispatch_stack(None)
        try:
            yield
        finally:
            torch._C._push_on_torch_dispatch_stack(self)


def current_onlooker() -> Any:
    if not _stack_length():
        return None
    mode = torch._C._get_dispatch_stack_at(0)
    return mode if isinstance(mode, Onlooker) else None


def dispatch_mode_count() -> int:
    """How many modes expect to see each op."""
    count = _stack_length()
    return count and count - (current_onlooker() is not None)


def runs_unobserved() -> bool:
    """Whether no mode, tracer, transform or forward-mode level is at work in this thread."""
    return not (
        _stack_length()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def has_memory(tensor: Tensor) -> bool:
    """Whether the values lie at ``data_ptr()``: no wrapper, fake or all-zero tensor."""
    if type(tensor) is not Tensor and type(tensor) is not torch.nn.Parameter:
        return False
    keys = dispatch_keys(tensor)
    verdict = _has_memory_by_keys.get(bits := keys.raw_repr())
    if verdict is None:
        verdict = _has_memory_by_keys[bits] = (
            tensor.layout == torch.strided
            and torch._C._has_storage(tensor)
            and not any(map(keys.has, _WITHOUT_MEMORY))
            and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        )
    return verdict


def without_neg_bit(tensor: Tensor) -> Tensor:
    """A view of the memory of a lazily negated tensor."""
    return torch._neg_view(tensor)


def holds(condition: Any) -> bool:
    """A comparison of sizes; false if they are symbolic and depend on data."""
    if type(condition) is bool:
        return condition
    # Imported late because it loads SymPy.
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return guard_or_false(condition)


def allocator(device: torch.device) -> Callable[[Any, Any, torch.dtype], Tensor]:
    """``torch.empty_strided`` on ``device``, taking tuples of sizes and strides, and a dtype."""

    def dispatched(shape: Any, strides: Any, dtype: torch.dtype) -> Tensor:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    if device.type != "cuda":
        return dispatched
    # Inductor's allocator takes a third of the time, but knows neither other devices nor modes.
    direct: Any = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
    index = device.index

    def allocate(shape: Any, strides: Any, dtype: torch.dtype) -> Tensor:
        is_quick = current_cuda_device() == index and not _stack_length()
        return (direct if is_quick else dispatched)(shape, strides, dtype)

    return allocate
