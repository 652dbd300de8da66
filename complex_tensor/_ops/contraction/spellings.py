"""``matmul``, ``tensordot`` and ``einsum`` as contractions whose results have torch's strides.

Each function returns None for a call that torch should take: a wrong one, for its error, or one
with nothing to gain.
"""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from complex_tensor._ops.contraction.op import MOST_LABELS, Contraction

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
Spans = tuple[bool, ...]
"""For each dim, whether its size is other than 1."""


class Step(NamedTuple):
    """Take these two from a list of operands, and put their contraction in at ``place``."""

    first: int
    second: int
    op: Contraction
    place: int


@functools.cache
def for_matmul(left: int, right: int) -> Contraction | None:
    """For operands with so many dims."""
    rank = max(left, right)
    if not (left and right and 2 < rank < MOST_LABELS):
        return None
    batch, (row, column, depth) = tuple(range(rank - 2)), range(rank - 2, rank + 1)
    out = (*batch, *[row][: left > 1], *[column][: right > 1])
    columns = (*batch, depth, column)[-right:] if right > 1 else (depth,)
    return Contraction((*batch, row, depth)[-left:], columns, out)


def for_tensordot(
    left: int, right: int, left_dims: Sequence[int], right_dims: Sequence[int]
) -> Contraction | None:
    summed = []
    for rank, dims in ((left, left_dims), (right, right_dims)):
        summed.append([*dict.fromkeys(dim % rank for dim in dims if -rank <= dim < rank)])
        if not len(summed[-1]) == len(dims) == len(left_dims):
            return None
    if left + right > MOST_LABELS:
        return None
    partners = dict(zip(summed[1], summed[0], strict=True))
    labels = tuple(partners.get(dim, left + dim) for dim in range(right))
    out = tuple(label for label in (*range(left), *labels) if label not in summed[0])
    return Contraction(tuple(range(left)), labels, out)


@functools.lru_cache(maxsize=1024)
def for_einsum(
    equation: str, spans: tuple[Spans, ...], path: tuple[int, ...] | None
) -> list[Step] | None:
    """The pairs that torch would contract: those of ``path``, or from left to right."""
    parsed = _parse(equation, [len(each) for each in spans])
    positions = (0, 1) * (len(spans) - 1) if path is None else path
    if parsed is None or len(spans) < 2 or len(positions) != 2 * (len(spans) - 1):
        return None
    terms, out, count = parsed
    # Each operand's labels, and those of them along which it is longer than 1.
    operands = [
        (term, {label for label, long in zip(term, each, strict=True) if long})
        for term, each in zip(terms, spans, strict=True)
    ]
    steps = []
    for first, second in map(sorted, zip(positions[::2], positions[1::2], strict=True)):
        if not 0 <= first < second < len(operands):
            return None
        (right, in_right), (left, in_left) = operands.pop(second), operands.pop(first)
        needed = set(out).union(*(long for _, long in operands))
        summed = in_left & in_right - needed
        if not (summed or operands):  # A pointwise product, whose strides follow its operands'.
            return None
        kept = tuple(sorted(needed & {*left, *right}))
        # Torch's result is a batch of matrices, transposed where that makes it contiguous.
        batch, rows = sorted(in_left & in_right), sorted(in_left - in_right & needed)
        columns = [x for x in range(count) if x not in (*batch, *rows)]
        sides = columns + rows if rows and columns and columns[-1] < rows[0] else rows + columns
        order = tuple(kept.index(label) for label in batch + sides if label in kept)
        place = 0 if path is None else len(operands)
        steps.append(Step(first, second, Contraction(left, right, kept, order), place))
        operands.insert(place, (kept, (in_left | in_right) & needed))
    return steps


def _parse(
    equation: str, ranks: Sequence[int]
) -> tuple[list[tuple[int, ...]], tuple[int, ...], int] | None:
    """The labels of the operands and of the result, and their count. The result's come first."""
    inputs, arrow, output = (part.strip() for part in equation.partition("->"))
    texts = [*inputs.split(","), output]
    found = [_TERM.fullmatch(text.replace(" ", "")) for text in texts]
    pieces = [match.groups("") for match in found if match]
    if not len(pieces) == len(texts) == len(ranks) + 1 or re.search(r"\. +\.", equation):
        return None
    widths = [rank - len(a + b) for rank, (a, _, b) in zip(ranks, pieces, strict=False)]
    if any(n < 0 or (n and not dots) for n, (_, dots, _) in zip(widths, pieces, strict=False)):
        return None
    # The dims of an ellipsis get names that sort before all letters.
    unnamed = [f".{dim:03}" for dim in range(max(widths))]
    *terms, out = (
        [*before, *(unnamed[len(unnamed) - width :] if dots else ()), *after]
        for (before, dots, after), width in zip(pieces, [*widths, len(unnamed)], strict=True)
    )
    names = [name for term in terms for name in term]
    if not arrow:
        out = unnamed + sorted(x for x in names if x.isalpha() and names.count(x) == 1)
    numbered = [*out, *sorted(set(names) - set(out))]
    if len(set(names)) != len(numbered) or len(numbered) > MOST_LABELS:
        return None
    if any(len(set(term)) < len(term) for term in (*terms, out)) or not set(out) <= set(names):
        return None
    labels = [tuple(map(numbered.index, term)) for term in terms]
    return labels, tuple(range(len(out))), len(numbered)
