"""What gRPC calls and doorbells have in common, and how they are kept between uses."""

import copy
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Iterator

from ketstream import _errors
from ketstream._deadline import Deadline
from ketstream._rpc.batch import Batch
from ketstream._rpc.definition import Definition
from ketstream.v1 import encoder_pb2 as pb

# Of one kind. A thread that finds none idle opens another.
_MAX_IDLE = 32


class Unheard(_errors.Unavailable):
    """The server ended a link that had been kept, and never started on the batch.

    That says nothing about a new link, so the batch is resent at once, and it counts as no retry.
    """


class OpenLinks:
    """Every link of one client in one process."""

    def __init__(self) -> None:
        self.links: set[Link] = set()
        # Those that were closed with batches that the server may still be working on.
        self.closing: set[Link] = set()
        self.closed = False

    def add(self, link: "Link") -> None:
        self.links.add(link)
        if self.closed:
            link.cancel()

    def forget(self, link: "Link") -> None:
        self.links.discard(link)
        self.closing.discard(link)

    def close(self) -> None:
        self.closed = True
        for link in self.links.copy():
            link.cancel()


class Pool:
    """The idle links of a session or a workspace. It takes no lock, since finalizers use it."""

    def __init__(self, everyone: OpenLinks, keeps: bool) -> None:
        self.everyone = everyone
        self.keeps = keeps
        self._idle: dict[Hashable, deque[Link]] = {}

    def take(self, key: Hashable) -> "Link | None":
        idle = self._idle.get(key)
        try:
            return idle.pop() if idle else None
        except IndexError:  # Another thread was first.
            return None

    def give(self, link: "Link") -> None:
        if (idle := self._idle.get(link.key)) is None:
            idle = self._idle.setdefault(link.key, deque())
        if len(idle) >= _MAX_IDLE:
            return link.close()
        idle.append(link)
        if not self.keeps:
            self.clear()

    def reaches_server(self) -> bool:
        """Whether a link that is idle shows that its server is still there."""
        for key in list(self._idle):
            while link := self.take(key):
                if link.is_up():
                    self._idle[key].append(link)
                    return True
                link.close()
        return False

    def clear(self) -> None:
        for key in list(self._idle):
            while link := self.take(key):
                link.close()

    def close(self) -> None:
        self.keeps = False
        self.clear()


class Link(ABC):
    """Carries one stream after another. It belongs to one sender at a time."""

    def __init__(self, pool: Pool, key: Hashable, address: str, has_workspace: bool) -> None:
        self.key = key
        self.unanswered: deque[Batch] = deque()
        self._pool = pool
        self._address = address
        self._has_workspace = has_workspace
        # Whether the server has been told that the stream is over.
        self._idle = False
        # From when the link goes back to its pool until it next gets a reply.
        self._kept = False
        # The digest of each circuit that the server has, by its number.
        self._circuits: dict[int, bytes] = {}

    @abstractmethod
    def send(self, batch: Batch, deadline: Deadline) -> bool:
        """False if the batch needs another link. A link's first batch never does."""

    @abstractmethod
    def wait(self, batch: Batch, deadline: Deadline, meanwhile: Callable[[], None]) -> None:
        """Until the batch is done."""

    @abstractmethod
    def is_up(self) -> bool:
        """Whether an idle link can start another stream."""

    @abstractmethod
    def end_stream(self) -> None:
        """The batches that were sent are still answered."""

    @abstractmethod
    def close(self) -> None:
        """Never waits. The server stops its batches, and their slots come back or are abandoned."""

    @abstractmethod
    def cancel(self) -> None:
        """Never waits. Any thread may call it, and slots in use are abandoned."""

    @abstractmethod
    def reap(self, deadline: Deadline | None = None) -> None:
        """After `close`: frees the slots that are done with or, given a deadline, waits for all."""

    def poll(self) -> None:  # noqa: B027
        """Takes in the replies that have come, unless a thread does that."""

    def release(self) -> None:
        """Keeps the link for a later stream if every batch has been answered."""
        if self.unanswered:
            return self.close()
        if not self._idle:
            self.end_stream()
        self._kept = True
        self._pool.give(self)

    def _defining(self, circuit: Definition) -> Iterator[bytes]:
        """The requests that must go before a batch that names it, which are usually none."""
        if self._circuits.get(circuit.number) != circuit.digest:
            self._circuits.pop(circuit.number, None)  # In case the rest is interrupted.
            yield from circuit.requests()
            self._circuits[circuit.number] = circuit.digest

    def _batch_of(self, reply: pb.Reply) -> Batch:
        if not self.unanswered or self.unanswered[0].number != reply.batch_id:
            raise self._garbled()
        self._kept = False
        return self.unanswered[0]

    def _garbled(self) -> _errors.Error:
        message = f"{self._address}: the server's replies don't match the batches"
        return _errors.Error(message, cause="internal")

    def _error_of(self, error: pb.Error) -> _errors.Error:
        return self._in_context(_errors.from_message(error))

    def _in_context(self, error: _errors.Error) -> _errors.Error:
        return _errors.in_workspace(error) if self._has_workspace else error

    def _outcome(self, failure: _errors.Error | None) -> _errors.Error:
        """What the link's end means for its batches. None stands for an end with OK."""
        if self._pool.everyone.closed:
            return _errors.closed()
        if self._kept and (failure is None or failure.cause in _REFUSALS):
            return Unheard(f"{self._address}: the server has ended an idle call")
        return failure or _errors.Unavailable(f"{self._address}: the stream has ended")

    def _fail_unanswered(self, error: _errors.Error, slots_in_use: bool) -> None:
        while self.unanswered:
            if slots_in_use and (slot := self.unanswered[0].output):
                slot.abandon()
            self._answer(copy.copy(error))

    def _answer(self, error: _errors.Error | None = None) -> None:
        self.unanswered.popleft().settle(error)


# The causes with which a server ends a call before it has started on a batch.
_REFUSALS = ("unauthenticated", "too_many_calls", "not_found", "unavailable")
