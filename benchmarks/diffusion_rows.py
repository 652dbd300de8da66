"""A row for each fused diffusion function, on real and on complex bfloat16."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16

from benchmarks.workload import Data, Row, Workload
from complex_tensor import diffusion
from complex_tensor.testing import oracles


def _sizes(data: Data) -> tuple[int, int]:
    """Tokens and width. On a GPU a 16-bit tensor of them is 57 MB, real or complex."""
    return data.size(4608, 64), 3072 if data.is_complex else 6144


def _tokens(data: Data) -> Tensor:
    return data(1, *_sizes(data))


def _vector(data: Data, *leading: int) -> Tensor:
    return data(*leading, _sizes(data)[1])


def modulate(data: Data) -> Workload:
    inputs = (data(1, data.size(4608, 128), 3072), data(1, 1, 3072), data(1, 1, 3072))
    return Workload(inputs, diffusion.modulate, lambda x, scale, shift: x * (1 + scale) + shift)


def residual_gate_add(data: Data) -> Workload:
    inputs = (_tokens(data), _tokens(data), _vector(data, 1, 1))
    return Workload(inputs, diffusion.residual_gate_add, lambda x, update, gate: x + update * gate)


def ada_values(data: Data) -> Workload:
    tokens, width = _sizes(data)
    inputs = (data(9, width // 3), data(1, tokens // 2, 3 * width))
    return Workload(inputs, diffusion.ada_values, oracles.ada_values)


def timestep_embedding(data: Data) -> Workload:
    def native(t: Tensor, dim: int) -> Tensor:
        steps = torch.arange(dim // 2, device=t.device, dtype=t.dtype)
        angles = t[:, None] * 10000 ** (-steps / (dim // 2 - 1))
        return torch.cat([angles.sin(), angles.cos()], 1)

    t = 1000 * torch.rand(data.size(16384, 64), device=data.device)
    return Workload((t, 2048), diffusion.timestep_embedding, native)


def rope(data: Data) -> Workload:
    def native(x: Tensor, freqs: Tensor) -> Tensor:
        if x.is_complex():
            return x * freqs
        pairs = x.to(freqs.real.dtype).unflatten(-1, (-1, 2))
        return torch.view_as_real(torch.view_as_complex(pairs) * freqs).flatten(-2).to(x.dtype)

    x = _tokens(data).unflatten(-1, (48, -1))
    freqs = torch.exp(6j * torch.rand(x.shape[1], 1, 64, device=data.device))
    return Workload((x, freqs), diffusion.rope, native, wide=(1,))


def _normalised(x: Tensor, eps: float) -> Tensor:
    """Torch's own kernel where there is one."""
    if not x.is_complex():
        return F.layer_norm(x, x.shape[-1:], eps=eps)
    x = x - x.mean(-1, keepdim=True)
    return x * (x.abs().square().mean(-1, keepdim=True) + eps).rsqrt()


def layer_norm(data: Data) -> Workload:
    def native(x: Tensor, shape: tuple[int], weight: Tensor, bias: Tensor) -> Tensor:
        return _normalised(x, 1e-5) * weight + bias

    inputs = (_tokens(data), _sizes(data)[1:], _vector(data), _vector(data))
    return Workload(inputs, diffusion.layer_norm, native if data.is_complex else F.layer_norm)


def rms_norm(data: Data) -> Workload:
    def native(x: Tensor, shape: tuple[int], weight: Tensor, eps: float) -> Tensor:
        return x * (x.abs().square().mean(-1, keepdim=True) + eps).rsqrt() * weight

    inputs = (_tokens(data), _sizes(data)[1:], _vector(data), 1e-6)
    return Workload(inputs, diffusion.rms_norm, native if data.is_complex else F.rms_norm)


def group_norm(data: Data) -> Workload:
    channels = 256 if data.is_complex else 512
    inputs = (
        data(data.size(16, 1), channels, data.size(4096, 256)),
        32,
        data(channels),
        data(channels),
    )
    native = oracles.group_norm if data.is_complex else F.group_norm
    return Workload(inputs, diffusion.group_norm, native)


def layer_norm_modulate(data: Data, backward: bool = False) -> Workload:
    def native(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return _normalised(x, 1e-6) * (1 + scale) + shift

    inputs = [_tokens(data), _vector(data, 1, 1), _vector(data, 1, 1)] + [_tokens(data)] * backward
    return Workload(inputs, diffusion.layer_norm_modulate, native)


def layer_norm_modulate_select(data: Data) -> Workload:
    def ours(x: Tensor, index: Tensor, *mods: Tensor) -> Any:
        return diffusion.layer_norm_modulate_select(x, index, mods[:3], mods[3:])

    def native(x: Tensor, index: Tensor, *mods: Tensor) -> Any:
        first = (index == 0)[..., None]
        scale, shift, gate = (torch.where(first, mods[i], mods[i + 3]) for i in range(3))
        return _normalised(x, 1e-6) * (1 + scale) + shift, gate

    index = torch.randint(2, (1, _sizes(data)[0]), device=data.device)
    return Workload((_tokens(data), index, *(_vector(data, 1) for _ in range(6))), ours, native)


def euler_step(data: Data) -> Workload:
    inputs = (_tokens(data), _tokens(data), -0.02)
    return Workload(inputs, diffusion.euler_step, lambda x, velocity, dt: x + velocity * dt)


def cfg_combine(data: Data) -> Workload:
    def native(residual: Tensor, cond: Tensor, uncond: Tensor, beta: float) -> Tensor:
        return residual.add_(uncond + beta * (cond - uncond))

    inputs = (_tokens(data), _tokens(data), _tokens(data), 3.5)
    return Workload(inputs, diffusion.cfg_combine_, native)


def unipc_step(data: Data) -> Workload:
    sample, *history = (_tokens(data._replace(dtype=torch.float32)) for _ in range(4))
    numbers = (0.7, 2, 2, (0.9, -0.3, 0.45, -0.2, 0.6), (0.8, 0.35, -0.15))
    inputs = (sample, _tokens(data), *history, *numbers)
    return Workload(inputs, diffusion.unipc_step, oracles.unipc_step, wide=(0, 2, 3, 4))


def teacher_force_first_frame(data: Data) -> Workload:
    def native(video: Tensor, cond: Tensor) -> Tensor:
        video[:, :, :1] = cond
        return video

    tokens, width = _sizes(data)
    inputs = (data(1, 16, 2, tokens // 16, width), data(1, 16, 1, tokens // 16, width))
    return Workload(inputs, diffusion.teacher_force_first_frame_, native, traffic=1)


def decode_postprocess(data: Data) -> Workload:
    def native(decoded: Tensor) -> Tensor:
        wide = torch.promote_types(decoded.dtype, torch.float32)
        return oracles.decode_postprocess(decoded.to(wide))

    decoded = data(1, 3, data.size(33, 2), 480, 832)
    return Workload((decoded,), diffusion.decode_postprocess, native, traffic=1.5)


def pack_tail(data: Data) -> Workload:
    tail = _tokens(data).flatten()
    return Workload((tail, 2 * len(tail)), diffusion.pack_tail, oracles.pack_tail)


def extract_tail(data: Data) -> Workload:
    flat = data(2, *_sizes(data)).flatten()
    inputs = (flat, len(flat) // 2)
    return Workload(inputs, diffusion.extract_tail, lambda x, count: x[-count:].clone(), traffic=2)


def add_bias_zero_tail(data: Data) -> Workload:
    inputs = (_tokens(data)[0], _vector(data), _sizes(data)[1] - 64)
    return Workload(inputs, diffusion.add_bias_zero_tail, oracles.add_bias_zero_tail)


def add_bias_pair(data: Data) -> Workload:
    inputs = (_tokens(data)[0], _vector(data), _vector(data))
    return Workload(inputs, diffusion.add_bias_pair, lambda x, a, b: x + a + b)


_FUSED = {"limit": 0.85, "compiled": 1}
_BUILDERS: list[Callable[[Data], Workload]] = [
    residual_gate_add,
    ada_values,
    rope,
    layer_norm,
    rms_norm,
    group_norm,
    layer_norm_modulate,
    layer_norm_modulate_select,
    euler_step,
    cfg_combine,
    unipc_step,
    teacher_force_first_frame,
    pack_tail,
    extract_tail,
    add_bias_zero_tail,
    add_bias_pair,
]
KINDS = (("real", False), ("complex", True))
_norm_training = partial(layer_norm_modulate, backward=True)

DIFFUSION_ROWS = [
    Row("modulate.fp32", "main", modulate, targets={"native": 1.9}),
    Row("modulate.bf16", "main", modulate, bfloat16, targets={"native": 3.2}),
    Row("modulate.real", "main", modulate, bfloat16, False, {"native": 3, "compiled": 1}),
    *(
        Row(f"{build.__name__}.{kind}", "diffusion", build, bfloat16, is_complex, _FUSED)
        for build in _BUILDERS
        for kind, is_complex in KINDS
    ),
    Row("decode_postprocess", "diffusion", decode_postprocess, bfloat16, False, _FUSED),
    Row("timestep_embedding", "diffusion", timestep_embedding, torch.float32, False, _FUSED),
    *(
        Row(
            f"norm_training.{kind}",
            "diffusion",
            _norm_training,
            bfloat16,
            is_complex,
            backward=True,
            profiled=True,
            weight=3,
        )
        for kind, is_complex in KINDS
    ),
]
