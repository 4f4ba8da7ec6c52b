"""Divides a workspace's regions of one kind into spans."""

import bisect
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol

from ketstream._deadline import Deadline
from ketstream._errors import TooLarge

_ALIGNMENT = 256
# Each region doubles the arena, within these bounds, so that few are needed.
_MIN_GROWTH = 16 << 20
_MAX_GROWTH = 2 << 30


class Span(NamedTuple):
    region: int
    offset: int
    size: int
    pointer: int


class Fence(Protocol):
    def passed(self) -> bool: ...
    def close(self) -> None: ...


class Arena:
    """The client alone decides where things go, so giving a span back takes no message.

    With `new_fence`, a span is reused only after the GPU work that was queued when it came back.
    """

    def __init__(self, new_fence: Callable[[], Fence] | None = None) -> None:
        self._new_fence = new_fence
        self._lock = threading.Lock()
        self._total_bytes = 0
        self._free: list[Span] = []  # Sorted, and no two are adjacent.
        # A span that comes back is first given, then unfenced, fenced, spare, and at last free.
        self._given: deque[Span] = deque()
        self._unfenced: list[Span] = []
        self._unfenced_bytes = 0
        self._fenced: deque[tuple[Fence, list[Span]]] = deque()
        self._spare: list[Span] = []
        # Of the spans that were out at the latest `take`.
        self.taken_bytes = 0

    def take(self, size: int, add_region: Callable[[int], Span], deadline: Deadline) -> Span:
        """Adds a region if need be. Waits for nothing but the process's own GPU work."""
        size = max(-(-size // _ALIGNMENT), 1) * _ALIGNMENT
        with self._lock:
            # One fence serves many spans, and has usually passed by the time that they are needed.
            if self._given:
                self._collect(self._total_bytes // 4)
            while not (span := self._cut(size)):
                if self._collect(0):
                    continue
                if not (self._fenced and self._fenced[0][0].passed()):
                    if self._grow(size, add_region):
                        continue
                    while not self._fenced[0][0].passed():
                        deadline.check()
                        time.sleep(1e-4)
                fence, spans = self._fenced.popleft()
                fence.close()
                self._spare += spans
            self.taken_bytes += size
            return span

    def give(self, span: Span) -> None:
        """Takes no lock, since `take` may be waiting on another thread."""
        self._given.append(span)

    def close(self) -> None:
        while self._fenced:
            self._fenced.pop()[0].close()

    def _cut(self, size: int) -> Span | None:
        # A stream's batches mostly have one size, so a span seldom needs joining and cutting again.
        while self._spare:
            if (spare := self._spare.pop()).size == size:
                return spare
            self._add_free(spare)
        for index, (region, offset, room, pointer) in enumerate(self._free):
            if room >= size:
                rest = Span(region, offset + size, room - size, pointer + size)
                self._free[index : index + 1] = [rest] if rest.size else []
                return Span(region, offset, size, pointer)
        return None

    def _add_free(self, span: Span) -> None:
        start = stop = bisect.bisect(self._free, span)
        if stop < len(self._free) and _touch(span, self._free[stop]):
            span = span._replace(size=span.size + self._free[stop].size)
            stop += 1
        if start > 0 and _touch(before := self._free[start - 1], span):
            span = before._replace(size=before.size + span.size)
            start -= 1
        self._free[start:stop] = [span]

    def _collect(self, min_bytes: int) -> bool:
        """Frees given spans, or fences them once they have `min_bytes`. False if there are none."""
        any_given = bool(self._given)
        while self._given:
            span = self._given.popleft()
            self.taken_bytes -= span.size
            if self._new_fence:
                self._unfenced.append(span)
                self._unfenced_bytes += span.size
            else:
                self._spare.append(span)
        if self._new_fence and self._unfenced and self._unfenced_bytes >= min_bytes:
            spans, self._unfenced, self._unfenced_bytes = self._unfenced, [], 0
            self._fenced.append((self._new_fence(), spans))
        return any_given

    def _grow(self, size: int, add_region: Callable[[int], Span]) -> bool:
        """False means that the caller should wait for the oldest fence instead."""
        fenced_bytes = sum(span.size for _, spans in self._fenced for span in spans)
        # More memory wouldn't help a consumer that is this far behind.
        if fenced_bytes >= max(size, self._total_bytes // 2):
            return False
        count = max(min(max(self._total_bytes, _MIN_GROWTH), _MAX_GROWTH) // size, 1)
        while True:
            try:
                region = add_region(count * size)
                break
            except TooLarge:
                if count == 1 and self._fenced:
                    return False
                if count == 1:
                    raise
                count //= 2
        self._total_bytes += region.size
        self._add_free(region)
        return True


def _touch(first: Span, second: Span) -> bool:
    return first.region == second.region and first.offset + first.size == second.offset
