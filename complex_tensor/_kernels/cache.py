"""Caches of plans: a dict of limited size, and what stands for a tensor in its keys."""

from contextlib import suppress
from typing import Any, TypeVar

from torch import Tensor

from complex_tensor._compat.eager import dispatch_keys

Value = TypeVar("Value")


class BoundedCache(dict[Any, Value]):
    """When it is full, ``remember`` drops the oldest entry."""

    def __init__(self, limit: int) -> None:
        self.limit = limit

    def remember(self, key: Any, value: Value) -> None:
        # No lock: an interrupt could leave it held, and every later op would hang.
        self[key] = value
        while len(self) > self.limit:
            with suppress(RuntimeError, KeyError):  # Another thread changed the dict meanwhile.
                del self[next(iter(self))]


def tensor_signature(x: Tensor) -> tuple[Any, ...] | None:
    """All about a plain tensor but its values and address; None if it has no address."""
    try:
        return (
            dispatch_keys(x).raw_repr(),
            x.get_device(),
            x.data_ptr() & 15,
            x.dtype,
            x.shape,
            x.stride(),
        )
    except RuntimeError:
        return None
