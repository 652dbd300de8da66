"""Seven programs of ``models`` under ``jax.jit``, which fuses complex ops.

Each takes the torch module's parameters and buffers by name, and then its inputs.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

# JAX would otherwise take most of a card that other processes share.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import Array
from jax.numpy import fft
from torch import Tensor, nn

from benchmarks import timing

Weights = dict[str, Array]
jax.config.update("jax_default_matmul_precision", "highest")


def _gelu(x: Array) -> Array:
    return jax.nn.gelu(x, approximate=False)


def fno(p: Weights, x: Array) -> Array:
    for i in range(4):
        m, spectrum = p[f"{i}.low"].shape[-1], fft.rfft2(x)
        kept = jnp.zeros_like(spectrum)
        for rows, name in ((slice(m), "low"), (slice(-m, None), "high")):
            mixed = jnp.einsum("bixy,ioxy->boxy", spectrum[..., rows, :m], p[f"{i}.{name}"])
            kept = kept.at[..., rows, :m].set(mixed)
        # TF32, as in torch's convolutions.
        skip = jnp.einsum("bixy,oi->boxy", x, p[f"{i}.skip.weight"][..., 0, 0], precision="default")
        x = _gelu(fft.irfft2(kept, s=x.shape[-2:]) + skip + p[f"{i}.skip.bias"][:, None, None])
    return x


def s4d(p: Weights, u: Array) -> Array:
    n, pole = u.shape[-1], -jnp.exp(p["log_decay"]) + 1j * p["frequency"]
    step = pole * jnp.exp(p["log_step"])
    powers = jnp.exp(step[..., None] * jnp.arange(n))
    taps = 2 * jnp.einsum("hn,hnl->hl", p["readout"] * (jnp.exp(step) - 1) / pole, powers).real
    return _gelu(fft.irfft(fft.rfft(u, 2 * n) * fft.rfft(taps, 2 * n), 2 * n)[..., :n] + u)


def lru(p: Weights, u: Array) -> Array:
    gate = jnp.exp(-jnp.exp(p["log_rate"]) + 1j * p["phase"])
    h = (u @ p["into"]) * jnp.sqrt(1 - abs(gate) ** 2)
    steps = jnp.broadcast_to(gate, (1, *h.shape[1:])), h
    _, h = jax.lax.associative_scan(lambda a, b: (a[0] * b[0], b[0] * a[1] + b[1]), steps, axis=1)
    return (h @ p["out"]).real


def mri(p: Weights, kspace: Array, coils: Array, mask: Array) -> Array:
    def centred(transform: Callable[..., Array], x: Array) -> Array:
        return fft.fftshift(transform(fft.ifftshift(x, (-2, -1)), norm="ortho"), (-2, -1))

    def adjoint(k: Array) -> Array:
        return (coils.conj() * centred(fft.ifft2, k * mask)).sum(1, keepdims=True)

    def dot(a: Array, b: Array) -> Array:
        return (a.conj() * b).sum((-2, -1), keepdims=True).real

    residual = direction = adjoint(kspace)
    image, size = 0, dot(residual, residual)
    for _ in range(6):
        mapped = adjoint(centred(fft.fft2, coils * direction)) + p["weight"] * direction
        step = size / dot(direction, mapped)
        image, residual = image + step * direction, residual - step * mapped
        size, before = dot(residual, residual), size
        direction = residual + size / before * direction
    return image


def mimo(p: Weights, channel: Array, received: Array, points: Array) -> Array:
    adjoint = channel.conj().mT
    factor = jnp.linalg.cholesky(adjoint @ channel + 0.1 * jnp.eye(channel.shape[-1]))
    symbols = jax.scipy.linalg.cho_solve((factor, True), adjoint @ received)
    return jax.nn.log_softmax(-(abs(symbols - points) ** 2) / 0.1)


def quantum(p: Weights, state: Array) -> Array:
    theta, phi = p["angles"][..., 0], p["angles"][..., 1]
    cos, sin, turn = jnp.cos(theta), jnp.sin(theta), jnp.exp(1j * phi)
    gates = jnp.stack((cos * turn, -sin * turn, sin * turn.conj(), cos * turn.conj()), -1)
    for layer in gates.reshape(*cos.shape, 2, 2):
        for qubit, gate in enumerate(layer):
            split = state.reshape(len(state), 2**qubit, 2, -1)
            state = jnp.einsum("ij,bajc->baic", gate, split).reshape(state.shape)
        state = state * p["entangler"]
    return abs(state) ** 2


def optics(p: Weights, field: Array) -> Array:
    n = field.shape[-1]
    for phase in p["phases"]:
        padded = jnp.pad(field * jnp.exp(1j * phase), ((0, 0), (0, n), (0, n)))
        field = fft.ifft2(fft.fft2(padded) * p["transfer"])[..., :n, :n]
    return abs(field) ** 2


_PROGRAMS = {f.__name__: f for f in (fno, s4d, lru, mri, mimo, quantum, optics)}


class Step:
    """A call returns the result, and then the gradient of each parameter, as JAX arrays."""

    def __init__(
        self, name: str, module: nn.Module, inputs: Sequence[Tensor], trains: bool
    ) -> None:
        self._device = inputs[0].device
        # This raises if JAX was built without the card, where it would otherwise time the CPU.
        (place, *_) = jax.devices(self._device.type)
        weights, buffers = dict(module.named_parameters()), dict(module.named_buffers())
        names = list(weights)
        self._arguments = jax.tree.map(
            lambda x: jax.device_put(x.numpy(force=True), place), (weights, buffers, inputs)
        )

        def loss(weights: Weights, buffers: Weights, inputs: Any) -> tuple[Array, Array]:
            out = _PROGRAMS[name](weights | buffers, *inputs)
            return (out * out.conj()).real.mean() / (1 + jnp.iscomplexobj(out)), out

        def step(*arguments: Any) -> list[Array]:
            if not trains:
                return [loss(*arguments)[1]]
            gradients, out = jax.grad(loss, has_aux=True)(*arguments)
            return [out, *(gradients[name] for name in names)]

        self._jitted = jax.jit(step)

    def __call__(self, times: int = 1) -> list[Array]:
        return jax.block_until_ready([self._jitted(*self._arguments) for _ in range(times)])[0]

    def results(self) -> list[Tensor]:
        """JAX's gradients are the conjugates of torch's."""
        out, *gradients = (torch.from_numpy(np.array(x)).to(self._device) for x in self())
        return [out, *(gradient.conj() for gradient in gradients)]

    def milliseconds(self, times: int = 4) -> float:
        """JAX has a stream of its own, so the host must wait for it. Several steps share a wait."""
        return timing.timed(lambda: self(times), self._device)["ms"] / times
