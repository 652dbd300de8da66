"""``python -m benchmarks [ROW ...]``: time ours beside native, native compiled and the peer."""

import argparse
import json
import os
import platform
import sys
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import torch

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
from benchmarks.programs import schedule
from benchmarks.programs.catalog import PROGRAMS
from benchmarks.programs.ways import WAYS
from benchmarks.rows import ROWS
from benchmarks.sweep import sweep
from benchmarks.verdicts import Record
from benchmarks.workers import Worker, measure_ops, share_out, start_profilers
from benchmarks.workload import Row

_START = time.perf_counter()


def _names(row: Row) -> set[str]:
    return {row.name, row.name.partition(".")[0], row.group}


def _aliases() -> dict[str, set[str]]:
    """Everything that can be measured, with the names that select it."""
    return {
        **{name: _names(row) for name, row in ROWS.items()},
        **{name: {name} for name in ("sweep", "grid", "new_lengths")},
        **{name: {name, program.group} for name, program in PROGRAMS.items()},
        **{f"everyday.{op}": {f"everyday.{op}", "everyday"} for op in everyday.OPS},
    }


def _options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Time ComplexTensor beside native eager, native compiled and the peer. "
        "Exits with 1 if a row raises or gives a wrong result; a missed target is only reported.",
        epilog=f"groups: {', '.join(report.GROUPS)}, grid, new_lengths, sweep, programs, others, "
        f"everyday. rows: {', '.join(_aliases())}",
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="rows, their stems or groups (default: all)")
    add("--skip", nargs="+", default=[], metavar="ROW", help="leave these out")
    add("--device", choices=("cpu", "cuda"), default="cuda" if torch.cuda.is_available() else "cpu")
    add("--ways", nargs="+", choices=WAYS, default=WAYS, help="how to run the programs")
    add(
        "--jobs",
        type=int,
        help="processes that compile at once; timing is never shared "
        "(default: one for each core with a card, up to 16, and else 1)",
    )
    add("--compile-limit", type=float, metavar="SECONDS", help="with --jobs, stop compiling then")
    add("--no-compiled", action="store_true", help="leave out the compiled baselines")
    add("--output", type=Path, default=Path("build/benchmarks"), help="the folder for the results")
    options = parser.parse_args(arguments)
    known = set().union(*_aliases().values())
    for name in {*options.rows, *options.skip} - known:
        parser.exit(2, f"error: unknown row {name!r}; --help lists the rows\n")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.exit(2, "error: this machine has no CUDA device\n")
    left_out = {"graphs": options.device != "cuda", "native-compiled": options.no_compiled}
    left_out["jax"] = find_spec("jax") is None
    options.ways = [way for way in options.ways if not left_out.get(way)]
    if not options.ways:
        parser.exit(
            2,
            "error: none of these --ways runs with this device, these packages and these options\n",
        )
    if options.jobs is None:
        options.jobs = min(16, os.cpu_count() or 1) if options.device == "cuda" else 1
    if options.jobs < 1:
        parser.exit(2, f"error: --jobs must be at least 1, not {options.jobs}\n")
    try:
        options.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.exit(2, f"error: cannot make {options.output}: {error.strerror}\n")
    return options


def _hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU (threads: {torch.get_num_threads()})"


def _say(message: str) -> None:
    print(f"[{time.perf_counter() - _START:4.0f} s] {message}", file=sys.stderr, flush=True)


def _compile(
    owners: dict[str, Worker], device: torch.device, options: argparse.Namespace
) -> set[str]:
    """Returns the rows that were not ready in time."""
    _say(f"compiling {len(owners)} rows")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    names = {
        owner.submit(measure.warm, name, device, not options.no_compiled): name
        for name, owner in owners.items()
    }
    with suppress(futures.TimeoutError):
        for future in futures.as_completed(list(names), options.compile_limit):
            name = names.pop(future)
            _say(f"compiled {name}")
            if future.exception():
                owners[name].stop()
    for name in names.values():
        owners[name].stop()
    return set(names.values())


def _measure(row: Row, worker: Worker | None, device: torch.device, compiled: bool) -> Record:
    if worker is None:
        return measure.measure(row.name, device, compiled)
    record = measure.describe(row, device)
    with measure.recording_failure(record):
        record = worker.submit(measure.measure, row.name, device, compiled).result()
    # A faulty kernel leaves a CUDA context that fails everything after it.
    if verdicts.failures(record) and not worker.is_sound(device):
        worker.stop()
    return record


def _profile(records: Sequence[Record], owners: dict[str, Worker], device: torch.device) -> None:
    """Adds GPU times. A row for which the profiler fails keeps its other figures."""
    records = [x for x in records if ROWS[x["name"]].profiled and not verdicts.failures(x)]
    start_profilers({owners[record["name"]] for record in records}, device)
    for record in records:
        name, entries, lost = record["name"], record["contenders"], {}
        timed = [x for x in (*record["layouts"], "native", "library") if "ms" in entries.get(x, ())]
        with measure.recording_failure(lost):
            found = owners[name].submit(measure.profile, name, timed, device).result()
            for contender in timed:
                entries[contender] |= found[contender]
        _say(f"profiled {name} {lost.get('failure', '')}")


def _sweep(worker: Worker, device: torch.device) -> list[Record]:
    _say("sweeping sizes")
    lost: Record = {"op": "sweep", "sizes": []}
    with measure.recording_failure(lost):
        return worker.submit(sweep, device).result()
    return [lost]


def _run_rows(
    run: Record, names: Sequence[str], options: argparse.Namespace, save: Callable[[], object]
) -> None:
    device, rows = torch.device(options.device), [ROWS[name] for name in names if name in ROWS]
    owners = share_out(rows, options.jobs) if options.jobs > 1 or device.type == "cuda" else {}
    sweeper = Worker()
    try:
        ready = [sweeper.submit(timing.synchronize, device)] if "sweep" in names else []
        late = _compile(owners, device, options) if options.jobs > 1 else set()
        futures.wait(ready)
        run["limits"] = timing.limits(device)
        for number, row in enumerate(rows, 1):
            if row.name in late and row.compiled:
                record = measure.describe(row, device) | {
                    "failure": "not compiled within the limit"
                }
            else:
                compiled = not options.no_compiled and row.name not in late
                record = _measure(row, owners.get(row.name), device, compiled)
            run["rows"].append(record)
            save()
            _say(f"{number}/{len(rows)} {row.name} {verdicts.verdict(record, run['limits'])}")
        if device.type == "cuda":
            _profile(run["rows"], owners, device)
            save()
        if "sweep" in names:
            run["sweep"] = _sweep(sweeper, device)
    finally:
        for worker in (sweeper, *owners.values()):
            worker.stop()


def main(arguments: Sequence[str] | None = None) -> int:
    options = _options(arguments)
    device = torch.device(options.device)
    names = [
        name
        for name, aliases in _aliases().items()
        if (not options.rows or aliases & set(options.rows)) and aliases.isdisjoint(options.skip)
    ]
    run: Record = {"hardware": _hardware(device), "device": device.type, "torch": torch.__version__}
    run |= {group: [] for group in report.LISTS}

    def save() -> None:
        (options.output / "results.json").write_text(json.dumps(run))

    if any(name in ROWS or name == "sweep" for name in names):
        _run_rows(run, names, options, save)
    programs = [name for name in names if name in PROGRAMS]
    if "neuralop" in programs and find_spec("neuralop") is None:
        _say("leaving out neuralop, which needs the neuraloperator package")
        programs.remove("neuralop")
    settings = (options.ways, device, options.jobs, options.compile_limit)
    for program in schedule.run(programs, *settings, _say):
        if program not in (group := run[PROGRAMS[program["name"]].group]):
            group.append(program)
        save()
        for line in comparisons.program_lines(program):
            _say(line)
    ops = [op for op in everyday.OPS if f"everyday.{op}" in names]
    shapes = contractions.SHAPES if "grid" in names else []
    for group, family, chosen in (("everyday", everyday, ops), ("grid", contractions, shapes)):
        for op in measure_ops(family, chosen, device, options.jobs):
            run[group].append(op)
            save()
            _say(comparisons.op_line(op))
    if "new_lengths" in names:
        run["new_lengths"] = new_lengths.run(device)
    save()
    text = report.tables(run)
    print(text, flush=True)
    (options.output / "results.md").write_text(text, encoding="utf-8")
    if run["rows"]:
        report.chart(run, options.output / "results.png")
    _say(f"wrote the results in {options.output}")
    failed = any(map(verdicts.failures, run["rows"])) or any("failure" in x for x in run["sweep"])
    return int(failed or bool(comparisons.failures(run)))


if __name__ == "__main__":
    sys.exit(main())
