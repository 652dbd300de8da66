"""Tables and a chart from a run's JSON.

``python -m benchmarks.report RESULTS.json ...`` publishes runs: the full tables in RESULTS.md, and
summaries in docs/performance.md. A run replaces only the groups that it measured.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from functools import partial, reduce
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import comparisons
from benchmarks.markdown import number, table
from benchmarks.verdicts import Record, failures, figure, target_text, verdict

DOCS = Path(__file__).parent.parent / "docs"
PUBLISHED = Path(__file__).parent / "published"
RESULTS = Path(__file__).parent / "RESULTS.md"
GROUPS = {
    "main": "Main rows",
    "diffusion": "Fused diffusion functions",
    "products": "Shapes of products",
    "fft": "Fourier transforms",
    "norms": "Backward passes of norms",
}
_TITLES = {
    "programs": "Programs",
    "others": "Other programs",
    "everyday": "Everyday ops",
    **GROUPS,
    "grid": "Grid of batched products, m × k × n, in GPU time",
    "new_lengths": "First calls at a new FFT length",
    "sweep": "Sizes",
}
_COMPARISONS = {
    "programs": comparisons.program_tables,
    "others": partial(comparisons.program_tables, with_mean=False),
    "everyday": comparisons.op_tables,
    "grid": comparisons.op_tables,
    "new_lengths": comparisons.first_call_tables,
}
LISTS = ("rows", "sweep", *_COMPARISONS)
_NOTHING: Record = {name: [] for name in LISTS}
_INTRODUCTION = """# Benchmark results

`python -m benchmarks.report` writes this page. [Running the benchmarks](../docs/benchmarks.md) has
the method. Times are in ms. Two figures are planar / interleaved, and one in brackets is native's.

![Speed over native eager, for each main row](../docs/images/performance.png)
"""
COLOURS = {"planar": "#56b4e9", "interleaved": "#0060a0", "real": "#009e73", "lowered": "#cc79a7"}


def _precision(row: Record) -> str:
    mixed = row["precision"] == "bfloat16" and "real" not in row["layouts"]
    return "bfloat16 vs complex64" if mixed else row["precision"]


def _cells(row: Record, limits: Record) -> list[str]:
    def get(contender: str, key: str) -> float | None:
        return row["contenders"].get(contender, {}).get(key)

    def ours(value: Callable[[str], float | None], form: str = "") -> str:
        return " / ".join(number(value(layout), form) for layout in row["layouts"])

    def worst(key: str, form: str = "") -> str:
        mine = [value for layout in row["layouts"] if (value := get(layout, key)) is not None]
        return f"{number(max(mine, default=None), form)} ({number(get('native', key), form)})"

    def baseline(name: str) -> str:
        entry = row["contenders"].get(name, {})
        return "raises" if "failure" in entry else number(entry.get("ms"))

    library = [number(get("library", key)) for key in ("ms", "busy_ms")]
    library.append(number(get("library", "error"), ".1e"))
    return [
        f"`{row['name']}`",
        _precision(row),
        ours(lambda layout: get(layout, "ms")),
        *map(baseline, ("native", "compiled", "peer")),
        ours(lambda layout: figure(row, layout, "native", limits)),
        ours(lambda layout: figure(row, layout, "limit", limits), ".0%"),
        f"{ours(lambda layout: get(layout, 'busy_ms'))} ({number(get('native', 'busy_ms'))})",
        ours(lambda layout: figure(row, layout, "gpu_native", limits)),
        ours(lambda layout: figure(row, layout, "gpu_limit", limits), ".0%"),
        "raises" if get("library", "failure") else " / ".join(library),
        worst("error", ".1e"),
        worst("peak_mb", ".0f"),
        target_text(row),
        verdict(row, limits),
    ]


def _sweep_section(sweep: Sequence[Record]) -> list[str]:
    columns = {
        "ms": "Ours, ms",
        "graph_ms": "In a CUDA graph",
        "native_ms": "Native",
        "peak_mb": "Peak MB",
        "first_call_ms": "First call, ms",
        "kernels": "Kernels compiled",
    }
    rows = [
        [
            f"`{op['op']}`",
            f"{size['elements']:,}",
            *(number(size[key]) for key in columns),
            number(size["error"], ".1e"),
        ]
        for op in sweep
        for size in op["sizes"]
    ]
    notes = [
        f"- `{op['op']}` failed: {op['failure']}"
        if "failure" in op
        else f"- `{op['op']}`: {op['new_shapes']} new lengths compiled {op['new_kernels']} kernels."
        for op in sweep
        if "failure" in op or "new_kernels" in op
    ]
    return [
        table(["Op", "Elements", *columns.values(), "Error"], rows),
        "\n".join(notes),
    ]


def _row_section(run: Record) -> list[str]:
    limits = run["limits"]
    rates = (
        f"In this run it copied {limits['copy'] / 1e9:,.0f} GB/s, and multiplied real matrices at "
        f"{number(limits['bfloat16'] / 1e12)} TFLOP/s in bfloat16, "
        f"{number(limits['tf32'] / 1e12)} with TF32 and {number(limits['float32'] / 1e12)} in "
        "float32."
    )
    if run["device"] == "cpu":
        rates += " The sizes are small, and say nothing about fused kernels or tensor cores."
    header = ["Row", "Precision", "Ours", "Native", "Native compiled", "Peer", "× native"]
    header += ["Of limit", "GPU time", "× native in it", "Of limit in it"]
    header += ["accelerated-scan: wall / GPU time / error", "Error", "Peak MB", "Target", "Verdict"]
    failed = (f"- `{row['name']}` failed: {why}" for row in run["rows"] for why in failures(row))
    return [rates, table(header, [_cells(row, limits) for row in run["rows"]]), "\n".join(failed)]


def by_group(run: Record) -> dict[str, Record]:
    """The run, cut into one for each group that it measured."""
    cuts = {group: {"rows": [x for x in run["rows"] if x["group"] == group]} for group in GROUPS}
    cuts |= {group: {group: run.get(group)} for group in ("sweep", *_COMPARISONS)}
    return {group: run | _NOTHING | cuts[group] for group in _TITLES if any(cuts[group].values())}


def _machine(run: Record) -> str:
    return f"{run['hardware']}, torch {run['torch']}."


def tables(run: Record) -> str:
    parts = []
    for group, cut in by_group(run).items():
        parts += [f"## {_TITLES[group]}", _machine(cut)]
        if group in _COMPARISONS:
            parts += _COMPARISONS[group](cut[group])
            parts.append("\n".join(f"- {why}" for why in comparisons.failures(cut)))
        else:
            parts += _sweep_section(cut["sweep"]) if group == "sweep" else _row_section(cut)
    return "\n\n".join(filter(None, parts)) + "\n"


def chart(run: Record, path: Path) -> None:
    """Speed-ups over native eager: of the main rows, or of all if the run has none of those."""
    rows = [row for row in run["rows"] if not failures(row) and "ms" in row["contenders"]["native"]]
    rows = [row for row in rows if row["group"] == "main"] or rows
    picture = Figure(figsize=(9, 1.6 + 0.36 * len(rows)), layout="constrained")
    axes = picture.subplots()
    legend = {}
    for position, row in enumerate(rows):
        native = row["contenders"]["native"]["ms"]
        layouts = row["layouts"]
        for index, layout in enumerate(layouts):
            ratio = native / row["contenders"][layout]["ms"]
            y = position + 0.38 * (index - (len(layouts) - 1) / 2)
            legend[f"ours, {layout}"] = axes.barh(y, ratio - 1, 0.36, left=1, color=COLOURS[layout])
            axes.text(max(ratio, 1) * 1.07, y, f"{number(ratio)}×", va="center", fontsize=7.5)
        for name, label, marker in (("compiled", "native compiled", "D"), ("peer", "peer", "x")):
            if ms := row["contenders"].get(name, {}).get("ms"):
                (legend[label],) = axes.plot(native / ms, position, marker, color="#d55e00", ms=4.5)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlim(right=1.3 * axes.get_xlim()[1])
    axes.set_yticks(
        range(len(rows)), [f"{row['name']}  ({_precision(row)})" for row in rows], fontsize=9
    )
    axes.set_ylim(max(len(rows), 1) - 0.4, -0.6)
    axes.set_xlabel("Speed over native eager (to the right is faster)")
    axes.set_axisbelow(True)
    axes.grid(axis="x", which="both", alpha=0.2)
    picture.suptitle(f"{run['hardware']}, torch {run['torch']}")
    picture.legend(
        legend.values(), legend.keys(), loc="outside lower center", ncols=6, frameon=False
    )
    picture.savefig(path, dpi=110)


def refreshed(page: str, run: Record) -> str:
    """The page, with each summary of this run between its two markers."""
    for group in filter(run.get, _COMPARISONS):
        name = f"{group} on {run['device']}"
        start, end = f"<!-- {name} -->\n", f"<!-- end of {name} -->"
        if start in page:
            summary = f"{_machine(run)}\n\n{_COMPARISONS[group](run[group])[0]}\n"
            page = page[: page.index(start)] + start + summary + page[page.index(end) :]
    return page


def pages() -> dict[Path, str]:
    """What the published runs put in each page."""
    paths = [PUBLISHED / f"{group}_on_{on}.json" for group in _TITLES for on in ("cuda", "cpu")]
    runs = [json.loads(path.read_text()) for path in paths if path.exists()]
    manual = DOCS / "performance.md"
    return {
        RESULTS: "\n".join([_INTRODUCTION, *map(tables, runs)]),
        manual: reduce(refreshed, runs, manual.read_text(encoding="utf-8")),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Publish runs of python -m benchmarks.")
    parser.add_argument("results", nargs="*", type=Path, help="the results.json of each")
    cuts: list[tuple[str, Record]] = []
    for source in parser.parse_args().results:
        try:
            tables(run := json.loads(source.read_text()))
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.exit(2, f"error: cannot use {source}: {error!r}\n")
        cuts += by_group(run).items()
    for group, run in cuts:
        (PUBLISHED / f"{group}_on_{run['device']}.json").write_text(json.dumps(run) + "\n")
        if (group, run["device"]) == ("main", "cuda"):
            chart(run, DOCS / "images" / "performance.png")
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
