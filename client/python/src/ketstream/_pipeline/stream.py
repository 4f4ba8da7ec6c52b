"""The iterator that `stream` and `gram_stream` return."""

import itertools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ketstream import _fork
from ketstream._deadline import Deadline
from ketstream._errors import Error
from ketstream._pipeline.transport import Transport
from ketstream._pipeline.window import Window
from ketstream._rpc.batch import Batch

StatesT = TypeVar("StatesT", covariant=True)


class Stream(Iterator[StatesT]):
    """The result of each batch, in order.

    A bad batch raises its error in its turn, and iteration can then go on with the next batch.
    After a timeout, the same batch is still next. Closing the stream, dropping it or Ctrl-C ends
    it, and discards the batches in flight.
    """

    def __init__(
        self, transport: Transport, batches: Iterator[Batch], prefetch: int, deadline: Deadline
    ) -> None:
        self._transport: Transport | None = transport
        self._window: Window | None = Window(transport, batches, prefetch, deadline, renews=True)
        self._lock = threading.Lock()
        self._process = os.getpid()
        self._close = _fork.when_dropped(self, transport.close)

    def __next__(self) -> StatesT:
        if os.getpid() != self._process:
            raise Error("a stream can't be used across a fork; open another in this process")
        with self._lock:
            window = self._window
            try:
                states: Any = window.advance() if window else None
            except KeyboardInterrupt:  # It may have come halfway through sending a batch.
                self.close()
                raise
        if states is None:
            self.close()
            raise StopIteration
        return states  # type: ignore[no-any-return]

    def close(self) -> None:
        transport, self._transport, self._window = self._transport, None, None
        if transport:
            transport.in_use = self._lock.locked()
        self._close()

    def __enter__(self) -> "Stream[StatesT]":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class LateStream(Stream[StatesT]):
    """Opens its stream when the first batch has shown how wide the rows are."""

    def __init__(
        self, batches: Iterator[Batch], start: Callable[[int, Iterator[Batch]], Stream[StatesT]]
    ) -> None:
        self._batches, self._start = batches, start
        self._first: list[Batch] = []
        self._stream: Stream[StatesT] | None = None
        self._closed = False
        self._lock = threading.Lock()

    def __next__(self) -> StatesT:
        with self._lock:
            if self._stream is None and not self._closed:
                # It is kept for another try if the server is away.
                first = self._first = self._first or [next(self._batches)]
                batches = itertools.chain(iter(first), self._batches)
                self._stream, self._first = self._start(first[0].rows.shape[1], batches), []
                del first, batches
        if self._closed or self._stream is None:
            self.close()
            raise StopIteration
        return next(self._stream)

    def close(self) -> None:
        self._closed = True
        if self._stream is not None:
            self._stream.close()
