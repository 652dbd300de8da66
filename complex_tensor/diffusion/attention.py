"""Attention on real and complex tensors."""

from torch import Tensor

from complex_tensor._compat.tracing import in_graph
from complex_tensor._ops.attention.op import attend


@in_graph
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """``softmax(Re(q kᴴ) · scale) v``, as one real ``scaled_dot_product_attention``.

    ``q`` is (..., L, D), ``k`` is (..., S, D) and ``v`` is (..., S, E); the leading dims broadcast.
    The default scale is ``1 / sqrt(D)``. ``attn_mask`` broadcasts to (..., L, S): a boolean mask
    is true where a query may attend, and a real one is added to the scores.
    """
    _check(q, k, v, attn_mask)
    return attend(q, k, v, attn_mask, is_causal=is_causal, scale=scale)


def _check(q: Tensor, k: Tensor, v: Tensor, attn_mask: Tensor | None) -> None:
    for name, x in (("q", q), ("k", k), ("v", v)):
        if not isinstance(x, Tensor) or not (x.is_floating_point() or x.is_complex()):
            found = x.dtype if isinstance(x, Tensor) else type(x).__name__
            raise TypeError(f"{name} must be a floating or complex tensor, not {found}")
        if x.dim() < 2:
            raise ValueError(f"{name} must be (..., tokens, features), not {tuple(x.shape)}")
    batch = _broadcast(q.shape[:-2], k.shape[:-2])
    if batch is None or q.shape[-1] != k.shape[-1]:
        raise ValueError(
            f"k {tuple(k.shape)} must have the features and leading dims of q {tuple(q.shape)}"
        )
    if _broadcast(batch, v.shape[:-2]) is None or v.shape[-2] != k.shape[-2]:
        raise ValueError(
            f"v {tuple(v.shape)} must have the tokens and leading dims of k {tuple(k.shape)}"
        )
    scores = (*batch, q.shape[-2], k.shape[-2])
    if attn_mask is not None and _broadcast(scores, attn_mask.shape) != scores:
        raise ValueError(
            f"attn_mask {tuple(attn_mask.shape)} must broadcast to the scores {scores}"
        )


def _broadcast(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...] | None:
    if first == second:
        return tuple(first)
    padded = ((1,) * (len(second) - len(first)) + first, (1,) * (len(first) - len(second)) + second)
    sizes = list(zip(*padded, strict=True))
    if any(m != n and m != 1 and n != 1 for m, n in sizes):
        return None
    return tuple(n if m == 1 else m for m, n in sizes)
