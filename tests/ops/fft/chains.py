"""What a chain's steps mean, in NumPy and double precision, and random chains."""

import numpy as np
import torch

from complex_tensor import ComplexTensor, to_native
from complex_tensor._ops.fft import steps as s


def as_array(x):
    if isinstance(x, ComplexTensor):
        x = to_native(x.cast_parts(torch.float64))
    x = x.detach().resolve_conj().cpu()
    return x.to(torch.complex128 if x.is_complex() else torch.float64).numpy()


def _resize(x, step):
    x = np.moveaxis(x, step.dim, -1)
    result = np.zeros((*x.shape[:-1], step.stop - step.start), x.dtype)
    for at in range(max(step.start, 0), min(step.stop, step.size)):
        result[..., at - step.start] = x[..., at]
    return np.moveaxis(result, -1, step.dim)


def _weigh(x, step):
    weights = np.ones(step.size)
    weights[step.start : step.stop] = step.weight
    return x * weights.reshape(-1, *[1] * (-step.dim - 1))


def _frames(x, step):
    return np.lib.stride_tricks.sliding_window_view(x, step.size, -1)[..., :: step.hop, :]


def _transform(x, step):
    return (
        np.fft.fft(x, axis=step.dim) if step.forward else np.fft.ifft(x, axis=step.dim) * step.size
    )


_MEANINGS = {
    s.Resize: _resize,
    s.Roll: lambda x, step: np.roll(x, step.shift, step.dim),
    s.Weigh: _weigh,
    s.Frames: _frames,
    s.Transform: _transform,
    s.FromReal: lambda x, step: np.fft.rfft(x, axis=step.dim),
    s.ToReal: lambda x, step: np.fft.irfft(x, step.samples, step.dim) * step.samples,
    s.RealPart: lambda x, step: x.real,
    s.Modulus: lambda x, step: np.abs(x),
}


def by_numpy(op, *tensors):
    x, *factors = map(as_array, tensors)
    for step in op.steps:
        if isinstance(step, s.Add):
            term = factors[step.operand].conj() if step.conj else factors[step.operand]
            x = x * step.weight + (-term if step.subtracts else term)
        elif isinstance(step, s.Mask):
            x = np.where(factors[step.operand] != 0, x, 0)
        elif isinstance(step, s.Multiply):
            x = x * (factors[step.operand].conj() if step.conj else factors[step.operand])
        else:
            x = _MEANINGS[type(step)](x, step)
    return x * (abs(op.scale) if isinstance(op.steps[-1], s.Modulus) else op.scale)


def error_of(result, expected):
    assert result.shape == expected.shape
    assert result.is_complex() == np.iscomplexobj(expected)
    return np.linalg.norm(as_array(result) - expected) / (np.linalg.norm(expected) or 1)


def random_tensor(rng, shape, is_complex, device):
    """With any order of dims, gaps, an odd offset, either layout and a conjugation."""
    order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.4 else range(len(shape))
    gap = rng.choice((0, 0, 1, 2))
    sizes = [shape[dim] + gap for dim in order]
    x = torch.randn(sizes, dtype=torch.complex64 if is_complex else torch.float32, device=device)
    if is_complex and rng.random() < 0.5:
        x = ComplexTensor(x.real, x.imag)
    x = x[(slice(gap, None),) * len(shape)].permute(
        [list(order).index(d) for d in range(len(shape))]
    )
    return x.conj() if rng.random() < 0.2 else x


class RandomChain:
    """A transform or a filter, in one to three dims, with random work before, between and after."""

    LENGTHS = (2, 3, 4, 6, 7, 8, 9, 10, 12, 14, 15, 16, 20, 21, 24, 36)

    def __init__(self, rng, device):
        self.rng, self.device, self.steps, self.factors = rng, device, [], []
        rank = rng.randint(1, 3)
        dims = rng.sample(range(-rank, 0), rng.randint(1, rank))
        kind = rng.choice(("complex", "complex", "from real", "to real", "real filter"))
        self.shape = tuple(rng.randint(2, 9) for _ in range(rank))
        self.is_complex = kind == "to real" or (kind == "complex" and rng.random() < 0.8)
        self.source = random_tensor(rng, self.shape, self.is_complex, device)
        lengths = {dim: rng.choice(self.LENGTHS) for dim in dims}
        half = dims[0] if kind != "complex" else None
        self._decorate(complex_factors=kind in ("complex", "to real"))
        for dim, length in lengths.items():
            size = length // 2 + 1 if kind == "to real" and dim == half else length
            start = rng.choice((0, 0, -1, -2, 1))
            self._add(s.Resize(dim, self.shape[dim], start, start + size))
        self._decorate(complex_factors=kind in ("complex", "to real"), crops=False)
        forward = kind != "to real" and (half is not None or rng.random() < 0.5)
        if kind != "to real":
            for dim, n in lengths.items():
                self._add(s.FromReal(dim, n) if dim == half else s.Transform(dim, n, forward))
        if kind == "real filter" or (kind == "complex" and rng.random() < 0.6):
            self._between(dims)
        elif kind != "to real":
            lengths = {}
        for dim, n in reversed(lengths.items()):
            self._add(s.to_real(dim, n) if dim == half else s.Transform(dim, n, not forward))
        self._decorate(complex_factors=self.is_complex)
        if self.is_complex and rng.random() < 0.3:
            self._add(rng.choice((s.RealPart(), s.Modulus())))

    def _add(self, step):
        self.steps.append(step)
        self.shape = step.shape_after(self.shape, [x.shape for x in self.factors])
        kinds = [x.is_complex() for x in self.factors]
        self.is_complex = s.is_complex_after(step, self.is_complex, kinds)

    def _multiply(self, may_be_complex):
        rng = self.rng
        shape = [n if rng.random() < 0.6 else 1 for n in self.shape]
        shape = [2, *shape] if rng.random() < 0.15 else shape[rng.randrange(len(shape)) :]
        is_complex = may_be_complex and rng.random() < 0.7
        self.factors.append(random_tensor(rng, shape, is_complex, self.device))
        self._add(s.Multiply(len(self.factors) - 1, rng.random() < 0.3))

    def _decorate(self, complex_factors, crops=True):
        rng = self.rng
        for _ in range(rng.randint(0, 2)):
            dim = rng.randrange(-len(self.shape), 0)
            size, choice = self.shape[dim], rng.randrange(4)
            if choice == 0:
                self._add(s.Roll(dim, size, rng.randint(-size, size)))
            elif choice == 1 and crops and size > 3:
                self._add(s.Resize(dim, size, rng.randint(0, 2), size - rng.randint(0, size - 4)))
            elif choice == 2:
                self._add(s.Weigh(dim, size, 1, size, 0.5))
            else:
                self._multiply(complex_factors)

    def _between(self, dims):
        dim = self.rng.choice(dims)
        size = self.shape[dim]
        shift = self.rng.randrange(size)
        there = self.rng.choice(
            (s.Roll(dim, size, shift), s.Resize(dim, size, min(shift, size - 2), size))
        )
        self._add(there)
        self._multiply(True)
        self._add(there.adjoint()[0])
        self._decorate(complex_factors=True, crops=False)
