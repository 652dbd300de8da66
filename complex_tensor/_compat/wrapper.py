"""Wrapper tensors: making them, and changing what torch knows of them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._subclasses.fake_tensor import FakeTensor

from complex_tensor._compat.autocast import NARROW_KEYS
from complex_tensor._compat.detours import DETOUR_KEYS, takes_detours
from complex_tensor._compat.dispatch import (
    INTERCEPT_KEYS,
    OpOverload,
    TorchDispatchMode,
    never_compile,
)
from complex_tensor._compat.patching import ON_A_GPU, TENSORS
from complex_tensor._compat.state import under_mode

Wrapper = TypeVar("Wrapper", bound=Tensor)

BCOMPLEX32: torch.dtype | None = getattr(torch, "bcomplex32", None)
NO_TORCH_FUNCTION: Any = torch._C._disabled_torch_function_impl

PARAMETER_FLAG = "_is_param"
"""The attribute that makes ``isinstance(z, nn.Parameter)`` true for a tensor subclass."""

stored_data: Any = torch._C.TensorBase.data
stored_grad: Any = torch._C.TensorBase.grad
shares_storage = torch._C._is_alias_of  # type: ignore[attr-defined]
_make_wrapper_subclass = Tensor._make_wrapper_subclass
_has_storage = torch._C._has_storage
_refuse_data_access = torch._C._set_throw_on_mutable_data_ptr


def make_wrapper(
    cls: type[Wrapper],
    parts: Tensor,
    strides: Sequence[int],
    offset: int,
    dtype: torch.dtype,
    conj: bool,
    native_memory: bool = False,
) -> Wrapper:
    """A wrapper of ``parts``; ``native_memory`` says that they lie as a native tensor's would.

    Some of torch's C++ code reads a tensor's storage without asking the dispatcher. It finds the
    values there if it could read them, and otherwise an empty storage that refuses access.
    """
    if TENSORS.pending:
        TENSORS.require()
    if ON_A_GPU.pending and parts.is_cuda:
        ON_A_GPU.require()
    is_real = type(parts) is Tensor
    keys = INTERCEPT_KEYS | NARROW_KEYS if parts.itemsize == 2 else INTERCEPT_KEYS
    if is_real and takes_detours(parts, conj):
        keys |= DETOUR_KEYS
    wrapper = _make_wrapper_subclass(
        cls,
        parts.shape[1:],
        strides,
        offset,
        dtype=dtype,
        device=parts.device,
        _extra_dispatch_keys=keys,
        storage_size=0 if is_real else None,
    )
    if native_memory and is_real and _has_storage(parts):
        mark_as_alias(wrapper, parts)
    else:
        _refuse_data_access(wrapper)
    if conj:
        torch._C._set_conj(wrapper, True)
    if parts.is_neg():
        torch._C._set_neg(wrapper, True)
    return wrapper


def mark_as_alias(view: Tensor, base: Tensor) -> None:
    """Give ``view`` the storage of ``base``, which is how torch tells that tensors alias."""
    torch._functionalize_unsafe_set(view, base)  # type: ignore[attr-defined]


def adopt_geometry(wrapper: Tensor, source: Tensor) -> None:
    """Give ``wrapper`` the storage, shape, strides and offset of the wrapper ``source``."""
    # The meta kernel resizes the storage that it is given, which a real one may not allow.
    scratch = _make_wrapper_subclass(type(wrapper), (0,), device=source.device)
    with (
        torch._C._DisableTorchDispatch(),
        torch._C._ExcludeDispatchKeyGuard(INTERCEPT_KEYS),
    ):
        torch.ops.aten.set_.source_Storage_storage_offset.redispatch(
            DispatchKeySet(DispatchKey.Meta),
            wrapper,
            Tensor.untyped_storage(scratch),
            source.storage_offset(),
            source.shape,
            source.stride(),
        )
    mark_as_alias(wrapper, source)


def set_wrapper_data(wrapper: Tensor, source: Tensor) -> None:
    """``wrapper.data = source`` for all that torch knows of the two, which leaves out parts."""
    with torch._C._ExcludeDispatchKeyGuard(INTERCEPT_KEYS):
        stored_data.__set__(wrapper, source)


def has_views(wrapper: Any) -> bool:
    """Whether torch holds ``wrapper``, as a view does its base, and its memory has other users."""
    if wrapper._use_count() == 1:
        return False
    parts = wrapper._parts
    if type(parts) is not Tensor:
        return True
    storage = parts.untyped_storage()
    own_uses = 2 + parts._is_view() + shares_storage(wrapper, parts)
    if wrapper._as_native is not None:
        own_uses += 1 + wrapper._as_native._is_view()
    return torch._C._storage_Use_Count(storage._cdata) > own_uses


def swap_identities(wrapper: Any, view: Any) -> None:
    """Make ``wrapper`` the tensor that ``view`` was. Torch's C++ references keep the old tensor."""
    mine, theirs = vars(wrapper), vars(view)
    kept = {**mine, "_signature": None, "_as_native": None, **theirs, "_parts": view._parts}
    # One call into C, so that no interrupt comes between the steps.
    steps = (
        partial(torch._C._swap_tensor_impl, wrapper, view),
        partial(setattr, view, "__dict__", mine),
        partial(setattr, wrapper, "__dict__", kept),
        partial(setattr, wrapper, "_backward_hooks", None),
    )
    list(map(partial.__call__, steps))


def is_fake(tensor: Tensor) -> bool:
    return isinstance(tensor, FakeTensor)


def is_lazy_zero(tensor: Tensor) -> bool:
    """Whether this is one of forward-mode autograd's zeros, which have no memory."""
    return tensor._is_zerotensor()


class _Answer(TorchDispatchMode):
    def __init__(self, op: OpOverload, source: Any, answer: Callable[[], Tensor]) -> None:
        super().__init__()
        self.op, self.source, self.answer = op, source, answer

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # torch's way to skip it imports Dynamo, which takes seconds

    @never_compile
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_the_view = op is self.op and (self.source is None or args[0] is self.source)
        return self.answer() if is_the_view else op(*args, **(kwargs or {}))


def as_view(op: OpOverload, source: Any, answer: Callable[[], Tensor], call: Any = None) -> Any:
    """``answer()``, which autograd takes for the view ``op(source)``, or ``call(source)``."""
    return under_mode(_Answer(op, source, answer), call or op, source)


def rewrapped_view(source: Tensor, rewrap: Callable[[Tensor], Tensor], detach: bool) -> Tensor:
    """``rewrap(source)``, which autograd takes for a view of ``source`` and so sees writes to."""
    op = torch.ops.aten.detach.default if detach else torch.ops.aten.alias.default
    return as_view(op, source, lambda: rewrap(op(source)))
