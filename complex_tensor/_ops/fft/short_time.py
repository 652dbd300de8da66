"""``torch.stft`` of a real signal, with framing, window and transform in one kernel."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from complex_tensor._core.operands import Form
from complex_tensor._kernels.nvrtc import runs_cuda_c
from complex_tensor._ops.fft.op import FEWEST_ELEMENTS, FourierChain
from complex_tensor._ops.fft.steps import Frames, FromReal, Multiply


def fused_stft(
    input: Tensor,
    n_fft: Any,
    hop_length: Any = None,
    win_length: Any = None,
    window: Any = None,
    center: Any = True,
    pad_mode: Any = "reflect",
    normalized: Any = False,
    onesided: Any = None,
    return_complex: Any = None,
    align_to_window: Any = None,
) -> Tensor | None:
    """A ``ComplexTensor``, or None for a call that torch should compute, warn of or refuse."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return None
    if not (_is_plain(input) and _is_plain(window) and runs_cuda_c(input.device)):
        return None
    if window.dim() != 1 or window.device != input.device or input.dim() not in (1, 2):
        return None
    if return_complex is not True or align_to_window is not None or type(normalized) is not bool:
        return None
    if not (onesided is None or onesided is True) or type(n_fft) is not int:
        return None
    hop = n_fft // 4 if hop_length is None else hop_length
    width = n_fft if win_length is None else win_length
    if not (type(hop) is type(width) is int and hop > 0 and 0 < len(window) == width <= n_fft):
        return None
    if input.shape[-1] < n_fft or input.numel() * n_fft // hop < FEWEST_ELEMENTS:
        return None
    if center:
        input = F.pad(input.unsqueeze(0), (n_fft // 2, n_fft // 2), pad_mode).squeeze(0)
    if margin := n_fft - width:
        window = F.pad(window, (margin // 2, margin - margin // 2))
    steps = (Frames(n_fft, hop), Multiply(0), FromReal(-1, n_fft))
    scale = n_fft**-0.5 if normalized else 1.0
    chain = FourierChain(steps, scale, result=Form(torch.float32, subclass=True, planar=False))
    return chain(input, window).transpose_(-2, -1) if chain.takes(input, window) else None


def _is_plain(x: Any) -> bool:
    is_dense = type(x) in (Tensor, torch.nn.Parameter) and x.layout == torch.strided
    return is_dense and x.dtype == torch.float32 and not (x.is_nested or x.is_neg())
