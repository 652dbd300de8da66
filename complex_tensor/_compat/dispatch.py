"""The dispatcher: a key of our own above autograd, and torch's decompositions."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, TypeVar

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._C._dynamo import eval_frame
from torch._decomp import decomposition_table
from torch._ops import OpOverload, OpOverloadPacket
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from complex_tensor._compat.state import without_grad

__all__ = ["OpOverload", "OpOverloadPacket", "TorchDispatchMode", "tree_leaves", "tree_map"]

Function = TypeVar("Function", bound=Callable[..., Any])

# Every ComplexTensor carries this key, which lies above autocast and autograd. Torch keeps it for
# torchdistx and registers nothing on it. Ops without a kernel there skip it at no cost.
INTERCEPT_KEY_NAME = "DeferredInit"
INTERCEPT_KEY: Any = torch._C._parse_dispatch_key(INTERCEPT_KEY_NAME)
INTERCEPT_KEYS = DispatchKeySet(INTERCEPT_KEY)

TRACER_KEY: Any = torch._C._parse_dispatch_key("Tracer")
jit_is_tracing = torch._C._is_tracing

LIBRARY = torch.library.Library("complex_tensor", "FRAGMENT")
"""The namespace of this package's own ops."""


def tensors_in(*values: Any) -> list[torch.Tensor]:
    """The tensors among ``values``, and in their lists, tuples and dicts."""
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]


def never_compile(function: Function) -> Function:
    """Keep Dynamo out of ``function`` and its callees where they run eagerly, at no cost a call."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


class Interceptors:
    """Handlers on one dispatch key. Torch knows nothing of them before ``install``.

    ``handler(proceed, *args, **kwargs)`` runs in the place of the op, and
    ``proceed(*args, **kwargs)`` goes on with the op itself, on operands of the same kinds.
    """

    def __init__(self, key: str, *, passes_through: bool = False) -> None:
        self.key, self._passes_through = key, passes_through
        self.handlers: dict[OpOverload, Callable[..., Any]] = {}
        self.replayers: dict[OpOverload, Any] = {}
        """For some ops, a ``Replayer`` that goes before the handler."""
        self._usual: dict[OpOverload, Any] = {}
        self._libraries: dict[str, torch.library.Library] = {}
        self._fallthrough: torch.library.Library | None = None

    def claim_key(self) -> bool:
        """Let ops without a handler pass an unused key. False if another library has taken it."""
        key: Any = torch._C._parse_dispatch_key(self.key)
        if not torch._C._dispatch_has_backend_fallback(key):
            self._fallthrough = torch.library.Library("_", "IMPL")
            self._fallthrough.fallback(torch.library.fallthrough_kernel, self.key)
        return self._fallthrough is not None

    def add(self, op: OpOverload, handler: Callable[..., Any]) -> None:
        """If ``op`` has a handler already, ``proceed`` goes on with that."""
        later = self.handlers.get(op)

        def both(proceed: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            return handler(partial(later, proceed) if later else proceed, *args, **kwargs)

        self.handlers[op] = both if later else handler
        if self._libraries:
            self._register(op)

    def install(self) -> None:
        while self._libraries:
            self._libraries.popitem()[1]._destroy()  # an interrupt cut the last try short
        self._libraries["aten"] = torch.library.Library("aten", "IMPL")
        for op in self.handlers:
            self._register(op)

    def _register(self, op: OpOverload) -> None:
        if op.namespace not in self._libraries:
            self._libraries[op.namespace] = torch.library.Library(op.namespace, "IMPL")
        library, handler = self._libraries[op.namespace], self.handlers[op]
        key: Any = torch._C._parse_dispatch_key(self.key)
        below = torch._C._dispatch_keyset_full_after(key)
        if not self._passes_through and op not in self._usual:
            self._usual[op] = torch.library.get_kernel(op, self.key)
        usual = self._usual.get(op)

        @never_compile
        def kernel(keys: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
            if usual is not None:
                return handler(partial(usual.call_boxed, keys), *args, **kwargs)
            if not (jit_is_tracing() and key == INTERCEPT_KEY):
                return handler(partial(op.redispatch, keys & below), *args, **kwargs)
            from complex_tensor._compat.jit import as_op  # which imports this module

            proceed = partial(op.redispatch, (keys & below).remove(TRACER_KEY))
            return as_op(op, partial(handler, proceed), *args, **kwargs)

        replayer: Any = self.replayers.get(op)

        @never_compile
        def replayed(keys: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
            return replayer.call(None, partial(kernel, keys), args, kwargs)

        first = replayed if replayer else kernel
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            library.impl(op, first, self.key, with_keyset=True, allow_override=True)


INTERCEPTORS = Interceptors(INTERCEPT_KEY_NAME, passes_through=True)


def intercept(op: OpOverload) -> Callable[[Function], Function]:
    """Add a handler for the calls of ``op`` that have a ComplexTensor.

    It runs above autocast and autograd, and before a composite op is decomposed.
    """

    def register(handler: Function) -> Function:
        INTERCEPTORS.add(op, handler)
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
    return tensors_in(*map(given.get, names))


def overloads_of(packet: OpOverloadPacket) -> list[OpOverload]:
    """The overloads that the dispatcher knows, which leaves out those of TorchScript alone."""
    overloads = [getattr(packet, name) for name in packet.overloads()]
    return [op for op in overloads if torch._C._dispatch_has_kernel(op.name())]


def aten_overloads(prefix: str = "") -> Iterator[OpOverload]:
    """Every aten overload whose name starts with ``prefix``."""
    for qualified in torch._C._dispatch_get_all_op_names():
        if qualified.startswith(f"aten::{prefix}"):
            name, _, overload = qualified.removeprefix("aten::").partition(".")
            yield getattr(getattr(torch.ops.aten, name), overload or "default")


def foreach_overloads() -> list[OpOverload]:
    """Every ``_foreach_*`` overload but those with ``out=``, which no Python function reaches."""
    return [op for op in aten_overloads("_foreach_") if not op.name().endswith("out")]


def sibling_overloads(op: OpOverload, suffix: str = "") -> list[OpOverload]:
    """The overloads of the op that has the name of ``op`` plus ``suffix``."""
    namespace = getattr(torch.ops, op.namespace)
    packet = getattr(namespace, op._opname + suffix, None)
    return [] if packet is None else overloads_of(packet)


def _has_kernel(op: OpOverload, key: DispatchKey) -> bool:
    is_known = torch._C._dispatch_has_kernel(op.name())  # `aten.size` is TorchScript's alone
    return is_known and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def is_composite(op: OpOverload) -> bool:
    """Whether torch defines ``op``, and so its gradient, by other ops."""
    return _has_kernel(op, DispatchKey.CompositeImplicitAutograd)


# Inside __torch_dispatch__ these keys are off, and `z.conj().imag + 1` would lose its sign.
_LAZY_BITS = reduce(
    DispatchKeySet.add,
    (DispatchKey.Conjugate, DispatchKey.Negative, DispatchKey.ZeroTensor),
    INTERCEPT_KEYS,
)
_LAZY_BITS_AND_VIEWS = _LAZY_BITS.add(DispatchKey.ADInplaceOrView)
_included, _excluded = (
    torch._C._dispatch_tls_local_include_set,
    torch._C._dispatch_tls_local_exclude_set,
)


def _with_keys_on(
    keys: DispatchKeySet, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    with torch._C._ForceDispatchKeyGuard(_included(), _excluded() - keys):
        return without_grad(function, *args, **kwargs)


def as_rule(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function written with torch ops on complex tensors safe to run below autograd."""
    return partial(_with_keys_on, _LAZY_BITS, function)


def composite_kernel(op: OpOverload) -> Callable[..., Any]:
    """The definition of a composite op, which arrives whole wherever autograd is off."""
    # A few, such as `chunk`, mark their results as views themselves, which may not happen twice.
    untracked_view = op.is_view and not _has_kernel(op, DispatchKey.ADInplaceOrView)
    kernel = partial(op._op_dk, DispatchKey.CompositeImplicitAutograd)

    def rule(*args: Any, **kwargs: Any) -> Any:
        tracks = untracked_view and torch.is_inference_mode_enabled()
        in_python = torch._C._dispatch_tls_is_dispatch_key_included(DispatchKey.PythonDispatcher)
        keys = _LAZY_BITS_AND_VIEWS if tracks else _LAZY_BITS
        return _with_keys_on(keys, op.decompose if in_python else kernel, *args, **kwargs)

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
