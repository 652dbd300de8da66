"""``torch.jit.trace``, on which TensorBoard draws its graphs.

It cannot see a wrapper being made of parts, and would take the result for a constant. So our Python
runs out of its sight, and each call is recorded as one node.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet

from complex_tensor._compat.dispatch import (
    TRACER_KEY,
    OpOverload,
    tensors_in,
    tree_map,
)
from complex_tensor._compat.state import with_setting
from complex_tensor._compat.wrapper import as_view


def _unseen(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    get, set = torch._C._get_tracing_state, torch._C._set_tracing_state  # type: ignore[attr-defined]
    return with_setting(get, set, None, function, *args, **kwargs)


def as_op(op: OpOverload, compute: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """``compute(*args, **kwargs)``, recorded as a call of ``op`` if the tracer can take that."""
    kinds = (str(argument.type) for argument in op._schema.arguments)
    has_number = any(
        k == "Tensor" and not isinstance(x, Tensor) for k, x in zip(kinds, args, strict=False)
    )
    # The tracer passes over convolutions and cells, to record the ops that they call.
    if has_number or op._opname.startswith("conv") or op._opname.endswith("_cell"):
        return as_python_call(op, *args, **kwargs)
    result = _unseen(compute, *args, **kwargs)
    keys = DispatchKeySet(TRACER_KEY).add(DispatchKey.Python)
    as_view(op, None, lambda: result, lambda _: op.redispatch(keys, *args, **kwargs))
    return result


def has_complex_values(function: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    """Whether this call takes or gives a complex tensor. A trial finds out, on copies."""

    def is_complex(values: Any) -> bool:
        return any(x.is_complex() for x in tensors_in(values))

    def trial() -> Any:
        copies = _with_tensors((args, kwargs), [x.clone() for x in tensors_in(args, kwargs)])
        return function(*copies[0], **copies[1])

    return is_complex((args, kwargs)) or is_complex(_unseen(trial))


def as_python_call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """``function(*args, **kwargs)``, recorded as a node that calls it."""

    results: list[Any] = []

    def run(*tensors: Tensor) -> list[Tensor]:
        new_args, new_kwargs = _with_tensors((args, kwargs), tensors)
        results[:] = [_unseen(function, *new_args, **new_kwargs)]
        return tensors_in(results)

    def forward(ctx: Any, *tensors: Tensor) -> Any:
        ctx.save_for_backward(*tensors)
        # The tracer looks each result up, so it has to come from an op that it saw.
        outputs = tuple(y.detach() for y in run(*tensors))
        return outputs[0] if len(outputs) == 1 else outputs

    @torch.autograd.function.once_differentiable
    @torch.enable_grad()
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        tensors = [x.detach().requires_grad_(x.requires_grad) for x in ctx.saved_tensors]
        pairs = zip(run(*tensors), grads, strict=True)
        live = [(y, grad) for y, grad in pairs if y.requires_grad]
        torch.autograd.backward([y for y, _ in live], [grad for _, grad in live])
        return tuple(x.grad for x in tensors)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    node: Any = type(function.__name__.strip("_"), (torch.autograd.Function,), methods)
    outputs = node.apply(*tensors_in(args, kwargs))
    return _with_tensors(results[0], tensors_in(outputs))


def _with_tensors(values: Any, tensors: Sequence[Tensor]) -> Any:
    given = iter(tensors)
    return tree_map(lambda x: next(given) if isinstance(x, Tensor) else x, values)
