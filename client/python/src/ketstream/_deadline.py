"""The time that a call has left."""

import math
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from ketstream._errors import InvalidInput, Timeout

T = TypeVar("T")


def check_seconds(name: str, seconds: float | None) -> None:
    if seconds is not None and not (isinstance(seconds, int | float) and seconds >= 0):
        raise InvalidInput(f"{name} must be a number of seconds or None, not {seconds!r}")


class Deadline:
    def __init__(self, timeout: float | None, address: str) -> None:
        self._timeout = timeout
        self._address = address
        self._end = math.inf
        if timeout is not None:
            check_seconds("timeout", timeout)
            self._end = time.monotonic() + min(timeout, threading.TIMEOUT_MAX)

    def again(self) -> "Deadline":
        """As long a time, from now."""
        return self if self._timeout is None else Deadline(self._timeout, self._address)

    @property
    def is_endless(self) -> bool:
        return self._timeout is None or self._timeout == math.inf

    def left(self, at_most: float = 1e6) -> float:
        return max(min(self._end - time.monotonic(), at_most), 0)

    def check(self) -> None:
        if time.monotonic() >= self._end:
            raise Timeout(f"{self._address}: timed out after {self._timeout} s", cause="timeout")

    def run_locked(self, lock: "threading.RLock", action: Callable[[], T]) -> T:
        """Ctrl-C can come just after the lock is taken, and only an RLock then knows its owner."""
        try:
            while not lock.acquire(timeout=self.left(0.5)):
                self.check()
            return action()
        finally:
            try:  # noqa: SIM105  # Ctrl-C could interrupt `suppress`.
                lock.release()
            except RuntimeError:
                pass
