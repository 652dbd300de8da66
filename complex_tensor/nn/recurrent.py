"""The linear recurrent unit of Orvieto et al. (arXiv 2303.06349)."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from complex_tensor._compat.tracing import in_graph
from complex_tensor._core.conversions import join
from complex_tensor._core.operands import visible_part_dtype
from complex_tensor._fused.casts import with_dtype
from complex_tensor._fused.channels import as_channels, from_channels
from complex_tensor._ops.scan.op import Recurrence
from complex_tensor._parts.dtypes import widened
from complex_tensor.diffusion._checks import broadcasts_to, check_count, check_tensor
from complex_tensor.nn.module import complex_zeros, part_dtype


class LRU(nn.Module):
    """``h[t] = λ·h[t−1] + γ·(B u[t])`` and ``y[t] = Re(C h[t]) + D·u[t]``, for real ``u``.

    ``λ = exp(−exp(nu_log) + i·exp(theta_log))`` and ``γ = exp(gamma_log)``. At first ``λ`` is
    uniform on the ring from ``r_min`` to ``r_max``, with phases up to ``max_phase``.
    """

    def __init__(
        self,
        features: int,
        state_size: int | None = None,
        r_min: float = 0.0,
        r_max: float = 1.0,
        max_phase: float = math.tau,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        state_size = features if state_size is None else state_size
        for name, count in (("features", features), ("state_size", state_size)):
            check_count(name, count)
            if not count:
                raise ValueError(f"{name} must be positive")
        if not 0 <= r_min <= r_max <= 1:
            raise ValueError(f"need 0 <= r_min <= r_max <= 1, not r_min={r_min} and r_max={r_max}")
        if not max_phase > 0:
            raise ValueError(f"max_phase must be positive, not {max_phase}")
        self.features, self.state_size = features, state_size
        self.r_min, self.r_max, self.max_phase = r_min, r_max, max_phase

        def empty(*shape: int) -> Tensor:
            return torch.empty(shape, device=device, dtype=part_dtype(dtype))

        self.nu_log = nn.Parameter(empty(state_size))
        self.theta_log = nn.Parameter(empty(state_size))
        self.gamma_log = nn.Parameter(empty(state_size))
        self.B = nn.Parameter(complex_zeros(empty(state_size, features)))
        self.C = nn.Parameter(complex_zeros(empty(features, state_size)))
        self.D = nn.Parameter(empty(features))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """``γ² = 1 − |λ|²`` gives the state the variance of its input, for white noise."""
        area, turn = torch.rand_like(self.nu_log.expand(2, -1), dtype=widened(self.D.dtype))
        eps = torch.finfo(area.dtype).eps
        squares = (self.r_min**2 + area * (self.r_max**2 - self.r_min**2)).clamp(eps, 1 - eps)
        self.nu_log.copy_((-squares.log() / 2).log())
        self.theta_log.copy_((self.max_phase * turn.clamp(min=eps)).log())
        self.gamma_log.copy_((1 - squares).log() / 2)
        torch.view_as_real(self.B).normal_(std=(2 * self.features) ** -0.5)
        torch.view_as_real(self.C).normal_(std=self.state_size**-0.5)
        self.D.normal_()

    def forward(
        self, input: Tensor, state: Tensor | None = None, return_state: bool = False
    ) -> Any:
        """``input`` is (..., length, features), and ``state`` (..., state_size) comes before it."""
        output, last = _run(input, state, self._weights(), False, return_state)
        return (output, last) if return_state else output

    def step(self, input: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The output and the next state for one step, whose ``input`` is (..., features)."""
        return _run(input, state, self._weights(), True, True)

    def _weights(self) -> tuple[Tensor, ...]:
        return self.nu_log, self.theta_log, self.gamma_log, self.B, self.C, self.D

    def extra_repr(self) -> str:
        return f"{self.features}, state_size={self.state_size}"


@in_graph
def _run(
    u: Tensor, state: Tensor | None, weights: tuple[Tensor, ...], one_step: bool, keeps_state: bool
) -> Any:
    """Each product has a real side, so it is one real product with the parts as channels."""
    nu_log, theta_log, gamma_log, into, out, skip = weights
    _check_inputs(u, state, into.shape, one_step)
    dtype, wide = visible_part_dtype(into), widened(nu_log.dtype)
    # In 16 bits a modulus of 0.999 would round to one.
    modulus, phase = (-nu_log.to(wide).exp()).exp(), theta_log.to(wide).exp()
    gate = join(modulus * phase.cos(), modulus * phase.sin(), False)
    gain = gamma_log.exp().repeat_interleave(2)[:, None]
    drive = F.linear(u, as_channels(into, -2, dtype) * gain)
    last = state
    if one_step:
        h = from_channels(drive, -1, False, wide)
        h = last = h if state is None else torch.addcmul(h, gate, state)
    else:
        initial = None if state is None else state.unsqueeze(-2)
        terms = from_channels(drive, -1, False, drive.dtype)
        h = Recurrence(-2, keeps_dtype=True)(gate, terms, initial)
        if keeps_state and u.shape[-2]:
            (last,) = with_dtype([h[..., -1, :].clone()], wide)
    y = F.linear(as_channels(h, -1, drive.dtype), as_channels(out.conj(), -1, dtype))
    return torch.addcmul(y, u.to(y.dtype), skip.to(y.dtype)), last if keeps_state else None


def _check_inputs(u: Tensor, state: Tensor | None, sizes: torch.Size, one_step: bool) -> None:
    (state_size, features), own = sizes, 1 if one_step else 2
    check_tensor("input", u)
    if u.is_complex():
        raise TypeError(f"input must be real, not {u.dtype}")
    if u.dim() < own or u.shape[-1] != features:
        dims = f"(..., {features})" if one_step else f"(..., length, {features})"
        raise ValueError(f"input has shape {tuple(u.shape)}, but must be {dims}")
    if state is not None:
        check_tensor("state", state, u)
        shape = (*u.shape[:-own], state_size)
        if not state.dim() or not broadcasts_to(state.shape, shape):
            raise ValueError(f"state has shape {tuple(state.shape)}, but must be {shape}")
