"""The batches that the runtime's threads are working on, and the arrays that they use meanwhile."""

import itertools
from collections.abc import Iterable
from contextlib import suppress
from ctypes import c_uint64
from typing import NamedTuple

from ketstream import _fork
from ketstream._embedded.library import FAILED, RUNNING, Call, Runtime, error_in
from ketstream._errors import Error

_numbers = itertools.count(1)
# By a batch's number. An entry goes only after its batch has been released. So if a second Ctrl-C
# or the interpreter's end cuts that short, the arrays leak, and no engine writes to freed memory.
_arrays: dict[int, object] = _fork.immortal({})


class Progress(NamedTuple):
    has_ended: bool
    # How many entries of a Gram matrix are done.
    entries: int
    error: Error | None
    # The output of an operation that gives text.
    text: bytes


class Running:
    """Make it and keep it before `start`, so that it can be released whenever Ctrl-C comes."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._functions = runtime, runtime.functions
        self._number = next(_numbers)

    def start(self, call: Call, arrays: bytes, owners: object, reference: "Running | None") -> None:
        """`owners` keep the memory alive that `arrays` has the addresses of."""
        against = reference._number if reference else 0
        # A query goes on reading its reference's rows, even after that has been released.
        _arrays[self._number] = owners, _arrays.get(against)
        self._runtime.checked(self._functions.ketstream_start, self._number, call, arrays, against)

    def wait(self, seconds: float) -> Progress:
        outcome, reply = self._runtime.ask(
            self._functions.ketstream_wait, self._number, seconds, entries := c_uint64()
        )
        if outcome == FAILED:
            return Progress(True, entries.value, error_in(reply), b"")
        return Progress(outcome != RUNNING, entries.value, None, reply)

    def cancel(self) -> None:
        self._functions.ketstream_cancel(self._number)

    def release(self) -> None:
        """Cancels the batch, and waits for the end of its step. It may be called again."""
        self._functions.ketstream_release(self._number)
        _arrays.pop(self._number, None)


def discard(batches: Iterable[Running], waits: bool) -> None:
    """Cancels and releases them. Unless it `waits`, a thread releases those that still run."""
    each = list(batches)
    for batch in each:
        batch.cancel()

    def release() -> None:
        for batch in each:
            batch.release()

    if waits or all(batch.wait(0).has_ended for batch in each):
        release()
    else:
        with suppress(RuntimeError):  # The interpreter is ending, and the library then stops them.
            _fork.gate.start(release)
