"""What rules share: promotion, reading operands, and wrapping results."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from complex_tensor._compat.autograd import in_transform
from complex_tensor._compat.eager import holds
from complex_tensor._compat.tracing import conjugated_literal, hides_conjugate
from complex_tensor._core.tensor import (
    ComplexTensor,
    identity,
    is_planar,
    part_dtype_of,
    split,
    wrap,
)
from complex_tensor._kernels.pointwise import Operand, Result, evaluate
from complex_tensor._kernels.runtime import forbid_replay
from complex_tensor._parts.dtypes import PART_DTYPE, promote_by_rank
from complex_tensor._parts.layout import Blank, Split


def is_complex(value: object) -> bool:
    """Whether ``value`` is a complex tensor of either kind."""
    return isinstance(value, Tensor) and value.is_complex()


class Form(NamedTuple):
    """What kind of tensor a result is."""

    dtype: torch.dtype
    """That of its parts."""
    subclass: bool
    planar: bool

    def blank(self, shape: Sequence[int], order: Sequence[int] | None = None) -> Blank:
        """A complex result of this form."""
        return Blank(tuple(shape), self.dtype, self.planar, None if order is None else tuple(order))


def form_of(operands: Sequence[Any], dtype: torch.dtype | None = None) -> Form:
    """The form of a result of ``operands``, whose dtypes promote unless one is given."""
    dtype = dtype or result_dtype(operands)
    subclass = any(isinstance(_unwrapped(x), ComplexTensor) for x in operands)
    if dtype == torch.bfloat16 and not subclass and any(map(_makes_complex, operands)):
        dtype = torch.float32  # A native complex tensor cannot hold bfloat16 parts.
    return Form(dtype, subclass, result_is_planar(operands))


def _makes_complex(x: Any) -> bool:
    return is_complex(x) or isinstance(x, complex)


def _unwrapped(x: Any) -> Any:
    """The wrappers of torch.func hide a tensor's class, layout and part dtype."""
    return torch.func.debug_unwrap(x) if in_transform() and isinstance(x, Tensor) else x


def visible_part_dtype(x: Tensor) -> torch.dtype:
    """``part_dtype_of``, also through the wrappers of torch.func."""
    return part_dtype_of(_unwrapped(x))


def result_dtype(operands: Iterable[Any]) -> torch.dtype:
    """The part dtype of a complex result. Numbers only ever contribute the default dtype."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    return promote_by_rank([(visible_part_dtype(x), x.dim() > 0) for x in tensors])


def result_is_planar(operands: Iterable[Any]) -> bool:
    """Whether there are complex tensors among ``operands`` and all of them are planar.

    A native tensor without dims counts as a number, which is how torch's own code uses it.
    """
    given = [(x, _unwrapped(x)) for x in operands if is_complex(x)]
    layouts = [is_planar(own) for x, own in given if x.dim() or isinstance(own, ComplexTensor)]
    return bool(layouts) and all(layouts)


def requested_part_dtype(dtype: torch.dtype | None, like: Tensor) -> torch.dtype | None:
    """The part dtype that a ``dtype=`` argument asks for, or None if it asks for a real tensor."""
    # The dtype of `like` means its own part dtype, since complex64 may stand for bfloat16 parts.
    if dtype is None or dtype == like.dtype:
        return part_dtype_of(like) if like.is_complex() else None
    return PART_DTYPE.get(dtype)


def as_operand(value: Any) -> Operand:
    """A tensor or number as the kernels take it."""
    if not isinstance(value, Tensor):
        return value
    if value.is_neg():
        value = value.resolve_neg()
    if not value.is_complex():
        return value
    if isinstance(value, ComplexTensor):
        return split(value)
    if (literal := conjugated_literal(value)) is not None:
        return literal
    return split(value.clone() if hides_conjugate(value) else value)


def lifted(value: Any) -> Any:
    """A native complex tensor as a ``ComplexTensor`` of the same memory; anything else as it is."""
    if is_complex(value) and not isinstance(value, ComplexTensor):
        return wrap(*split(value))
    return value


def with_parts(z: Tensor, dtype: torch.dtype) -> ComplexTensor:
    """The values of any tensor as a ``ComplexTensor`` with parts of ``dtype``, to be read only."""
    if z.is_complex() and part_dtype_of(z) == dtype:
        return lifted(z)
    if z.is_complex():
        return wrap(copy_parts(split(z.resolve_neg()), is_planar(z), dtype), is_planar(z))
    return wrap_new(parts_of(z, dtype), False)


def as_tensor(result: Result, subclass: bool = True) -> Tensor:
    if not isinstance(result, Split):
        return result
    if subclass:
        return wrap(*result)
    parts = copy_parts(result, False) if result.planar or result.conj else result.parts
    # Autograd forbids writes to a view that a Function returns, and `detach` hides that it is one.
    return torch.view_as_complex(parts.movedim(0, -1)).detach()


def parts_of(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """The values of any tensor as parts, to be read only. A real tensor is padded with zeros."""
    if not x.is_complex():
        re = x.resolve_neg().to(dtype or x.dtype)
        return torch.stack((re, torch.zeros_like(re)))
    source = split(x)
    parts = source.parts.resolve_neg()
    if source.conj:
        source = source._replace(parts=parts)
        return copy_parts(source, source.planar, dtype)
    return parts if dtype is None else parts.to(dtype)


def copy_parts(source: Split, planar: bool, dtype: torch.dtype | None = None) -> Tensor:
    """New parts that hold the values of ``source`` in the given layout."""
    (result,) = evaluate(identity, (source,), dtype or source.parts.dtype, planar)
    assert isinstance(result, Split)
    return result.parts


def wrap_new(parts: Tensor, planar: bool) -> ComplexTensor:
    """Wrap the dense parts that a real op returned, copying them if they lie in another layout."""
    plane, *strides = parts.stride()
    if planar:
        # The second form is the one that holds for a size that depends on data, and may be zero.
        in_layout = holds(2 * plane == parts.numel()) or holds(
            plane == math.prod(torch.sym_max(size, 1) for size in parts.shape[1:])
        )
    else:
        in_layout = plane == 1 and all(stride % 2 == 0 for stride in strides)
    if not in_layout:
        parts = copy_parts(Split(parts, planar=bool(plane != 1)), planar)
    return wrap(parts, planar)


def stacked(parts: Tensor, planar: bool) -> Tensor:
    """``parts`` with the part dim where a contiguous result has the layout: first, or last."""
    return parts if planar else parts.movedim(0, -1)


def unstacked(result: Tensor, planar: bool) -> Tensor:
    """The inverse of ``stacked``."""
    return result if planar else result.movedim(-1, 0)


def wrap_stacked(result: Tensor, planar: bool) -> ComplexTensor:
    """Wrap what a real op returned for ``stacked`` parts."""
    return wrap_new(unstacked(result, planar), planar)


def wrap_dim(dim: int, ndim: int) -> int:
    """``dim`` as a non-negative index, with native's error. A tensor without dims has dim 0."""
    count = max(ndim, 1)
    if not -count <= dim < count:
        raise IndexError(
            f"Dimension out of range (expected to be in range of [{-count}, {count - 1}], "
            f"but got {dim})"
        )
    return dim % count


def wrap_dims(dims: Sequence[int], ndim: int) -> list[int]:
    wrapped = [wrap_dim(dim, ndim) for dim in dims]
    for dim in wrapped:
        if wrapped.count(dim) > 1:
            raise RuntimeError(f"dim {dim} appears multiple times in the list of dims")
    return wrapped


def storage_length(x: Tensor) -> int:
    """How many elements the memory behind ``x`` holds; for planar parts, the length of a plane."""
    forbid_replay()
    if isinstance(x, ComplexTensor):
        return storage_length(x._parts) // 2
    return x.untyped_storage().nbytes() // x.element_size()


def raise_native_error(error: Exception, on_one_part: Callable[[], Any]) -> NoReturn:
    """An error about both parts has the wrong dims in it. The op on one part raises native's."""
    try:
        on_one_part()
    except (RuntimeError, IndexError) as native:
        raise native from None
    raise error
