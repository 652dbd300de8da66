"""Judge measured rows against their targets."""

from typing import Any

Record = dict[str, Any]
# A speed counts only if the result is right.
LARGEST_ERROR = {"float32": 1e-4, "tf32": 2e-3, "bfloat16": 2e-2}
_TARGET_TEXT = {
    "native": "{:g}× native",
    "compiled": "{:g}× compiled",
    "peer": "{:g}× peer",
    "limit": "{:.0%} of limit",
    "gpu_native": "{:g}× native in GPU time",
    "gpu_limit": "{:.0%} of limit in GPU time",
    "error": "≤ {:g}× its error",
    "memory": "≤ {:.0%} of its memory",
}
_CEILINGS = {"error": "error", "memory": "peak_mb"}


def figure(row: Record, layout: str, measure: str, limits: dict[str, float]) -> float | None:
    """The value that a target on ``measure`` is about, or None if it was not measured."""
    contenders = row["contenders"]
    ours = contenders.get(layout, {})
    clock = "busy_ms" if measure.startswith("gpu_") else "ms"
    measure = measure.removeprefix("gpu_")
    if not ours.get(clock):
        return None
    if measure == "limit":
        shares = (row["bytes"] / limits["copy"], (row["flops"] or 0) / limits[row["precision"]])
        return max(shares) * 1e3 / ours[clock]
    if measure in _CEILINGS:
        mine, native = (entry.get(_CEILINGS[measure]) for entry in (ours, contenders["native"]))
        return mine / native if mine is not None and native else None
    baseline = contenders.get(measure, {}).get(clock)
    return baseline / ours[clock] if baseline else None


def failures(row: Record) -> list[str]:
    """Why ours gave no result, or a wrong one."""
    if "failure" in row:
        return [row["failure"]]
    found = []
    for layout in row["layouts"]:
        entry = row["contenders"][layout]
        if "failure" in entry:
            found.append(f"{layout}: {entry['failure']}")
        elif entry["error"] is None or entry["error"] > LARGEST_ERROR[row["precision"]]:
            found.append(f"{layout}: the error against double precision is {entry['error']}")
    return found


def target_text(row: Record) -> str:
    return ", ".join(_TARGET_TEXT[name].format(value) for name, value in row["targets"].items())


def verdict(row: Record, limits: dict[str, float]) -> str:
    if failures(row):
        return "**failed**"
    missed, unmeasured = [], set()
    for measure, target in row["targets"].items():
        layouts = [layout for layout in row["layouts"] if layout in row["target_layouts"]]
        values = {layout: figure(row, layout, measure, limits) for layout in layouts}
        known = {layout: value for layout, value in values.items() if value is not None}
        if not known:
            unmeasured.add(measure)
            continue
        sign = -1 if measure in _CEILINGS else 1
        short = {layout: value for layout, value in known.items() if sign * value < sign * target}
        if short:
            worst = min(short.values(), key=lambda value: sign * value)
            text = _TARGET_TEXT[measure].format(float(f"{worst:.3g}")).removeprefix("≤ ")
            missed.append(text + (f" ({', '.join(short)})" if len(short) < len(known) else ""))
    if missed:
        return f"**missed**: {', '.join(missed)}"
    if unmeasured:
        return f"no {' or '.join(sorted(unmeasured))} figure"
    return "met" if row["targets"] else ""
