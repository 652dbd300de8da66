"""In-place and ``out=`` variants, derived from the rule of the functional overload."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import (
    OpOverload,
    is_composite,
    schema_of,
    sibling_overloads,
    tree_leaves,
)
from complex_tensor._compat.ops import is_dense, overlap
from complex_tensor._core.operands import is_complex
from complex_tensor._core.rule_table import Implementation, Rule
from complex_tensor._rules.writes import resize, write

DirectWrite = Callable[..., bool]
"""``direct(target, *args, **kwargs)`` computes straight into ``target``, or returns False."""

_FACTORY_OPTIONS = {"dtype", "layout", "device", "pin_memory"}
_JOINS = {"aten::cat", "aten::stack", "aten::_chunk_cat"}
_READS_OUT_OF_ORDER = {
    "aten::cat",
    "aten::gather",
    "aten::index_select",
    "aten::masked_select",
    "aten::take",
}
_SCALAR_TYPE_NAMES = {
    torch.bool: "Bool",
    torch.uint8: "Byte",
    torch.int8: "Char",
    torch.int16: "Short",
    torch.int32: "Int",
    torch.int64: "Long",
    torch.float16: "Half",
    torch.bfloat16: "BFloat16",
    torch.float32: "Float",
    torch.float64: "Double",
    torch.complex32: "ComplexHalf",
    torch.complex64: "ComplexFloat",
    torch.complex128: "ComplexDouble",
}


def derive_variants(rule: Rule, direct: DirectWrite | None = None) -> Iterator[Rule]:
    """Rules for the in-place and ``out=`` overloads that take the arguments of ``rule.op``."""
    op = rule.op
    if schema_of(op).is_mutable:
        return
    for variant in in_place_overloads(op):
        yield Rule(variant, rule.family, _in_place(rule, direct), op)
    for variant in sibling_overloads(op):
        if out_names(variant) and _inputs(variant) == _inputs(op) and not is_composite(variant):
            yield Rule(variant, rule.family, _with_out(rule, variant, direct), op)


def in_place_overloads(op: OpOverload) -> list[OpOverload]:
    variants = sibling_overloads(op, "_")
    return [each for each in variants if _inputs(each) == _inputs(op) and not is_composite(each)]


def _inputs(op: OpOverload) -> list[str]:
    return [
        str(argument.type)
        for argument in schema_of(op).arguments
        if not argument.is_out and not (argument.kwarg_only and argument.name in _FACTORY_OPTIONS)
    ]


def out_names(op: OpOverload) -> list[str]:
    return [argument.name for argument in schema_of(op).arguments if argument.is_out]


def _takes_dtype(op: OpOverload) -> bool:
    """Whether ``out`` gives the ``dtype`` argument its default. A norm's is that of its input."""
    schema = schema_of(op)
    has_dtype = any(arg.name == "dtype" and arg.kwarg_only for arg in schema.arguments)
    return has_dtype and "norm" not in schema.name


def _compute(rule: Rule, args: Any, kwargs: Any) -> Any:
    # With `out=`, every input may be real, and then torch's own kernel is the right one.
    if any(map(is_complex, tree_leaves((args, kwargs)))):
        return rule.implementation(*args, **kwargs)
    return rule.op(*args, **kwargs)


def check_cast(result: Tensor, target: Tensor) -> None:
    if not torch.can_cast(result.dtype, target.dtype):
        source, wanted = (_SCALAR_TYPE_NAMES.get(x.dtype, x.dtype) for x in (result, target))
        raise RuntimeError(
            f"result type {source} can't be cast to the desired output type {wanted}"
        )
    if result.device != target.device and result.dim():
        raise RuntimeError(
            f"Expected out tensor to have device {result.device}, but got {target.device} instead"
        )


def _check_memory(target: Tensor, sources: Iterable[Any]) -> None:
    geometry = zip(target.shape, target.stride(), strict=True)
    if any(stride == 0 and size > 1 for size, stride in geometry):
        what = "more than one element of the written-to tensor refers"
    elif any(isinstance(source, Tensor) and overlap(source, target) for source in sources):
        what = "some elements of the input tensor and the written-to tensor refer"
    else:
        return
    raise RuntimeError(
        f"unsupported operation: {what} to a single memory location. "
        "Please clone() the tensor before performing the operation."
    )


def _check_out_dtype(rule: Rule, result: Tensor, target: Tensor) -> None:
    if schema_of(rule.op).name in _JOINS:
        if not torch.can_cast(result.dtype, target.dtype):
            wanted = _SCALAR_TYPE_NAMES.get(target.dtype, target.dtype)
            raise TypeError(
                f"torch.cat(): input types can't be cast to the desired output type {wanted}"
            )
    elif rule.family == "simple" and result.dtype != target.dtype:
        raise RuntimeError(
            f"Expected out tensor to have dtype {result.dtype}, but got {target.dtype} instead"
        )
    check_cast(result, target)


def _in_place(rule: Rule, direct: DirectWrite | None) -> Implementation:
    def in_place(target: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        if direct is not None and direct(target, target, *args, **kwargs):
            return target
        result = rule.implementation(target, *args, **kwargs)
        check_cast(result, target)
        if result.shape != target.shape:
            raise RuntimeError(
                f"output with shape {list(target.shape)} doesn't match the broadcast shape "
                f"{list(result.shape)}"
            )
        return write(target, result)

    return in_place


def _with_out(rule: Rule, variant: OpOverload, direct: DirectWrite | None) -> Implementation:
    names = out_names(variant)
    # A generated overload that has the argument itself passes it on as it is.
    passes_dtype = torch.Tag.generated in variant.tags and _takes_dtype(variant)
    takes_dtype = _takes_dtype(rule.op) and not passes_dtype
    takes_device = any(arg.name == "device" for arg in schema_of(rule.op).arguments)
    refuses_overlap = schema_of(rule.op).name in _READS_OUT_OF_ORDER

    def with_out(*args: Any, **kwargs: Any) -> Any:
        outs = [kwargs.pop(name) for name in names]
        if direct is not None and direct(outs[0], *args, **kwargs):
            return outs[0]
        if refuses_overlap:
            _check_memory(outs[0], tree_leaves(args))
        if takes_dtype and kwargs.get("dtype") is None:
            kwargs["dtype"] = outs[0].dtype
        if takes_device and kwargs.get("device") is None:
            kwargs["device"] = outs[0].device
        pairs = list(zip(tree_leaves(_compute(rule, args, kwargs)), tree_leaves(outs), strict=True))
        for result, target in pairs:
            _check_out_dtype(rule, result, target)
        for result, target in pairs:
            write(resize_out(target, result), result)
        if not schema_of(variant).returns:
            return None
        return outs[0] if len(outs) == 1 else tuple(outs)

    return with_out


def resize_out(target: Tensor, result: Tensor) -> Tensor:
    """Give an ``out=`` tensor the shape and strides of its result, with native's warning."""
    if target.shape == result.shape:
        return target
    if target.numel():
        warnings.warn(
            "An output with one or more elements was resized since it had shape "
            f"{list(target.shape)}, which does not match the required output shape "
            f"{list(result.shape)}. Resize it to zero elements first, with t.resize_(0).",
            stacklevel=1,
        )
    resize(target, result.shape)
    if not result.is_contiguous() and is_dense(result):
        torch.ops.aten.as_strided_.default(target, result.shape, result.stride())
    return target
