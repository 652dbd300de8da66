"""Every benchmark row computes the right thing, and the report judges it fairly."""

import dataclasses
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

pytest.importorskip("matplotlib")

from benchmarks import (
    comparisons,
    contractions,
    everyday,
    measure,
    new_lengths,
    report,
    timing,
    verdicts,
)
from benchmarks.__main__ import _profile, main
from benchmarks.programs import catalog, models, rewrites, schedule, ways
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
        ({"gpu_native": 6, "gpu_limit": 2}, "met"),
        ({"gpu_native": 7}, "**missed**: 6× native in GPU time (planar)"),
        ({"gpu_limit": 3}, "**missed**: 200% of limit in GPU time (planar)"),
    ],
)
def test_verdicts(targets, expected):
    row = measure.describe(ROWS["exp"], CPU) | {"targets": targets, "bytes": 1e9, "flops": None}
    row["contenders"] = {
        "planar": {"ms": 2, "busy_ms": 0.5, "error": 0, "peak_mb": 5},
        "interleaved": {"ms": 1, "busy_ms": 0.25, "error": 0, "peak_mb": 7},
        "native": {"ms": 4, "busy_ms": 3, "error": 0, "peak_mb": 10},
    }
    assert verdicts.verdict(row, LIMITS) == expected


def test_the_pages_show_the_published_runs():
    for path, text in report.pages().items():
        assert path.read_text(encoding="utf-8") == text, "run python -m benchmarks.report"
    assert report.RESULTS.read_text("utf-8").count("\n## ") == len([*report.PUBLISHED.iterdir()])


def test_a_backward_row_leaves_the_forward_pass_out(monkeypatch):
    calls = []

    def build(data):
        return Workload([data(4), data(4)], lambda z: calls.append(z) or z.exp())

    row = dataclasses.replace(ROWS["exp"], build=build, backward=True, forward=False)
    call, (z, seed) = measure._prepare(row, measure._build(row, CPU), "native")
    for _ in range(2):
        torch.testing.assert_close(call(), (seed * z.exp().conj(),))
    assert len(calls) == 1


def test_gpu_times_and_another_library_are_shown(monkeypatch):
    def build(data):
        return Workload([data(4)], torch.exp, library=lambda z: 2 * z.exp())

    monkeypatch.setitem(ROWS, "exp", dataclasses.replace(ROWS["exp"], build=build, profiled=True))
    monkeypatch.setattr(timing, "busy", lambda call, device, calls=1: {"busy_ms": 0.25})
    run = {"hardware": "", "torch": "", "device": "cpu", "limits": LIMITS}
    run["rows"] = [measure.measure("exp", CPU, compiled_baseline=False)]
    with ThreadPoolExecutor(1) as here:
        here.is_sound = lambda device: True
        _profile(run["rows"], {"exp": here}, CPU)
    assert "| 0.25 / 0.25 (0.25) | 1 / 1 | 0% / 0% | 1 / 0.25 / 1.0e+00 |" in report.tables(run)


@pytest.mark.cuda
def test_gpu_time_leaves_the_host_out():
    device, x = torch.device("cuda"), torch.ones(2**26, device="cuda")

    def call():
        time.sleep(0.05)
        return x + 1

    graph_ms, busy = timing.replayed(call, device), timing.busy(call, device, calls=3)
    assert busy["kernels"] == 1 and 0 < busy["busy_ms"] < 50 and 0 < graph_ms < 50


def test_the_grid_of_products_agrees_with_double_precision():
    grid = [contractions.measure(shape, CPU) for shape in ("1x4x16", "50x16x4")]
    assert all(0 < x["error"] < 1e-6 for shape in grid for x in shape["sizes"].values())
    run = {"rows": [], "grid": grid, "hardware": "", "torch": ""}
    assert "| adjoint | 1 | 1 (`1x4x16`) |" in report.tables(run)


def test_new_lengths_are_timed_in_two_processes(tmp_path, capsys):
    assert main(["new_lengths", "--device", "cpu", "--output", str(tmp_path)]) == 0
    text = capsys.readouterr().out
    assert all(f"| {length} | next process |" in text for length in new_lengths.LENGTHS)


def test_a_worker_that_dies_is_replaced():
    worker = Worker()
    assert worker.submit(os._exit, 1).exception()
    assert not worker.is_sound(CPU)
    worker.stop()
    assert worker.submit(abs, -2).result() == 2
    worker.stop()


@pytest.mark.parametrize("name", models.WORKLOADS)
def test_program_agrees_with_double_precision(name):
    found = ways.measure(name, ["native", "converted", "mode"], CPU)
    assert comparisons.failures({"programs": [{"name": name, "ways": found}]}) == []
    assert all(0 < entry["error"] < 1e-4 for entry in found.values())


@pytest.mark.parametrize("name", [x for x in catalog.PROGRAMS if x not in models.WORKLOADS])
def test_other_program_agrees_with_double_precision(name):
    if name == "neuralop":
        pytest.importorskip("neuralop")
    eager = [way for way in catalog.PROGRAMS[name].ways if way not in ("compiled", "graphs")]
    found = ways.measure(name, eager, CPU)
    run = {"rows": [], "others": [{"name": name, "ways": found}], "hardware": "", "torch": ""}
    assert comparisons.failures(run) == []
    assert all(0 < x["error"] < verdicts.LARGEST_ERROR[x["precision"]] for x in found.values())
    assert f"| `{name}` | 1 |" in report.tables(run) and "mean" not in report.tables(run)


def test_the_rewritten_lru_is_the_same_function():
    original, (u,), _ = models.lru(small=True)
    torch.testing.assert_close(rewrites.lru(original)(u), original(u), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", [x for x, p in catalog.PROGRAMS.items() if "jax" in p.ways])
def test_jax_program_agrees_with_double_precision(name):
    pytest.importorskip("jax")
    entry = ways.measure(name, ["jax"], CPU)["jax"]
    assert all(0 < entry[key] < 1e-4 for key in entry["explained"]), entry


def test_autocast_has_the_error_of_bfloat16():
    found = ways.measure("lru", ["autocast"], CPU)
    assert comparisons.failures({"programs": [{"name": "lru", "ways": found}]}) == []
    assert 1e-3 < found["autocast"]["error"] < 2e-2
    assert 1e-3 < found["autocast"]["explained"]["error"] < 2e-2


@pytest.mark.parametrize(
    ("way", "errors", "cell"),
    [
        ("converted", (0.02, 1e-7), "2†"),
        ("converted", (0.03, 1e-7), None),
        ("converted", (0.02, 0.02), None),
        ("converted", (None, 1e-7), None),
        ("compiled", (0.02, 1e-7), None),
    ],
)
def test_only_native_s_own_error_is_excused(way, errors, cell):
    def entry(ms, *errors):
        errors = dict(zip(("error", "gradient_error"), errors, strict=True))
        return {"ms": ms, "explained": dict.fromkeys(errors, 1e-7), **errors}

    programs = [{"name": "fno", "ways": {"native": entry(2, 0.02, 1e-7), way: entry(1, *errors)}}]
    summary = comparisons.program_tables(programs)[0]
    assert bool(comparisons.failures({"programs": programs})) == (cell is None)
    assert summary.splitlines()[2] == ("| `fno` | 2 | 2† |" if cell else "| `fno` | 2 |")
    assert ("† As wrong as native" in summary) == bool(cell)


def test_programs_run_only_in_their_own_ways_and_in_batches():
    batches = schedule._batches(["fno", "unet", "radar", "lru_layers"], ["mode", "jax"], 3)
    assert [{name: [*x["ways"]] for name, x in batch.items()} for batch in batches] == [
        {"fno": ["mode", "jax"], "unet": ["mode"]},
        {"radar": ["mode"]},
    ]


def test_a_program_with_a_wrong_gradient_gets_no_speed(monkeypatch):
    def halving(module):
        module.readout.register_hook(lambda gradient: gradient / 2)
        return module

    monkeypatch.setitem(ways._PREPARE, "compiled", halving)
    monkeypatch.setattr(ways, "_steps", {})
    programs = [{"name": "s4d", "ways": ways.measure("s4d", ["native", "mode", "compiled"], CPU)}]
    (failure,) = comparisons.failures({"programs": programs})
    assert failure.startswith("`s4d`, compiled: the gradient error is 0.")
    header, _, row, _ = comparisons.program_tables(programs)[0].splitlines()
    assert (header, row) == ("| Program | Native, ms | Mode |", "| `s4d` | 1 | 1 |")


def test_everyday_ops_agree_with_double_precision(monkeypatch):
    monkeypatch.setattr(everyday, "_shapes", lambda device: {"tiny": (2, 8, 8)})
    monkeypatch.setitem(everyday.OPS, "wrong", lambda z, w, r, i: z * (type(z) is torch.Tensor))
    ops = [everyday.measure(name, CPU) for name in everyday.OPS]
    (failure,) = comparisons.failures({"everyday": ops})
    assert failure.startswith("`wrong`, tiny: the error is 1.0")
    assert "| tiny | 1 (53 of 54) | – (`wrong`) |" in comparisons.op_tables(ops)[0]


def test_the_command_runs_a_program_in_a_process_of_its_own(tmp_path, capsys):
    options = ["--ways", "native", "converted", "--device", "cpu", "--output", str(tmp_path)]
    assert main(["mimo", *options]) == 0
    (program,) = (run := json.loads((tmp_path / "results.json").read_text()))["programs"]
    assert {"ms", "first_call_s", "error"} <= set(program["ways"]["converted"])
    assert "mimo converted | Wall, ms" in capsys.readouterr().err
    page = report.refreshed("<!-- programs on cpu -->\nold<!-- end of programs on cpu -->", run)
    assert "| Geometric mean |" in page and "old" not in page
    assert "| `mimo` | converted |" in report.tables(run)
