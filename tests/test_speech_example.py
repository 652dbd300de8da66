"""The speech example learns, holds speech out of training, reads any WAV and explains bad input."""

import math

import numpy as np
import pytest
import torch

pytest.importorskip("matplotlib")
pytest.importorskip("soundfile")

import soundfile

from examples import speech


def tones(rate, seconds=0.5):
    time = np.arange(round(rate * seconds)) / rate
    return 0.4 * np.sin(2 * np.pi * 220 * time) + 0.3 * np.cos(2 * np.pi * 1500 * time)


def test_a_short_run_denoises_speech_that_it_never_saw(tmp_path, monkeypatch, capsys):
    recording = speech.load_speech(speech.sample_path())[: 5 * speech.RATE]
    soundfile.write(tmp_path / "in.wav", recording.numpy(), speech.RATE, "FLOAT")
    given = []
    for name in ("train", "tune_wiener"):

        def spy(audio, *args, learn=getattr(speech, name)):  # noqa: B008
            given.append(audio)
            return learn(audio, *args)

        monkeypatch.setattr(speech, name, spy)
    folder = tmp_path / "out"
    scores = speech.main([str(tmp_path / "in.wav"), "--steps", "30", "--output", str(folder)])

    for name in (speech.WIENER, speech.ONE_STEP, speech.FOUR_STEPS):
        assert scores[name] > scores[speech.NOISY] + 4
    assert f"Best: {max(scores, key=scores.get)}\n" in capsys.readouterr().out
    assert (folder / "speech.png").read_bytes().startswith(b"\x89PNG")

    clean, noisy, denoised = (
        torch.from_numpy(soundfile.read(folder / name, dtype="float32")[0])
        for name in ("clean.wav", "noisy.wav", "u-net-1-step.wav")
    )
    assert speech.si_sdr(denoised, clean) == pytest.approx(scores[speech.ONE_STEP], abs=0.01)
    untrained = speech.denoise(
        speech.UNet(speech.Settings.widths), noisy / (noisy - clean).std(), 1
    )
    assert scores[speech.ONE_STEP] > speech.si_sdr(untrained, clean) + 0.5
    seen, held_out = (recording - recording.mean()).split(4 * speech.RATE)
    assert speech.si_sdr(clean, held_out) > 50
    assert [speech.si_sdr(audio, seen) > 50 for audio in given] == [True, True]


def test_si_sdr_ignores_scale():
    clean, error = torch.tensor([3.0, 4.0]), torch.tensor([-0.4, 0.3])
    assert speech.si_sdr(7 * (clean + error), clean) == pytest.approx(20)


@pytest.mark.parametrize(
    ("rate", "subtype", "container", "gains"),
    [
        (8000, "PCM_U8", "WAV", [1]),
        (8000, "ULAW", "WAV", [1]),
        (16000, "PCM_16", "WAV", [1, -1]),
        (44100, "PCM_24", "WAVEX", [0, 0, 1, 0, 0, 0]),
        (22050, "PCM_32", "RF64", [1]),
        (48000, "FLOAT", "WAV", [0, 100]),
        (96000, "DOUBLE", "WAV", [1e-6]),
    ],
)
def test_every_format_gives_the_same_sound(rate, subtype, container, gains, tmp_path):
    path = tmp_path / "in.wav"
    soundfile.write(path, np.outer(tones(rate), gains), rate, subtype, format=container)
    expected = tones(speech.RATE)
    error = speech.load_speech(path).numpy() - expected / expected.std()
    assert error.std() < (0.02 if rate == 8000 else 1e-3)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, [], "cannot read"),
        (b"not a sound", [], "is not a readable WAV file"),
        (np.zeros(0), [], "is too short: it lasts 0 ms"),
        (tones(8000), [], "it lasts 0.50 s in all, and 2 s are needed"),
        (np.full(24000, 0.5), [], "in.wav is silent"),
        (np.r_[tones(8000, 3), np.zeros(16000)], [], "silent after 4.0 s"),
        (np.r_[np.zeros(36000), tones(8000)], [], "silent before 4.0 s"),
        (np.r_[tones(8000, 3), math.nan], [], "NaN or infinity in 1 of its samples"),
        (tones(8000, 3), ["--steps", "0"], "--steps must be at least 1"),
        (tones(8000, 3), ["--snr", "nan"], "--snr must be from"),
        (tones(8000, 3), ["--output", "in.wav"], "cannot make the folder in.wav"),
    ],
)
def test_bad_input_gets_one_line(content, options, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if isinstance(content, bytes):
        (tmp_path / "in.wav").write_bytes(content)
    elif content is not None:
        soundfile.write("in.wav", content, 8000, "FLOAT")
    with pytest.raises(SystemExit) as caught:
        speech.main(["in.wav", *options])
    assert caught.value.code == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "denoised").exists()
