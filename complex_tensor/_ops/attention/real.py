"""Real attention on torch's fused kernels, with derivatives of every order and in both modes."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from complex_tensor._compat.eager import TRANSFORMS, has_memory, is_watched
from complex_tensor._compat.products import unfused_attention
from complex_tensor._fused.values import plain_gradients
from complex_tensor._kernels.paths import note_path


def real_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **options: Any) -> Tensor:
    """``F.scaled_dot_product_attention``, whose fused kernels have only a first backward pass."""
    if mask is not None and options["is_causal"]:
        # Some of torch's backends take both, and others refuse.
        past = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool, device=q.device).tril()
        mask = mask & past if mask.dtype == torch.bool else torch.where(past, mask, -torch.inf)
        options["is_causal"] = False
    note_path("sdpa")
    if is_watched(TRANSFORMS):
        return unfused_attention(q, k, v, mask, **options)
    out = F.scaled_dot_product_attention(q, k, v, mask, **options)
    # A second evaluation could not repeat the draws of dropout.
    if out.requires_grad and has_memory(out) and not options["dropout_p"]:
        return _DifferentiableBackward.apply(out, options, q, k, v, mask)
    return out


class _DifferentiableBackward(torch.autograd.Function):
    """The identity on ``out``. Under ``create_graph``, its gradient replaces the fused kernel's."""

    @staticmethod
    def forward(ctx: Any, out: Tensor, options: dict[str, Any], *inputs: Tensor | None) -> Tensor:
        ctx.options = options
        ctx.save_for_backward(*inputs)
        return out.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return grad, None, None, None, None, None
        plain = partial(unfused_attention, **ctx.options)
        grads = plain_gradients(plain, ctx.saved_tensors, ctx.needs_input_grad[2:], [grad])
        # cuDNN's backward pass runs even if it is given no gradient, so its results are dropped.
        cudnn = _cudnn_node(ctx)
        if cudnn is not None:
            cudnn.register_hook(_drop_under_create_graph)
        passed_on = None if cudnn is None else grad.detach()
        return passed_on, None, *grads


def _cudnn_node(node: Any) -> Any:
    """The node of cuDNN's attention, if that made the input of ``node``, up to a few views."""
    for _ in range(3):
        node = node.next_functions[0][0] if node.next_functions else None
        if node is None or "Attention" in node.name():
            break
    return node if node is not None and "CudnnAttention" in node.name() else None


def _drop_under_create_graph(results: tuple[Any, ...], _: Any) -> tuple[None, ...] | None:
    return (None,) * len(results) if torch.is_grad_enabled() else None
