"""Without a card, the ``test_kernels*.py`` files run in Triton's interpreter.

Triton chooses between compiling and interpreting when it is imported, so they need a process.
"""

import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from tests.conftest import NO_CARD, runs_kernels

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(torch.cuda.is_available(), reason="the same tests run on the card")
def test_kernels_in_the_interpreter(tmp_path):
    pytest.importorskip("triton")
    files = sorted(path.relative_to(ROOT) for path in ROOT.glob("tests/**/*.py"))
    files, report = list(filter(runs_kernels, files)), tmp_path / "report.xml"
    options = ["-q", "-p", "no:cacheprovider", f"--junitxml={report}", "-o", "junit_family=xunit1"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *files],
        cwd=ROOT,
        env={**os.environ, "TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr

    modules, launches, skipped = set(), defaultdict(int), []
    for test in ElementTree.parse(report).iter("testcase"):
        modules.add(module := test.get("classname"))
        if (skip := test.find("skipped")) is None:
            launches[module] += int(test.find("properties/*[@name='launches']").get("value"))
        elif skip.get("type") != "pytest.xfail" and skip.get("message") != NO_CARD:
            skipped.append(f"{module} {test.get('name')}: {skip.get('message')}")
    assert modules == {".".join(path.with_suffix("").parts) for path in files}
    assert skipped == []
    assert launches
    assert [module for module, count in launches.items() if not count] == [], "launched no kernel"
