"""One batch, from when it is sent until its caller takes the outcome."""

import copy
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from ketstream._deadline import Deadline
from ketstream._errors import Unavailable
from ketstream._shared.workspace import Slot
from ketstream._types import Array
from ketstream.v1 import encoder_pb2 as pb


class Staging(NamedTuple):
    """A host slot for rows, and the array through which they are written."""

    slot: Slot
    array: Array


class Batch:
    def __init__(self, header: pb.Batch) -> None:
        self.header = header
        # Rows that travel inline, or else the slot that holds them.
        self.rows: Array | Slot | None = None
        self.staging: Staging | None = None
        # The array that the server or the reader fills, and its slot if it has one.
        self.states: Any = None
        self.output: Slot | None = None
        # Where the caller wants host states, if that is somewhere else.
        self.destination: Array | None = None
        self.size = 0
        self.error: Exception | None = None
        self.resent = 0
        # For a Gram batch: how many entries of `states` have been written.
        self.entries = 0
        self._open()

    def _open(self) -> None:
        self.done = False
        self._latch = threading.Lock()
        self._latch.acquire()

    @classmethod
    def refused(cls, error: Exception) -> "Batch":
        batch = cls(pb.Batch())
        batch.settle(error)
        return batch

    def settle(self, error: Exception | None = None) -> None:
        self.error = error
        if not self.may_resend:
            self.rows = None
            if error is not None:
                self.states = self.output = self.staging = None
        self.done = True
        self._latch.release()

    @property
    def may_resend(self) -> bool:
        """A batch with a slot can't go to another server."""
        inline = not (self.rows is None or isinstance(self.rows, Slot) or self.output)
        return inline and isinstance(self.error, Unavailable)

    def again(self) -> "Batch":
        batch = copy.copy(self)
        batch.error, batch.entries, batch.resent = None, 0, self.resent + 1
        batch._open()
        return batch

    def wait(self, deadline: Deadline, meanwhile: Callable[[], None]) -> None:
        # Short waits, since on Windows Ctrl-C doesn't interrupt one.
        while not self.done and not self._latch.acquire(timeout=deadline.left(0.1)):
            deadline.check()
            meanwhile()

    def take_error(self) -> Exception:
        """A raised error must not stay here: its traceback would make a cycle, and hold slots."""
        error, self.error = self.error, None
        assert error is not None
        return error
