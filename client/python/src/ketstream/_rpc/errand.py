"""Runs a short gRPC call on a thread of its own.

Python raises KeyboardInterrupt in the main thread at almost any line. Within grpcio that can leave
a channel's lock held for good, so the caller's thread only ever waits for the call.
"""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from ketstream import _fork
from ketstream._deadline import Deadline

T = TypeVar("T")


class Errand(Generic[T]):
    """Starts `work` at once.

    If the caller stops waiting, the work goes on, and `undo` then gets its result. `stop` ends
    such work early, so that it doesn't hold up the program's exit.
    """

    _result: T

    def __init__(
        self,
        work: Callable[[], T],
        stop: Callable[[], None],
        undo: Callable[[T], object] = lambda _: None,
    ) -> None:
        self._work, self._stop, self._undo = work, stop, undo
        self._error: Exception | None = None
        self._abandoned = False
        self._done = threading.Lock()
        self._done.acquire()
        # Of the work's success and the caller's leaving, the second to come undoes the work.
        self._first = threading.Lock()
        _fork.gate.start(self._run, self._at_exit)

    def result(self, deadline: Deadline) -> T:
        """Only once."""
        try:
            # Short waits, since on Windows Ctrl-C doesn't interrupt one.
            while not self._done.acquire(timeout=deadline.left(0.1)):
                deadline.check()
        except BaseException:
            self._abandoned = True
            if not self._first.acquire(blocking=False):
                _fork.gate.start(lambda: self._undo(self._result))
            raise
        if self._error is None:
            return self._result
        try:
            raise self._error
        finally:
            self._error = None  # The traceback holds this object, which would make a cycle.

    def _run(self) -> None:
        try:
            self._result = self._work()
        except Exception as error:
            self._error = error.with_traceback(None)
        else:
            if not self._first.acquire(blocking=False):
                self._undo(self._result)
        finally:
            self._done.release()

    def _at_exit(self) -> None:
        if self._abandoned:
            self._stop()
