"""A doorbell: an Encode call on a plain socket, which the caller's own thread drives."""

import contextlib
import select
import socket
import threading
import time
import weakref
from collections.abc import Callable

from google.protobuf.message import DecodeError

from ketstream import _errors
from ketstream._deadline import Deadline
from ketstream._rpc import framing
from ketstream._rpc.batch import Batch
from ketstream._rpc.connection import Connection
from ketstream._rpc.link import Link, Pool
from ketstream._threads import cores
from ketstream.v1 import encoder_pb2 as pb

KEY = "doorbell"
# So many replies fit the socket's buffer, so a caller that pauses never stalls the server.
MAX_UNANSWERED = 128
# A socket has no keepalive pings. After this much silence, the server is asked whether it lives.
SILENCE_SECONDS = 10.0
# A small batch's reply comes within this, even if the GPU must first turn to the server. Sleeping
# would add to that. With few cores, a thread that polls only delays the one that it waits for.
_SPIN_SECONDS = 1e-3 if cores() > 4 else 0


class Doorbell(Link):
    def __init__(self, connection: Connection, pool: Pool, descriptor: int, max_bytes: int) -> None:
        super().__init__(pool, KEY, connection.address, True)
        self._connection = connection
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET, 0, descriptor)
        weakref.finalize(self, self._socket.close).atexit = False  # type: ignore[misc]
        self._socket.setblocking(False)
        self._max_bytes = max_bytes
        self._receiving = threading.Lock()
        self._poller = self._new_poller(select.POLLIN)
        # What the server's last packet said, and until then what an end without one means.
        self._end: _errors.Error | None = _errors.Unavailable(
            f"{self._address}: the server has gone"
        )
        self._used = self._ended = False
        pool.everyone.add(self)

    def send(self, batch: Batch, deadline: Deadline) -> bool:
        if self._ended and self._used:
            return False
        self._used = True
        for request in self._defining(batch.circuit) if batch.circuit else ():
            self._idle = False
            while not self._ring(request):
                self._await_room(deadline)
        packet = batch.header + framing.THEN_IDLE if batch.last else batch.header
        # Before the packet goes, so that no interruption leaves its slots unaccounted for.
        self.unanswered.append(batch)
        while not self._ring(packet):
            self.unanswered.pop()
            self._await_room(deadline)
            self.unanswered.append(batch)
        batch.link, batch.error, batch.done, self._idle = self, None, False, batch.last
        return True

    def exchange(self, batch: Batch, deadline: Deadline) -> bool:
        """Sends the batch and waits until it is done. False if it needs another link."""
        if is_sent := self.send(batch, deadline):
            self.wait(batch, deadline, lambda: None)
        return is_sent

    def poll(self) -> None:
        while self.unanswered and self.receive():
            pass

    def wait(self, batch: Batch, deadline: Deadline, meanwhile: Callable[[], None]) -> None:
        poll = self._poller.poll
        while not batch.done:
            if _SPIN_SECONDS:
                end = time.perf_counter() + _SPIN_SECONDS
                while not (ready := poll(0)) and time.perf_counter() < end:
                    pass
            if not (_SPIN_SECONDS and ready):
                self._await(self._poller, deadline)
            self.receive()

    def is_up(self) -> bool:
        return not (self._ended or self._poller.poll(0))

    def end_stream(self) -> None:
        if not self._idle:
            self._idle = True
            try:
                self._socket.send(framing.THEN_IDLE, socket.MSG_NOSIGNAL)
            except OSError:
                self._idle = False

    def close(self) -> None:
        """The server drops the batches that it hasn't started, and closes after the others."""
        self._shut(socket.SHUT_WR)
        everyone = self._pool.everyone
        if self.unanswered and self in everyone.links:
            everyone.closing.add(self)
        else:
            everyone.forget(self)

    def cancel(self) -> None:
        self._shut(socket.SHUT_RDWR)
        self._end = _errors.closed()
        for batch in self.unanswered.copy():
            if slot := batch.output:
                slot.abandon()
        self._pool.everyone.forget(self)

    def reap(self, deadline: Deadline | None = None) -> None:
        while self.receive() or (deadline and not self._ended):
            if deadline:
                self._await(self._new_poller(select.POLLIN), deadline)

    def _ring(self, packet: bytes) -> bool:
        """False if the socket is full."""
        try:
            self._socket.send(packet, socket.MSG_NOSIGNAL)
        except OSError as error:  # Any other is the socket's end, which reading it will show.
            return not isinstance(error, BlockingIOError)
        return True

    def _await_room(self, deadline: Deadline) -> None:
        self._await(self._new_poller(select.POLLIN | select.POLLOUT), deadline)
        self.poll()

    def _shut(self, how: int) -> None:
        # Closing it wouldn't do, since a forked child may hold the socket too.
        with contextlib.suppress(OSError):
            self._socket.shutdown(how)

    def _new_poller(self, events: int) -> "select.poll":
        poller = select.poll()
        poller.register(self._socket, events)
        return poller

    def _await(self, poller: "select.poll", deadline: Deadline) -> None:
        while not poller.poll(deadline.left(SILENCE_SECONDS) * 1000):
            deadline.check()
            if failure := self._connection.ping(deadline, SILENCE_SECONDS):
                self.cancel()
                self._end = failure

    def receive(self) -> bool:
        """Takes in one packet. False if there is none."""
        with self._receiving:
            try:
                packet = self._socket.recv(self._max_bytes)
            except BlockingIOError:
                return False
            except OSError:
                packet = b""
            if not packet:
                self._ended = True
                self._pool.everyone.forget(self)
                self._fail_unanswered(self._outcome(self._end), slots_in_use=False)
                return False
            try:
                response = pb.EncodeResponse.FromString(packet)
                # A slice is quicker than protobuf's own iterator, which ends with an exception.
                for reply in (replies := response.replies[:]):
                    batch = self._batch_of(reply)
                    self.unanswered.popleft()
                    batch.settle(self._error_of(reply.error) if reply.HasField("error") else None)
                if not replies:
                    self._end = self._error_of(response.end) if response.end.code else None
            except (DecodeError, _errors.Error):
                self.cancel()
                self._fail_unanswered(self._garbled(), slots_in_use=True)
            return True
