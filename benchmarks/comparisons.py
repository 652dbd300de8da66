"""Lines and tables for the programs and the everyday ops, which are ratios to native."""

import math
import statistics
from collections.abc import Iterable, Sequence

from benchmarks.markdown import number, table
from benchmarks.verdicts import LARGEST_ERROR, Record

_OURS = ("converted", "mode", "compiled", "graphs", "autocast", "layers")
_COLUMNS = {
    "Native compiled": ("native-compiled",),
    "Converted": ("converted",),
    "Mode": ("mode",),
    "Compiled": ("compiled",),
    "Graphs": ("graphs",),
    "The better of the last two": ("compiled", "graphs"),
    "Compiled, bfloat16 autocast": ("autocast",),
    "With our layers": ("layers",),
    "`jax.jit`": ("jax",),
}
# Sums in another order, and kinks that rounding crosses, move an error by about this much.
_ERROR_SLACK = {"float32": 10, "bfloat16": 4}
# The ways in which some transforms are still cuFFT's, called as native calls it.
_PARTLY_NATIVE = ("converted", "native-compiled", "jax")
_FOOTNOTE = (
    "† As wrong as native eager, whose error it has: in single precision, cuFFT's inverse real "
    "transform reads parts of the spectrum that torch documents as ignored."
)


def _too_large(entry: Record) -> list[str]:
    """The errors that the precision does not explain."""
    precision = entry.get("precision", "float32")
    floor, slack = LARGEST_ERROR[precision], _ERROR_SLACK[precision]
    return [
        key
        for key, explained in entry.get("explained", {}).items()
        if key in entry
        and (entry[key] is None or entry[key] > max(floor, slack * (explained or 0)))
    ]


def _failure(entry: Record) -> str | None:
    """Why there is no result, or a wrong one."""
    for key in _too_large(entry):
        explained = entry["explained"][key]
        return f"the {key.replace('_', ' ')} is {entry[key]}, where native's is {explained}"
    return entry.get("failure")


def _is_wrong_as_native(program: Record, way: str) -> bool:
    entry, native = (program["ways"].get(name, {}) for name in (way, "native"))
    if way not in _PARTLY_NATIVE or "failure" in entry or not (keys := _too_large(entry)):
        return False
    pairs = ((entry[key] or math.nan, native.get(key) or math.nan) for key in keys)
    return all(math.isclose(*pair, rel_tol=1e-2) for pair in pairs)


def _way_failure(program: Record, way: str) -> str | None:
    return None if _is_wrong_as_native(program, way) else _failure(program["ways"].get(way, {}))


def failures(run: Record) -> list[str]:
    reasons = [
        (program["name"], way, _way_failure(program, way))
        for program in (*run.get("programs", ()), *run.get("others", ()))
        for way in program["ways"]
        if way in _OURS
    ]
    reasons += [
        (op["name"], size, _failure(entry))
        for group in ("everyday", "grid", "new_lengths")
        for op in run.get(group, ())
        for size, entry in op["sizes"].items()
    ]
    return [f"`{name}`, {kind}: {why}" for name, kind, why in reasons if why]


def _ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def _native_ms(program: Record) -> float | None:
    return program["ways"].get("native", {}).get("ms")


def _speed(program: Record, *ways: str) -> float | None:
    """Over native eager, for the fastest of ``ways`` that is right."""
    entries = [program["ways"].get(way, {}) for way in ways if not _way_failure(program, way)]
    return _ratio(_native_ms(program), min((x["ms"] for x in entries if "ms" in x), default=None))


def _speed_cell(program: Record, *ways: str) -> str:
    mark = "†" * any(_is_wrong_as_native(program, way) for way in ways)
    return number(_speed(program, *ways)) + mark


def _summary_cell(program: Record, *ways: str) -> str:
    """A speed in bfloat16 is never shown without its errors."""
    cell, entry = _speed_cell(program, *ways), program["ways"].get(ways[0], {})
    if entry.get("precision") != "bfloat16" or cell == "–":
        return cell
    return f"{cell} (error {', '.join(number(entry[key], '.0e') for key in entry['explained'])})"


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
        "× native": _speed_cell(program, way),
        "GPU busy, ms": number(entry.get("busy_ms")),
        "Kernels": number(entry.get("kernels"), "d"),
        "Peak MB": number(entry.get("peak_mb"), ".0f"),
        "First call, s": number(entry.get("first_call_s"), ".1f"),
        "Error": number(entry.get("error"), ".1e"),
        "Gradient error": number(entry.get("gradient_error"), ".1e"),
    }


def program_lines(program: Record) -> Iterable[str]:
    for way in program["ways"]:
        cells = (f"{title}: {x}" for title, x in _way_cells(program, way).items() if x != "–")
        why = _way_failure(program, way) or ""
        yield f"{program['name']} {way} | {' | '.join(cells)} {why}".rstrip()


def program_tables(programs: Sequence[Record], with_mean: bool = True) -> list[str]:
    measured = {way for program in programs for way in program["ways"]}
    columns = {title: ways for title, ways in _COLUMNS.items() if measured.issuperset(ways)}
    summary = [
        [f"`{x['name']}`", number(_native_ms(x)), *(_summary_cell(x, *w) for w in columns.values())]
        for x in programs
    ]
    notes = [_FOOTNOTE] * any("†" in cell for row in summary for cell in row)
    if with_mean:
        means = (_mean(_speed(x, *ways) for x in programs) for ways in columns.values())
        summary.append(["Geometric mean", "", *means])
    details = [
        {"Program": f"`{program['name']}`", "Way": way, **_way_cells(program, way)}
        for program in programs
        for way in program["ways"]
    ]
    return [
        "\n\n".join([table(["Program", "Native, ms", *columns], summary), *notes]),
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


def first_call_tables(lengths: Sequence[Record]) -> list[str]:
    rows = [
        [
            length["name"],
            state,
            *(number(entry.get(key)) for key in ("first_call_s", "native_s", "kernels")),
            *(number(x.get("error"), ".1e") for x in (entry, entry.get("explained", {}))),
        ]
        for length in lengths
        for state, entry in length["sizes"].items()
    ]
    header = ["Length", "When", "Ours, s", "Native, s", "Kernels built", "Error", "Native's"]
    return [table(header, rows)]
