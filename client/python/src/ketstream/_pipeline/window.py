"""Keeps batches in flight, and takes their results in order."""

import functools
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ketstream._deadline import Deadline
from ketstream._errors import Error, InvalidInput, Timeout, TooLarge, Unavailable
from ketstream._inputs.rows import in_order
from ketstream._operations.shapes import as_table, with_leading
from ketstream._pipeline.transport import Result, Transport
from ketstream._rpc.batch import Batch


def batches_of(
    arrays: Iterable[object], encoding: object, gpu: int | None, names: Sequence[str] = ()
) -> Iterator[Batch]:
    """Tables' columns are put in the order of `names`."""
    listed = type(arrays) in (list, tuple, np.ndarray)

    def batch(number: int, array: object) -> Batch:
        try:
            table, leading = as_table(in_order(array, names) if names else array, encoding, gpu)
            made = Batch(number, table)
            made.listed, made.leading = listed, leading
            return made
        except Error as error:
            error.args = (f"batch {number}: {error}",)
            raise

    try:
        # Unlike a generator, this goes on after an error.
        return map(batch, itertools.count(), arrays)
    except TypeError as error:
        raise InvalidInput(f"the batches must be a list or another iterable: {error}") from None


class Window:
    """`deadline` is for each wait if `renews`, and otherwise for them all."""

    def __init__(
        self,
        transport: Transport,
        batches: Iterator[Batch],
        prefetch: int,
        deadline: Deadline,
        renews: bool,
    ) -> None:
        self._transport = transport
        self._batches = batches
        self._prefetch = prefetch
        self._deadline = deadline.again if renews else lambda: deadline
        self._in_flight: deque[Batch] = deque()
        self._unsent: Batch | None = None
        # It narrows when memory is short or the server is away or full, and slowly widens again.
        self._width: float = prefetch

    def advance(self) -> Result | None:
        """The next result, or None after the last."""
        in_flight, transport = self._in_flight, self._transport
        taken = 0
        while len(in_flight) + 1 <= self._width and not transport.is_full():
            # Taking two batches for each result deepens the queue. Taking no more means that a slow
            # source holds up no ready result for long.
            if taken >= 2 and transport.is_done(in_flight[0]):
                break
            taken += 1
            try:
                batch = self._unsent or next(self._batches)
            except StopIteration:
                break
            except Exception as error:  # The source's own error comes after the batches before it.
                in_flight.append(Batch.refused(error))
            else:
                self._send(batch)
        if not in_flight:
            return None
        oldest = in_flight[0]
        if not (oldest.done or transport.is_done(oldest)) or oldest.error:
            transport.wait(in_flight, self._deadline())
            if oldest.backoff and oldest.backoff.met_overload:
                self._width = 1
        result: Result = with_leading(transport.collect(in_flight.popleft()), oldest.leading)
        return result

    def _send(self, batch: Batch) -> None:
        self._unsent = batch
        try:
            if self._in_flight:
                self._transport.send(batch, self._deadline())
            else:
                self._transport.persist(
                    functools.partial(self._transport.send, batch), self._deadline()
                )
        except Timeout:
            raise
        except Error as error:
            if isinstance(error, TooLarge | Unavailable):
                # The batches ahead may free enough memory, or find the server again.
                self._width = max(len(self._in_flight), 1)
                if self._in_flight:
                    return
            error.args = (f"batch {batch.number}: {error}",)
            batch = Batch.refused(error)
        else:
            if self._width < self._prefetch:
                self._width = min(self._width + 0.05, self._prefetch)
        self._in_flight.append(batch)
        self._unsent = None
