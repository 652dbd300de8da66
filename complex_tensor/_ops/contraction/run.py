"""Run a contraction on labelled memory."""

from collections.abc import Sequence

import torch
from torch import Tensor

from complex_tensor._kernels.paths import note_path
from complex_tensor._kernels.pointwise.operands import memory
from complex_tensor._ops.contraction.dims import Dim, merged
from complex_tensor._ops.contraction.kernels import Storage, plan
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import Blank, Split

Labels = tuple[int, ...]
Value = Split | Tensor


def contract(
    labels: Sequence[Labels], left: Value, right: Value, addend: Value | None, blank: Blank
) -> Value:
    """``addend + sum(left * right)`` as a new tensor like ``blank``; ``labels`` are for those four.

    Dims with equal labels run together, and those that the result lacks are summed. A real result
    is the real part. No tensor is empty, and ``addend`` is not conjugated.
    """
    note_path("cuda")
    device = memory(left).device
    out: Value = blank.empty(device)
    values = (left, right, addend, out)
    memories = [None if x is None else memory(x) for x in values]
    sizes: dict[int, int] = {}
    strides: dict[int, list[int]] = {}
    for tensor, (x, own) in enumerate(zip(memories, labels, strict=True)):
        for at, label in enumerate(own, -len(own)):
            if x is not None and x.shape[at] > 1:
                sizes[label] = x.shape[at]
                strides.setdefault(label, [0] * 4)[tensor] += x.stride(at)
    dims = merged(Dim(size, tuple(strides[label])) for label, size in sizes.items())
    launch, count, finish = plan(dims, tuple(_storage(x, blank.dtype) for x in values), device)
    if finish is None:
        launch(memories)
    else:
        partials = torch.empty(count, dtype=widened(blank.dtype), device=device)
        launch([*memories[:2], None, partials])
        finish([partials, None, *memories[2:]])
    return out


def _storage(x: Value | None, dtype: torch.dtype) -> Storage:
    if not isinstance(x, Split):
        return Storage(dtype) if x is None else Storage(x.dtype, "REAL")
    parts = x.parts
    part, *strides = parts.stride()
    is_aligned = parts.data_ptr() % (2 * parts.itemsize) == 0 and not any(n % 2 for n in strides)
    return Storage(parts.dtype, "PAIRS" if part == 1 and is_aligned else "PLANES", x.conj, part)
