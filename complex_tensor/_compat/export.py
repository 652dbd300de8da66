"""Private torch API for ``torch.export``."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._library import utils as library_utils
from torch._ops import _pop_mode_from_pre_dispatch, _set_mode_pre_dispatch
from torch.nn.utils.stateless import _reparametrize_module

from complex_tensor._compat.dispatch import OpOverload, tree_leaves
from complex_tensor._compat.eager import OpInterceptor
from complex_tensor._compat.graphs import Decompositions

substituted_state = _reparametrize_module


class _RecordInnerOps(OpInterceptor):
    """Shows export's tracer, which sits above autograd, the ops that run below a subclass."""

    def __init__(self, tracer: Any, run: Callable[..., Any], cls: type[Tensor]) -> None:
        super().__init__()
        self.tracer, self.run, self.cls = tracer, run, cls

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        _set_mode_pre_dispatch(self.tracer)
        try:
            with (
                torch._C._IncludeDispatchKeyGuard(DispatchKey.PreDispatch),
                torch._C._SetExcludeDispatchKeyGuard(DispatchKey.PreDispatch, False),
                torch._C._SetExcludeDispatchKeyGuard(DispatchKey.PythonDispatcher, False),
            ):
                return (self.run(op) if self.cls in types else op)(*args, **(kwargs or {}))
        finally:
            _pop_mode_from_pre_dispatch()


@contextmanager
def _decomposing(tracer: Any, decompositions: Decompositions) -> Iterator[None]:
    # Imported late because it loads SymPy.
    from torch.fx.experimental import proxy_tensor

    on_tracer = hasattr(tracer, "decomposition_table")
    owner = tracer if on_tracer else proxy_tensor
    name = "decomposition_table" if on_tracer else "CURRENT_DECOMPOSITION_TABLE"
    previous = getattr(owner, name)
    setattr(owner, name, {**previous, **decompositions})
    try:
        yield
    finally:
        setattr(owner, name, previous)


def export_through(
    cls: type[Tensor], implementation: Callable[[OpOverload], Any], decompositions: Decompositions
) -> None:
    """Have export record the inner ops of a ``cls`` made inside the module, where it would fail."""
    plain = library_utils.handle_dispatch_mode

    def handle(mode: Any, op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
        result = plain(mode, op, *args, **kwargs)
        declined = result is NotImplemented and getattr(mode, "pre_dispatch", False)
        if declined and any(isinstance(x, cls) for x in tree_leaves((args, kwargs))):
            with _decomposing(mode, decompositions), _RecordInnerOps(mode, implementation, cls):
                return op(*args, **kwargs)
        return result

    library_utils.handle_dispatch_mode = handle  # type: ignore[assignment]
