"""The time that a call has left."""

import threading
import time

from ketstream._errors import InvalidInput, Timeout


def check_seconds(name: str, seconds: float | None) -> None:
    if seconds is not None and not (isinstance(seconds, int | float) and seconds >= 0):
        raise InvalidInput(f"{name} must be a number of seconds or None, not {seconds!r}")


class Deadline:
    def __init__(self, timeout: float | None, address: str) -> None:
        self._timeout = timeout
        self._address = address
        self._end = float("inf") if timeout is None else time.monotonic() + timeout

    def left(self, at_most: float = threading.TIMEOUT_MAX) -> float:
        return max(min(self._end - time.monotonic(), at_most), 0)

    def check(self) -> None:
        if not self.left():
            raise Timeout(f"{self._address}: timed out after {self._timeout} s", cause="timeout")
