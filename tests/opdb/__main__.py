"""Compare ComplexTensor with native on all of PyTorch's operator database."""

import argparse
import faulthandler
import gc
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatchcase
from functools import partial

import torch

from complex_tensor import rule_table, set_real_kernels
from tests.opdb.entries import ALL_COLUMNS, NAMES
from tests.opdb.particulars import COMPARED_ELSEWHERE, expected_failures
from tests.opdb.sweep import surprises, sweep


def _arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.opdb", description=__doc__)
    parser.add_argument("entries", nargs="*", help="names or glob patterns (default: all)")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", "-j", type=int, default=1, help="processes")
    parser.add_argument("--columns", nargs="+", choices=ALL_COLUMNS, default=ALL_COLUMNS)
    parser.add_argument("--samples", type=int, help="complex128 samples an entry (default: all)")
    parser.add_argument("--variations", type=int, default=3, help="samples in each other form")
    parser.add_argument("--seed", type=int, default=0, help="chooses those samples")
    parser.add_argument("--show", type=int, default=1, help="failures to print for each column")
    parser.add_argument(
        "--cpu-fast-path", action="store_true", help="allow torch's own complex kernels on the CPU"
    )
    options = parser.parse_args()
    for pattern in options.entries:
        if not any(fnmatchcase(name, pattern) for name in NAMES):
            parser.error(f"no entry matches {pattern}")
    return options


def _sweep(name, real_kernels, **options):
    with set_real_kernels(real_kernels):
        return sweep(name, **options)


def _outcomes(run, names, jobs):
    if jobs == 1:
        yield from map(run, names)
        return
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(jobs, context, torch.set_num_threads, (1,)) as pool:
        yield from pool.map(run, names)


def _print_counts(outcomes, columns):
    """The last count is of checks in which native raised, so that no values were compared."""

    def row(title, *cells):
        print(f"{title:<10}", *(f"{cell:>9}" for cell in cells))

    row("column", "entries", "agree", "excepted", "differ", "checks", "refused")
    for column in columns:
        ran = [outcome for outcome in outcomes if column in outcome.compared]
        failed = [each for each in ran if column in (*each.failures, *each.excepted)]
        excepted = sum(
            column in expected_failures(each.name) or column not in each.failures for each in failed
        )
        checks = sum(outcome.compared[column] for outcome in ran)
        refused = sum(len(outcome.refused.get(column, ())) for outcome in outcomes)
        agree, differ = len(ran) - len(failed), len(failed) - excepted
        row(column, len(ran), agree, excepted, differ, checks, refused)


def _print_idle_rules(exercised):
    idle = set(map(str, rule_table())) - exercised
    print(f"\n{len(exercised)} of {len(rule_table())} rules ran")
    for folder, starts in COMPARED_ELSEWHERE.items():
        theirs = {name for name in idle if name.startswith(starts)}
        print(f"{len(theirs)} are left to {folder}")
        idle -= theirs
    print(f"{len(idle)} were not exercised:", *sorted(idle))


def main():
    options = _arguments()
    faulthandler.enable()
    gc.freeze()  # or every collection walks the whole database
    patterns = options.entries or ["*"]
    names = [name for name in NAMES if any(fnmatchcase(name, each) for each in patterns)]
    choice = {key: getattr(options, key) for key in ("samples", "variations", "seed")}
    choice["real_kernels"] = not options.cpu_fast_path
    run = partial(_sweep, device=options.device, columns=options.columns, **choice)
    outcomes, failed = [], False
    for outcome in _outcomes(run, names, options.jobs):
        outcomes.append(outcome)
        for line in surprises(outcome, max(options.show, 1)):
            print(line, flush=True)
            failed = True
    seconds = sum(outcome.seconds for outcome in outcomes)
    print(f"\ntorch {torch.__version__} on {options.device}, {seconds:.0f} CPU-seconds")
    _print_counts(outcomes, options.columns)
    if not options.entries:
        _print_idle_rules(set().union(*(outcome.exercised for outcome in outcomes)))
    gc.unfreeze()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
