"""Puts a stream's batches on calls, and again on new calls if a replica goes away."""

import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from typing import Any

from ketstream._deadline import Deadline
from ketstream._inputs.rows import Rows
from ketstream._pipeline.session import Session
from ketstream._transport.batch import Batch
from ketstream._transport.call import Call
from ketstream._types import DATA_TYPES, wire_type
from ketstream.v1 import encoder_pb2 as pb

# Before a batch is resent for the first time, the second, and any later one.
_PAUSE_SECONDS = [0.05, 0.5, 2]


class Sender(ABC):
    def __init__(self, session: Session, route: pb.Route, template: pb.Batch) -> None:
        self.session = session
        self._route = route
        self._template = template
        self._max_age = session.description.limits.max_connection_age_seconds or math.inf
        self._calls: dict[int, Call] = {}
        # Calls that have been replaced may still be answering.
        self._replaced: deque[Call] = deque(maxlen=64)
        self._bytes_in_flight = 0
        self._closed = False

    @abstractmethod
    def send(self, number: int, rows: Rows, first_row: int, into: Any, deadline: Deadline) -> Batch:
        """The rows are copied, unless `into` is given: they must then last until the reply."""

    def collect(self, batch: Batch) -> Any:
        """Returns the result of a batch that is done, or raises its error."""
        self._bytes_in_flight -= batch.size
        if batch.error is not None:
            raise batch.take_error()
        result, batch.states = batch.states, None
        return result

    @property
    def full(self) -> bool:
        return self._bytes_in_flight >= 1 << 30

    def wait(self, in_flight: deque[Batch], deadline: Deadline) -> None:
        """Until the oldest batch has its final outcome."""
        while True:
            in_flight[0].wait(deadline, lambda: self._waiting(in_flight))
            if not self._resends(in_flight[0]):
                return
            time.sleep(deadline.left(_PAUSE_SECONDS[min(in_flight[0].resent, 2)]))
            deadline.check()
            for index, batch in enumerate(list(in_flight)):
                if self._resends(batch):
                    again = batch.again()
                    self._submit(again)
                    in_flight[index] = again

    def close(self) -> None:
        self._closed = True
        for call in [*self._calls.values(), *self._replaced.copy()]:
            call.close()

    def _resends(self, batch: Batch) -> bool:
        allowed = batch.resent < self.session.settings.retries and not self._route.workspace_id
        return batch.done and batch.may_resend and allowed and not self._closed

    def _new_batch(self, number: int, rows: Rows, first_row: int) -> Batch:
        header = pb.Batch()
        header.CopyFrom(self._template)
        header.id, header.first_row = number, first_row
        header.input_type = DATA_TYPES[wire_type(rows.dtype)]
        header.rows, header.columns = rows.shape
        return Batch(header)

    def _submit(self, *batches: Batch) -> None:
        channel = self._channel_for(batches[0])
        call = self._calls.get(channel)
        preface: Sequence[Batch] = ()
        while call is None or not call.send([*preface, *batches], self._max_age):
            if call:
                self._replaced.append(call)
            call = self._calls[channel] = self._open(channel)
            preface = self._preface()
        if self._closed:  # By another thread.
            self.close()

    def _channel_for(self, batch: Batch) -> int:
        return 0

    def _open(self, channel: int) -> Call:
        return Call(self.session.connection, channel, self._route, self.session.calls)

    def _preface(self) -> Sequence[Batch]:
        """What every call starts with."""
        return ()

    def _waiting(self, in_flight: deque[Batch]) -> None:  # noqa: B027
        """Called now and then during a wait."""
