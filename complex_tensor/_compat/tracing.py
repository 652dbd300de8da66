"""Meeting ``torch.compile`` halfway, without importing it: that takes seconds."""

import functools
import sys
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.compiler import is_dynamo_compiling, is_exporting
from torch.nn.utils.stateless import _reparametrize_module

from complex_tensor._compat.dispatch import jit_is_tracing, never_compile
from complex_tensor._compat.jit import as_python_call, has_complex_values
from complex_tensor._compat.patching import INDUCTOR, TRACING

Function = TypeVar("Function", bound=Callable[..., Any])

substituted_state = _reparametrize_module


def uncompiled(function: Any) -> Any:
    """What was given to ``torch.compile``, or ``function`` itself if it is not compiled."""
    names = ("_orig_mod", "_torchdynamo_orig_callable")
    return next((getattr(function, name) for name in names if hasattr(function, name)), function)


def still_exporting() -> Any:
    """A context in which ``is_exporting()`` holds, for work on a graph that export has made."""
    from torch._export.utils import _compiling_state_context  # which loads SymPy

    return _compiling_state_context()


def called_while_tracing(function: Function) -> Function:
    """This is ``torch.compiler.assume_constant_result``: Dynamo calls ``function`` as it traces."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@called_while_tracing
def prepare_tracing() -> None:
    if TRACING.pending and "torch._dynamo" in sys.modules:
        TRACING.require()


def in_graph(function: Function) -> Function:
    """Hide the body of ``function`` from Dynamo, and let AOTAutograd trace it.

    Arguments and results must be tensors, numbers, strings, dtypes, None, or tuples or lists of
    those. The body may read no other tensor. It sees traced tensors, with sizes that may be
    symbolic, and may use ``autograd.Function`` and the parts of a ComplexTensor.
    """
    never_compile(function)
    TRACING.defer(lambda: torch.compiler.allow_in_graph(function))

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or is_exporting():
            prepare_tracing()
        elif jit_is_tracing() and has_complex_values(function, args, kwargs):
            return as_python_call(function, *args, **kwargs)
        return function(*args, **kwargs)

    return standing_for(function, call)


def standing_for(function: Function, call: Callable[..., Any]) -> Function:
    """``call`` under the name of ``function``, with its own code object: Dynamo goes by those."""
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return cast(Function, functools.update_wrapper(call, function))


def _proxy_mode() -> Any:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)


def inductor_is_tracing() -> bool:
    """Whether ops are being recorded for Inductor, and not for export or another backend."""
    state = sys.modules.get("torch._inductor.virtualized")
    if state is None or _proxy_mode() is None or not isinstance(state.V.fake_mode, FakeTensorMode):
        return False
    INDUCTOR.require()
    return True


def conjugated_literal(tensor: Tensor) -> complex | None:
    """The value of a traced ``tensor`` that autograd made by conjugating a Python number.

    Tracing loses the conjugate bit of these, so their memory must not be read.
    """
    mode = _proxy_mode()
    if mode is None or tensor.dim():
        return None
    if isinstance(tensor, FunctionalTensor):
        tensor = torch._from_functional_tensor(tensor.elem)
    slot = mode.tracer.tensor_tracker.get(tensor)
    if slot is None or slot.proxy.node.target is not torch.ops.aten._conj.default:
        return None
    (source,) = slot.proxy.node.args
    return source.conjugate() if isinstance(source, complex) else None


def is_functionalised(tensor: Tensor) -> bool:
    """Whether AOTAutograd is tracing this tensor."""
    return isinstance(tensor, FunctionalTensor)


def hides_conjugate(tensor: Tensor) -> bool:
    """Whether a traced write through its conjugate has left ``tensor`` one, unknown to itself."""
    if not isinstance(tensor, FunctionalTensor) or tensor.is_conj():
        return False
    torch._sync(tensor.elem)
    return torch._from_functional_tensor(tensor.elem).is_conj()


def refuse_graph(reason: str) -> NoReturn:
    """Have Dynamo run the code that is being compiled eagerly, or raise under ``fullgraph``."""
    from torch._dynamo.exc import SkipFrame

    raise SkipFrame(f"complex_tensor cannot compile this code: {reason}")
