"""What has one complex meaning in ``torch.nn.functional``, but no complex derivative in torch.

These are caught above autograd, and written with ops that it can differentiate.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from complex_tensor._compat.dispatch import OpOverload, intercept, schema_of
from complex_tensor._compat.ops import if_present
from complex_tensor._compat.transforms import intercept_in_transforms
from complex_tensor._core.operands import result_dtype
from complex_tensor._fused.channels import as_channels
from complex_tensor._fused.linear_maps import (
    like_channels,
    like_parts,
    on_channels,
    resampled,
    to_channels,
)
from complex_tensor._ops.norms.op import instance_norm

aten = torch.ops.aten
Handler = Callable[..., Any]


def stands_for(*names: str) -> Callable[[Handler], Handler]:
    """Run ``handler(op, *args)`` for these overloads, inside torch.func too."""

    def register(handler: Handler) -> Handler:
        for op in if_present(*(name if "." in name else f"{name}.default" for name in names)):
            bound = partial(handler, op)
            intercept(op)(partial(_without_proceed, bound))
            intercept_in_transforms(op, bound)
        return handler

    return register


def _without_proceed(handler: Handler, _: Any, /, *args: Any, **kwargs: Any) -> Any:
    return handler(*args, **kwargs)


def _check_real(op: OpOverload, *others: Any) -> None:
    if any(isinstance(x, Tensor) and x.is_complex() for x in others):
        raise TypeError(f"only the values that {op} reads may be complex, not its positions")


def _resampled(rank: int, op: OpOverload, z: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    _check_real(op, *args)
    return resampled(lambda x: op(x, *args, **kwargs), z, rank)


for _rank, _smooth in ((1, ["linear"]), (2, ["bilinear", "bicubic"]), (3, ["trilinear"])):
    _ups = [f"upsample_{kind}{_rank}d" for kind in ("nearest", *_smooth)]
    _ups += [f"_upsample_nearest_exact{_rank}d", *(f"_upsample_{k}{_rank}d_aa" for k in _smooth)]
    _ups += ["_upsample_lanczos2d_aa"] * (_rank == 2)
    _pools = [f"avg_pool{_rank}d", f"adaptive_avg_pool{_rank}d"]
    stands_for(*_pools, *_ups, *(f"{name}.vec" for name in _ups))(partial(_resampled, _rank))


@stands_for("grid_sampler")
def _grid_sample(op: OpOverload, z: Tensor, grid: Tensor, *args: Any) -> Tensor:
    _check_real(op, grid)

    def sample(x: Tensor) -> Tensor:
        dtype = torch.promote_types(x.dtype, grid.dtype)
        return op(x.to(dtype), grid.to(dtype), *args).to(x.dtype)

    return resampled(sample, z, z.dim() - 2)


@stands_for("max_unpool2d", "max_unpool3d")
def _on_each_part(op: OpOverload, z: Tensor, *args: Any) -> Tensor:
    _check_real(op, *args)
    return like_parts(op(z.real, *args), op(z.imag, *args), z)


@stands_for("dropout", "feature_dropout", "dropout_", "feature_dropout_")
def _dropout(op: OpOverload, z: Tensor, p: float, train: bool) -> Tensor:
    """One mask for both parts."""
    mask = op(torch.ones_like(z.real) if train else torch.ones(0), p, train)
    if not train or p == 0:
        return z
    return z.mul_(mask) if schema_of(op).is_mutable else z * mask


@stands_for("native_channel_shuffle")
def _channel_shuffle(_: Any, z: Tensor, groups: int) -> Tensor:
    return torch.channel_shuffle(z, groups)


@stands_for("conv_tbc")
def _conv_tbc(_: Any, x: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    out = F.conv1d(x.permute(1, 2, 0), weight.permute(2, 1, 0), bias, padding=pad)
    return out.permute(2, 0, 1).contiguous()


@stands_for("embedding")
def _embedding(op: OpOverload, weight: Tensor, indices: Tensor, *args: Any) -> Tensor:
    _check_real(op, indices)
    return on_channels(lambda rows: op(rows, indices, *args), weight, -1)


@stands_for("embedding_renorm_")
def _embedding_renorm(
    op: OpOverload, weight: Tensor, indices: Tensor, limit: float, order: float
) -> Tensor:
    """``max_norm``. A row that is named twice is written twice, with the same values."""
    _check_real(op, indices)
    rows = weight.index_select(0, indices.flatten())
    return weight.index_put_((indices.flatten(),), rows.renorm(order, 0, limit))


@stands_for("embedding_bag", "embedding_bag.padding_idx")
def _embedding_bag(op: OpOverload, weight: Tensor, indices: Tensor, *args: Any) -> Any:
    _check_real(op, indices, *args)
    if args[2:3] == (2,):
        raise TypeError('complex values have no order, so mode must be "sum" or "mean"')
    bags, *others = op(to_channels(weight, -1), indices, *args)
    return like_channels(bags, -1, weight), *others


@stands_for("bilinear")
def _bilinear(_: Any, x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if (
        weight.dim() != 3
        or x.shape != (*y.shape[:-1], weight.shape[1])
        or y.shape[-1:] != weight.shape[2:]
    ):
        shapes = ", ".join(str(tuple(each.shape)) for each in (x, y, weight))
        raise RuntimeError(f"bilinear needs (..., I), (..., J) and (O, I, J), but got {shapes}")
    rows = F.linear(y, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2])
    out = (rows * x.unsqueeze(-2)).sum(-1)
    return out if bias is None else out + bias


@stands_for("mse_loss")
def _mse_loss(op: OpOverload, z: Tensor, target: Tensor, reduction: int = 1) -> Tensor:
    squares = torch.view_as_real((z - target).resolve_conj()).square()
    if reduction == 1:
        return squares.mean() * 2
    return squares.sum() if reduction else squares.sum(-1)


@stands_for("smooth_l1_loss", "huber_loss")
def _loss_of_the_modulus(op: OpOverload, z: Tensor, target: Tensor, *args: Any) -> Tensor:
    distance = (z - target).abs()
    return op(distance, torch.zeros_like(distance), *args)


def _as_real_vectors(dim: int, *tensors: Tensor) -> list[Tensor]:
    dtype = result_dtype(tensors)
    complexes = (
        x if x.is_complex() else like_parts(x, torch.zeros_like(x), *tensors) for x in tensors
    )
    return [as_channels(z, dim, dtype) for z in complexes]


@stands_for("cosine_similarity")
def _cosine_similarity(op: OpOverload, z: Tensor, w: Tensor, dim: int = 1, *eps: float) -> Tensor:
    """``Re⟨z, w⟩ / (‖z‖·‖w‖)``."""
    z, w = (x.movedim(dim, -1) for x in torch.broadcast_tensors(z, w))
    return op(*_as_real_vectors(-1, *torch.atleast_1d(z, w)), -1, *eps)


@stands_for("cosine_embedding_loss")
def _cosine_embedding_loss(op: OpOverload, z: Tensor, w: Tensor, y: Tensor, *args: Any) -> Tensor:
    _check_real(op, y)
    return op(*_as_real_vectors(-1, z, w), y, *args)


@stands_for("pdist")
def _pdist(op: OpOverload, z: Tensor, p: float = 2) -> Tensor:
    if p == 2 or z.dim() != 2:
        return op(*_as_real_vectors(-1, z), p)
    first, second = torch.triu_indices(len(z), len(z), 1, device=z.device)
    return torch.linalg.vector_norm(z[first] - z[second], p, -1)


@stands_for("_weight_norm")
def _weight_norm(_: Any, v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    return v * (g / torch.norm_except_dim(v, 2, dim))


@stands_for("instance_norm")
def _instance_norm(
    _: Any, z: Tensor, weight: Any, bias: Any, mean: Any, var: Any, *rest: Any
) -> Tensor:
    return instance_norm(z, mean, var, weight, bias, *rest[:3])
