"""One Encode call, which is also most of a Gram call."""

import copy
import queue
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import grpc
import numpy as np

from ketstream import _errors
from ketstream._memory import bytes_of
from ketstream._shared.workspace import Slot
from ketstream._transport import fork, framing
from ketstream._transport.batch import Batch
from ketstream._transport.connection import Connection
from ketstream.v1 import encoder_pb2 as pb

# A chunk and the headers before it stay within the 2 MiB that every server accepts.
_CHUNK_BYTES = 1 << 20
_MAX_HEADER_BYTES = 128 << 10


class OpenCalls:
    """The calls of one client."""

    def __init__(self) -> None:
        self.calls: set[Call] = set()
        self.closed = False

    def close(self) -> None:
        self.closed = True
        for call in self.calls.copy():
            call.cancel()


class Call:
    """A thread takes in replies as they come, so a caller that pauses never stalls the server."""

    METHOD = "Encode"

    def __init__(
        self, connection: Connection, channel: int, route: pb.Route, others: OpenCalls
    ) -> None:
        self._connection = connection
        self._others = others
        self._unsent: queue.SimpleQueue[Batch | None] = queue.SimpleQueue()
        self._message, self._header_bytes = pb.EncodeRequest(route=route), 0
        self._lock = threading.Lock()
        self._unanswered: deque[Batch] = deque()
        self._failure: _errors.Error | None = None
        self._finished = False
        self._movable = not route.workspace_id
        self._first_sent: float | None = None
        start = connection.stream_of_bytes(self.METHOD, channel)
        self._responses: Any = None
        fork.gate.enter(self, self.finish, self.cancel)
        self._responses = start(self._requests())
        others.calls.add(self)
        if others.closed:
            self.cancel()
        threading.Thread(target=self._read, name="ketstream-reader", daemon=True).start()

    def send(self, batches: Sequence[Batch], max_age: float) -> bool:
        """False if they need a new call, which may go to another replica."""
        with self._lock:
            if self._finished:
                return False
            if self._first_sent is None:
                self._first_sent = time.monotonic()
            elif self._movable and (
                isinstance(self._failure, _errors.Unavailable)
                or time.monotonic() - self._first_sent > max_age
            ):
                self._unsent.put(None)
                return False
            for batch in batches:
                if self._failure:
                    batch.settle(copy.copy(self._failure))
                else:
                    self._unanswered.append(batch)
                    self._unsent.put(batch)
        return True

    def close(self) -> None:
        """Never waits. Batches with slots run to their end, since only a reply frees a slot."""
        self._unsent.put(None)
        unanswered = self._unanswered.copy()
        if unanswered and not any(map(_slots, unanswered)):
            self.cancel()

    def cancel(self) -> None:
        if responses := self._responses:
            responses.cancel()

    def finish(self) -> None:
        """Lets the batches that it has run to their end."""
        with self._lock:
            self._finished = True
            self._unsent.put(None)

    def _requests(self) -> Iterator[bytes]:
        while batch := self._unsent.get():
            yield from self._write(batch)
            del batch  # Or it would hold its slots until the next batch comes.
        if self._header_bytes:
            yield self._flush()

    def _write(self, batch: Batch) -> Iterator[bytes]:
        rows = batch.rows
        self._message.batches.append(batch.header)
        self._header_bytes += batch.header.ByteSize()
        if isinstance(rows, np.ndarray) and rows.size:
            data = bytes_of(rows).data
            for start in range(0, len(data), _CHUNK_BYTES):
                yield self._flush(data[start : start + _CHUNK_BYTES])
                if batch.done:  # It has been refused.
                    break
        # Headers that have queued up share a message.
        elif self._unsent.empty() or self._header_bytes > _MAX_HEADER_BYTES:
            yield self._flush()

    def _flush(self, data: memoryview | None = None) -> bytes:
        message, self._message, self._header_bytes = self._message, pb.EncodeRequest(), 0
        return framing.request(message, data) if data else message.SerializeToString()

    def _read(self) -> None:
        failure = _errors.Error(f"{self._connection.address}: the stream has ended")
        try:
            self._take_responses()
        except grpc.RpcError as error:
            # With every batch answered, nothing shows that the server is gone.
            lost = self._unanswered or self._first_sent is None
            failure = (
                self._connection.failure(error)
                if lost
                else _errors.from_call(error, self._connection.address)
            )
            # The error is gRPC's own call object, so its traceback would make a cycle.
            error.__traceback__ = None
        finally:
            if self._others.closed:
                failure = _errors.closed()
            self._others.calls.discard(self)
            self.cancel()
            self._responses = None  # So that no forked child, and no exit, has to destroy it.
            self._unsent.put(None)
            with self._lock:
                self._failure = failure
            while self._unanswered:
                batch = self._unanswered.popleft()
                for slot in _slots(batch):
                    slot.abandon()
                batch.settle(copy.copy(failure))
            fork.gate.leave(self)

    def _take_responses(self) -> None:
        unfilled = np.empty(0, np.uint8)
        for raw in self._responses:
            replies, data = framing.response(raw)
            for reply in replies:
                if reply.HasField("error"):
                    self._unanswered.popleft().settle(_errors.from_message(reply.error))
                elif reply.inline_bytes:
                    unfilled = bytes_of(self._unanswered[0].states)
                else:
                    self._unanswered.popleft().settle()
            if data:
                unfilled[: len(data)] = np.frombuffer(data, np.uint8)
                unfilled = unfilled[len(data) :]
                if not len(unfilled):
                    self._unanswered.popleft().settle()


def _slots(batch: Batch) -> list[Slot]:
    return [each for each in (batch.rows, batch.output) if isinstance(each, Slot)]
