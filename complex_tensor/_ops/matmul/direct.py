"""Small or shallow products in one launch, from operands with any strides."""

import functools

import torch
from torch import Tensor

from complex_tensor._kernels.paths import note_path
from complex_tensor._kernels.runtime import Launch, can_launch
from complex_tensor._parts.layout import Split

_BLOCK = 256
_Described = tuple[str, tuple[int, ...], tuple[int, ...]]


def direct_product(
    a: Split | Tensor, b: Split | Tensor, planar: bool, bias: Tensor | None, dtype: torch.dtype
) -> Tensor | None:
    """The parts of ``a @ b + bias``, or None where a matrix library is quicker."""
    x, left = _describe(a)
    y, right = _describe(b)
    if not _pays_off(left[1], right[1][-1]) or not can_launch(x, y, bias):
        return None
    bias_strides = None if bias is None else bias.stride()
    plan = _plan(left, right, bias_strides, planar, x.device, (x.dtype, dtype))
    if plan is None:
        return None
    note_path("triton")
    launch, shape, strides = plan
    out = x.new_empty_strided(shape, strides, dtype=dtype)
    launch((x, y, x if bias is None else bias, out))
    return out


def _describe(operand: Split | Tensor) -> tuple[Tensor, _Described]:
    if isinstance(operand, Split):
        parts = operand.parts
        return parts, ("conj" if operand.conj else "complex", parts.shape[1:], parts.stride())
    return operand, ("real", operand.shape, (0, *operand.stride()))


def _pays_off(left: tuple[int, ...], columns: int) -> bool:
    """A shallow product is bound by memory, and a small one by the time to launch it."""
    depth, work = left[-1], left[-1] * left[-2] * columns * (left[0] if len(left) == 3 else 1)
    if not isinstance(work, int):
        return False
    return work > 0 and (depth <= 4 or (depth <= 64 and work <= 2**20))


@functools.lru_cache(maxsize=1024)
def _plan(
    left: _Described,
    right: _Described,
    bias_strides: tuple[int, ...] | None,
    planar: bool,
    device: torch.device,
    dtypes: tuple[torch.dtype, torch.dtype],  # A launch serves one set of dtypes.
) -> tuple[Launch, tuple[int, ...], tuple[int, ...]] | None:
    from complex_tensor._ops.matmul.triton_kernels import direct  # Imports Triton.

    *batch, rows, depth = left[1]
    columns = right[1][-1]
    count = (batch[0] if batch else 1) * rows * columns
    extents = [2 * (count + _BLOCK), 2 * max(bias_strides or (0,)) * columns]
    steps: list[int] = []
    for _, shape, strides in (left, right):
        extents.append(sum(n * step for n, step in zip((1, *shape), strides, strict=True)))
        steps += strides if batch else (strides[0], 0, *strides[1:])
    if max(extents) >= 2**31:
        return None
    fixed = (
        *(count, rows, columns, depth, *steps, *(bias_strides or (0, 0))),
        *(left[0], right[0], bias_strides is not None, planar, _BLOCK),
    )
    dense = (rows * columns, columns, 1) if batch else (columns, 1)
    out_strides = (count, *dense) if planar else (1, *(2 * step for step in dense))
    launch = Launch(direct, device, (-(-count // _BLOCK),), fixed)
    return launch, (2, *batch, rows, columns), out_strides
