import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.core.protocols.bypass_probe import CALLS


def probe(*names):
    run = subprocess.run(
        [sys.executable, "-m", "tests.core.protocols.bypass_probe", *names],
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
    )
    last_call = run.stdout.splitlines()[-1:]
    assert (run.returncode, last_call) == (0, ["finished"]), f"{last_call}\n{run.stderr}"


def test_no_call_crashes_or_misreads_the_wrappers_storage():
    probe(*(name for name in CALLS if name != "TorchScript"))


@pytest.mark.skipif(not hasattr(torch.jit, "save"), reason="this torch has no TorchScript")
def test_a_torchscript_file_gives_the_values_or_an_error():
    probe("TorchScript")
