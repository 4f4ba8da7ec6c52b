"""Keeps batches in flight, and hands out their results in order."""

import itertools
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar, cast

from ketstream._deadline import Deadline
from ketstream._errors import Error, Timeout, TooLarge
from ketstream._inputs.rows import Rows, as_rows
from ketstream._pipeline.sender import Sender
from ketstream._pipeline.state_sender import States
from ketstream._transport import fork
from ketstream._transport.batch import Batch

StatesT = TypeVar("StatesT", covariant=True)


class Job(NamedTuple):
    number: int
    rows: Rows
    first_row: int = 0
    into: States | None = None


def jobs_of(batches: Iterable[object], encoding: str, gpu: int | None) -> Iterator[Job]:
    def job(number: int, batch: object) -> Job:
        try:
            return Job(number, as_rows(batch, encoding, gpu))
        except Error as error:
            error.args = (f"batch {number}: {error}",)
            raise

    # Unlike a generator, this goes on after an error.
    return itertools.starmap(job, enumerate(batches))


def run_in_parts(sender: Sender, rows: Rows, into: States, step: int, deadline: Deadline) -> None:
    # With no rows there is still one batch, so that the server checks the encoding.
    jobs = (
        Job(number, rows[start : start + step], start, into[start : start + step])
        for number, start in enumerate(range(0, max(len(rows), 1), step))
    )
    stream: Stream[object]
    with Stream(sender, jobs, 8, lambda: deadline) as stream:
        for _ in stream:
            deadline.check()


class Stream(Iterator[StatesT]):
    """The result of each batch, in order.

    A bad batch raises its error in its turn, and iteration can then go on with the next batch.
    After a timeout, the same batch is still next. Closing the stream, dropping it or Ctrl-C ends
    it, and discards the batches in flight.
    """

    def __init__(
        self, sender: Sender, jobs: Iterator[Job], prefetch: int, deadline: Callable[[], Deadline]
    ) -> None:
        self._pipeline: _Pipeline | None = _Pipeline(sender, jobs, prefetch, deadline)
        self._lock = threading.Lock()
        self._process = os.getpid()
        self._close = weakref.finalize(self, fork.only_here(sender.close))

    def __next__(self) -> StatesT:
        if os.getpid() != self._process:
            raise Error("a stream can't be used across a fork; open another in this process")
        with self._lock:
            pipeline = self._pipeline
            try:
                states = pipeline.advance() if pipeline else None
            except KeyboardInterrupt:  # It may have come halfway through sending a batch.
                self.close()
                raise
        if states is None:
            self.close()
            raise StopIteration
        return cast(StatesT, states)

    def close(self) -> None:
        self._pipeline = None
        self._close()

    def __enter__(self) -> "Stream[StatesT]":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Pipeline:
    def __init__(
        self, sender: Sender, jobs: Iterator[Job], prefetch: int, deadline: Callable[[], Deadline]
    ) -> None:
        self._sender = sender
        self._jobs = jobs
        self._prefetch = prefetch
        self._deadline = deadline
        self._in_flight: deque[Batch] = deque()
        self._unsent: Job | None = None
        # It narrows when memory is short, and then slowly widens again.
        self._window = float(prefetch)

    def advance(self) -> object:
        self._fill()
        if not self._in_flight:
            return None
        oldest = self._in_flight[0]
        if not oldest.done or oldest.error:
            self._sender.wait(self._in_flight, self._deadline())
        return self._sender.collect(self._in_flight.popleft())

    def _fill(self) -> None:
        taken = 0
        while len(self._in_flight) < int(self._window) and not self._sender.full:
            # Two a turn deepen the queue, and a slow source then holds up no ready result for long.
            if taken >= 2 and self._in_flight[0].done:
                return
            taken += 1
            try:
                self._unsent = self._unsent or next(self._jobs)
            except StopIteration:
                return
            except Exception as error:  # The source's own error comes after the batches before it.
                self._in_flight.append(Batch.refused(error))
            else:
                self._send(self._unsent)

    def _send(self, job: Job) -> None:
        try:
            self._in_flight.append(self._sender.send(*job, self._deadline()))
            self._window = min(self._window + 0.05, self._prefetch)
        except Timeout:
            raise
        except Error as error:
            if isinstance(error, TooLarge) and self._in_flight:
                # The batches ahead may free enough, so this one is tried again after them.
                self._window = len(self._in_flight)
                return
            error.args = (f"batch {job.number}: {error}",)
            self._in_flight.append(Batch.refused(error))
        self._unsent = None
