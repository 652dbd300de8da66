"""The formulas of the pointwise diffusion functions, and their gradients."""

import functools
from typing import Any

import torch
from torch import Tensor

from complex_tensor._formulas import exponential, trigonometric
from complex_tensor._formulas.arithmetic import add, conj, mul, sub
from complex_tensor._formulas.pair import Pair, Value
from complex_tensor._fused.fusion import Fusion, Rounding, unchanged


def _modulate(rounded: Rounding, x: Value, scale: Value, shift: Value, constant: Value) -> Value:
    if rounded.on_cpu:
        # Torch's CPU kernel rounds a number before it adds it, and its CUDA kernel does not.
        constant = rounded(constant, 1)
    return add(rounded(mul(x, rounded(add(constant, scale), 1)), 0, 1), shift)


def _residual_gate_add(rounded: Rounding, residual: Value, update: Value, gate: Value) -> Value:
    return add(residual, rounded(mul(update, gate), 1, 2))


def _ada_values(rounded: Rounding, timestep: Value, table: Value) -> Value:
    return add(rounded(table, 0), timestep)


def _rope(_: Rounding, x: Value, freqs: Value) -> Value:
    return mul(x, freqs)


MODULATE = Fusion(
    _modulate,
    data=3,
    gradients={
        "x": lambda grad, scale, constant: mul(grad, conj(add(constant, scale))),
        "scale": lambda grad, x: mul(grad, conj(x)),
        "shift": unchanged,
    },
)
RESIDUAL_GATE_ADD = Fusion(
    _residual_gate_add,
    data=3,
    gradients={
        "residual": unchanged,
        "update": lambda grad, gate: mul(grad, conj(gate)),
        "gate": lambda grad, update: mul(grad, conj(update)),
    },
)
ADA_VALUES = Fusion(
    _ada_values, data=1, gradients={"timestep": unchanged, "table": unchanged}, contiguous=True
)
_ROPE_GRADIENTS = {
    "x": lambda grad, freqs: mul(grad, conj(freqs)),
    "freqs": lambda grad, x: mul(grad, conj(x)),
}
ROPE = Fusion(_rope, data=2, gradients=_ROPE_GRADIENTS, keeps_dtype=True)
ROPE_PAIRS = Fusion(
    _rope, data=2, gradients=_ROPE_GRADIENTS, keeps_dtype=True, pairs=True, name="rope_pairs"
)


def _sinusoid(_: Rounding | None, angle: Value) -> tuple[Value, Value]:
    if isinstance(angle, Pair):
        return trigonometric.sin(angle), trigonometric.cos(angle)
    return angle.sin(), angle.cos()


def _sinusoid_gradient(grad: tuple[Value, Value], angle: Value) -> Value:
    sin, cos = _sinusoid(None, angle)
    return sub(mul(grad[0], conj(cos)), mul(grad[1], conj(sin)))


def _frequency(_: Rounding, index: Tensor, decay: Tensor, span: Tensor) -> Tensor:
    # The order of diffusers' ops: an angle of 1000 shows the last bit of its frequency.
    return (decay * index / span).exp()


def _angle(t: Value, frequency: Tensor, scale: Tensor) -> Value:
    return mul(scale, mul(t, frequency))


def _sin_cos(_: Rounding, t: Value, *frequency: Tensor) -> tuple[Value, Value]:
    return _sinusoid(None, _angle(t, *frequency))


def _cos_sin(_: Rounding, t: Value, *frequency: Tensor) -> tuple[Value, Value]:
    return _sinusoid(None, _angle(t, *frequency))[::-1]


def _phasor(_: Rounding, t: Value, *frequency: Tensor) -> Pair:
    angle = _angle(t, *frequency)
    if isinstance(angle, Pair):
        return exponential.exp(Pair(-angle.im, angle.re))
    return Pair(angle.cos(), angle.sin())


SINUSOID = Fusion(_sinusoid, 1, {"angle": _sinusoid_gradient}, results=2, joined=True)
FREQUENCY = Fusion(_frequency, data=1)
SIN_COS = Fusion(_sin_cos, data=1, results=2, joined=True)
COS_SIN = Fusion(_cos_sin, data=1, results=2, joined=True)
PHASOR = Fusion(_phasor, data=1, makes_complex=True)


def _euler_step(_: Rounding, latent: Value, velocity: Value, dt: Value) -> Value:
    return add(latent, mul(velocity, dt))


def _cfg_combine(_: Rounding, residual: Value, cond: Value, uncond: Value, beta: Value) -> Value:
    return add(add(residual, uncond), mul(beta, sub(cond, uncond)))


def _unipc(corrector: int, predictor: int) -> Fusion:
    """Its operands: sample, velocity, the history that these orders use, sigma, ``c`` and ``p``."""
    history = len(unipc_history(corrector, predictor))

    def formula(rounded: Rounding, sample: Value, velocity: Value, *rest: Value) -> Any:
        previous, sigma, c, p = rest[:history], rest[history], rest[-8:-3], rest[-3:]
        m = sub(sample, rounded(mul(velocity, sigma), 1))
        last = [mul(c[0], sample), mul(c[4], m)]
        if corrector >= 1:
            last.append(add(mul(c[1], previous[1]), mul(c[2], previous[0])))
        if corrector == 2:
            last.append(mul(c[3], previous[2]))
        corrected = functools.reduce(add, last)
        following = add(mul(p[0], corrected), mul(p[1], m))
        if predictor == 2:
            following = add(following, mul(p[2], previous[0]))
        return following, m, corrected

    return Fusion(formula, 2 + history, results=3, name=f"unipc_{corrector}_{predictor}")


def unipc_history(corrector: int, predictor: int) -> tuple[str, ...]:
    return ("prev_m1", "prev_last", "prev_m2")[: corrector + 1 if corrector else predictor - 1]


def _decode_postprocess(_: Rounding, decoded: Tensor) -> Tensor:
    return ((decoded + 1) * 0.5).clamp(0, 1)


EULER_STEP = Fusion(
    _euler_step,
    data=2,
    gradients={
        "latent": unchanged,
        "velocity": lambda grad, dt: mul(grad, conj(dt)),
        "dt": lambda grad, velocity: mul(grad, conj(velocity)),
    },
)
CFG_COMBINE = Fusion(
    _cfg_combine,
    data=3,
    gradients={
        "residual": unchanged,
        "cond": lambda grad, beta: mul(grad, conj(beta)),
        "uncond": lambda grad, beta: sub(grad, mul(grad, conj(beta))),
        "beta": lambda grad, cond, uncond: mul(grad, conj(sub(cond, uncond))),
    },
    keeps_dtype=True,
)
UNIPC = [[_unipc(corrector, predictor) for predictor in (1, 2)] for corrector in (0, 1, 2)]
DECODE_POSTPROCESS = Fusion(_decode_postprocess, data=1, contiguous=True)


def _copy(_: Rounding, x: Value) -> Value:
    return x


def _before_tail(value: Value, offset: Tensor) -> Value:
    """``value`` where a column's offset from the tail is negative, and zero elsewhere."""
    if isinstance(value, Pair):
        return Pair(*(torch.where(offset < 0, part, 0.0) for part in value))
    return torch.where(offset < 0, value, 0.0)


def _add_bias_zero_tail(_: Rounding, x: Value, bias: Value, offset: Tensor) -> Value:
    return _before_tail(add(x, bias), offset)


def _add_bias_pair(rounded: Rounding, x: Value, bias_a: Value, bias_b: Value) -> Value:
    return add(rounded(add(x, bias_a), 0, 1), bias_b)


COPY = Fusion(_copy, data=1, gradients={"x": unchanged})
ADD_BIAS_ZERO_TAIL = Fusion(
    _add_bias_zero_tail,
    data=2,
    gradients=dict.fromkeys(("x", "bias"), lambda grad, offset: _before_tail(grad, offset)),
)
ADD_BIAS_PAIR = Fusion(
    _add_bias_pair, data=3, gradients=dict.fromkeys(("x", "bias_a", "bias_b"), unchanged)
)
