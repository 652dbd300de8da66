"""Compare random programs with native complex128: ``python -m tests.fuzz --count 1000``."""

import argparse
import multiprocessing
import sys
import time
from collections import Counter
from functools import partial

import torch

from tests.fuzz.compare import WAYS, Setting, verdict


def _options():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="how many programs")
    parser.add_argument("--seed", type=int, default=0, help="that of the first program")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--way", choices=WAYS, default="eager")
    parser.add_argument("--backend", default="inductor", help="for --way compiled")
    parser.add_argument("--workers", type=int, default=1, help="processes")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--no-shrink", action="store_true", help="print failing programs whole")
    parser.add_argument("--verbose", action="store_true", help="also print torch's own failures")
    return parser.parse_args()


def _tally(verdicts, options):
    counts, end = Counter(), time.monotonic() + options.seconds
    for kind, report in verdicts:
        counts[kind] += 1
        if kind == "mismatch" or (report and options.verbose):
            print(f"# {kind}\n{report}\n", flush=True)
        if time.monotonic() > end:
            break
    print(f"{counts.total()} programs, {options.way} on {options.device}: {dict(counts)}")
    return int(counts["mismatch"] > 0)


def main():
    options = _options()
    setting = Setting(options.way, options.device, options.backend)
    judge = partial(verdict, setting=setting, shrinks=not options.no_shrink)
    seeds = range(options.seed, options.seed + options.count)
    if options.workers == 1:
        return _tally(map(judge, seeds), options)
    context = multiprocessing.get_context("spawn")
    with context.Pool(options.workers, torch.set_num_threads, (1,)) as pool:
        return _tally(pool.imap_unordered(judge, seeds), options)


if __name__ == "__main__":
    sys.exit(main())
