"""``ComplexTensorMode``: unchanged native complex code, run by our rules."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from complex_tensor._compat.dispatch import (
    OpOverload,
    TorchDispatchMode,
    as_rule,
    has_own_dispatch,
    schema_of,
    tree_leaves,
    tree_map,
)
from complex_tensor._compat.training import stored_data
from complex_tensor._core.operands import is_complex
from complex_tensor._core.rule_table import implementations, rule_table
from complex_tensor._core.tensor import ComplexTensor, repack, split, to_native, wrap
from complex_tensor._formulas.pair import Pair
from complex_tensor._rules.pointwise import apply_formula

aten = torch.ops.aten

_16_BIT = (torch.float16, torch.bfloat16)
# Torch's own code fills what these return through its pointer, or gives it a storage.
_UNINITIALISED = (aten.empty.memory_format, aten.empty_strided.default)
# These convert a complex number to the dtype of their tensor, where other ops promote.
_FILLS = (aten.masked_fill, aten.masked_fill_)
_SET_DATA = stored_data.__set__
_FFTS = {
    torch.stft,
    Tensor.stft,
    *(
        getattr(torch.fft, kind + dims)
        for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
        for dims in ("", "2", "n")
    ),
}


class ComplexTensorMode(TorchDispatchMode):
    """Inside ``with ComplexTensorMode():`` complex arithmetic runs by our rules.

    New complex results are ``ComplexTensor``s. Views and copies of native tensors stay native,
    and writes to them land. ``torch.complex``, ``torch.polar``, ``torch.view_as_complex`` and the
    FFTs take bfloat16.
    """

    def __enter__(self) -> "ComplexTensorMode":
        _AboveDispatch().__enter__()
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        _AboveDispatch().__exit__(*exception)

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if op is aten.set_.source_Tensor and not isinstance(args[0], ComplexTensor):
            return op(args[0], as_rule(to_native)(args[1]))
        if subclasses := [kind for kind in types if has_own_dispatch(kind)]:  # these go first
            if all(kind is ComplexTensor for kind in subclasses):
                return op(*args, **(kwargs or {}))
            return NotImplemented
        kwargs = kwargs or {}
        values = tree_leaves((args, kwargs))
        tensors = [value for value in values if isinstance(value, Tensor)]
        if op is aten.lift_fresh.default:
            return _adopt(op(*args))
        if any(tensor.layout != torch.strided or tensor.is_nested for tensor in tensors):
            return op(*args, **kwargs)
        if any(map(is_complex, tensors)):
            return (op if _only_moves_memory(op) else implementations[op])(*args, **kwargs)
        if op in FROM_REAL and _are_alike_floats(tensors):
            return FROM_REAL[op](*args)
        promotes = _family(op) == "pointwise" and op.overloadpacket not in _FILLS
        if promotes and any(isinstance(value, complex) for value in values):
            return implementations[op](*args, **kwargs)
        result = op(*args, **kwargs)
        if op in _UNINITIALISED or op.is_view or schema_of(op).is_mutable:
            return result
        return tree_map(_adopt, result)


def _family(op: OpOverload) -> str | None:
    rule = rule_table().get(op)
    return None if rule is None else rule.family


def _only_moves_memory(op: OpOverload) -> bool:
    return (
        op.is_view
        or torch.Tag.inplace_view in op.tags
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


def _view_as_complex(pairs: Tensor) -> Tensor:
    if pairs.dtype != torch.bfloat16:
        return torch.view_as_complex(pairs)
    torch.view_as_complex(pairs.view(torch.float16))  # raises unless the strides allow the view
    return wrap(pairs.movedim(-1, 0), planar=False)


FROM_REAL: dict[OpOverload, Callable[..., Tensor]] = {
    aten.complex.default: lambda re, im: apply_formula(Pair, (re, im)),
    aten.polar.default: lambda modulus, angle: apply_formula(_from_polar, (modulus, angle)),
    aten.view_as_complex.default: _view_as_complex,
}


class _AboveDispatch(TorchFunctionMode):
    """What torch refuses before it reaches the dispatcher.

    That is the FFT of a real 16-bit signal, and a native tensor taking the memory of a result.
    """

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function == _SET_DATA and isinstance(args[1], ComplexTensor):
            args = (args[0], to_native(args[1]))
        if function not in _FFTS:
            return function(*args, **kwargs)
        dtype = (args[0] if args else kwargs["input"]).dtype
        if dtype not in _16_BIT:
            return function(*args, **kwargs)
        out = kwargs.get("out")
        args, kwargs = tree_map(
            lambda x: (
                x.float() if isinstance(x, Tensor) and x.dtype == dtype and x is not out else x
            ),
            (args, kwargs),
        )
        result = function(*args, **kwargs)
        if out is not None:
            return result
        return repack(result, False, dtype) if result.is_complex() else result.to(dtype)
