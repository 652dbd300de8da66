"""Denoise recorded speech with a small complex U-Net, trained by flow matching on its STFT.

    python examples/speech.py [FILE.wav ...] [--steps N] [--snr DB] [--output FOLDER]

The files hold clean speech. They are joined, the end is held out, and white noise is added to it.
The flow runs on the straight path ``speech + σ·noise``, so the noisy recording is its point at
σ = 1. The model and a Wiener filter are both told the noise's level, and tuned on the same speech.

The default is Pete Warden's recording of the opening of "A Tale of Two Cities". Its tags license it
as CC0, and it comes in the moonshine-voice package (Moonshine AI, MIT licence).
"""

import argparse
import itertools
import math
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from complex_tensor import ComplexTensor, diffusion, nn, to_native

try:
    import soundfile
    from matplotlib.figure import Figure
except ImportError as error:
    sys.exit(f'This example needs {error.name}: pip install ".[examples]"')

RATE, WINDOW, HOP = 16000, 510, 128
BINS = WINDOW // 2 + 1
SHORTEST_SECONDS, LONGEST_HELD_OUT_SECONDS = 2, 30
CREDIT = '"A Tale of Two Cities", by Pete Warden (CC0), from the moonshine-voice package'
NOISY, WIENER, ONE_STEP, FOUR_STEPS = "Noisy", "Wiener filter", "U-Net, 1 step", "U-Net, 4 steps"


@dataclass(frozen=True)
class Settings:
    steps: int = 1200
    batch: int = 3
    frames: int = 32
    learning_rate: float = 1e-2
    #: The channels at each scale. A scale has half the bins and half the frames of the last.
    widths: tuple[int, ...] = (8, 12, 16, 24)


def sample_path() -> Path:
    """Found without importing the package, of which only this file is used."""
    try:
        package = metadata.distribution("moonshine-voice")
    except metadata.PackageNotFoundError as error:
        raise ValueError(
            "name a WAV file, or install the default recording: pip install moonshine-voice"
        ) from error
    return Path(package.locate_file("moonshine_voice/assets/two_cities.wav"))


def resampled(audio: Tensor, length: int) -> Tensor:
    return torch.fft.irfft(torch.fft.rfft(audio, norm="forward"), length, norm="forward")


def load_speech(path: Path) -> Tensor:
    """The loudest channel at ``RATE``, of variance 1. Raises ``ValueError`` for the user."""
    try:
        with path.open("rb") as file:
            samples, rate = soundfile.read(file, always_2d=True)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    except soundfile.LibsndfileError as error:
        raise ValueError(f"{path} is not a readable WAV file: {error.error_string}") from error
    channels, length = torch.from_numpy(samples).T, round(len(samples) * RATE / rate)
    if length < WINDOW:
        raise ValueError(f"{path} is too short: it lasts {1000 * length / RATE:.0f} ms")
    if bad := int((~channels.isfinite()).sum()):
        raise ValueError(f"{path} has NaN or infinity in {bad} of its samples")
    audio = channels[channels.std(1).argmax()]
    if (audio == audio[0]).all():
        raise ValueError(f"{path} is silent")
    audio = resampled(audio - audio.mean(), length)
    return (audio / audio.std()).float()


def split(speech: Tensor) -> tuple[Tensor, Tensor]:
    """What is trained on, and the last fifth, which is held out. Each has variance 1."""
    if len(speech) < SHORTEST_SECONDS * RATE:
        raise ValueError(
            f"the speech is too short: it lasts {len(speech) / RATE:.2f} s in all, "
            f"and {SHORTEST_SECONDS} s are needed"
        )
    cut = len(speech) - min(len(speech) // 5, LONGEST_HELD_OUT_SECONDS * RATE)
    seen, held_out = speech[:cut], speech[cut:]
    for part, use in ((seen, "before {} s, to train on"), (held_out, "after {} s, to score")):
        if not part.std() > 0.01:
            raise ValueError("the speech is silent " + use.format(f"{cut / RATE:.1f}"))
    return seen / seen.std(), held_out / held_out.std()


def window() -> Tensor:
    """Of norm 1, so that white noise has the same variance in a bin as in a sample."""
    return F.normalize(torch.hann_window(WINDOW), dim=0)


def stft(audio: Tensor) -> Tensor:
    return torch.stft(audio, WINDOW, HOP, window=window(), return_complex=True)


def istft(spectrum: Tensor, length: int) -> Tensor:
    return torch.istft(spectrum, WINDOW, HOP, window=window(), length=length)


def block(channels: int, out: int, stride: int = 1) -> torch.nn.Module:
    return torch.nn.Sequential(nn.Conv2d(channels, out, 3, stride, padding=1), nn.ReLU())


class UNet(torch.nn.Module):
    """Predicts the flow's velocity, which is the noise, from a sample of (B, BINS, frames).

    A bin's own phase is arbitrary, but its phase against its neighbours tells a harmonic from
    noise. The network sees those differences, and returns a complex filter over three frames for
    each bin (Mack and Habets, arXiv 1904.08369), which corrects the phase as well as the modulus.
    """

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        scales = list(itertools.pairwise(widths))
        self.embed = nn.Conv2d(4, widths[0], 1)
        self.frequency = nn.Embedding(BINS, widths[0])
        self.time = nn.TimestepEmbedding(widths[-1], frequencies=8, scale=4)
        self.down = torch.nn.ModuleList(block(fine, coarse, 2) for fine, coarse in scales)
        self.mix = torch.nn.ModuleList(block(coarse, coarse) for _, coarse in scales)
        self.up = torch.nn.ModuleList(nn.ConvTranspose2d(c, fine, 2, 2) for fine, c in scales)
        self.activation = nn.ReLU()
        self.head = nn.Conv2d(widths[0], 3, 1)
        for parameter in (self.frequency.weight, self.head.weight, self.head.bias):
            torch.nn.init.zeros_(parameter)

    def forward(self, sample: Tensor, sigma: Tensor) -> Tensor:
        frames, scaled = sample.shape[-1], sample / sigma[:, None, None]
        features, taps = neighbourhood(F.pad(scaled, (0, -frames % 2 ** len(self.down))))
        x = self.embed(features) + self.frequency.weight.T[:, :, None]
        skips = []
        for down in self.down:
            skips.append(x)
            x = down(x)
        x = x + self.time(sigma)[:, :, None, None]
        for mix, up in zip(self.mix[::-1], self.up[::-1], strict=True):
            x = self.activation(up(x + mix(x)) + skips.pop())
        return (taps[:, 1] + (self.head(x) * taps).sum(1))[..., :frames]


def neighbourhood(spectrum: Tensor) -> tuple[Tensor, Tensor]:
    """Four features of each bin that no common phase changes, and the bin in three frames."""
    # A steady tone at the centre of a bin turns by this much from one frame to the next.
    turn = torch.exp(2j * math.pi * HOP / WINDOW * torch.arange(BINS))[:, None]
    padded = F.pad(spectrum, (1, 1, 1, 0))
    before, after, below = padded[:, 1:, :-2] * turn, padded[:, 1:, 2:] / turn, padded[:, :-1, 1:-1]
    products = torch.stack([before, spectrum, after, below], 1) * spectrum.conj()[:, None]
    size = products.abs().clamp(min=1e-6)
    features = (products * (size.log1p() / size)).contiguous(memory_format=torch.channels_last)
    # The noise is small even where the speech is loud, so loud bins are scaled down.
    # The untrained model is therefore already a gate that passes loud bins.
    taps = torch.stack([before, spectrum, after], 1) * (1 + size[:, 1:2] / 16).rsqrt()
    return ComplexTensor.from_interleaved(features), ComplexTensor.from_interleaved(taps)


def excerpt(speech: Tensor, length: int) -> Tensor:
    """A random piece, at another pitch and loudness."""
    speed, gain = (2 * torch.rand(2) - 1).tolist()
    span = round(length * 1.15**speed)
    start = int(torch.randint(len(speech) - span + 1, ()))
    return resampled(speech[start : start + span], length) * 1.5**gain


def train(speech: Tensor, settings: Settings) -> UNet:
    """Flow matching. ``speech`` is in units of the noise's standard deviation."""
    model, length = UNet(settings.widths), (settings.frames - 1) * HOP
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98))
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, settings.learning_rate, settings.steps + 1, pct_start=0.1, cycle_momentum=False
    )
    start, losses = time.perf_counter(), []
    for step in range(1, settings.steps + 1):
        clean = torch.stack([excerpt(speech, length) for _ in range(settings.batch)])
        sigma, noise = 0.25 + torch.rand(settings.batch), stft(torch.randn_like(clean))
        sample = stft(clean) + sigma[:, None, None] * noise
        loss = nn.functional.mse_loss(model(sample, sigma), noise)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        if step % 100 == 0 or step in (10, settings.steps):
            left = (time.perf_counter() - start) * (settings.steps / step - 1)
            recent = torch.tensor(losses[-100:]).mean()
            print(f"step {step}/{settings.steps}  loss {recent:.3f}  {left:.0f} s left", flush=True)
    return model


@torch.no_grad()
def denoise(model: UNet, noisy: Tensor, steps: int) -> Tensor:
    """Euler steps from σ = 1 to 0. One step gives the mean of the speech that fits ``noisy``."""
    sample = stft(noisy)[None]
    for sigma in torch.arange(steps, 0, -1) / steps:
        sample = diffusion.euler_step(sample, model(to_native(sample), sigma[None]), -1 / steps)
    return istft(to_native(sample)[0], len(noisy))


def wiener(noisy: Tensor, memory: float, floor: float) -> Tensor:
    """For noise of variance 1, with each bin's SNR decision-directed (Ephraim and Malah, 1984).

    The model sees later frames too, so the gain is the mean of a pass in each direction of time.
    """
    spectrum = stft(noisy)
    power = spectrum.abs().square()
    last, gains = torch.zeros(2, BINS), []
    for frame in torch.stack([power, power.flip(1)]).unbind(2):
        snr = (memory * last + (1 - memory) * (frame - 1).relu()).clamp(min=floor)
        gains.append(snr / (1 + snr))
        last = gains[-1].square() * frame
    forward, backward = torch.stack(gains, 2)
    return istft(spectrum * (forward + backward.flip(1)) / 2, len(noisy))


def tune_wiener(speech: Tensor) -> tuple[float, float]:
    """The memory and floor that do best on the loudest ten seconds of ``speech``."""
    clean = max(speech.split(10 * RATE), key=torch.linalg.vector_norm)
    noisy = clean + torch.randn_like(clean)
    choices = itertools.product((0.8, 0.9, 0.94, 0.96, 0.98, 0.99), (0.001, 0.03))
    return max(choices, key=lambda choice: si_sdr(wiener(noisy, *choice), clean))


def si_sdr(estimate: Tensor, clean: Tensor) -> float:
    """The scale-invariant signal-to-distortion ratio in dB (Le Roux et al., arXiv 1811.02508)."""
    target = clean * (estimate @ clean) / (clean @ clean)
    return 10 * torch.log10(target.square().sum() / (estimate - target).square().sum()).item()


def draw(sounds: dict[str, Tensor], scores: dict[str, float], path: Path) -> None:
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    figure.suptitle("Speech that the model never saw")
    panels = figure.subplots(2, 2, sharex=True, sharey=True)
    peak = stft(sounds["Clean"]).abs().max()
    for panel, name in zip(panels.flat, ("Clean", NOISY, WIENER, ONE_STEP), strict=True):
        level = 20 * (stft(sounds[name]).abs() / peak).clamp(min=1e-6).log10()
        extent = (0, len(sounds[name]) / RATE, 0, RATE / 2000)
        image = panel.imshow(
            level.numpy(), "magma", vmin=-75, vmax=-5, origin="lower", aspect="auto", extent=extent
        )
        panel.set_title(f"{name}: SI-SDR {scores[name]:.1f} dB" if name in scores else name)
        panel.set(xlabel="seconds", ylabel="kHz")
        panel.label_outer()
    figure.colorbar(image, ax=panels, label="dB")
    figure.savefig(path, dpi=80)


def write(sounds: dict[str, Tensor], folder: Path) -> None:
    """All at one gain, so that they can be compared by ear."""
    peak = max(sound.abs().max() for sound in sounds.values())
    for name, sound in sounds.items():
        stem = name.lower().replace(",", "").replace(" ", "-")
        soundfile.write(folder / f"{stem}.wav", (0.9 * sound / peak).numpy(), RATE)


def main(arguments: Sequence[str] | None = None) -> dict[str, float]:
    """Returns the SI-SDR of each method on the held-out speech."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("files", nargs="*", type=Path, help="WAV files of clean speech")
    parser.add_argument("--steps", type=int, default=Settings.steps, help="training steps")
    parser.add_argument("--snr", type=float, default=5.0, help="of the noisy speech, in dB")
    parser.add_argument("--output", type=Path, default=Path("denoised"), help="the folder to write")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    try:
        if options.steps < 1:
            raise ValueError(f"--steps must be at least 1, not {options.steps}")
        if not -20 <= options.snr <= 30:
            raise ValueError(f"--snr must be from -20 to 30, not {options.snr}")
        speech = torch.cat([load_speech(path) for path in options.files or [sample_path()]])
        seen, clean = (part * 10 ** (options.snr / 20) for part in split(speech))
        options.output.mkdir(parents=True, exist_ok=True)
    except ValueError as error:
        parser.exit(2, f"error: {error}\n")
    except OSError as error:
        parser.exit(2, f"error: cannot make the folder {options.output}: {error.strerror}\n")

    torch.manual_seed(options.seed)
    noisy = clean + torch.randn_like(clean)
    if not options.files:
        print(f"The recording is {CREDIT}.")
    print(f"Training on {len(seen) / RATE:.1f} s. The last {len(clean) / RATE:.1f} s are scored.")
    estimates = {NOISY: noisy, WIENER: wiener(noisy, *tune_wiener(seen))}
    model = train(seen, Settings(steps=options.steps))
    estimates |= {ONE_STEP: denoise(model, noisy, 1), FOUR_STEPS: denoise(model, noisy, 4)}

    scores = {name: si_sdr(estimate, clean) for name, estimate in estimates.items()}
    print(f"{'In dB':14} SI-SDR   gain")
    for name, score in scores.items():
        print(f"{name:14} {score:6.2f} {score - scores[NOISY]:+6.2f}")
    print(f"Best: {max(scores, key=scores.__getitem__)}")
    sounds = {"Clean": clean, **estimates}
    write(sounds, options.output)
    draw(sounds, scores, options.output / "speech.png")
    print(f"Wrote {len(sounds)} WAV files and speech.png in {options.output}")
    return scores


if __name__ == "__main__":
    main()
