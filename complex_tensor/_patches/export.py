"""A ComplexTensor that is made inside an exported module."""

import functools
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import torch
from torch._C import DispatchKey
from torch._library import utils as library_utils
from torch._ops import _pop_mode_from_pre_dispatch, _set_mode_pre_dispatch

from complex_tensor._compat.dispatch import OpOverload, tree_leaves
from complex_tensor._compat.eager import OpInterceptor
from complex_tensor._compat.imports import when_imported
from complex_tensor._compat.patching import TENSORS, TRACING
from complex_tensor._compile.portable import PORTABLE
from complex_tensor._core.rule_table import implementations
from complex_tensor._core.tensor import ComplexTensor


class _RecordInnerOps(OpInterceptor):
    """Shows export's tracer, which sits above autograd, the ops that run below a subclass."""

    def __init__(self, tracer: Any) -> None:
        super().__init__()
        self.tracer = tracer

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        _set_mode_pre_dispatch(self.tracer)
        try:
            with (
                torch._C._IncludeDispatchKeyGuard(DispatchKey.PreDispatch),
                torch._C._SetExcludeDispatchKeyGuard(DispatchKey.PreDispatch, False),
                torch._C._SetExcludeDispatchKeyGuard(DispatchKey.PythonDispatcher, False),
            ):
                run = implementations[op] if ComplexTensor in types else op
                return run(*args, **(kwargs or {}))
        finally:
            _pop_mode_from_pre_dispatch()


def _decomposing(tracer: Any) -> AbstractContextManager[Any]:
    if hasattr(tracer, "enable_decompositions"):
        return tracer.enable_decompositions({**tracer.decomposition_table, **PORTABLE})
    # Before torch 2.13 the table is global. Imported late because it loads SymPy.
    from torch.fx.experimental import proxy_tensor

    table = vars(proxy_tensor)["CURRENT_DECOMPOSITION_TABLE"]
    previous = table.get({}) if isinstance(table, ContextVar) else table
    return proxy_tensor.decompose({**previous, **PORTABLE})


@TRACING.patch(
    "torch._library.utils.handle_dispatch_mode",
    test="tests/compiler/test_export.py::test_torch_export_of_a_module_that_builds_its_own",
)
def _export_inner_ops() -> None:
    """Export would fail on a subclass that is made inside the module. It records its inner ops."""
    plain = library_utils.handle_dispatch_mode

    def handle(mode: Any, op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
        result = plain(mode, op, *args, **kwargs)
        declined = result is NotImplemented and getattr(mode, "pre_dispatch", False)
        if declined and any(isinstance(x, ComplexTensor) for x in tree_leaves((args, kwargs))):
            with _decomposing(mode), _RecordInnerOps(mode):
                return op(*args, **kwargs)
        return result

    library_utils.handle_dispatch_mode = handle  # type: ignore[assignment]


@TENSORS.patch(
    "torch.fx.experimental.proxy_tensor.wrap_key",
    test="tests/compiler/test_export.py::test_make_fx_traces_or_raises",
)
def _refuse_bare_make_fx() -> None:
    """`make_fx` would take the parts of a `ComplexTensor` argument or result for constants."""

    def refuse(values: Any) -> Any:
        if any(isinstance(x, ComplexTensor) for x in tree_leaves(values)):
            raise NotImplementedError(
                "make_fx cannot trace a ComplexTensor argument or result; pass and return real "
                "tensors, or use torch.compile or complex_tensor.compiler.export. In place of "
                "torch.func.linearize, which calls it, use torch.func.jvp"
            )
        return values

    def patch(module: Any) -> None:
        plain = module.wrap_key

        def wrap_key(function: Any, tensors: Any, tracer: Any, pre_dispatch: bool) -> Any:
            if pre_dispatch:  # export, which knows subclasses
                return plain(function, tensors, tracer, pre_dispatch)
            checked = functools.wraps(function)(lambda *args: refuse(function(*refuse(args))))
            return plain(checked, tensors, tracer, pre_dispatch)

        module.wrap_key = wrap_key

    when_imported("torch.fx.experimental.proxy_tensor", patch)
