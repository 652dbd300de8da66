"""What the matrix library refuses, though the same product of real or native tensors works."""

import torch
from torch import Tensor

from complex_tensor._kernels.runtime import forbid_replay


def sums_into_float32(dtype: torch.dtype, device: torch.device) -> bool:
    """Whether torch's settings now allow a float32 product of operands with this 16-bit dtype."""
    if device.type != "cuda" or not torch.cuda.is_available():
        return True
    flags = torch.backends.cuda.matmul
    if dtype == torch.float16:
        allowed = flags.allow_fp16_reduced_precision_reduction_split_k
        allowed = allowed and not flags.allow_fp16_accumulation
    else:
        allowed = flags.allow_bf16_reduced_precision_reduction_split_k
        allowed = allowed and torch.cuda.get_device_capability(device) >= (8, 0)
    # A record made while it was allowed raises once it is not, and the call then runs anew.
    if not allowed:
        forbid_replay()
    return bool(allowed)


def is_too_large(*memories: Tensor) -> bool:
    """Whether a matrix's size or stride, once both parts are joined, could pass 32 bits."""
    return any(n >= 2**30 for x in memories for n in (*x.shape, *x.stride()[-2:]))
