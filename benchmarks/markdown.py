"""Numbers and tables, as the reports print them."""

from collections.abc import Iterable, Sequence


def number(value: float | None, form: str = "") -> str:
    if value is None:
        return "–"
    return format(value, form) if form else f"{float(f'{value:.3g}'):g}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table, without the columns in which nothing was measured."""
    columns = [
        (title, "---", *cells)
        for title, *cells in zip(header, *rows, strict=True)
        if any(cell.strip("–()/ ") for cell in cells)
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True))
