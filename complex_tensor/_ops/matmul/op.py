"""A matrix product as one op in Inductor's graphs, which runs the kernels of eager mode.

Traced op by op, a product would have its operands arranged by slower generated code, and could
choose neither the direct kernel nor bfloat16 pieces.
"""

from typing import Any

import torch
from torch import Tensor

from complex_tensor._compat.products import autocast_off
from complex_tensor._compat.tracing import inductor_is_tracing
from complex_tensor._core.operands import stacked, unstacked
from complex_tensor._fused.replay import replayed
from complex_tensor._kernels.pointwise.operands import from_letter, letter_of, memory
from complex_tensor._kernels.runtime import runs_triton
from complex_tensor._ops.matmul.gemm import matmul
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import Split


def traceable_matmul(
    a: Split | Tensor, b: Split | Tensor, planar: bool, bias: Tensor | None, wide: bool
) -> Tensor:
    """``kernels.matmul.matmul``, as one op where Inductor would otherwise generate GPU code."""
    x, y = memory(a), memory(b)
    if not (runs_triton(x.device) and inductor_is_tracing()):
        return matmul(a, b, planar, bias, wide)
    out = torch.ops.complex_tensor.matmul(x, y, bias, letter_of(a) + letter_of(b), planar, wide)
    return unstacked(out, planar)


@replayed
def _product(
    x: Tensor, y: Tensor, bias: Tensor | None, letters: str, planar: bool, wide: bool
) -> Tensor:
    parts = matmul(from_letter(letters[0], x), from_letter(letters[1], y), planar, bias, wide)
    return stacked(parts, planar).contiguous()


def _real(*arguments: Any) -> Tensor:
    with autocast_off():
        return _product(*arguments)


def _fake(
    x: Tensor, y: Tensor, bias: Tensor | None, letters: str, planar: bool, wide: bool
) -> Tensor:
    is_complex = isinstance(from_letter(letters[0], x), Split)
    shape = (*x.shape[is_complex:-1], y.shape[-1])
    dtype = widened(x.dtype) if wide else x.dtype
    return x.new_empty((2, *shape) if planar else (*shape, 2), dtype=dtype)


_library = torch.library.Library("complex_tensor", "FRAGMENT")
_library.define(
    "matmul(Tensor a, Tensor b, Tensor? bias, str operands, bool planar, bool wide) -> Tensor",
    tags=(torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag),
)
_library.impl("matmul", _real, "CompositeExplicitAutograd")
torch.library.register_fake("complex_tensor::matmul", _fake, lib=_library)
