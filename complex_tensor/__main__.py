"""``python -m complex_tensor check``: run the registered cases and print what they found."""

import argparse
import dataclasses
import difflib
import json
import math
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NoReturn

import torch

from complex_tensor.testing import CASES, Case, Report, parallel

PROGRAM = "python -m complex_tensor"
PRECISIONS = ("float64", "float32", "float16", "bfloat16")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{PROGRAM}: error: {message}\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog=PROGRAM)
    check = parser.add_subparsers(dest="command", metavar="check", required=True).add_parser(
        "check",
        help="compare ops with native PyTorch and with finite differences",
        description="Compare ops with native PyTorch and with finite differences. "
        "Exits with 0 if all pass, 1 on a failure and 2 on a wrong argument.",
        epilog=f"ops: {', '.join(CASES)}",
    )
    check.add_argument("ops", nargs="*", metavar="OP", help="the ops to check (default: all)")
    check.add_argument("--device", help="cpu, cuda or cuda:N (default: cuda if there is one)")
    check.add_argument("--json", action="store_true", help="print JSON and not a table")
    check.add_argument("--jobs", type=int, help="processes (default: up to one for each core)")
    return parser


def _select(ops: Sequence[str]) -> list[Case]:
    names = {name: (name, name.partition(".")[0]) for name in CASES}
    known = {alias for aliases in names.values() for alias in aliases}
    for op in ops:
        if op not in known:
            close = difflib.get_close_matches(op, known, 1)
            hint = f"did you mean {close[0]}?" if close else "check --help lists the ops"
            raise ValueError(f"unknown op {op!r}; {hint}")
    return [CASES[name] for name, aliases in names.items() if not ops or set(aliases) & set(ops)]


def _device(name: str | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    cards = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cpu", "cuda", *cards] if cards else ["cpu"]
    if name not in present:
        raise ValueError(f"device {name!r} is not available; this machine has {', '.join(present)}")
    return torch.device(name)


def _run(cases: Sequence[Case], device: torch.device, jobs: int | None) -> list[Report]:
    tasks = [(case.name, kind) for case in cases for kind in case.kinds]
    jobs = jobs or parallel.default_jobs(len(tasks), device)
    note = " The first run also compiles the kernels." if device.type == "cuda" else ""
    print(f"Checking on {device}, {jobs} at a time.{note}", file=sys.stderr, flush=True)
    reports: dict[parallel.Task, Report] = {}
    with closing(parallel.run_tasks(tasks, device, jobs)) as finished:
        for report in finished:
            reports[report.op, report.kind] = report
            verdict = "FAILED" if report.failures else "ok"
            line = f"[{len(reports):3}/{len(tasks)}] {report.op}, {report.kind} ... {verdict}"
            print(line, file=sys.stderr, flush=True)
    return [reports[task] for task in tasks]


def _table(reports: Sequence[Report]) -> str:
    rows: list[tuple[str, ...]] = [
        ("op", "input", *PRECISIONS, "gradcheck", "gradgradcheck", "path", "")
    ]
    for report in reports:
        errors = [f"{report.errors[p]:.0e}" if p in report.errors else "-" for p in PRECISIONS]
        paths = {path for p in PRECISIONS[1:] for path in report.paths.get(p, ())}
        verdicts = (report.gradcheck, report.gradgradcheck, "+".join(sorted(paths)) or "torch")
        rows.append(
            (report.op, report.kind, *errors, *verdicts, "FAILED" if report.failures else "")
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    legend = "Under each precision: the largest relative error of a value or gradient, from native."
    return "\n".join((*lines, "", legend))


def _as_json(report: Report) -> dict[str, Any]:
    # JSON has no infinity.
    errors = {p: error if math.isfinite(error) else None for p, error in report.errors.items()}
    return dataclasses.asdict(report) | {"errors": errors}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        cases, device = _select(options.ops), _device(options.device)
    except ValueError as error:
        parser.error(str(error))
    if options.jobs is not None and options.jobs < 1:
        parser.error(f"--jobs must be at least 1, not {options.jobs}")
    start = time.perf_counter()
    try:
        reports = _run(cases, device, options.jobs)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    failures = [failure for report in reports for failure in report.failures]
    if options.json:
        run = {"device": str(device), "torch": torch.__version__, "passed": not failures}
        print(json.dumps(run | {"results": list(map(_as_json, reports))}, indent=2))
    else:
        passed = sum(not report.failures for report in reports)
        summary = (
            f"{passed} of {len(reports)} passed on {device} in {time.perf_counter() - start:.0f} s."
        )
        print(_table(reports), *failures, summary, sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    parallel.ignore_known_warnings()
    sys.exit(main())
