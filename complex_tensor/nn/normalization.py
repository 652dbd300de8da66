"""Norms of each sample by itself, with a complex weight that starts at 1 and a bias at 0."""

from typing import Any

from torch import Tensor, nn

from complex_tensor.diffusion.norms import default_rms_eps, group_norm, layer_norm, rms_norm
from complex_tensor.nn import functional
from complex_tensor.nn.module import Complexified, complex_zeros


class _Norm(Complexified):
    def __init__(self, *args: Any, whiten: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.whiten = whiten

    def extra_repr(self) -> str:
        return super().extra_repr() + (", whiten=True" if self.whiten else "")


class LayerNorm(_Norm, nn.LayerNorm):
    """``diffusion.layer_norm``, with the arguments of ``torch.nn.LayerNorm`` and ``whiten``."""

    def forward(self, input: Tensor) -> Tensor:
        shape = self.normalized_shape
        return layer_norm(input, shape, self.weight, self.bias, self.eps, whiten=self.whiten)


class GroupNorm(_Norm, nn.GroupNorm):
    """``diffusion.group_norm``, with the arguments of ``torch.nn.GroupNorm`` and ``whiten``."""

    def forward(self, input: Tensor) -> Tensor:
        groups = self.num_groups
        return group_norm(input, groups, self.weight, self.bias, self.eps, whiten=self.whiten)


class RMSNorm(_Norm, nn.RMSNorm):
    """``diffusion.rms_norm``, with the arguments of ``torch.nn.RMSNorm`` and ``whiten``."""

    def forward(self, x: Tensor) -> Tensor:
        eps = default_rms_eps(x) if self.eps is None else self.eps
        return rms_norm(x, self.normalized_shape, self.weight, eps, whiten=self.whiten)


class _InstanceNorm(_Norm):
    """``group_norm`` with a group for each channel. ``running_var`` is the mean square modulus."""

    eps: float
    momentum: float | None
    track_running_stats: bool
    weight: Any
    bias: Any
    running_mean: Any
    running_var: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.running_mean is not None:
            if self.whiten:
                raise ValueError("whiten=True cannot be combined with track_running_stats=True")
            self.running_mean = complex_zeros(self.running_mean)

    def _apply_instance_norm(self, input: Tensor) -> Tensor:
        if self.running_mean is not None:
            state = (self.running_mean, self.running_var, self.weight, self.bias)
            own = self.training or not self.track_running_stats
            return functional.instance_norm(input, *state, own, self.momentum or 0.0, self.eps)
        return group_norm(
            input, input.shape[1], self.weight, self.bias, self.eps, whiten=self.whiten
        )


class InstanceNorm1d(_InstanceNorm, nn.InstanceNorm1d):
    """Each channel of each sample by itself, with torch's arguments and ``whiten``."""


class InstanceNorm2d(_InstanceNorm, nn.InstanceNorm2d):
    """Each channel of each sample by itself, with torch's arguments and ``whiten``."""


class InstanceNorm3d(_InstanceNorm, nn.InstanceNorm3d):
    """Each channel of each sample by itself, with torch's arguments and ``whiten``."""
