"""The MRI example learns, keeps its held-out rows out of training, and explains bad input."""

import math

import numpy as np
import pytest
import torch

pytest.importorskip("matplotlib")

from examples import mri


def test_a_short_run_beats_zero_filling_on_rows_it_never_saw(tmp_path, monkeypatch, capsys):
    image = mri.sample_image()[::2]
    np.save(tmp_path / "image.npy", image.numpy())
    trained_on, train = [], mri.train

    def spy(regions, *args):
        trained_on.extend(regions)
        return train(regions, *args)

    monkeypatch.setattr(mri, "train", spy)
    picture = tmp_path / "out.png"
    scores = mri.main([str(tmp_path / "image.npy"), "--steps", "100", "--output", str(picture)])
    assert min(scores["DiT, Euler"], scores["DiT, UniPC"]) > scores["Zero-filled"] + 0.5
    assert picture.read_bytes().startswith(b"\x89PNG")
    assert "rows 56 to 79" in capsys.readouterr().out
    outside = torch.cat([image[:56], image[80:]])
    torch.testing.assert_close(torch.cat(trained_on), outside / outside.abs().max())


def test_the_samplers_solve_a_known_flow():
    """For data of variance 4, the flow scales a sample by its standard deviation at each σ."""

    def velocity(x, sigma):
        return x * (sigma - 4 * (1 - sigma)) / (sigma**2 + 4 * (1 - sigma) ** 2)

    def error(sampler, steps):
        sigmas = torch.linspace(1, 0.2, steps + 1).tolist()
        return abs(sampler(velocity, torch.ones(1), sigmas).item() - math.sqrt(0.04 + 4 * 0.64))

    assert error(mri.euler, 16) / error(mri.euler, 32) == pytest.approx(2, rel=0.15)
    assert error(mri.unipc, 32) < error(mri.euler, 32) / 5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read"),
        (b"not an array", "is not a .npy file"),
        (np.ones((2, 64, 64)), "has shape (2, 64, 64), but must be one 2-D image"),
        (np.ones((8, 64)), "with sides from 64"),
        (np.full((64, 64), "a"), "has dtype <U1"),
        (np.where(np.eye(64), np.nan, 1), "NaN or infinity in 64 of its pixels"),
        (np.zeros((64, 64)), "is all zero"),
    ],
)
def test_a_bad_file_gets_one_line(content, message, tmp_path, capsys):
    path = tmp_path / "image.npy"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content is not None:
        np.save(path, content)
    with pytest.raises(SystemExit) as caught:
        mri.main([str(path)])
    assert caught.value.code == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
