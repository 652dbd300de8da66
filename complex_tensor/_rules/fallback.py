"""Ops without a rule: torch's decomposition, then the native complex kernel with a warning."""

import threading
import warnings
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import (
    OpOverload,
    as_rule,
    composite_kernel,
    decomposition,
    is_composite,
    schema_of,
    tree_leaves,
    tree_map,
    written_tensors,
)
from complex_tensor._compat.eager import has_memory
from complex_tensor._compat.ops import has_own_kernel
from complex_tensor._core.operands import copy_parts, is_complex, lifted, result_is_planar
from complex_tensor._core.rule_table import Implementation, implementations
from complex_tensor._core.tensor import ComplexTensor, part_dtype_of, split, wrap
from complex_tensor._kernels.paths import note_path
from complex_tensor._parts.dtypes import promote, widened
from complex_tensor._parts.layout import COPY_PAIRS, Split
from complex_tensor._rules.writes import resize, show_writes, write


def may_conjugate(op: Any, kwargs: Any) -> bool:
    """Whether the kernel can return a lazy conjugate that tracing does not foresee."""
    if op is torch.ops.aten._linalg_solve_ex.default:
        return not kwargs.get("left", True)
    return op is torch.ops.aten._linalg_svd.default  # on CUDA


class FallbackWarning(UserWarning):
    """An op had no rule, and ran on a native complex copy."""


class set_strict:
    """Make an op that would fall back to a native complex kernel raise ``NotImplementedError``.

    The switch holds for the whole process. Call it, or use it as a context manager.
    """

    _enabled = False

    def __init__(self, enabled: bool = True) -> None:
        self._previous = set_strict._enabled
        set_strict._enabled = bool(enabled)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        set_strict._enabled = self._previous


class _Decomposing(threading.local):
    def __init__(self) -> None:
        self.ops: set[OpOverload] = set()


_decomposing = _Decomposing()
_warned: set[OpOverload] = set()


def native_values(z: Tensor, resolve_conj: bool = False) -> Tensor:
    """A native complex64 or complex128 tensor; a view of ``z`` if its memory is already that."""
    parts, planar, conj = split(z.resolve_neg() if z.is_neg() else z)
    dtype = widened(parts.dtype)
    if planar or parts.dtype != dtype or (conj and resolve_conj):
        parts, conj = copy_parts(Split(parts, planar, conj), False, dtype), False
    native = torch.view_as_complex(parts.movedim(0, -1))
    return native.conj() if conj else native


def from_native(result: Tensor, planar: bool, dtype: torch.dtype | None) -> Tensor:
    """A result of a native kernel, in the layout and part dtype that its operands had."""
    narrow = dtype is not None and part_dtype_of(result) == widened(dtype) != dtype
    if result.layout != torch.strided:
        return result
    if not result.is_complex():
        return result.to(dtype) if narrow else result
    values = split(result)
    if planar or narrow or values.conj:
        return wrap(copy_parts(values, planar, dtype if narrow else None), planar)
    return wrap(*values)


def call_native(op: OpOverload, *args: Any, resolve_conj: bool = False, **kwargs: Any) -> Any:
    """Run torch's own kernel on interleaved operands, with 16-bit parts widened to float32."""
    note_path("native")
    tensors = [x for x in tree_leaves((args, kwargs)) if is_complex(x)]
    planar, dtype = result_is_planar(tensors), promote(map(part_dtype_of, tensors))
    natives = {
        id(z): native_values(z, resolve_conj)
        for z in tensors
        if isinstance(z, ComplexTensor) or (resolve_conj and z.is_conj())
    }
    native_args, native_kwargs = tree_map(lambda x: natives.get(id(x), x), (args, kwargs))
    results = as_rule(op)(*native_args, **native_kwargs)

    originals = {}
    for z in written_tensors(op, args, kwargs):
        native = natives.get(id(z), z)
        originals[id(native)] = z if native is z else write(resize(z, native.shape), native)

    def restore(result: Any) -> Any:
        if id(result) in originals or not isinstance(result, Tensor):
            return originals.get(id(result), result)
        if may_conjugate(op, kwargs) and result.is_complex() and not has_memory(result):
            result = torch.view_as_complex(COPY_PAIRS(result))
        return from_native(result, planar, dtype)

    return tree_map(restore, results)


def _adopted(result: Any) -> Any:
    return lifted(result) if is_complex(result) and result.layout == torch.strided else result


def _stand_in(op: OpOverload) -> Implementation:
    if is_composite(op):
        return composite_kernel(op)
    # A decomposition is written for real tensors, and would give values where a kernel refuses.
    decomposed = None if op.namespace == "aten" and has_own_kernel(op) else decomposition(op)

    def fall_back(*args: Any, **kwargs: Any) -> Any:
        # A decomposition may lead back to its own op, by way of a primitive.
        if decomposed is not None and op not in _decomposing.ops:
            try:
                _decomposing.ops.add(op)
                result = decomposed(*args, **kwargs)
            finally:
                _decomposing.ops.discard(op)
            if result is not NotImplemented:
                show_writes(written_tensors(op, args, kwargs))
                return result if schema_of(op).is_mutable else tree_map(_adopted, result)
        if set_strict._enabled or op.is_view or torch.Tag.inplace_view in op.tags:
            raise NotImplementedError(
                f"ComplexTensor has no rule for {op}. Add one with "
                "complex_tensor.register_complex, or call as_interleaved() on the operands."
            )
        result = call_native(op, *args, **kwargs)
        if op not in _warned:
            _warned.add(op)
            message = f"ComplexTensor has no rule for {op}, so it runs as a native complex op"
            warnings.warn(message, FallbackWarning, stacklevel=1)
        return result

    return fall_back


implementations.stand_in = _stand_in
# C++ code that needs concrete sizes, such as `kron`, asks a tensor with symbolic ones for them.
implementations[torch.ops.aten.size.default] = lambda z: tuple(map(int, z.shape))
