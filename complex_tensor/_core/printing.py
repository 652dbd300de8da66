"""The text that ``repr`` shows."""

import torch
from torch import Tensor, nn

from complex_tensor._compat.printing import format_values
from complex_tensor._parts.dtypes import widened
from complex_tensor._parts.layout import Split

_PREFIX = "ComplexTensor("


def format_tensor(z: Tensor, memory: Split) -> str:
    """The values of ``z`` as complex numbers, then whatever differs from a default tensor."""
    parts = memory.parts
    has_values = type(parts) is Tensor and not parts.is_meta
    details = []
    if z.device.type != "cpu":
        details.append(f"device='{z.device}'")
    if not has_values or (z.numel() == 0 and z.dim() != 1):
        details.append(f"size={tuple(z.shape)}")
    if parts.dtype != torch.float32:
        details.append(f"part_dtype={parts.dtype}")
    if z.grad_fn is not None:
        details.append(f"grad_fn=<{type(z.grad_fn).__name__}>")
    elif z.requires_grad:
        details.append("requires_grad=True")
    values = "..."
    if has_values:
        re, im = parts.to(widened(parts.dtype)).unbind()
        values = format_values(re, -im if memory.conj else im, indent=len(_PREFIX))
    heading = "Parameter containing:\n" if isinstance(z, nn.Parameter) else ""
    return f"{heading}{_PREFIX}{', '.join([values, *details])})"
