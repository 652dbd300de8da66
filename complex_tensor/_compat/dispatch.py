"""The dispatcher: a key of our own above autograd, and torch's decompositions."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._C._dynamo import eval_frame
from torch._decomp import decomposition_table
from torch._ops import OpOverload, OpOverloadPacket
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

__all__ = ["OpOverload", "OpOverloadPacket", "TorchDispatchMode", "tree_leaves", "tree_map"]

Function = TypeVar("Function", bound=Callable[..., Any])

# Every ComplexTensor carries this key. It lies above autocast and autograd, and torch itself
# registers nothing on it. Ops without a kernel there skip it at no cost.
_KEY_NAME = "DeferredInit"
INTERCEPT_KEY: Any = torch._C._parse_dispatch_key(_KEY_NAME)
INTERCEPT_KEYS = DispatchKeySet(INTERCEPT_KEY)
_KEYS_BELOW = torch._C._dispatch_keyset_full_after(INTERCEPT_KEY)

_fallthrough = torch.library.Library("_", "IMPL")
if not torch._C._dispatch_has_backend_fallback(INTERCEPT_KEY):
    _fallthrough.fallback(torch.library.fallthrough_kernel, _KEY_NAME)
_interceptors = torch.library.Library("aten", "IMPL")


def never_compile(function: Function) -> Function:
    """Keep Dynamo out of ``function`` and its callees where they run eagerly, at no cost a call."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def intercept(op: OpOverload) -> Callable[[Function], Function]:
    """Run ``handler(proceed, *args, **kwargs)`` for calls of ``op`` that have a ComplexTensor.

    The handler runs above autocast and autograd, and before a composite op is decomposed.
    ``proceed(*args, **kwargs)`` goes on with the op itself, on operands of the same kinds.
    """

    def register(handler: Function) -> Function:
        @never_compile
        def kernel(keys: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
            def proceed(*args: Any, **kwargs: Any) -> Any:
                return op.redispatch(keys & _KEYS_BELOW, *args, **kwargs)

            return handler(proceed, *args, **kwargs)

        _interceptors.impl(op, kernel, _KEY_NAME, with_keyset=True)
        return handler

    return register


def has_own_dispatch(kind: type[torch.Tensor]) -> bool:
    """Whether the class defines ``__torch_dispatch__``, which ``nn.Parameter`` does not."""
    return kind.__torch_dispatch__ is not torch._C._disabled_torch_dispatch_impl


def schema_of(op: OpOverload) -> torch.FunctionSchema:
    return op._schema


def written_tensors(op: OpOverload, args: Any, kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The arguments that this call writes to."""
    arguments = op._schema.arguments
    given = dict(zip((each.name for each in arguments), args, strict=False)) | kwargs
    names = [each.name for each in arguments if each.alias_info and each.alias_info.is_write]
    return [x for x in tree_leaves(list(map(given.get, names))) if isinstance(x, torch.Tensor)]


def quickest_form(op: OpOverload) -> Callable[..., Any]:
    """A callable that does what ``op`` does. Torch's generated bindings parse arguments faster."""
    aten = torch.ops.aten
    products = (aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default)
    return getattr(torch, op._opname) if op in products else op._op


def overloads_of(packet: OpOverloadPacket) -> list[OpOverload]:
    """The overloads that the dispatcher knows, which leaves out those of TorchScript alone."""
    overloads = [getattr(packet, name) for name in packet.overloads()]
    return [op for op in overloads if torch._C._dispatch_has_kernel(op.name())]


def sibling_overloads(op: OpOverload, suffix: str = "") -> list[OpOverload]:
    """The overloads of the op that has the name of ``op`` plus ``suffix``."""
    namespace = getattr(torch.ops, op.namespace)
    packet = getattr(namespace, op._opname + suffix, None)
    return [] if packet is None else overloads_of(packet)


def _has_kernel(op: OpOverload, key: DispatchKey) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def is_composite(op: OpOverload) -> bool:
    """Whether torch defines ``op``, and so its gradient, by other ops."""
    return _has_kernel(op, DispatchKey.CompositeImplicitAutograd)


@contextmanager
def _lazy_bits_honoured(track_views: bool) -> Iterator[None]:
    # Inside __torch_dispatch__ these keys are off, and `z.conj().imag + 1` would lose its sign.
    keys = [DispatchKey.Conjugate, DispatchKey.Negative, DispatchKey.ZeroTensor, INTERCEPT_KEY]
    if track_views:
        keys.append(DispatchKey.ADInplaceOrView)
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        for key in keys:
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
        yield


def as_rule(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function written with torch ops on complex tensors safe to run below autograd."""

    def rule(*args: Any, **kwargs: Any) -> Any:
        with _lazy_bits_honoured(track_views=False):
            return function(*args, **kwargs)

    return rule


def composite_kernel(op: OpOverload) -> Callable[..., Any]:
    """The definition of a composite op, which arrives whole wherever autograd is off."""
    # A few, such as `chunk`, mark their results as views themselves, which may not happen twice.
    untracked_view = op.is_view and not _has_kernel(op, DispatchKey.ADInplaceOrView)

    def rule(*args: Any, **kwargs: Any) -> Any:
        with _lazy_bits_honoured(track_views=untracked_view and torch.is_inference_mode_enabled()):
            if torch._C._dispatch_tls_is_dispatch_key_included(DispatchKey.PythonDispatcher):
                return op.decompose(*args, **kwargs)
            return op._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)

    return rule


def backend_free_kernel(op: OpOverload) -> Callable[..., Any]:
    """Torch's kernel of an op that has its own gradient but computes by calling other ops."""
    key = DispatchKey.CompositeExplicitAutograd
    if not _has_kernel(op, key):
        key = DispatchKey.CompositeExplicitAutogradNonFunctional
    return as_rule(lambda *args, **kwargs: op._op_dk(key, *args, **kwargs))


def decomposition(op: OpOverload) -> Callable[..., Any] | None:
    """Torch's decomposition of ``op`` into other ops, if it has one."""
    if op.namespace == "prims":
        return backend_free_kernel(op)
    function = decomposition_table.get(op)
    return None if function is None else as_rule(function)
