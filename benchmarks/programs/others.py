"""More programs, in other styles than ``models``, to show what carries over to other code.

Each builder returns ``(module, inputs, trains)``, as there.
"""

import math

import torch
from torch import nn


def neuralop(small=False):
    """The ``FNO`` of the neuraloperator package, unchanged, on a grid of odd size."""
    from neuralop.models import FNO

    batch, width, size, modes = (2, 4, 15, 6) if small else (16, 64, 141, 32)
    model = FNO(n_modes=(modes, modes), in_channels=3, out_channels=1, hidden_channels=width)
    x = torch.randn(batch, 3, size, size)
    # It keeps the grid of its first call, which therefore must not lie in a CUDA graph's memory.
    model.positional_embedding(x)
    return model, (x,), True


class RadarChain(nn.Module):
    def __init__(self, antennas, chirps, samples, beams):
        super().__init__()
        self.calibration = nn.Parameter(1 + 0.1 * torch.randn(antennas, dtype=torch.cfloat))
        self.range_window = nn.Parameter(torch.hamming_window(samples))
        self.register_buffer("doppler_window", torch.hamming_window(chirps))
        phase = math.pi * torch.outer(torch.arange(antennas), torch.linspace(-0.9, 0.9, beams))
        self.register_buffer("steering", torch.complex(phase.cos(), phase.sin()))

    def forward(self, adc):
        cube = torch.view_as_complex(adc) * self.calibration.view(1, -1, 1, 1)
        cube = cube - cube.mean(dim=3, keepdim=True)
        profiles = torch.fft.fft(cube * self.range_window, dim=3)
        profiles = profiles.narrow(3, 0, profiles.size(3) // 2)
        moving = profiles - 0.9 * torch.roll(profiles, 1, dims=2)
        doppler = torch.fft.fft(moving * self.doppler_window.unsqueeze(1), dim=2)
        doppler = torch.roll(doppler, doppler.size(2) // 2, dims=2)
        beams = torch.tensordot(doppler, self.steering.conj(), dims=([1], [0]))
        power = torch.view_as_real(beams).pow(2).sum(-1)
        noise = 0
        for cell in (-4, -3, -2, 2, 3, 4):
            noise = noise + power.roll(cell, 2)
        return torch.log1p(6 * power / noise)


def radar(small=False):
    """An FMCW radar: range and Doppler FFTs, a clutter filter, beams, and cell-averaging CFAR."""
    frames, *cube, beams = (2, 3, 8, 24, 4) if small else (16, 12, 128, 512, 48)
    return RadarChain(*cube, beams), (torch.randn(frames, *cube, 2),), True


class Ptychography(nn.Module):
    def __init__(self, field, size, modes):
        super().__init__()
        self.size = size
        self.slices = nn.Parameter(1 + 0.3 * torch.randn(2, field, field, dtype=torch.cfloat))
        self.probe = nn.Parameter(torch.randn(modes, size, size, dtype=torch.cfloat))
        ky, kx = torch.meshgrid(*[torch.fft.fftfreq(size)] * 2, indexing="ij")
        self.register_buffer("fresnel", torch.polar(torch.ones_like(kx), -20 * (kx**2 + ky**2)))

    def forward(self, positions, measured):
        pixels = torch.arange(self.size, device=positions.device)
        rows = positions[:, 0, None, None] + pixels[:, None]
        columns = positions[:, 1, None, None] + pixels
        wave = self.probe.unsqueeze(0)
        for n in range(self.slices.shape[0]):
            if n > 0:
                wave = torch.fft.ifftn(self.fresnel * torch.fft.fftn(wave, dim=(2, 3)), dim=(2, 3))
            wave = wave * self.slices[n][rows, columns].unsqueeze(1)
        far = torch.fft.fftn(wave, dim=(2, 3)) / self.size
        intensity = torch.sum(far.real**2 + far.imag**2, dim=1)
        intensity = intensity.roll((self.size // 2, self.size // 2), (1, 2))
        return torch.sqrt(intensity + 1e-6) - measured


def ptychography(small=False):
    """Multislice ptychography: a probe of several modes, scanned over an object of two slices."""
    scans, field, size, modes = (5, 20, 12, 2) if small else (400, 1024, 128, 4)
    inputs = (torch.randint(field - size, (scans, 2)), torch.rand(scans, size, size))
    return Ptychography(field, size, modes), inputs, True


def transformer(small=False):
    """A transformer block with no complex number in it."""
    batch, length, width = (2, 8, 16) if small else (8, 512, 512)
    block = nn.TransformerEncoderLayer(
        width, 8, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
    )
    return block, (torch.randn(batch, length, width),), True
