"""Every benchmark row computes the right thing, and the report judges it fairly."""

import dataclasses
import json
import os

import pytest
import torch

pytest.importorskip("matplotlib")

from benchmarks import measure, report, timing, verdicts
from benchmarks.__main__ import main
from benchmarks.rows import ROWS
from benchmarks.workers import Worker
from benchmarks.workload import Workload

CPU = torch.device("cpu")
LIMITS = {"copy": 1e12, "float32": 1e13, "tf32": 1e14, "bfloat16": 1e14}


@pytest.fixture(autouse=True)
def _no_clock(monkeypatch):
    monkeypatch.setattr(timing, "timed", lambda call, device: {"ms": 1.0, "host_ms": 1.0})


@pytest.mark.parametrize(
    "name", [name for name in ROWS if not name.endswith((".compiled", ".graphs"))]
)
def test_row_agrees_with_double_precision(name, monkeypatch):
    monkeypatch.setitem(ROWS, name, dataclasses.replace(ROWS[name], compiled=False))
    record = measure.measure(name, CPU, compiled_baseline=False)
    assert verdicts.failures(record) == []
    assert record["contenders"]["native"]["error"] < verdicts.LARGEST_ERROR[record["precision"]]


def test_failing_rows_are_reported_and_cost_no_others(tmp_path, monkeypatch, capsys):
    def plant(name, ours):
        def build(data):
            return Workload([data(4)], ours, torch.exp)

        monkeypatch.setitem(ROWS, name, dataclasses.replace(ROWS[name], build=build))

    plant("div", lambda z: z[9])
    plant("exp", torch.sin)
    options = ["--no-compiled", "--device", "cpu", "--output", str(tmp_path)]
    assert main(["div", "exp", "mul.tiny", *options]) == 1
    run = json.loads((tmp_path / "results.json").read_text())
    assert [bool(verdicts.failures(row)) for row in run["rows"]] == [True, True, False]
    text = capsys.readouterr().out
    assert "`div` failed: planar: IndexError" in text
    assert "`exp` failed: planar: the error against double precision" in text
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        ({"native": 2, "limit": 0.5}, "met"),
        ({"native": 3}, "**missed**: 2× native (planar)"),
        ({"native": 5}, "**missed**: 2× native"),
        ({"limit": 0.85}, "**missed**: 50% of limit (planar)"),
        ({"memory": 0.6}, "**missed**: 70% of its memory (interleaved)"),
        ({"native": 2, "peer": 3}, "no peer figure"),
    ],
)
def test_verdicts(targets, expected):
    row = measure.describe(ROWS["exp"], CPU) | {"targets": targets, "bytes": 1e9, "flops": None}
    row["contenders"] = {
        "planar": {"ms": 2, "error": 0, "peak_mb": 5},
        "interleaved": {"ms": 1, "error": 0, "peak_mb": 7},
        "native": {"ms": 4, "error": 0, "peak_mb": 10},
    }
    assert verdicts.verdict(row, LIMITS) == expected


def test_the_docs_show_the_published_run():
    page = (report.DOCS / "performance.md").read_text(encoding="utf-8")
    run = json.loads(report.PUBLISHED.read_text())
    assert run["hardware"] in page
    assert report.refreshed(page, run) == page


def test_a_worker_that_dies_is_replaced():
    worker = Worker()
    assert worker.submit(os._exit, 1).exception()
    assert not worker.is_sound(CPU)
    worker.stop()
    assert worker.submit(abs, -2).result() == 2
    worker.stop()
