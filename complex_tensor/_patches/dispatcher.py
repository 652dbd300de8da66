"""The Python kernels that this package puts in torch's dispatcher."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.autograd import base_of
from complex_tensor._compat.dispatch import (
    INTERCEPTORS,
    Interceptors,
    aten_overloads,
)
from complex_tensor._compat.patching import PAIRS, TENSORS, TRACING, Feature
from complex_tensor._compat.state import inference_mode, with_views_replayed
from complex_tensor._compat.transforms import TRANSFORM_INTERCEPTORS
from complex_tensor._compat.wrapper import as_view, has_views
from complex_tensor._core.tensor import ComplexTensor, is_planar, wrap
from complex_tensor._parts.dtypes import COMPLEX_DTYPE

aten = torch.ops.aten

_PARTS = (aten.real.default, aten.imag.default, aten.view_as_real.default)
# Derivatives also call these on Python numbers, which a transform cannot hand to a Python kernel.
_KEEP_GEOMETRY = ("_", "conj", "contiguous", "detach", "lift_fresh", "resolve_", "to.")
_CHANGE_SHAPE = (
    "as_strided_.",
    "squeeze_.",
    "swapaxes_.",
    "swapdims_.",
    "t_.",
    "transpose_.",
    "unsqueeze_.",
)
_BATCHED_PLANES = (
    "the parts of a ComplexTensor cannot take a batch of tangents if either is planar; "
    "pass both through ComplexTensor.from_interleaved before the transform"
)
_TRANSFORMED_PARTS = Feature("taking a part of a planar tensor inside torch.func")


@TENSORS.patch(
    "kernels on the dispatch key `DeferredInit`",
    test="tests/patches/test_manifest.py::test_a_taken_dispatch_key_is_refused_every_time",
)
def _intercept() -> None:
    """Dozens of ops must be caught above autograd. Only a `ComplexTensor` carries the key, so other
    tensors pay nothing. Torch reserves it for torchdistx, which cannot be loaded as well."""
    if not INTERCEPTORS.claim_key():
        raise RuntimeError("another library, such as torchdistx, has taken that key")
    INTERCEPTORS.install()


@TENSORS.patch(
    "kernels where products, convolutions, norms and attention enter `torch.func`",
    test="tests/rules/test_transforms.py::test_transform_with_a_captured_tensor",
)
def _intercept_in_transforms() -> None:
    """A transform's wrappers hide that key. Inside a transform, these ops take a few microseconds
    longer on any tensor."""
    TRANSFORM_INTERCEPTORS.install()


def _replay_if_planar(proceed: Callable[..., Any], x: Tensor, *args: Any, **kwargs: Any) -> Any:
    base = base_of(torch.func.debug_unwrap(x))
    if not isinstance(base, ComplexTensor):
        return proceed(x, *args, **kwargs)
    try:
        if not base.is_planar:
            return proceed(x, *args, **kwargs)
        _TRANSFORMED_PARTS.require()
        return with_views_replayed(proceed, x, *args, **kwargs)
    except RuntimeError as error:
        error.args = (_BATCHED_PLANES,) if "same layout as primal" in str(error) else error.args
        raise


def _replay_if_a_part(proceed: Callable[..., Any], x: Tensor, *args: Any, **kwargs: Any) -> Any:
    return (proceed if x.is_complex() else partial(_replay_if_planar, proceed))(x, *args, **kwargs)


def _unless_parts_are_held(proceed: Callable[..., Any], x: Tensor, *args: Any) -> Any:
    """A replayed view would be taken anew from the changed shape."""
    if is_planar(inner := torch.func.debug_unwrap(x)) and has_views(inner):
        raise RuntimeError(
            "inside torch.func, a planar ComplexTensor with views cannot change its shape in "
            "place; use the method without the underscore"
        )
    return proceed(x, *args)


for _op in _PARTS:
    TRANSFORM_INTERCEPTORS.add(_op, _replay_if_planar)


@_TRANSFORMED_PARTS.patch(
    "kernels where views enter `torch.func`",
    test="tests/rules/test_pairs.py::test_write_to_a_slice_of_a_part_inside_a_transform",
)
def _replay_views_in_transforms() -> None:
    """To differentiate a write to a view of planar parts, a transform must know the view's op: its
    strides mean nothing in a gradient of another layout."""
    for op in aten_overloads():
        moves = op.is_view and not op.__name__.startswith(_KEEP_GEOMETRY)
        if op in TRANSFORM_INTERCEPTORS.handlers:
            continue
        if moves:
            TRANSFORM_INTERCEPTORS.add(op, _replay_if_a_part)
        elif op.__name__.startswith(_CHANGE_SHAPE):
            TRANSFORM_INTERCEPTORS.add(op, _unless_parts_are_held)


def _needs_our_view(pairs: Tensor) -> bool:
    """Whether torch refuses ``pairs`` only for being planar or bfloat16."""
    if pairs.dtype not in COMPLEX_DTYPE or pairs.layout != torch.strided or pairs.is_nested:
        return False
    if pairs.shape[-1:] != (2,):
        return False
    *strides, plane = pairs.stride()
    if plane != 1 or any(step % 2 for step in (*strides, pairs.storage_offset())):
        return plane != 1 or pairs.numel() <= 2
    return pairs.dtype == torch.bfloat16


def _our_view(pairs: Tensor) -> Tensor:
    *strides, plane = pairs.stride()
    planar = bool(plane != 1) or any(step % 2 for step in (*strides, pairs.storage_offset()))
    with (
        inference_mode(pairs.is_inference()),
        torch._C._AutoDispatchBelowADInplaceOrView(),
    ):
        return wrap(pairs.movedim(-1, 0), planar)


_EAGER_PAIRS = Interceptors("BackendSelect", passes_through=True)
_EAGER_PAIRS.add(
    aten.view_as_complex.default,
    lambda proceed, pairs: (_our_view if _needs_our_view(pairs) else proceed)(pairs),
)


@PAIRS.patch(
    "a kernel for `view_as_complex`",
    test="tests/rules/test_pairs.py::test_pairs_go_back_to_complex",
)
def _view_any_pairs() -> None:
    """Torch refuses planar strides and bfloat16, which user code, Adam and DDP take for granted.
    Those calls return a `ComplexTensor` view; others take a few microseconds longer."""
    _EAGER_PAIRS.install()


def _view_traced_pairs(proceed: Callable[..., Tensor], pairs: Tensor) -> Tensor:
    if type(pairs) is Tensor or not _needs_our_view(pairs):
        return proceed(pairs)
    return as_view(aten.view_as_complex.default, pairs, partial(_our_view, pairs), proceed)


_TRACED_PAIRS = Interceptors("ADInplaceOrView")
_TRACED_PAIRS.add(aten.view_as_complex.default, _view_traced_pairs)


@TRACING.patch(
    "a second kernel for `view_as_complex`",
    test="tests/rules/test_pairs.py::test_pairs_go_back_to_complex_in_compiled_code",
)
def _view_any_traced_pairs() -> None:
    """Tracers take the call before the first kernel could."""
    _TRACED_PAIRS.install()
