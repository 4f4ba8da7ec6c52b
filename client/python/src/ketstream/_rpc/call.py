"""One gRPC Encode call, which is also most of a Gram call."""

import contextlib
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import grpc
import numpy as np

from ketstream import _errors, _fork
from ketstream._deadline import Deadline
from ketstream._memory import bytes_of, new_array
from ketstream._rpc import framing
from ketstream._rpc.batch import Batch
from ketstream._rpc.connection import Connection
from ketstream._rpc.link import Link, Pool, Unheard
from ketstream._rpc.proxy import MESSAGE_MARGIN
from ketstream._threads import start_safely
from ketstream._types import Array
from ketstream.v1 import encoder_pb2 as pb

# A chunk and the headers before it stay within 2 MiB, which is the least --max_message_size.
_CHUNK_BYTES = 1 << 20
# A header of more than this has a message to itself, so that only its own size can pass a limit.
_MAX_HEADER_BYTES = 128 << 10
# On gRPC only a reply frees a slot, and a cancelled batch's slot costs a new region. So when a call
# is closed, batches with slots get this long to finish.
_GRACE_SECONDS = 0.1


class Key(NamedTuple):
    """Calls with the same key can stand in for each other."""

    method: str
    route: bytes
    channel: int


class _Unsent(NamedTuple):
    start: bytes
    batch: Batch | None = None
    inline_rows: Array | None = None
    end: bytes = b""


class Call(Link):
    """A thread takes in replies as they come, so a caller that pauses never stalls the server.

    The caller's thread never enters gRPC, where a Ctrl-C could leave a lock held for good.
    """

    def __init__(self, connection: Connection, pool: Pool, key: Key, max_age: float | None) -> None:
        """A call without `max_age` has a workspace, and so can't move to another replica."""
        super().__init__(pool, key, connection.address, max_age is None)
        self._connection = connection
        self._route = key.route + framing.HEARTBEATS
        self._proxy, self._started, self._sent_bytes = connection.proxy, time.monotonic(), 0
        open_seconds = self._proxy.open_seconds
        self._half_closes = None if open_seconds == math.inf else self._started + open_seconds
        self._expiry = self._started + min(math.inf if max_age is None else max_age, open_seconds)
        self._unsent: queue.SimpleQueue[_Unsent | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._failure: _errors.Error | None = None
        self._ended = threading.Event()
        self._idle = True
        self._used = self._finished = self._cancelled = False
        # The reader's: the bytes that the latest reply's data have yet to fill.
        self._unfilled: memoryview | None = None
        self._channel: Any = connection.channel(key.channel)
        self._start: Any = self._channel.method(key.method, "stream_stream", raw=True)
        self._responses: Any = None
        try:
            pool.everyone.add(self)
            start_safely(threading.Thread(None, self._read, "ketstream-reader"))
        except BaseException:
            self.cancel()
            pool.everyone.forget(self)
            raise

    def send(self, batch: Batch, deadline: Deadline, preface: Sequence[Batch] = ()) -> bool:
        """The batches of `preface` go first, on the same call."""
        with self._lock:
            if self._finished or (self._used and not self.is_up()):
                return False
            if self._proxy.name:
                size = self._bytes_of(batch, preface)
                if self._used and self._sent_bytes + size > self._proxy.call_bytes:
                    return False
                self._sent_bytes += size
            self._used = True
            for request in self._defining(batch.circuit) if batch.circuit else ():
                start = self._route + request if self._idle else request
                self._idle = False
                self._unsent.put(_Unsent(start))
            for each in (*preface, batch):
                each.latch = threading.Lock()
                each.latch.acquire()
                each.link, each.error, each.done = self, None, False
                self.unanswered.append(each)
                start = self._route + each.header if self._idle else each.header
                self._idle = each.last
                end = framing.THEN_IDLE if each.last else b""
                self._unsent.put(_Unsent(start, each, each.rows if each.inline else None, end))
            if self._failure:
                self._fail_unanswered(self._failure, slots_in_use=False)
        return True

    def wait(self, batch: Batch, deadline: Deadline, meanwhile: Callable[[], None]) -> None:
        # Short waits, since on Windows Ctrl-C doesn't interrupt one.
        while not batch.done and not batch.latch.acquire(timeout=deadline.left(0.1)):
            deadline.check()
            meanwhile()

    def is_up(self) -> bool:
        return not (self._finished or self._failure) and time.monotonic() < self._expiry

    def end_stream(self) -> None:
        if not self._idle:
            self._idle = True
            self._unsent.put(_Unsent(b"", end=framing.THEN_IDLE))

    def close(self) -> None:
        self._finished = True
        self._unsent.put(None)
        unanswered = self.unanswered.copy()
        if any(batch.output for batch in unanswered):
            self._pool.everyone.closing.add(self)
            self._start_thread(self._cancel_after_grace)
        elif unanswered:
            self.cancel()

    def cancel(self) -> None:
        self._cancelled = True
        self._start_thread(self._cancel_here)

    def reap(self, deadline: Deadline | None = None) -> None:
        while deadline and not self._ended.is_set():
            deadline.check()
            time.sleep(1e-3)  # Ctrl-C in the event's own wait could leave its lock held.
        if self._ended.is_set():
            self._pool.everyone.forget(self)

    def _bytes_of(self, batch: Batch, preface: Sequence[Batch]) -> int:
        """A little more than sending these would add to the call's requests."""
        size = sum(
            len(each.header) + (each.rows.nbytes if each.inline else 0) + MESSAGE_MARGIN
            for each in (*preface, batch)
        )
        if (circuit := batch.circuit) and self._circuits.get(circuit.number) != circuit.digest:
            size += len(circuit.serialized) * 257 // 256 + MESSAGE_MARGIN
        return size

    def _start_thread(self, work: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # The interpreter is ending, and the call with it.
            start_safely(threading.Thread(None, work, "ketstream-canceller"))

    def _cancel_after_grace(self) -> None:
        if not self._ended.wait(_GRACE_SECONDS):
            self._cancel_here()

    def _cancel_here(self) -> None:
        self._cancelled = True
        if responses := self._responses:
            responses.cancel()

    def _finish(self) -> None:
        """Lets the batches that it has run to their end."""
        with self._lock:
            self._finished = True
            self._unsent.put(None)

    def _next_unsent(self) -> _Unsent | None:
        if self._half_closes is not None:
            try:
                return self._unsent.get(timeout=max(self._half_closes - time.monotonic(), 0))
            except queue.Empty:
                self._finish()
        return self._unsent.get()

    def _requests(self) -> Iterator[bytes]:
        message = b""
        while unsent := self._next_unsent():
            is_large = len(unsent.start) > _MAX_HEADER_BYTES
            if message and is_large:
                yield message
                message = b""
            message += unsent.start
            if unsent.inline_rows is not None and unsent.inline_rows.size:
                if is_large:
                    yield message
                    message = b""
                yield from self._chunks(message, unsent)
                message = b""
            # Headers that have queued up share a message.
            elif (
                unsent.end
                or not unsent.batch
                or self._unsent.empty()
                or len(message) > _MAX_HEADER_BYTES
            ):
                yield message + unsent.end
                message = b""
            del unsent  # Or it would hold its batch's slots until the next one comes.
        if message:
            yield message

    def _chunks(self, message: bytes, unsent: _Unsent) -> Iterator[bytes]:
        assert unsent.batch
        assert unsent.inline_rows is not None
        data = bytes_of(unsent.inline_rows)
        # A batch that is done before its rows have gone has been refused.
        while len(data) > _CHUNK_BYTES and (message or not unsent.batch.done):
            yield framing.with_data(message, data[:_CHUNK_BYTES])
            message, data = b"", data[_CHUNK_BYTES:]
        yield framing.with_data(message + unsent.end, data[:_CHUNK_BYTES])

    def _read(self) -> None:
        failure: _errors.Error | None = _errors.Error("a reply could not be read", cause="internal")
        try:
            _fork.gate.enter(self, self._finish, self._cancel_here)
            self._responses = self._start(self._requests())
            if self._cancelled:
                self._cancel_here()
            self._take_responses()
            failure = None
            # A server that ends an idle call may be shutting down.
            self._connection.interrupted |= not self._finished
        except grpc.RpcError as error:
            if self._cancelled:
                failure = _errors.Error("the call was cancelled", cause="cancelled")
            else:
                failure = self._proxy.explain(
                    self._in_context(self._connection.failure(error, self._channel)),
                    self._sent_bytes,
                    time.monotonic() - self._started,
                )
            # The error is gRPC's own call object, so its traceback would make a cycle.
            error.__traceback__ = None
        except _errors.Error as error:
            failure = error.with_traceback(None)
        finally:
            self._cancel_here()
            # So that no forked child, and no exit, has to destroy them.
            self._responses = self._start = self._channel = self._unfilled = None
            self._unsent.put(None)
            with self._lock:
                self._failure = self._outcome(failure)
                self._fail_unanswered(self._failure, not isinstance(self._failure, Unheard))
            self._ended.set()
            self._pool.everyone.forget(self)
            _fork.gate.leave(self)

    def _take_responses(self) -> None:
        for raw in self._responses:
            replies, data = framing.response(raw)
            for reply in replies:
                if self._unfilled is not None:
                    raise self._garbled()
                self._take_reply(reply, self._batch_of(reply))
            if data:
                if self._unfilled is None or len(data) > len(self._unfilled):
                    raise self._garbled()
                if len(data) < len(self._unfilled):
                    self._unfilled[: len(data)] = data
                    self._unfilled = self._unfilled[len(data) :]
                else:
                    self._unfilled[:], self._unfilled = data, None
                    self._filled()

    def _take_reply(self, reply: pb.Reply, batch: Batch) -> None:
        if reply.HasField("error"):
            return self._answer(self._error_of(reply.error))
        if batch.result is None:  # It is text.
            batch.result = new_array((reply.inline_bytes,), np.dtype("u1"))
        if reply.inline_bytes != (0 if batch.output else batch.result.nbytes):
            raise self._garbled()
        elif reply.inline_bytes:
            self._unfilled = bytes_of(batch.result)
        else:
            self._answer()

    def _filled(self) -> None:
        self._answer()

    def _answer(self, error: _errors.Error | None = None) -> None:
        batch = self.unanswered.popleft()
        latch = batch.latch  # Once it is done, the batch may be sent again with another.
        batch.settle(error)
        latch.release()
