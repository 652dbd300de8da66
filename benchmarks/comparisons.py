"""Lines and tables for the programs and the everyday ops, which are ratios to native."""

import statistics
from collections.abc import Iterable, Sequence

from benchmarks.markdown import number, table
from benchmarks.verdicts import LARGEST_ERROR, Record

_OURS = ("converted", "mode", "compiled", "graphs")
# Sums in another order, and kinks that rounding crosses, move an error by about this much.
_ERROR_SLACK = 10


def _failure(entry: Record) -> str | None:
    """Why there is no result, or a wrong one."""
    for key, explained in entry.get("explained", {}).items():
        limit = max(LARGEST_ERROR["float32"], _ERROR_SLACK * (explained or 0))
        if key in entry and (entry[key] is None or entry[key] > limit):
            return f"the {key.replace('_', ' ')} is {entry[key]}, where native's is {explained}"
    return entry.get("failure")


def failures(run: Record) -> list[str]:
    entries = [
        (program["name"], way, entry)
        for program in run.get("programs", ())
        for way, entry in program["ways"].items()
        if way in _OURS
    ]
    entries += [
        (op["name"], *size) for op in run.get("everyday", ()) for size in op["sizes"].items()
    ]
    return [f"`{name}`, {kind}: {why}" for name, kind, x in entries if (why := _failure(x))]


def _ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def _native_ms(program: Record) -> float | None:
    return program["ways"].get("native", {}).get("ms")


def _speed(program: Record, *ways: str) -> float | None:
    """Over native eager, for the fastest of ``ways`` that is right."""
    entries = [program["ways"].get(way, {}) for way in ways]
    times = [entry["ms"] for entry in entries if "ms" in entry and not _failure(entry)]
    return _ratio(_native_ms(program), min(times, default=None))


def _mean(ratios: Iterable[float | None]) -> str:
    """The geometric mean. If some have no figure, it says how many do."""
    ratios = list(ratios)
    if not (known := [ratio for ratio in ratios if ratio]):
        return "–"
    share = f" ({len(known)} of {len(ratios)})" if len(known) < len(ratios) else ""
    return number(statistics.geometric_mean(known)) + share


def _way_cells(program: Record, way: str) -> dict[str, str]:
    entry = program["ways"][way]
    return {
        "Wall, ms": "raises" if "failure" in entry else number(entry.get("ms")),
        "× native": number(_speed(program, way)),
        "GPU busy, ms": number(entry.get("busy_ms")),
        "Kernels": number(entry.get("kernels"), "d"),
        "Peak MB": number(entry.get("peak_mb"), ".0f"),
        "First call, s": number(entry.get("first_call_s"), ".1f"),
        "Error": number(entry.get("error"), ".1e"),
        "Gradient error": number(entry.get("gradient_error"), ".1e"),
    }


def program_lines(program: Record) -> Iterable[str]:
    for way, entry in program["ways"].items():
        cells = (f"{title}: {x}" for title, x in _way_cells(program, way).items() if x != "–")
        yield f"{program['name']} {way} | {' | '.join(cells)} {_failure(entry) or ''}".rstrip()


def program_tables(programs: Sequence[Record]) -> list[str]:
    columns = {way.replace("-", " ").capitalize(): (way,) for way in programs[0]["ways"]}
    columns.pop("Native", None)
    if {"Compiled", "Graphs"} <= set(columns):
        columns["The better of the last two"] = ("compiled", "graphs")
    speeds = [[_speed(program, *ways) for ways in columns.values()] for program in programs]
    summary = [
        [f"`{program['name']}`", *map(number, (_native_ms(program), *ratios))]
        for program, ratios in zip(programs, speeds, strict=True)
    ]
    summary.append(["Geometric mean", "", *map(_mean, zip(*speeds, strict=True))])
    details = [
        {"Program": f"`{program['name']}`", "Way": way, **_way_cells(program, way)}
        for program in programs
        for way in program["ways"]
    ]
    return [
        table(["Program", "Native, ms", *columns], summary),
        table(list(details[0]), [list(cells.values()) for cells in details]),
    ]


def _op_speed(entry: Record) -> float | None:
    return None if _failure(entry) else _ratio(entry.get("native_ms"), entry.get("ms"))


def _size_cells(entry: Record) -> list[str]:
    micros = [number(entry[key] * 1e3 if key in entry else None) for key in ("native_ms", "ms")]
    return [*micros, number(_op_speed(entry)), number(entry.get("error"), ".1e")]


def op_line(op: Record) -> str:
    form = "{}: native {} µs, ours {} µs, {}×, error {} {}"
    sizes = (
        form.format(size, *_size_cells(x), _failure(x) or "") for size, x in op["sizes"].items()
    )
    return f"{op['name']} | {'| '.join(sizes)}".rstrip()


def op_tables(ops: Sequence[Record]) -> list[str]:
    summary, header = [], ["Op"]
    for size in ops[0]["sizes"]:
        speeds = {op["name"]: _op_speed(op["sizes"][size]) for op in ops}
        worst = min(speeds, key=lambda name: speeds[name] or 0)
        summary.append([size, _mean(speeds.values()), f"{number(speeds[worst])} (`{worst}`)"])
        header += [f"{size.capitalize()}: native, µs", "Ours", "× native", "Error"]
    rows = [
        [f"`{op['name']}`", *(cell for x in op["sizes"].values() for cell in _size_cells(x))]
        for op in ops
    ]
    return [table(["Tensors", "Geometric mean, × native", "Slowest"], summary), table(header, rows)]
