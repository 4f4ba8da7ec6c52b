"""Keeps a call's batches in flight, and hands out their results in order."""

import weakref
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from types import TracebackType
from typing import Any

from numpy.typing import NDArray

from ketstream._call import Call

# No further batch is sent while the batches in flight take this much, rows and states together.
MAX_BYTES_IN_FLIGHT = 1 << 30

# A batch that has been sent or refused, and the memory that it takes.
Sent = tuple[Future[NDArray[Any]], int]


def refused(error: Exception) -> Sent:
    outcome: Future[NDArray[Any]] = Future()
    outcome.set_exception(error)
    return outcome, 0


class Stream(Iterator[NDArray[Any]]):
    """The states of each batch, in order.

    A bad batch raises its error in its turn, and iteration can then go on with the next batch.
    Closing the stream, or dropping it, discards the batches in flight.
    """

    def __init__(self, call: Call, sends: Iterator[Sent], prefetch: int) -> None:
        self._call = call
        self._sends = sends
        self._prefetch = prefetch
        self._in_flight: deque[Sent] = deque()
        self._cancel = weakref.finalize(self, call.cancel)

    def __next__(self) -> NDArray[Any]:
        self._fill()
        if not self._in_flight:
            self._call.finish()
            raise StopIteration
        outcome, _ = self._in_flight[0]
        outcome.exception()  # If this wait is interrupted, the batch is still next.
        self._in_flight.popleft()
        return outcome.result()

    def close(self) -> None:
        self._sends = iter(())
        if not self._in_flight:
            self._call.finish()
        self._in_flight.clear()
        self._cancel()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    def _fill(self) -> None:
        # Two a turn are enough to deepen the queue, so a slow source holds up no ready result long.
        taken = 0
        while self._has_room() and not (taken >= 2 and self._in_flight[0][0].done()):
            try:
                self._in_flight.append(next(self._sends))
            except StopIteration:
                return
            except Exception as error:  # The source's own error comes after the batches before it.
                self._in_flight.append(refused(error))
            taken += 1

    def _has_room(self) -> bool:
        held = sum(size for _, size in self._in_flight)
        return len(self._in_flight) < self._prefetch and held < MAX_BYTES_IN_FLIGHT
