"""Batch norm by 2×2 whitening (Trabelsi et al., arXiv 1705.09792)."""

import math
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from complex_tensor._core.operands import result_dtype
from complex_tensor._fused.entry import public
from complex_tensor._fused.fusion_op import run
from complex_tensor._fused.linear_maps import like_parts
from complex_tensor._ops.norms.plain import inverse_root
from complex_tensor._ops.whitening.op import (
    BY_GIVEN_STATISTICS,
    Whitening,
    by_channel,
    entries_of,
    product,
)
from complex_tensor._ops.whitening.running import RunningAverages
from complex_tensor._parts.dtypes import widened
from complex_tensor.nn.module import complex_zeros, part_dtype


class _BatchNorm(nn.modules.batchnorm._BatchNorm):  # by which `update_bn` finds it
    """``weight @ V^(-1/2) @ (x − μ) + bias`` on each channel's ``(re, im)``, of covariance V.

    ``weight`` and ``running_var`` are real, of shape (C, 2, 2); ``bias`` and ``running_mean`` are
    complex. ``weight`` starts at I/√2, so that the result has variance 1, half in each part.
    """

    _input_dims: tuple[int, ...]
    _is_synchronized, _process_group = False, None
    weight: Any
    bias: Any
    running_mean: Any
    running_var: Any
    num_batches_tracked: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        nn.Module.__init__(self)
        if not eps > 0:
            raise ValueError(f"eps must be positive, but is {eps}")
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        matrices = torch.zeros(num_features, 2, 2, device=device, dtype=part_dtype(dtype))
        parameters = {"weight": matrices.clone(), "bias": complex_zeros(matrices[:, 0, 0])}
        buffers = {
            "running_mean": complex_zeros(matrices[:, 0, 0]),
            "running_var": matrices,
            "num_batches_tracked": torch.zeros((), dtype=torch.long, device=device),
        }
        for name, value in parameters.items():
            self.register_parameter(name, nn.Parameter(value) if affine else None)
        for name, value in buffers.items():
            self.register_buffer(name, value if track_running_stats else None)
        self.reset_parameters()

    @torch.no_grad()
    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.zero_().diagonal(dim1=1, dim2=2).fill_(0.5)
            self.num_batches_tracked.zero_()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        self.reset_running_stats()
        if self.affine:
            self.weight.zero_().diagonal(dim1=1, dim2=2).fill_(math.sqrt(0.5))
            self.bias.zero_()

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, "
            f"affine={self.affine}, track_running_stats={self.track_running_stats}"
        )

    def forward(self, input: Tensor) -> Tensor:
        self._check(input)
        # `module.to(torch.complex128)` makes real tensors complex too.
        matrix, bias = (self.weight.real, self.bias) if self.affine else (None, None)
        if not self.training and self.running_mean is not None:
            var = self.running_var.real
            return _by_given_statistics(input, self.running_mean, var, matrix, bias, self.eps)
        if self._is_synchronized and self.training and dist.is_initialized():
            statistics, total = _statistics_of_all_ranks(input, self._process_group)
            if self.track_running_stats:
                self._track(statistics.detach(), total)
            re, im, rr, ri, ii = statistics
            mean, var = like_parts(re, im, input), torch.stack((rr, ri, ri, ii), 1).view(-1, 2, 2)
            return _by_given_statistics(input, mean, var, matrix, bias, self.eps)
        count = input.numel() // self.num_features
        if count < 2:
            raise ValueError(
                f"input has shape {tuple(input.shape)}, but batch statistics need more than "
                "one value for each channel"
            )
        out, statistics = _by_own_statistics(input, matrix, bias, self.eps)
        if self.track_running_stats:
            self._track(statistics.detach(), count)
        return out

    def _synchronized(self, process_group: Any) -> nn.Module:
        """What ``torch.nn.SyncBatchNorm.convert_sync_batchnorm`` makes of this layer."""
        self._is_synchronized, self._process_group = True, process_group
        return self

    def _check(self, input: Tensor) -> None:
        if not input.is_complex():
            raise TypeError(f"input must be complex, not {input.dtype}")
        if input.dim() not in self._input_dims or input.shape[1] != self.num_features:
            dims = " or ".join(map(str, self._input_dims))
            raise ValueError(
                f"input has shape {tuple(input.shape)}, but must have {dims} dims "
                f"and begin with (N, {self.num_features})"
            )
        for own in (self.weight, self.running_var):
            if own is not None and own.device != input.device:
                raise ValueError(f"input is on {input.device}, but the layer is on {own.device}")

    def _track(self, statistics: Tensor, count: Any) -> None:
        self.num_batches_tracked.add_(1)
        share = self.momentum
        if share is None:
            share = 1 / self.num_batches_tracked.to(statistics.dtype)
        mean, var = self.running_mean, self.running_var
        new_mean, new_var = _averages(mean, var.real, statistics, count, share)
        mean.copy_(new_mean)
        var.copy_(new_var)


@public
def _averages(mean: Tensor, var: Tensor, statistics: Tensor, count: Any, share: Any) -> Any:
    return RunningAverages()(mean.detach(), var.detach(), statistics, count, share)


def _statistics_of_all_ranks(x: Tensor, group: Any) -> tuple[Tensor, Tensor]:
    """Each channel's mean and covariance, as the rows re, im, rr, ri, ii; and the count."""
    from torch.distributed.nn.functional import all_reduce

    def total(rows: Tensor) -> Tensor:
        return all_reduce(rows.sum(-1), group=group or dist.group.WORLD)

    dtype = widened(result_dtype((x,)))
    parts = torch.stack((x.real, x.imag)).to(dtype).transpose(1, 2).flatten(2)
    count = total(torch.full((1,), parts.shape[-1], dtype=dtype, device=x.device))
    mean = total(parts) / count
    re, im = parts - mean.unsqueeze(-1)
    return torch.cat((mean, total(torch.stack((re * re, re * im, im * im))) / count)), count


@public
def _by_own_statistics(x: Tensor, matrix: Any, bias: Any, eps: float) -> tuple[Tensor, Tensor]:
    norm = Whitening((0, *range(2, x.dim())), True, float(eps))
    return norm(x, matrix, None, by_channel(bias, x.dim()))


@public
def _by_given_statistics(
    x: Tensor, mean: Tensor, var: Tensor, matrix: Any, bias: Any, eps: float
) -> Tensor:
    dtype = widened(result_dtype((x,)))
    rr, ri, _, ii = entries_of(var, x.dim()).to(dtype).unbind()
    whitener = inverse_root((rr, ri, ii), eps)
    if matrix is not None:
        entries: Any = entries_of(matrix, x.dim()).to(dtype).unbind()
        whitener = product(entries, whitener)
    mean, bias = by_channel(mean, x.dim()), by_channel(bias, x.dim())
    return run(BY_GIVEN_STATISTICS, (x, mean, 0.0 if bias is None else bias, *whitener))


class BatchNorm1d(_BatchNorm):
    """Whitening batch norm of (N, C) or (N, C, L)."""

    _input_dims = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Whitening batch norm of (N, C, H, W)."""

    _input_dims = (4,)


class BatchNorm3d(_BatchNorm):
    """Whitening batch norm of (N, C, D, H, W)."""

    _input_dims = (5,)
