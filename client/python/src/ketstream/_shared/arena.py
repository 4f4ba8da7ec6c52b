"""Divides a workspace's regions of one kind into spans."""

import bisect
import contextlib
import threading
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol

from ketstream._deadline import Deadline
from ketstream._errors import TooLarge

# A larger region takes no span that is under a sixteenth of the one that it was added for, since
# small calls would then keep it from ever being released.
_MAX_MIXED_BYTES = 64 << 20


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
    A span that is written off is never reused. Its memory comes back with its whole region, which
    the server frees only when no batch uses it, and which a forked child's mapping outlives.
    A region doubles a small arena, or adds a quarter, within `min_growth` and `max_growth`.
    """

    def __init__(
        self,
        add_region: Callable[[int, Deadline], Span],
        release_region: Callable[[int], None],
        new_fence: Callable[[], Fence] | None = None,
        min_growth: int = 2 << 20,
        max_growth: int = 1 << 62,
        alignment: int = 256,
    ) -> None:
        self._add_region, self._release_region = add_region, release_region
        self._min_growth, self._max_growth = min_growth, max_growth
        self._new_fence, self._alignment = new_fence, alignment
        self._lock = threading.RLock()
        self._total_bytes = self._free_bytes = 0
        self._regions: set[Span] = set()
        # The smallest span that each large region takes.
        self._least: dict[int, int] = {}
        # The regions that were wholly free at the last `trim`, and have been ever since.
        self._unused: set[int] = set()
        # Whether the next `lend` takes back every dropped span, however few there are.
        self._collects_all = not new_fence
        # A span is free, on loan, dropped, fenced and then spare. It is free again only if no other
        # memory will do, since a stream's batches mostly have one size.
        self._free: list[Span] = []  # Sorted, and no two are adjacent.
        self._loans: dict[weakref.ref[object], Span] = {}
        self._dropped: deque[weakref.ref[object]] = deque()
        self._fenced: deque[tuple[Fence, list[Span]]] = deque()
        self._spare: defaultdict[int, list[Span]] = defaultdict(list)
        # A span that is written off becomes dead where another would become spare.
        self._written_off: set[Span] = set()
        self._dead: deque[Span] = deque()

    def lend(self, borrower: object, size: int, deadline: Deadline) -> Span:
        """The span comes back when `borrower` is dropped.

        This adds a region if need be, and waits for nothing else but the process's own GPU work.
        """
        size = -(-size // self._alignment) * self._alignment or self._alignment
        # One fence serves many spans, and has usually passed by the time that they are needed.
        dropped = len(self._dropped)
        if dropped and (self._collects_all or 4 * dropped * size >= self._total_bytes):
            self.collect()
        try:  # Each step here is atomic, so the usual case needs no lock.
            span = self._spare[size].pop()
        except IndexError:
            span = deadline.run_locked(self._lock, lambda: self._find(size, deadline))
        # Python code that ran at the drop, as __del__ would, could swallow a Ctrl-C.
        self._loans[weakref.ref(borrower, self._dropped.append)] = span
        return span

    def write_off(self, span: Span) -> None:
        """For a span that is on loan."""
        self._written_off.add(span)

    def borrowers(self) -> list[object]:
        return [borrower for loan in list(self._loans) if (borrower := loan()) is not None]

    def holds_over(self, size: int) -> bool:
        """Whether more than this is on loan."""
        return self._total_bytes - self._free_bytes > size and self.lent_bytes() > size

    def lent_bytes(self) -> int:
        self.collect()
        spare = sum(size * len(spans) for size, spans in list(self._spare.items()))
        dead = sum(span.size for span in self._dead.copy())
        return self._total_bytes - self._free_bytes - spare - dead - self._fenced_bytes()

    def collect(self) -> bool:
        """Takes back the spans of borrowers that are gone. False if there are none."""
        self._collects_all = not self._new_fence
        spans = self._take_dropped()
        if spans and self._new_fence:
            self._fenced.append((self._new_fence(), spans))
        else:
            self._take_back(spans)
        return bool(spans)

    def trim(self, wait_for_gpu: Callable[[], None] | None = None) -> None:
        """Releases the regions that nothing has used since the last call of this.

        It makes no fence, since that would break the capture of a CUDA graph. If no `lend` has come
        meanwhile to fence the dropped spans, it calls `wait_for_gpu` instead.
        """
        if not self._new_fence:
            self.collect()
        elif self._collects_all and wait_for_gpu and (spans := self._take_dropped()):
            wait_for_gpu()
            self._take_back(spans)
        self._collects_all = True
        with self._lock:
            self._pass_fences()
            self._free_spares()
            self._release_dead()
            idle = self._remove([span for span in self._free if span.region in self._unused])
            self._unused = {span.region for span in self._regions.intersection(self._free)}
        self._release(idle)

    def close(self) -> None:
        while self._fenced:
            self._fenced.pop()[0].close()

    def _find(self, size: int, deadline: Deadline) -> Span:
        while True:
            self._pass_fences()
            with contextlib.suppress(IndexError):
                return self._spare[size].pop()
            self._release_dead()
            if found := self._cut(size):
                return found
            if not (self.collect() or self._free_spares() or self._grow(size, deadline)):
                deadline.check()
                time.sleep(1e-4)

    def _pass_fences(self) -> None:
        while self._fenced and self._fenced[0][0].passed():
            fence, spans = self._fenced.popleft()
            fence.close()
            self._take_back(spans)

    def _take_dropped(self) -> list[Span]:
        spans = []
        try:
            while self._dropped:
                spans.append(self._loans.pop(self._dropped.popleft()))
        except IndexError:  # Another thread was first.
            pass
        return spans

    def _take_back(self, spans: list[Span]) -> None:
        for span in spans:
            if self._written_off and span in self._written_off:
                self._written_off.discard(span)
                self._dead.append(span)
            else:
                self._spare[span.size].append(span)

    def _release_dead(self) -> None:
        """Releases each region that has dead spans and no span in use."""
        if not self._dead:
            return
        self._free_spares()
        for region in list(self._regions):
            dead = [span for span in self._dead.copy() if span.region == region.region]
            dead_bytes = sum(span.size for span in dead)
            free_bytes = sum(span.size for span in self._free if span.region == region.region)
            if dead and dead_bytes + free_bytes == region.size:
                for span in dead:
                    self._dead.remove(span)
                    self._add_free(span)
                self._release(self._remove([region]))
            elif 2 * dead_bytes >= region.size:  # New loans would keep it from being released.
                self._least[region.region] = region.size + 1

    def _remove(self, regions: Collection[Span]) -> Collection[Span]:
        """Takes wholly free regions out of the arena, and returns them."""
        for region in regions:
            self._free.remove(region)
            self._regions.remove(region)
            self._least.pop(region.region, None)
            self._free_bytes -= region.size
            self._total_bytes -= region.size
        return regions

    def _release(self, regions: Collection[Span]) -> bool:
        for region in regions:
            self._release_region(region.region)
        return bool(regions)

    def _fenced_bytes(self) -> int:
        return sum(span.size for _, spans in self._fenced.copy() for span in spans)

    def _free_spares(self) -> bool:
        before = self._free_bytes
        for spans in list(self._spare.values()):
            with contextlib.suppress(IndexError):
                while True:
                    self._add_free(spans.pop())
        return self._free_bytes > before

    def _cut(self, size: int) -> Span | None:
        for index, (region, offset, room, pointer) in enumerate(self._free):
            if room >= size >= self._least.get(region, 0):
                rest = Span(region, offset + size, room - size, pointer + size)
                self._free[index : index + 1] = [rest] if rest.size else []
                self._free_bytes -= size
                self._unused.discard(region)
                return Span(region, offset, size, pointer)
        return None

    def _add_free(self, span: Span) -> None:
        self._free_bytes += span.size
        start = stop = bisect.bisect(self._free, span)
        if stop < len(self._free) and _touch(span, self._free[stop]):
            span = span._replace(size=span.size + self._free[stop].size)
            stop += 1
        if start > 0 and _touch(before := self._free[start - 1], span):
            span = before._replace(size=before.size + span.size)
            start -= 1
        self._free[start:stop] = [span]

    def _grow(self, size: int, deadline: Deadline) -> bool:
        """False means that the caller should wait for the oldest fence instead."""
        # More memory wouldn't help a consumer that is this far behind.
        if self._fenced_bytes() >= max(size, self._total_bytes // 2):
            return False
        usable = sum(each.size for each in self._regions if size >= self._least.get(each.region, 0))
        growth = max(usable // 4, min(usable, 16 << 20), self._min_growth)
        count = max(min(growth, self._max_growth) // size, 1)
        while True:
            try:
                region = self._add_region(count * size, deadline)
                break
            except TooLarge:
                if count == 1 and usable < self._total_bytes:
                    self._least.clear()
                    return True
                if count == 1 and self._fenced:
                    return False
                # Free regions that are too small may be what is in the way.
                if count == 1 and not self._release(self._remove(self._regions & {*self._free})):
                    raise
                count = count // 2 or 1
        self._total_bytes += region.size
        self._regions.add(region)
        if region.size > _MAX_MIXED_BYTES:
            self._least[region.region] = size // 16
        self._add_free(region)
        return True


def _touch(first: Span, second: Span) -> bool:
    return first.region == second.region and first.offset + first.size == second.offset
