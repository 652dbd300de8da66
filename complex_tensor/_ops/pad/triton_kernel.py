"""The kernel of ``pad``. Importing this module imports Triton."""

# mypy: ignore-errors
# ruff: noqa: ANN001, ANN202

import triton
import triton.language as tl


@triton.jit
def pad(source, target, length, start, source_stride, target_stride, BLOCK: tl.constexpr):
    row = tl.program_id(1).to(tl.int64)
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = index < length
    values = tl.load(source + row * source_stride + (index - start), inside & (index >= start), 0.0)
    tl.store(target + row * target_stride + index, values, inside)
