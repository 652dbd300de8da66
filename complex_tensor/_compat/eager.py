"""Private torch API for running kernels outside the dispatcher."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

from complex_tensor._compat.state import under_mode

_KEY = torch._C.DispatchKey
_WITHOUT_MEMORY = (_KEY.ZeroTensor, _KEY.Functionalize, _KEY.FuncTorchBatched, _KEY.Python)
# Tensors have only a few dozen different sets of dispatch keys.
_has_memory_by_keys: dict[int, bool] = {}

MODES = 1
"""Dispatch modes, among them the tracers of compilers."""
TRANSFORMS = 2
"""Forward mode and torch.func."""
CALLS = 4
"""Function modes and ``jit.trace``."""
RECORDING = 8

# Their bindings take the arguments of the named overload, or else of all but those with `out` or a
# `Scalar`, in the same order and with the same meaning.
_BINDINGS = {
    torch: """_conj _conj_physical _fft_c2c abs add addmm angle baddbmm bmm cat clone conj_physical
    constant_pad_nd cumprod cumsum div exp flip gather index_add mean mm mul mv neg prod roll sgn
    sigmoid stack sub sum tanh tril vdot view_as_complex view_as_real where zeros_like
    add.out div.out mul.out neg.out pow.Tensor_Scalar sub.out var_mean.correction""",
    Tensor: "add_ addcmul_ copy_ div_ mul_ normal_ sigmoid_ sub_ tanh_ zero_ to.dtype",
    torch._C._nn: "reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d",
    torch._C._linalg: "linalg_vector_norm",  # type: ignore[attr-defined]
}
_BOUND = {
    name: getattr(owner, name.partition(".")[0])
    for owner, names in _BINDINGS.items()
    for name in names.split()
}

_transforms_are_active = torch._C._are_functorch_transforms_active
_function_mode_is_enabled = torch._C._is_torch_function_mode_enabled
_jit_is_tracing = torch._C._is_tracing
_stack_length = torch._C._len_torch_dispatch_stack
_default_dtype, _in_inference_mode = torch.get_default_dtype, torch.is_inference_mode_enabled
_any_autocast, _AUTOCASTS = torch._C._is_any_autocast_enabled, ("cuda", "cpu")
dispatch_keys = torch._C._dispatch_keys
# `(tensor, shape, strides, added offset)` to an alias that autograd does not know as a view.
# Torch 2.16 takes only plain tuples, and no `torch.Size`.
reinterpret: Any = torch._C._dynamo.guards._reinterpret_tensor  # type: ignore[attr-defined]
# `(shape, strides, dtype)` to a new tensor, without the dispatcher.
allocate_on_cpu: Any = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]
_take_storage: Any = torch._functionalize_unsafe_set  # type: ignore[attr-defined]
# CPU builds of torch lack these.
current_cuda_device: Any = getattr(torch._C, "_cuda_getDevice", None)
current_cuda_stream: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)


class OpInterceptor(TorchDispatchMode):
    """A dispatch mode that does not import Dynamo, which takes seconds, on its first op."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


class Onlooker(OpInterceptor):
    """A mode that only watches, so ``is_watched`` leaves it out. It is pushed first."""

    is_complete = True

    def watch(self, function: Callable[[], Any]) -> Any:
        return under_mode(self, function)

    def look_away(self, function: Callable[[], Any]) -> Any:
        """If ``function`` raises, the mode stays away."""
        self.is_complete, was_complete = False, self.is_complete
        torch._C._pop_torch_dispatch_stack(None)
        result = function()
        torch._C._push_on_torch_dispatch_stack(self)
        self.is_complete = was_complete
        return result


def current_onlooker() -> Any:
    if not _stack_length():
        return None
    mode = torch._C._get_dispatch_stack_at(0)
    return mode if isinstance(mode, Onlooker) else None


def is_watched(by: int = MODES | TRANSFORMS | CALLS | RECORDING) -> bool:
    """Whether something of these kinds is at work in this thread, and expects torch's own ops."""
    if count := _stack_length():
        recordings = current_onlooker() is not None
        if (by & MODES and count > recordings) or (by & RECORDING and recordings):
            return True
    if by & TRANSFORMS and (forward_ad._current_level >= 0 or _transforms_are_active()):
        return True
    return bool(by & CALLS) and (_function_mode_is_enabled() or _jit_is_tracing())


def unwatched_state() -> Any:
    """None if ``is_watched()``, and otherwise the settings that any op may depend on."""
    if (
        _stack_length()
        or forward_ad._current_level >= 0
        or _transforms_are_active()
        or _function_mode_is_enabled()
        or _jit_is_tracing()
    ):
        return None
    if _any_autocast():
        casts = [torch.is_autocast_enabled(k) and torch.get_autocast_dtype(k) for k in _AUTOCASTS]
        return _default_dtype(), _in_inference_mode(), *casts
    return _default_dtype(), _in_inference_mode()


def function_mode_goes_first() -> bool:
    """Whether to show a mode such as ``torch.device`` the whole call, to run without it."""
    return _function_mode_is_enabled() and not _stack_length()


def quickest_form(op: torch._ops.OpOverload) -> Callable[..., Any]:
    """A callable that does what ``op`` does. Torch's generated bindings parse arguments faster."""
    if op.namespace != "aten":
        return op._op
    is_usual = not op._overloadname.endswith(("out", "Scalar"))
    return _BOUND.get(op.__name__) or (is_usual and _BOUND.get(op._opname)) or op._op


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
    if isinstance(condition, Tensor):  # as sizes are under `jit.trace`
        return bool(condition)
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


def caster(like: Tensor) -> Callable[..., Tensor]:
    """From a tensor, a shape, strides and an offset, to its storage seen as ``like`` sees it.

    The result has the dtype and conjugate bit of ``like``, and is no view to autograd.
    """
    empty = reinterpret(like, (0,), (1,), -like.storage_offset())
    _take_storage(empty, torch.empty(0, device=like.device))

    def cast(source: Tensor, shape: Any, strides: Any, offset: int) -> Tensor:
        alias = reinterpret(empty, shape, strides, offset)
        _take_storage(alias, source)
        return alias

    return cast


def wrapper_maker(like: Any, attributes: dict[str, Any], is_new: bool) -> Callable[..., Tensor]:
    """From parts that lie as those of the wrapper ``like`` do, to a wrapper.

    A view also takes the base whose storage it shares. With ``_parts_of_native`` among the
    attributes, a native tensor stands in for the parts.
    """
    make, refuse = Tensor._make_wrapper_subclass, torch._C._set_throw_on_mutable_data_ptr
    geometry = (type(like), tuple(like.shape), like.stride())
    # Positional arguments are parsed faster. The others are defaults, and an empty storage.
    kind = (None, like.dtype, torch.strided, like.device, False, False, None, False, False)
    rest: Any = (*kind, dispatch_keys(like), 0)
    arguments: Any = (*geometry, like.storage_offset(), *rest)
    shares_parts, step = torch._C._is_alias_of(like, like._parts), 1 if like._planar else 2  # type: ignore[attr-defined]
    name = "_as_native" if "_parts_of_native" in attributes else "_parts"

    def new(parts: Tensor) -> Tensor:
        wrapper: Any = make(*arguments)
        if shares_parts:
            _take_storage(wrapper, parts)
        else:
            refuse(wrapper)
        wrapper.__dict__ = own = attributes.copy()
        own[name] = parts
        return wrapper

    def view(parts: Tensor, base: Tensor | None = None) -> Tensor:
        wrapper: Any = make(*geometry, parts.storage_offset() // step, *rest)
        if base is None:
            refuse(wrapper)
        else:
            _take_storage(wrapper, base)
        wrapper.__dict__ = own = attributes.copy()
        own["_parts"] = parts
        return wrapper

    return new if is_new else view
