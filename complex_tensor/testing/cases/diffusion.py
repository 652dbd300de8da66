"""The functions of ``complex_tensor.diffusion``."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from complex_tensor import diffusion
from complex_tensor.testing import oracles
from complex_tensor.testing.harness import FLOAT32_RESULT, Case, Inputs, Maker
from complex_tensor.testing.values import LAYOUTS, Function

TIMESTEPS: Inputs = FLOAT32_RESULT | {
    "kinds": ("real",),
    "precisions": (torch.float32,),
    "fused": True,
}


def _tokens(m: Maker) -> Tensor:
    return m(m.B, m.L, m.D)


def _affine(m: Maker) -> Inputs:
    return {"x": _tokens(m), "weight": m(m.D), "bias": m(m.D)}


def _groups(m: Maker) -> Inputs:
    return {"x": m(m.B, m.D, m.L), "num_groups": 2, "weight": m(m.D), "bias": m(m.D)}


def _selection(m: Maker) -> Inputs:
    index = torch.arange(m.B * m.L).view(m.B, m.L) % 3 % 2
    return {"x": _tokens(m), "index": index, "mods": m(m.B, 2, 3, m.D)}


def _heads(m: Maker, keys: int) -> Inputs:
    return {"q": m(1, m.B, m.L, m.D), "k": m(1, m.B, keys, m.D), "v": m(1, m.B, keys, m.D)}


def _rotation(m: Maker) -> Inputs:
    angles = 6 * m.uniform(m.L, m.D if m.is_complex else m.D // 2)
    return {"x": _tokens(m), "freqs": torch.exp(1j * angles)}


def _unipc(corrector_order: int, predictor_order: int) -> Callable[[Maker], Inputs]:
    names = ("sample", "velocity", "prev_m1", "prev_m2", "prev_last")
    return lambda m: {
        **{name: m(m.L, m.D) for name in names},
        "sigma": 0.7,
        "corrector_order": corrector_order,
        "predictor_order": predictor_order,
        "c": (0.9, -0.3, 0.45, -0.2, 0.6),
        "p": (0.8, 0.35, -0.15),
    }


def _select(
    x: Tensor, index: Tensor, mods: Tensor, residual: Any = None, residual_gate: Any = None
) -> Any:
    mods0, mods1 = (chosen.unbind(1) for chosen in mods.unbind(1))
    return diffusion.layer_norm_modulate_select(
        x, index, mods0, mods1, residual=residual, residual_gate=residual_gate
    )


def _written(function: Function) -> Function:
    """What an in-place function leaves in a copy of its first argument."""

    def written(target: Tensor, *args: Any) -> Tensor:
        target = target.clone()
        function(target, *args)
        return target

    return written


_CONDITIONING = [
    Case(
        "modulate",
        diffusion.modulate,
        lambda m: {"x": _tokens(m), "scale": m(m.B, m.D), "shift": m(m.B, 1, m.D)},
        oracles.modulate,
        fused=True,
        build_seconds=4,
    ),
    Case(
        "modulate.per_frame",
        partial(diffusion.modulate, scale_constant=0.5),
        lambda m: {"x": m(1, 2 * m.L, m.D), "scale": m(1, 2, 1, m.D), "shift": m(1, 2, 1, m.D)},
        partial(oracles.modulate, scale_constant=0.5),
        fused=True,
    ),
    Case(
        "residual_gate_add",
        diffusion.residual_gate_add,
        lambda m: {"residual": _tokens(m), "update": _tokens(m), "gate": m(m.B, 1, m.D)},
        lambda residual, update, gate: residual + update * gate,
        fused=True,
        build_seconds=4,
    ),
    Case(
        "adaln",
        diffusion.adaln,
        lambda m: {
            "x": _tokens(m),
            "cond": m(m.B, m.L),
            "w_scale": m(m.L, m.D),
            "w_shift": m(m.L, m.D),
        },
        oracles.adaln,
    ),
    Case(
        "ada_values",
        diffusion.ada_values,
        lambda m: {"table": m(3, m.D), "timestep": m(1, m.L, 3 * m.D)},
        oracles.ada_values,
        fused=True,
        wide=("table",),
    ),
    Case(
        "sinusoid",
        diffusion.sinusoid,
        lambda m: {"t": m(m.L, 2) / 2, "freqs": m(2, m.D) / 2},
        oracles.sinusoid,
        build_seconds=9,
    ),
    Case(
        "timestep_embedding",
        diffusion.timestep_embedding,
        lambda m: {"t": 10 * m.uniform(m.L), "dim": m.D + 1},
        oracles.timestep_embedding,
        **TIMESTEPS,
    ),
    Case(
        "timestep_phasor",
        diffusion.timestep_phasor,
        lambda m: {"t": 10 * m.uniform(m.L), "dim": m.D},
        oracles.timestep_phasor,
        **TIMESTEPS,
    ),
    Case("rope", diffusion.rope, _rotation, oracles.rope, fused=True, wide=("freqs",)),
]

_NORMS_AND_ATTENTION = [
    Case(
        "layer_norm",
        lambda x, weight, bias: diffusion.layer_norm(x, x.shape[-1:], weight, bias),
        _affine,
        oracles.layer_norm,
        fused=True,
        build_seconds=9,
    ),
    Case(
        "layer_norm.whiten",
        lambda x, weight, bias: diffusion.layer_norm(x, x.shape[-1:], weight, bias, whiten=True),
        _affine,
        partial(oracles.layer_norm, whiten=True),
        kinds=LAYOUTS,
        build_seconds=15,
    ),
    Case(
        "group_norm", diffusion.group_norm, _groups, oracles.group_norm, fused=True, build_seconds=8
    ),
    Case(
        "group_norm.whiten",
        partial(diffusion.group_norm, whiten=True),
        _groups,
        partial(oracles.group_norm, whiten=True),
        kinds=LAYOUTS,
        build_seconds=15,
    ),
    Case(
        "rms_norm",
        lambda x, weight: diffusion.rms_norm(x, x.shape[-1:], weight),
        lambda m: {"x": _tokens(m), "weight": m(m.D)},
        oracles.rms_norm,
        fused=True,
        build_seconds=8,
    ),
    Case(
        "layer_norm_modulate",
        diffusion.layer_norm_modulate,
        lambda m: {
            "x": _tokens(m),
            "scale": m(m.B, m.D),
            "shift": m(m.B, m.D),
            "weight": m(m.D),
            "bias": m(m.D),
        },
        oracles.layer_norm_modulate,
        fused=True,
        build_seconds=10,
    ),
    Case(
        "layer_norm_modulate_select",
        _select,
        _selection,
        oracles.layer_norm_modulate_select,
        fused=True,
        build_seconds=15,
    ),
    Case(
        "layer_norm_modulate_select.residual",
        _select,
        lambda m: {**_selection(m), "residual": _tokens(m), "residual_gate": m(m.B, 1, m.D)},
        oracles.layer_norm_modulate_select,
        fused=True,
        build_seconds=4,
    ),
    Case(
        "attention.self",
        partial(diffusion.attention, is_causal=True),
        lambda m: _heads(m, m.L),
        oracles.causal_attention,
    ),
    Case("attention.cross", diffusion.attention, lambda m: _heads(m, m.L + 1), oracles.attention),
]

_SAMPLER_STEPS = [
    Case(
        "euler_step",
        diffusion.euler_step,
        lambda m: {"latent": _tokens(m), "velocity": _tokens(m), "dt": -0.3},
        lambda latent, velocity, dt: latent + velocity * dt,
        fused=True,
    ),
    Case(
        "cfg_combine_",
        _written(diffusion.cfg_combine_),
        lambda m: {
            "residual": m(m.L, m.D),
            "v_cond": m(m.L, m.D),
            "v_uncond": m(m.L, m.D),
            "beta": 3.5,
        },
        lambda residual, v_cond, v_uncond, beta: residual + v_uncond + beta * (v_cond - v_uncond),
        fused=True,
    ),
    *(
        Case(
            f"unipc_step.order{order}",
            diffusion.unipc_step,
            _unipc(order, order),
            oracles.unipc_step,
            fused=True,
            wide=("sample", "prev_m1", "prev_m2", "prev_last"),
        )
        for order in (1, 2)
    ),
    Case(
        "teacher_force_first_frame_",
        _written(diffusion.teacher_force_first_frame_),
        lambda m: {"video": m(1, 2, m.L, 1, m.D), "cond": m(1, 2, 1, 1, m.D)},
        oracles.teacher_force_first_frame,
    ),
    Case(
        "decode_postprocess",
        diffusion.decode_postprocess,
        lambda m: {"decoded": m(m.B, 3, 4, m.L, m.D)},
        oracles.decode_postprocess,
        fused=True,
        kinds=("real",),
        **FLOAT32_RESULT,
    ),
    Case(
        "pack_tail",
        diffusion.pack_tail,
        lambda m: {"tail": m(m.D), "flat_dim": m.L * m.D + 1},
        oracles.pack_tail,
    ),
    Case(
        "extract_tail",
        diffusion.extract_tail,
        lambda m: {"flat": m(m.L * m.D), "tail_numel": m.D + 1},
        lambda flat, tail_numel: flat[-tail_numel:],
    ),
    Case(
        "add_bias_zero_tail",
        diffusion.add_bias_zero_tail,
        lambda m: {"x": m(m.L, m.D), "bias": m(m.D), "valid_cols": m.D - 1},
        oracles.add_bias_zero_tail,
        fused=True,
    ),
    Case(
        "add_bias_pair",
        diffusion.add_bias_pair,
        lambda m: {"x": m(m.L, m.D), "bias_a": m(m.D), "bias_b": m(m.D)},
        lambda x, bias_a, bias_b: x + bias_a + bias_b,
        fused=True,
    ),
]

CASES = [*_CONDITIONING, *_NORMS_AND_ATTENTION, *_SAMPLER_STEPS]
