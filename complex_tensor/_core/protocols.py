"""What Python code expects of any tensor: numbers, copies, and memory for other libraries."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from complex_tensor._compat.wrapper import NO_TORCH_FUNCTION, PARAMETER_FLAG, is_fake
from complex_tensor._core.reshaping import STALE_VIEWS, reshaping, resized
from complex_tensor._parts.dtypes import widened

OWN_ATTRIBUTES = frozenset(
    {
        "_parts",
        "_planar",
        "_signature",
        "_as_native",
        "_parts_of_native",
        PARAMETER_FLAG,
        STALE_VIEWS,
    }
)
_STORAGES = (torch.UntypedStorage, torch.TypedStorage)


def user_attributes(tensor: Tensor) -> dict[str, Any]:
    """The Python attributes that copies of ``tensor`` take along."""
    return {name: value for name, value in vars(tensor).items() if name not in OWN_ATTRIBUTES}


class Protocols(Tensor):
    """The methods of ``ComplexTensor`` that torch would answer without asking the rules."""

    _parts: Tensor
    _planar: bool

    __torch_function__ = NO_TORCH_FUNCTION

    if TYPE_CHECKING:

        def as_interleaved(self) -> Tensor: ...
        def detach(self) -> Protocols: ...
        def _on_parts(self, parts: Tensor) -> Tensor: ...

    as_strided_ = reshaping("as_strided_")
    resize_ = reshaping("resize_", resized)
    squeeze_ = reshaping("squeeze_")
    swapaxes_ = reshaping("swapaxes_")
    swapdims_ = reshaping("swapdims_")
    t_ = reshaping("t_")
    transpose_ = reshaping("transpose_")
    unsqueeze_ = reshaping("unsqueeze_")

    def tolist(self) -> Any:
        return self._values().tolist()

    def __complex__(self) -> complex:
        # `torch.tensor([z0, z1])` calls this with `__torch_dispatch__` switched off.
        if self.numel() != 1 or type(self._parts) is not Tensor:
            return super().__complex__()
        re, im = (part.item() for part in self._parts)
        return complex(re, -im if self.is_conj() else im)

    def __format__(self, format_spec: str) -> str:
        if self.dim() == 0 and type(self._parts) is Tensor and not self.is_meta:
            return format(complex(self), format_spec)
        return object.__format__(self, format_spec)

    def __deepcopy__(self, memo: dict[Any, Any]) -> Tensor:
        if not self.is_leaf:
            return super().__deepcopy__(memo)  # raises native's error
        if isinstance(self, nn.Parameter):
            copied: Tensor = nn.Parameter(self.detach().clone(), self.requires_grad)
        else:
            # Torch copies each storage once, so views of one memory stay so.
            copied = self._on_parts(copy.deepcopy(self._parts, memo)).resolve_conj()
            copied.requires_grad_(self.requires_grad)
            copied.grad = copy.deepcopy(self.grad, memo)
        memo[id(self)] = copied
        vars(copied).update(copy.deepcopy(user_attributes(self), memo))
        return copied

    def new_tensor(  # type: ignore[override]
        self, data: Any, *, dtype: torch.dtype | None = None, **options: Any
    ) -> Tensor:
        if dtype not in (None, self.dtype):
            return self._empty_native().new_tensor(data, dtype=dtype, **options)
        requires_grad = options.pop("requires_grad", False)
        values = self._empty_native().new_tensor(data, **options)
        return self._like_self(values).requires_grad_(requires_grad)

    def new(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], _STORAGES):
            return self.new_empty(0).set_(args[0])
        if len(args) == 1 and isinstance(args[0], Tensor) and args[0].dtype == self.dtype:
            return torch.ops.aten.alias.default(args[0])
        return self._like_self(self._empty_native().new(*args, **kwargs))

    def apply_(self, function: Callable[..., Any]) -> Any:
        return self._update(Tensor.apply_, function)

    def map_(self, other: Tensor, function: Callable[..., Any]) -> Any:
        return self._update(Tensor.map_, other, function)

    def map2_(self, x: Tensor, y: Tensor, function: Callable[..., Any]) -> Any:
        return self._update(Tensor.map2_, x, y, function)

    def numpy(self, *, force: bool = False) -> Any:
        if not force:
            self._check_native_memory("numpy()")
        return self._native().numpy(force=force)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False or self._has_native_memory():
            array = self.numpy()
        else:
            array = self._native().numpy()
            array.flags.writeable = False  # a write could not reach this tensor
        if copy is False and dtype is not None and np.dtype(dtype) != array.dtype:
            raise ValueError(f"a ComplexTensor cannot be read as {dtype} without a copy")
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    def __dlpack__(self, **options: Any) -> Any:  # type: ignore[override]
        if not options.get("copy"):
            self._check_native_memory("DLPack", BufferError)
        return self._native().__dlpack__(**options)

    def data_ptr(self) -> int:
        self._check_native_memory("data_ptr()")
        return self._parts.data_ptr()

    if hasattr(Tensor, "const_data_ptr"):
        const_data_ptr = data_ptr

    def untyped_storage(self) -> torch.UntypedStorage:
        """The memory that holds the parts, in whichever layout."""
        if type(self._parts) is Tensor or is_fake(self._parts):
            return self._parts.untyped_storage()
        return super().untyped_storage()

    def storage(self) -> torch.TypedStorage:
        self._check_native_memory("storage()")
        return super().storage()

    def set_(self, *args: Any, **kwargs: Any) -> Any:
        source = args[0] if args else kwargs.get("source")
        if not isinstance(source, _STORAGES):
            return super().set_(*args, **kwargs)
        # This is how torch gives a fake tensor its memory, which the parts have by then.
        if is_fake(self._parts):
            return self
        self._check_native_memory("set_(storage)")
        native = torch.empty(0, dtype=self.dtype, device=self.device)
        return torch.ops.aten.set_.source_Tensor(self, native.set_(*args, **kwargs))

    def _has_native_memory(self) -> bool:
        return not self._planar and self._parts.dtype != torch.bfloat16

    def _check_native_memory(self, call: str, error: type[Exception] = RuntimeError) -> None:
        if not self._has_native_memory():
            held = "is planar" if self._planar else "has bfloat16 parts"
            raise error(
                f"{call} needs memory that holds native complex pairs, but this ComplexTensor "
                f"{held}; call as_interleaved() first, which copies"
            )

    def _native(self) -> Tensor:
        """Native's checks on what they export depend on ``requires_grad``, so it is kept."""
        return self.detach().as_interleaved().requires_grad_(self.requires_grad)

    def _values(self) -> Tensor:
        """A native tensor that Python can read, whatever the part dtype."""
        native = self.detach().as_interleaved().resolve_conj().resolve_neg()
        return native.to(widened(self._parts.dtype).to_complex())

    def _empty_native(self) -> Tensor:
        return torch.empty(0, dtype=widened(self._parts.dtype).to_complex(), device=self.device)

    def _like_self(self, values: Tensor) -> Tensor:
        return self.new_empty(values.shape, device=values.device).copy_(values)

    def _update(self, method: Callable[..., Tensor], *args: Any) -> Tensor:
        values = self._values().clone().requires_grad_(self.requires_grad)
        operands = [x._values() if isinstance(x, Protocols) else x for x in args]
        return self.copy_(method(values, *operands))
