"""One batch, from when it is sent until its caller takes the outcome."""

import threading
from typing import Any

from ketstream._deadline import Deadline
from ketstream._types import Array
from ketstream._workspace import Slot
from ketstream.v1 import encoder_pb2 as pb


class Batch:
    def __init__(self, header: pb.Batch) -> None:
        self.header = header
        # Rows that travel inline, or else the slot that holds them.
        self.rows: Array | Slot | None = None
        # The array that the server or the reader fills, and its slot if it has one.
        self.states: Any = None
        self.output: Slot | None = None
        # Where the caller wants host states, if that is somewhere else.
        self.destination: Array | None = None
        self.size = 0
        self.error: Exception | None = None
        self.done = False
        self._latch = threading.Lock()
        self._latch.acquire()

    @classmethod
    def refused(cls, error: Exception) -> "Batch":
        batch = cls(pb.Batch())
        batch.settle(error)
        return batch

    def settle(self, error: Exception | None = None) -> None:
        self.rows = None
        if error is not None:
            self.error, self.states, self.output = error, None, None
        self.done = True
        self._latch.release()

    def wait(self, deadline: Deadline) -> None:
        # Short waits, since on Windows Ctrl-C doesn't interrupt one.
        while not self.done and not self._latch.acquire(timeout=deadline.left(0.5)):
            deadline.check()

    def take_error(self) -> Exception:
        """A raised error must not stay here: its traceback would make a cycle, and hold slots."""
        error, self.error = self.error, None
        assert error is not None
        return error
