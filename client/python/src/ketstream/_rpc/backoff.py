"""Decides whether a batch or a call that failed is tried again, and how long to pause first."""

import math
import random
import time

from ketstream._deadline import Deadline
from ketstream._errors import Unavailable

# Before the first resend to a server that has gone away, the second, and any later one.
_PAUSE_SECONDS = [0.05, 0.5, 2]
# An overloaded server is alive and will recover, so each of `retries` is worth this many tries.
# Their pauses double from the first to the longest.
_TRIES_FOR_OVERLOAD = 4
_FIRST_OVERLOAD_SECONDS, _LONGEST_OVERLOAD_SECONDS = 0.5, 8
# Unlike the module's own generator, this ignores the user's seed, and differs in forked children.
_RANDOM = random.SystemRandom()


class Backoff:
    """Counts the resends of one batch or call."""

    def __init__(self) -> None:
        self._outages = self._overloads = 0
        self._has_given_up = False

    @property
    def met_overload(self) -> bool:
        return self._overloads > 0

    def allows(self, retries: int) -> bool:
        used = self._outages + self._overloads / _TRIES_FOR_OVERLOAD
        return used < retries and not self._has_given_up

    def give_up(self) -> None:
        self._has_given_up = True

    def pause(self, error: Unavailable, deadline: Deadline, at_most: float = math.inf) -> None:
        """The length is partly random, so that clients that failed together come back apart."""
        if error.cause == "overloaded":
            doubled = _FIRST_OVERLOAD_SECONDS * 2 ** min(self._overloads, 16)
            seconds = min(doubled, _LONGEST_OVERLOAD_SECONDS) * _RANDOM.uniform(0.25, 1.5)
        else:
            seconds = _PAUSE_SECONDS[min(self._outages, 2)] * _RANDOM.uniform(1, 1.25)
        time.sleep(deadline.left(min(seconds, at_most)))
        deadline.check()

    def count(self, error: Unavailable) -> None:
        if error.cause == "overloaded":
            self._overloads += 1
        else:
            self._outages += 1
