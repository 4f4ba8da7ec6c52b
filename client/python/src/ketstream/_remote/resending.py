"""Puts a stream's batches on links, and again on new links if a server goes away."""

import copy
import math
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from ketstream._deadline import Deadline
from ketstream._errors import Error, Timeout, Unavailable
from ketstream._pipeline.transport import MOST_HOST_BYTES_IN_FLIGHT, Transport
from ketstream._remote.session import Session
from ketstream._rpc.backoff import Backoff
from ketstream._rpc.batch import Batch
from ketstream._rpc.link import Link, Unheard
from ketstream._rpc.outage import await_link

T = TypeVar("T")


def _backoff_of(batch: Batch) -> Backoff:
    batch.backoff = batch.backoff or Backoff()
    return batch.backoff


class Resending(Transport):
    # The bytes that may be in flight.
    _limit = MOST_HOST_BYTES_IN_FLIGHT
    _bytes_in_flight = 0
    _closed = False
    # Set once the server has cut a batch for lack of room. The stream then takes one connection.
    _was_cut = False

    def __init__(self, session: Session) -> None:
        self.session = session
        self._pool = session.links
        # The links that take new batches, and the links that only have some to answer.
        self._links: dict[Hashable, Link] = {}
        self._retired: list[Link] = []

    def is_done(self, batch: Batch) -> bool:
        if not batch.done and batch.link:
            batch.link.poll()
        return batch.done

    def persist(self, action: Callable[[Deadline], T], deadline: Deadline) -> T:
        """Tries the action again, as often as a batch is, while the server is away."""
        backoff = None
        while True:
            try:
                return action(deadline)
            except Unavailable as error:
                backoff = backoff or Backoff()
                if not backoff.allows(self.session.settings.retries) or self._closed:
                    raise
                if not self._pause(backoff, error, deadline):
                    raise
                backoff.count(error)
            self._start_afresh()

    def wait(self, in_flight: Sequence[Batch], deadline: Deadline) -> None:
        oldest = in_flight[0]
        while True:
            if oldest.link is None and not oldest.done:
                self._submit_gathered(deadline)
            if oldest.link and not oldest.done:
                oldest.link.wait(oldest, deadline, lambda: self._waiting(in_flight))
            if oldest.error is None or not self._resends(oldest):
                return
            self._recover(in_flight, deadline)

    def close(self) -> None:
        self._closed = True
        links = [*self._links.values(), *self._retired]
        self._links, self._retired = {}, []
        for link in links:
            link.close() if self.in_use else link.release()

    def _pause(self, backoff: Backoff, error: Unavailable, deadline: Deadline) -> bool:
        """Waits until it is time to try again. False if that is no use."""
        backoff.pause(error, deadline)
        return error.cause is not None or await_link(self.session.connection, deadline)

    def _resends(self, batch: Batch) -> bool:
        error = batch.error
        if (
            not (batch.done and isinstance(error, Unavailable))
            or batch.rows is None
            or self._closed
        ):
            return False
        retries = self.session.settings.retries
        return isinstance(error, Unheard) or _backoff_of(batch).allows(retries)

    def _recover(self, in_flight: Sequence[Batch], deadline: Deadline) -> None:
        """Resends the oldest batch, and the others that have failed unless the server is full.

        Together they would overload such a server again, so each then goes in its turn.
        """
        oldest, error = in_flight[0], in_flight[0].error
        assert isinstance(error, Unavailable)
        if not oldest.deferred:
            if not isinstance(error, Unheard) and not self._pause(
                _backoff_of(oldest), error, deadline
            ):
                # Or each of them would wait as long again.
                for batch in in_flight:
                    _backoff_of(batch).give_up()
                return
            self._start_afresh()
        failed = [batch for batch in in_flight if self._resends(batch)]
        if error.cause == "overloaded":
            self._was_cut = True
            for batch in failed:
                batch.deferred = True
            failed = [oldest]
        self._resend(failed, deadline)

    def _resend(self, batches: list[Batch], deadline: Deadline) -> None:
        away: Error | None = None
        for batch in batches:
            failure, batch.deferred = batch.error, False
            size, batch.entries = batch.size, 0
            try:
                if away:  # Or each batch would wait for the same absent server.
                    raise away
                self.send(batch, deadline)
                self._bytes_in_flight -= size
            except Timeout:
                raise
            except Error as error:
                away = copy.copy(error) if isinstance(error, Unavailable) else None
                batch.settle(copy.copy(error))
            if isinstance(failure, Unavailable) and not isinstance(failure, Unheard):
                _backoff_of(batch).count(failure)

    def _start_afresh(self) -> None:
        """Later batches get links that are new, since the others may be as dead as one was."""
        for key in list(self._links):
            self._retire(key)
        self._pool.clear()

    def _retire(self, key: Hashable) -> None:
        if link := self._links.pop(key, None):
            link.end_stream()
            self._retired.append(link)
        for answered in [each for each in self._retired if not each.unanswered]:
            self._retired.remove(answered)
            answered.close()

    def _use(self, link: Link) -> None:
        self._links[link.key] = link
        if self._closed:  # By another thread.
            self.close()
            raise Error("the stream is closed", cause="cancelled")

    def _max_age(self) -> float:
        return self.session.description.limits.max_connection_age_seconds or math.inf

    def _submit_gathered(self, deadline: Deadline) -> None:
        """Gives each batch that `send` has held back its link."""

    def _waiting(self, in_flight: Sequence[Batch]) -> None:
        """Called now and then during a wait."""
