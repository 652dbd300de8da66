"""The ``ComplexTensor`` subclass, and the way between it and its memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from complex_tensor._compat.autograd import (
    hook_once,
    in_forward_mode,
    may_batch_tangents,
    needs_autograd,
    recording_real_tensors,
)
from complex_tensor._compat.dispatch import OpOverload, never_compile, schema_of, tree_map
from complex_tensor._compat.state import inference_mode
from complex_tensor._compat.tracing import in_graph, prepare_tracing
from complex_tensor._compat.wrapper import (
    NO_TORCH_FUNCTION,
    is_lazy_zero,
    make_wrapper,
    rewrapped_view,
    set_wrapper_data,
    stored_data,
    stored_grad,
)
from complex_tensor._core.checks import check_parts, describe, other_way
from complex_tensor._core.printing import format_tensor
from complex_tensor._core.protocols import Protocols
from complex_tensor._core.rule_table import plans
from complex_tensor._formulas.pair import Pair
from complex_tensor._kernels.pointwise import evaluate
from complex_tensor._parts.dtypes import (
    COMPLEX_DTYPE,
    NATIVE_PART_DTYPES,
    PART_DTYPE,
    check_part_dtype,
    widened,
)
from complex_tensor._parts.layout import Split, traced_strides

_HIDDEN_BFLOAT16 = COMPLEX_DTYPE[torch.bfloat16] == torch.complex64


class Conversions:
    """The differentiable functions behind the methods, which ``conversions.py`` fills in.

    They make ``ComplexTensor``s, so they lie above the class, as the rules in ``plans`` do.
    """

    join: Callable[..., ComplexTensor]
    repack: Callable[..., ComplexTensor]
    to_native: Callable[[Tensor], Tensor]


class _PartsOnFirstRead:
    """A replayed result of torch's complex kernel has only ``_as_native``, which often suffices."""

    def __get__(self, z: Any, owner: Any = None) -> Any:
        if z is None:
            return self
        # Views of the parts share the wrapper's version counter, which an inference tensor lacks.
        if z.is_inference() != torch.is_inference_mode_enabled():
            with inference_mode(z.is_inference()):
                return z._parts
        return vars(z).setdefault("_parts", z._parts_of_native(z._as_native))


class ComplexTensor(Protocols):
    """A complex tensor that holds its real and imaginary parts in one real tensor.

    ``ComplexTensor(re, im)`` copies and broadcasts its arguments, as ``torch.complex`` does, into
    the planar layout. It is differentiable.
    """

    _parts: Tensor = _PartsOnFirstRead()  # type: ignore[assignment]
    _planar: bool
    _signature: object = None
    """What replay knows the geometry by. Whoever changes ``_parts`` resets it."""
    _as_native: Tensor | None = None
    """A native tensor on the same memory, kept by records for torch's kernels. Reset likewise."""

    __torch_function__ = NO_TORCH_FUNCTION

    def __new__(cls, re: Tensor, im: Tensor = None) -> ComplexTensor:  # type: ignore[assignment]
        if im is None:
            raise TypeError(f"ComplexTensor(re, im) takes two real tensors; {other_way(re)}")
        check_parts(re=re, im=im)
        return Conversions.join(re, im, planar=True)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    @staticmethod
    @in_graph
    def from_interleaved(t: Tensor, *, copy: bool = True) -> ComplexTensor:
        """The values of the complex tensor ``t``, in the interleaved layout. Differentiable.

        With ``copy=False`` the result is a view of ``t``.
        """
        if not isinstance(t, Tensor) or not t.is_complex():
            raise TypeError(f"t must be a complex tensor, not {describe(t)}")
        if t.layout != torch.strided:
            raise TypeError(f"t must be a dense tensor, not {t.layout}; call t.to_dense() first")
        if copy:
            return Conversions.repack(t, planar=False)
        if isinstance(t, ComplexTensor):
            if t._planar:
                raise ValueError("t is planar, so it cannot be shared as pairs; pass copy=True")
            return t
        view = rewrapped_view(t, lambda alias: wrap(*split(alias)), not needs_autograd(t))
        return cast(ComplexTensor, view)

    @staticmethod
    def polar(abs: Tensor, angle: Tensor) -> ComplexTensor:
        """``abs · exp(i·angle)`` in the interleaved layout, for any part dtype. Differentiable."""
        check_parts(abs=abs, angle=angle)
        modulus, phase = (x.to(widened(x.dtype)) for x in (abs, angle))
        re, im = ((modulus * part).to(abs.dtype) for part in (phase.cos(), phase.sin()))
        return Conversions.join(re, im, planar=False)

    def as_interleaved(self) -> Tensor:
        """A native complex tensor with these values. Differentiable.

        It is a view if the layout is interleaved, and otherwise a copy. Parts in bfloat16 are
        copied to complex64.
        """
        return Conversions.to_native(self)

    def to_planar(self) -> ComplexTensor:
        """This tensor if it is planar, and otherwise a planar copy. Differentiable."""
        return self if self._planar else Conversions.repack(self, planar=True)

    def cast_parts(self, dtype: torch.dtype) -> ComplexTensor:
        """This tensor if its parts have ``dtype``, and otherwise a cast copy. Differentiable."""
        check_part_dtype(dtype, "dtype")
        if dtype == self._parts.dtype:
            return self
        return Conversions.repack(self, self._planar, dtype)

    def to(self, *args: Any, **kwargs: Any) -> Tensor:
        """As for any tensor. Given a complex tensor, it takes the dtype of that one's parts."""
        result = super().to(*args, **kwargs)
        other = args[0] if args else kwargs.get("tensor")
        if isinstance(result, ComplexTensor) and isinstance(other, Tensor):
            return result.cast_parts(part_dtype_of(other))
        return result

    def type_as(self, other: Tensor) -> Tensor:
        return self.to(other) if isinstance(other, Tensor) else super().type_as(other)

    @property
    def is_planar(self) -> bool:
        """Whether memory holds all real parts and then all imaginary ones, and not pairs."""
        return self._planar

    @property
    def part_dtype(self) -> torch.dtype:
        """The dtype of the real and imaginary parts."""
        return self._parts.dtype

    @property
    def re(self) -> Tensor:
        """The real part, as a view: the same as ``real``."""
        return self.real

    @re.setter
    def re(self, value: Tensor) -> None:
        self.real = value

    @property
    def im(self) -> Tensor:
        """The imaginary part, as a view: the same as ``imag``."""
        return self.imag

    @im.setter
    def im(self, value: Tensor) -> None:
        self.imag = value

    @property
    def data(self) -> Tensor:
        """This tensor's memory, outside autograd. It can be set to any complex tensor's."""
        return stored_data.__get__(self)

    @data.setter
    @never_compile
    def data(self, value: Tensor) -> None:
        if not isinstance(value, Tensor) or not value.is_complex():
            raise TypeError(f"data must be a complex tensor, not {describe(value)}")
        if not isinstance(value, ComplexTensor):
            value = ComplexTensor.from_interleaved(value.detach(), copy=False)
        set_wrapper_data(self, value)
        parts, planar = value._parts, value._planar
        self._parts, self._planar, self._signature, self._as_native = parts, planar, None, None

    @property
    def grad(self) -> Tensor | None:
        """The gradient: a ``ComplexTensor`` with this part dtype, whatever autograd delivered."""
        grad = stored_grad.__get__(self)
        if type(grad) is ComplexTensor:
            if grad._parts.dtype == self._parts.dtype:
                return grad
        elif type(grad) is not Tensor or grad.layout != torch.strided or grad.dtype != self.dtype:
            return grad
        with inference_mode(False):
            if not isinstance(grad, ComplexTensor):
                grad = ComplexTensor.from_interleaved(grad, copy=grad.requires_grad)
            grad = grad.cast_parts(self._parts.dtype)
        stored_grad.__set__(self, grad)
        return grad

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        stored_grad.__set__(self, value)

    @grad.deleter
    def grad(self) -> None:
        stored_grad.__delete__(self)

    def _on_parts(self, parts: Tensor) -> ComplexTensor:
        return wrap(parts, self._planar, self.is_conj())

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return format_tensor(self, Split(self._parts, self._planar, self.is_conj()))

    @classmethod
    @never_compile
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if len(types) > 1 and any(t is not cls and hasattr(t, "__tensor_flatten__") for t in types):
            return NotImplemented  # another wrapper, such as a DTensor, unwraps itself first
        result = plans[op](args, kwargs)
        may_be_narrow = _HIDDEN_BFLOAT16 and type(result) is cls and result._as_native is None
        if may_be_narrow and result._parts.dtype is torch.bfloat16:
            _keep_gradients_wide(args)
        return _for_forward_mode(op, result) if in_forward_mode() else result

    def __tensor_flatten__(self) -> tuple[list[str], tuple[bool, bool]]:
        prepare_tracing()
        return ["_parts"], (self._planar, self.is_conj())

    @staticmethod
    def __tensor_unflatten__(
        inner: dict[str, Tensor], metadata: tuple[bool, bool], shape: Any, strides: Any
    ) -> ComplexTensor:
        parts = inner["_parts"]
        if type(parts) is Tensor:
            return wrap(parts, *metadata)
        return wrap(parts, *metadata, strides=traced_strides(parts, metadata[0], strides))


def wrap(parts: Tensor, planar: bool, conj: bool = False, *, strides: Any = None) -> ComplexTensor:
    """The tensor whose memory is ``parts``, which must lie in that layout. Not differentiable."""
    offset: Any = parts.storage_offset()
    if strides is None:
        strides = parts.stride()[1:] if planar else [step // 2 for step in parts.stride()[1:]]
    if not planar:
        offset //= 2
    dtype = parts.dtype
    native = not planar and dtype in NATIVE_PART_DTYPES
    z = make_wrapper(ComplexTensor, parts, strides, offset, COMPLEX_DTYPE[dtype], conj, native)
    z._parts = parts
    z._planar = planar
    return z


def split(z: Tensor) -> Split:
    """The memory of a ``ComplexTensor`` or a native complex tensor. Not differentiable."""
    if isinstance(z, ComplexTensor):
        return Split(z._parts, z._planar, z.is_conj())
    if z.layout != torch.strided:
        raise NotImplementedError(
            f"a ComplexTensor cannot be used with a {z.layout} tensor here; call to_dense() on "
            "that, or as_interleaved() on the ComplexTensor"
        )
    if is_lazy_zero(z):
        zeros = torch.zeros((*z.shape, 2), dtype=PART_DTYPE[z.dtype], device=z.device)
        return Split(zeros.movedim(-1, 0), False)
    conj = z.is_conj()
    if z.requires_grad:
        z = z.detach()
    return Split(torch.view_as_real(z.conj() if conj else z).movedim(-1, 0), False, conj)


def parts_or_self(x: Tensor) -> Tensor:
    """The tensor that holds the memory of ``x``."""
    return x._parts if type(x) is ComplexTensor else x


def part_dtype_of(x: Tensor) -> torch.dtype:
    """The dtype of the parts of any complex tensor, or the dtype of a real one."""
    if isinstance(x, ComplexTensor):
        return x._parts.dtype
    return PART_DTYPE.get(x.dtype, x.dtype)


def is_planar(z: Tensor) -> bool:
    return isinstance(z, ComplexTensor) and z._planar


def join_values(re: Tensor, im: Tensor, planar: bool) -> ComplexTensor:
    """``join`` for use below autograd."""
    (result,) = evaluate(Pair, (re.resolve_neg(), im.resolve_neg()), re.dtype, planar)
    return wrap(*result)


def repack_values(z: Tensor, planar: bool, dtype: torch.dtype | None = None) -> ComplexTensor:
    """``repack`` for use below autograd."""
    source = split(z.resolve_neg())
    (result,) = evaluate(identity, (source,), dtype or source.parts.dtype, planar)
    return wrap(*result)


def identity(z: Pair) -> Pair:
    return z


def _keep_gradients_wide(args: Any) -> None:
    """Give the float32 operands of a bfloat16 result float32 gradients.

    Both report complex64, so autograd sees nothing to cast, and would go on in bfloat16.
    """
    for x in args:
        if isinstance(x, Tensor) and x.requires_grad and x.dtype is torch.complex64:
            parts = parts_or_self(x)
            if parts.dtype is not torch.bfloat16 and type(parts) in (Tensor, torch.nn.Parameter):
                hook_once(x, _widened_gradient)


@torch.utils.hooks.unserializable_hook
def _widened_gradient(grad: Tensor | None) -> Tensor | None:
    if isinstance(grad, ComplexTensor) and grad.part_dtype is torch.bfloat16:
        return grad.cast_parts(torch.float32)
    return grad


_WITH_GIVEN_STRIDES = (
    torch.ops.aten.new_empty_strided.default,
    torch.ops.aten._new_zeros_with_same_feature_meta.default,
)


def _for_forward_mode(op: OpOverload, result: Any) -> Any:
    """The result of ``op``, interleaved if it is new and may get a batch of tangents.

    Torch requires ``view_as_real`` of a tangent to have the strides of that of its primal, and the
    planes of a batch lie further apart than those of one tensor.
    """
    if recording_real_tensors():
        raise NotImplementedError(
            "torch.func.linearize would take a ComplexTensor for a constant; use torch.func.jvp"
        )
    is_new = not any(each.alias_info for each in schema_of(op).returns)
    if not is_new or op in _WITH_GIVEN_STRIDES or not may_batch_tangents():
        return result
    return tree_map(lambda x: repack_values(x, False) if is_planar(x) else x, result)
