import dataclasses
import json
import multiprocessing
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from complex_tensor.__main__ import main
from complex_tensor.testing import CASES, parallel


def test_json_is_alone_on_standard_output():
    command = [sys.executable, "-m", "complex_tensor", "check", "add", "--json", "--device", "cpu"]
    command += ["--jobs", "2"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    run = json.loads(done.stdout)
    assert run["passed"]
    assert [result["kind"] for result in run["results"]] == ["real", "planar", "interleaved"]
    assert "[  3/3] add, " in done.stderr


def test_a_process_that_dies_fails_its_task_alone(monkeypatch):
    # The processes do not know this case, so looking it up ends them.
    monkeypatch.setitem(CASES, "unknown", CASES["cast"])
    tasks = [("unknown", "real"), ("cast", "real")]
    reports = {x.op: x.failures for x in parallel.run_tasks(tasks, torch.device("cpu"), 2)}
    assert reports == {
        "unknown": ["unknown [real, its process]: ended with exit code 1"],
        "cast": [],
    }
    assert multiprocessing.active_children() == []


def test_long_builds_start_first_and_the_kinds_of_a_case_apart():
    tasks = [(case.name, kind) for case in CASES.values() for kind in case.kinds]
    order = parallel.longest_first(tasks)
    assert sorted(order) == sorted(tasks)
    # These take the longest, though no single fused kernel computes them.
    assert {task for task in tasks if task[0].endswith(".whiten")} <= set(order[:16])
    for name, kind in tasks:
        if kind != "planar" and "planar" in CASES[name].kinds:
            assert order.index((name, "planar")) + 1 < order.index((name, kind))


def test_table(capsys, device):
    assert main(["check", "cast", "--device", device]) == 0
    header, _, planar, *_, summary = capsys.readouterr().out.splitlines()
    assert header.split()[-3:] == ["gradcheck", "gradgradcheck", "path"]
    path = "triton" if device == "cuda" else "torch"
    assert planar.split()[-3:] == ["forward-only", "forward-only", path]
    assert summary.startswith(f"3 of 3 passed on {device}")


def test_a_failure_sets_the_exit_code(capsys, monkeypatch):
    wrong = dataclasses.replace(CASES["cast"], oracle=lambda x: x * torch.nan)
    monkeypatch.setitem(CASES, "cast", wrong)
    assert main(["check", "cast", "--jobs", "1"]) == 1
    assert "cast [planar, float16]: output 0 is inf from native" in capsys.readouterr().out
    assert main(["check", "cast", "--json", "--jobs", "1"]) == 1
    run = json.loads(capsys.readouterr().out)
    assert not run["passed"]
    assert run["results"][0]["errors"]["float32"] is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "modulat"], "unknown op 'modulat'; did you mean modulate?"),
        (["check", "--device", "cuda:99"], "device 'cuda:99' is not available"),
        (["check", "--device", "gpu"], "device 'gpu' is not available"),
        (["check", "--jobs", "0"], "--jobs must be at least 1"),
        ([], "required: check"),
    ],
)
def test_a_wrong_argument_gets_one_line(arguments, message, capsys):
    with pytest.raises(SystemExit) as caught:
        main(arguments)
    assert caught.value.code == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
