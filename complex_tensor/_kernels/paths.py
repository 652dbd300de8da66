"""A record of which kind of code computed a result."""

from collections.abc import Iterator
from contextlib import contextmanager

# Shared by all threads, since autograd runs a CUDA backward pass on a thread of its own.
open_records: dict[int, set[str]] = {}


def note_path(path: str) -> None:
    """Tell every open record that ``path`` ran, such as "triton", "torch", "gemm" or "sdpa"."""
    if open_records:
        for record in list(open_records.values()):
            record.add(path)


@contextmanager
def record_paths() -> Iterator[set[str]]:
    """Collect the paths that run inside the block."""
    record: set[str] = set()
    open_records[id(record)] = record
    try:
        yield record
    finally:
        del open_records[id(record)]
