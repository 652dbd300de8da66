"""The fused op of CONTRIBUTING.md, added to a copy of the tree as the page says."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]


def test_the_tutorial_adds_a_working_op(tmp_path):
    pytest.importorskip("triton")
    for folder in ("complex_tensor", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    page = (ROOT / "CONTRIBUTING.md").read_text("utf-8")
    files = dict(re.findall(r"^```python file=(\S+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        with (tmp_path / name).open("a", encoding="utf-8") as file:
            file.write(text)
    (test,) = (name for name in files if name.startswith("tests/"))
    interpreted = {} if torch.cuda.is_available() else {"TRITON_INTERPRET": "1"}
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test],
        cwd=tmp_path,
        env=os.environ | interpreted,
        capture_output=True,
        text=True,
    )
    assert re.search(r"^2 passed(, \d+ (warning|deselected)s?)* in", run.stdout, re.MULTILINE), (
        run.stdout
    )
