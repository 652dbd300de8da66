"""Caches of plans: a dict of limited size, and what stands for a tensor in its keys."""

import threading
from typing import Any, TypeVar

from torch import Tensor

from complex_tensor._compat.eager import dispatch_keys

Value = TypeVar("Value")

_lock = threading.Lock()


class BoundedCache(dict[Any, Value]):
    """When it is full, ``remember`` drops the oldest entry."""

    def __init__(self, limit: int) -> None:
        self.limit = limit

    def remember(self, key: Any, value: Value) -> None:
        with _lock:
            if key not in self and len(self) >= self.limit:
                del self[next(iter(self))]
            self[key] = value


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
