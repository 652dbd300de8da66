"""How the two parts of a complex tensor lie in one real tensor of shape ``(2, *shape)``.

Planar memory holds all real parts, then all imaginary ones. Interleaved memory holds pairs, as
native tensors do. The layouts differ only in the strides of ``parts``.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complex_tensor._compat.dispatch import LIBRARY
from complex_tensor._compat.eager import holds
from complex_tensor._compat.tracing import inductor_is_tracing


class Split(NamedTuple):
    """A complex tensor's memory, for code below the subclass."""

    parts: Tensor
    planar: bool
    conj: bool = False
    """Whether the value is the conjugate of what ``parts`` holds."""


class Blank(NamedTuple):
    """A dense result, short of its memory."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    planar: bool | None = None
    """None for a real tensor."""
    order: tuple[int, ...] | None = None
    """The dims from the outermost in memory to the innermost, if that is not their own order."""

    @classmethod
    def like(cls, x: Split | Tensor, dtype: torch.dtype | None = None) -> "Blank":
        if isinstance(x, Split):
            return cls(tuple(x.parts.shape[1:]), dtype or x.parts.dtype, x.planar)
        return cls(tuple(x.shape), dtype or x.dtype)

    def empty(self, device: torch.device) -> Any:
        strides = dense_strides(self.shape, self.order or range(len(self.shape)))
        if self.planar is None:
            return torch.empty_strided(self.shape, strides, dtype=self.dtype, device=device)
        return self.holding(empty_parts(self.shape, strides, self.dtype, device, self.planar))

    def holding(self, memory: Tensor) -> Split | Tensor:
        return memory if self.planar is None else Split(memory, self.planar)

    def describes(self, x: Split | Tensor) -> bool:
        order = list(self.order or range(len(self.shape)))
        if isinstance(x, Tensor):
            return x.dtype == self.dtype and x.permute(order).is_contiguous()
        order = [dim + 1 for dim in order]
        parts = x.parts.permute([0, *order] if self.planar else [*order, 0])
        return not x.conj and parts.dtype == self.dtype and parts.is_contiguous()


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim] = step
        step = step * torch.sym_max(shape[dim], 1)
    return tuple(strides)


def channels_last_order(rank: int) -> tuple[int, ...]:
    """The dims of (N, C, ...) from the outermost in memory to the innermost."""
    return (0, *range(2, rank), 1)


def dim_order(strides: Sequence[float]) -> list[int]:
    """The dims from the outermost in memory to the innermost; ties keep their order."""
    order: list[int] = []
    for dim, stride in enumerate(strides):
        position = len(order)
        while position and strides[order[position - 1]] < stride:
            position -= 1
        order.insert(position, dim)
    return order


def traced_strides(parts: Tensor, planar: bool, wanted: Sequence[int] | None) -> list[int]:
    """The wrapper's strides for traced ``parts``: ``wanted``, in dims where any would do.

    Tracers take views that change such strides, and then expect the old ones.
    """
    torch._check(parts.shape[0] == 2)  # fixed now, since a later fix changes a graph's signature
    own = [step if planar else step // 2 for step in parts.stride()[1:]]
    if wanted is None:
        return own
    empty = any(holds(size == 0) for size in parts.shape)
    # Asked as a product, this ties two symbols together. Torch cannot solve it for a quotient.
    return [
        given if empty or holds(size == 1) or holds(whole == (1 if planar else 2) * given) else step
        for size, given, step, whole in zip(
            parts.shape[1:], wanted, own, parts.stride()[1:], strict=True
        )
    ]


def empty_parts(
    shape: Sequence[int],
    strides: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
    planar: bool,
    pin_memory: bool = False,
) -> Tensor:
    """Uninitialised parts for a complex tensor with the given strides, in complex elements."""
    if planar:
        plane = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        part_strides = (torch.sym_max(plane, 1), *strides)
    else:
        part_strides = (1, *(2 * stride for stride in strides))
    return torch.empty_strided(
        (2, *shape), part_strides, dtype=dtype, device=device, pin_memory=pin_memory
    )


def _stack(parts: list[Tensor], dim: int) -> Tensor:
    # `stack` follows the memory format of its inputs, which here would not be the asked order.
    return torch.stack(parts, dim).contiguous()


# In Inductor's graphs only, this op stands for `_stack`, and _compile/packs.py removes most calls.
LIBRARY.define("pack(Tensor[] parts, int dim) -> Tensor", tags=(torch.Tag.flexible_layout,))
LIBRARY.impl("pack", _stack, "CompositeExplicitAutograd")
PACK = torch.ops.complex_tensor.pack.default
# The values of a native tensor as pairs, by a copy that no compiler removes.
LIBRARY.define("copy_pairs(Tensor z) -> Tensor")
LIBRARY.impl("copy_pairs", lambda z: torch.view_as_real(z.clone()), "CompositeExplicitAutograd")
COPY_PAIRS = torch.ops.complex_tensor.copy_pairs.default


def pack(re: Tensor, im: Tensor, planar: bool, order: Sequence[int] | None = None) -> Tensor:
    """New parts from two real tensors of one shape and dtype, with dims in the given memory order.

    The default order is that of ``re``.
    """
    if order is None:
        order = range(re.dim()) if re.is_contiguous() else dim_order(re.stride())
    order = list(order)
    permuted = order != sorted(order)
    if permuted:
        re, im = re.permute(order), im.permute(order)
    parts = (PACK if inductor_is_tracing() else _stack)([re, im], 0 if planar else re.dim())
    if not planar:
        parts = parts.movedim(-1, 0)
    if permuted:
        parts = parts.permute(0, *(order.index(dim) + 1 for dim in range(len(order))))
    return parts
