"""A dict of limited size, which is read as quickly as any other."""

import threading
from typing import Any, TypeVar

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
