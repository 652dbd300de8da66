"""The aten ops of one call on native complex values, run by our rules."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import (
    OpOverload,
    has_own_dispatch,
    never_compile,
    schema_of,
    tree_map,
)
from complex_tensor._compat.eager import OpInterceptor
from complex_tensor._core.operands import is_complex
from complex_tensor._core.rule_table import rule_table
from complex_tensor._core.tensor import ComplexTensor, split, wrap
from complex_tensor._formulas.pair import Pair
from complex_tensor._rules.pointwise import apply_formula
from complex_tensor._rules.sparse import takes_sparse

aten = torch.ops.aten

# Torch's own code fills what these return through its pointer, or gives it a storage.
_UNINITIALISED = (aten.empty.memory_format, aten.empty_strided.default)
# These convert a complex number to the dtype of their tensor, where other ops promote.
_FILLS = (aten.masked_fill, aten.masked_fill_)


class NativeOps(OpInterceptor):
    """New complex results are ``ComplexTensor``s; views and copies of native tensors are native."""

    @never_compile
    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if subclasses := [kind for kind in types if has_own_dispatch(kind)]:  # these go first
            if all(kind is ComplexTensor for kind in subclasses):
                return op(*args, **kwargs)
            return NotImplemented
        if op is aten.lift_fresh.default:
            return _adopt(op(*args))
        if op.is_view:
            return op(*args, **kwargs)
        given = (*args, *kwargs.values())
        values = [x for arg in given for x in (arg if type(arg) is list else (arg,))]
        tensors = [value for value in values if isinstance(value, Tensor)]
        if any(tensor.layout != torch.strided or tensor.is_nested for tensor in tensors):
            has_conjugates = takes_sparse(op) and _family(op) and any(map(Tensor.is_conj, tensors))
            return _by_rule(op, args, kwargs) if has_conjugates else op(*args, **kwargs)
        if any(map(is_complex, tensors)):
            return op(*args, **kwargs) if only_moves_memory(op) else _by_rule(op, args, kwargs)
        if op in FROM_REAL and _are_alike_floats(tensors):
            return FROM_REAL[op](*args)
        promotes = _family(op) == "pointwise" and op.overloadpacket not in _FILLS
        if promotes and any(isinstance(value, complex) for value in values):
            return _by_rule(op, args, kwargs)
        result = op(*args, **kwargs)
        if op in _UNINITIALISED or schema_of(op).is_mutable:
            return result
        return _adopt(result) if isinstance(result, Tensor) else tree_map(_adopt, result)


def _by_rule(op: OpOverload, args: Any, kwargs: Any) -> Any:
    return ComplexTensor.__torch_dispatch__(op, (), args, kwargs)


def _family(op: OpOverload) -> str | None:
    rule = rule_table().get(op)
    return None if rule is None else rule.family


def only_moves_memory(op: OpOverload) -> bool:
    return (
        torch.Tag.inplace_view in op.tags
        or op.overloadpacket is aten.set_
        or _family(op) in ("view", "like")
    )


def _adopt(result: Any) -> Any:
    return wrap(*split(result)) if is_complex(result) and result.layout == torch.strided else result


def _are_alike_floats(tensors: list[Tensor]) -> bool:
    """If not, torch's own kernel raises the right error."""
    return tensors[0].is_floating_point() and all(x.dtype == tensors[0].dtype for x in tensors)


def _from_polar(modulus: Tensor, angle: Tensor) -> Pair:
    return Pair(modulus * torch.cos(angle), modulus * torch.sin(angle))


FROM_REAL: dict[OpOverload, Callable[..., Tensor]] = {
    aten.complex.default: lambda re, im: apply_formula(Pair, (re, im)),
    aten.polar.default: lambda modulus, angle: apply_formula(_from_polar, (modulus, angle)),
}
