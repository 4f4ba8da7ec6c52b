"""A cache that is bounded in its number of entries and in their total size."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class BoundedCache(Generic[Value]):
    """It drops the least recently used entries. The newest stays, whatever its size."""

    def __init__(self, most_entries: int, most_size: int) -> None:
        self._most_entries, self._most_size = most_entries, most_size
        self._entries: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable) -> Value | None:
        try:
            self._entries.move_to_end(key)
            return self._entries[key][0]
        except KeyError:
            return None

    def put(self, key: Hashable, value: Value, size: int = 0) -> Value:
        """Returns the value. It never waits, since a forked child may find the lock held."""
        if not self._lock.acquire(blocking=False):
            return value
        try:
            self._size += size - self._entries.pop(key, (value, 0))[1]
            self._entries[key] = value, size
            while len(self) > self._most_entries or (
                self._size > self._most_size and len(self) > 1
            ):
                self._size -= self._entries.popitem(last=False)[1][1]
        finally:
            self._lock.release()
        return value
