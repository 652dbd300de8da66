"""Tables and a chart from a run's JSON.

``python -m benchmarks.report RESULTS.json`` puts them in docs/performance.md and docs/images/. A
run replaces only the sections that it measured.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import comparisons
from benchmarks.markdown import number, table
from benchmarks.verdicts import Record, failures, figure, target_text, verdict

DOCS = Path(__file__).parent.parent / "docs"
PUBLISHED = Path(__file__).parent / "published"
GROUPS = {
    "main": "Main rows",
    "diffusion": "Fused diffusion functions",
    "products": "Shapes of products",
    "fft": "Fourier transforms",
}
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

    return [
        f"`{row['name']}`",
        _precision(row),
        ours(lambda layout: get(layout, "ms")),
        *map(baseline, ("native", "compiled", "peer")),
        ours(lambda layout: figure(row, layout, "native", limits)),
        ours(lambda layout: figure(row, layout, "limit", limits), ".0%"),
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
        "### Sizes",
        table(["Op", "Elements", *columns.values(), "Error"], rows),
        "\n".join(notes),
    ]


def _row_tables(run: Record) -> str:
    limits = run["limits"]
    parts = [
        f"{run['hardware']}, torch {run['torch']}. In this run it copied "
        f"{limits['copy'] / 1e9:,.0f} GB/s, and multiplied real matrices at "
        f"{number(limits['bfloat16'] / 1e12)} TFLOP/s in bfloat16, "
        f"{number(limits['tf32'] / 1e12)} with TF32 and {number(limits['float32'] / 1e12)} in "
        "float32. Times are in ms. Two figures are planar / interleaved, and one in brackets is "
        "native's."
    ]
    if run["device"] == "cpu":
        parts.append(
            "**This is a CPU run, at small sizes.** It says nothing about the fused kernels or "
            "tensor cores, and the GPU targets are not measured in it."
        )
    header = ["Row", "Precision", "Ours", "Native", "Native compiled", "Peer", "× native"]
    header += ["Of limit", "Error", "Peak MB", "Target", "Verdict"]
    for group, title in GROUPS.items():
        if rows := [_cells(row, limits) for row in run["rows"] if row["group"] == group]:
            parts += [f"### {title}", table(header, rows)]
    if failed := [
        f"- `{row['name']}` failed: {why}" for row in run["rows"] for why in failures(row)
    ]:
        parts.append("\n".join(failed))
    if run["sweep"]:
        parts += _sweep_section(run["sweep"])
    return "\n\n".join(filter(None, parts)) + "\n"


def sections(run: Record) -> dict[str, str]:
    """The text of each part that the run has, by the name of its markers in the docs."""
    found = {"results": _row_tables(run)} if run["rows"] or run["sweep"] else {}
    groups = {"programs": comparisons.program_tables, "everyday": comparisons.op_tables}
    for group, make_tables in groups.items():
        if records := run.get(group):
            failed = "\n".join(f"- {why}" for why in comparisons.failures({group: records}))
            parts = [f"{run['hardware']}, torch {run['torch']}.", *make_tables(records), failed]
            found[f"{group} on {run['device']}"] = "\n\n".join(filter(None, parts)) + "\n"
    return found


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
    """The page, with each section of this run between its two markers."""
    for name, text in sections(run).items():
        start, end = f"<!-- {name} -->\n", f"<!-- end of {name} -->"
        if start not in page or end not in page:
            raise ValueError(f"the page lacks the lines {start.strip()} and {end}")
        if name == "results":
            text = (
                f"![Speed over native eager, for each main row](images/performance.png)\n\n{text}"
            )
        page = page[: page.index(start)] + start + text + page[page.index(end) :]
    return page


def _publish(run: Record) -> None:
    """Keep the figures behind each section in a file of its own."""
    for name in sections(run):
        kept = ("rows", "sweep") if name == "results" else name.split()[:1]
        others = {key: [] for key in ("rows", "sweep", "programs", "everyday") if key not in kept}
        path = PUBLISHED / f"{name.replace(' ', '_')}.json"
        path.write_text(json.dumps(run | others) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description="Publish a run in the docs.")
    parser.add_argument("results", type=Path, help="the results.json of python -m benchmarks")
    source, page = parser.parse_args().results, DOCS / "performance.md"
    try:
        run = json.loads(source.read_text())
        text = refreshed(page.read_text(encoding="utf-8"), run)
    except (OSError, ValueError, KeyError) as error:
        parser.exit(2, f"error: cannot use {source}: {error!r}\n")
    if run["rows"]:
        chart(run, DOCS / "images" / "performance.png")
    page.write_text(text, encoding="utf-8")
    _publish(run)


if __name__ == "__main__":
    main()
