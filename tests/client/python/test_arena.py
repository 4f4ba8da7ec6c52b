import random

import pytest

from ketstream import Timeout, TooLarge
from ketstream._deadline import Deadline
from ketstream._shared.arena import Arena, Span

MIB = 1 << 20


class Borrower:
    pass


class FakeGpu:
    """Its fences pass once `finished` has caught up with the work queued before them."""

    def __init__(self, budget):
        self.budget = budget
        self.borrowers = {}
        self.regions = self.queued = self.finished = 0
        self.arena = Arena(self.add_region, self.fence)

    def fence(self):
        gpu, covered = self, self.queued

        class Fence:
            def passed(self):
                return gpu.finished >= covered

            def close(self):
                pass

        return Fence()

    def take(self, size):
        borrower = Borrower()
        span = self.arena.lend(borrower, size, Deadline(0, "server"))
        self.borrowers[span] = borrower
        return span

    def add_region(self, size, _):
        if size > self.budget:
            raise TooLarge("over budget")
        self.budget -= size
        self.regions += 1
        return Span(self.regions, 0, size, self.regions << 40)


@pytest.mark.parametrize("seed", range(5))
def test_no_span_is_reused_while_held_or_read_by_queued_work(seed):
    choose, gpu = random.Random(seed), FakeGpu(256 * MIB)
    held, read_until = [], {}
    for _ in range(3000):
        if choose.random() < 0.02:
            gpu.finished = choose.randint(gpu.finished, gpu.queued)
        try:
            span = gpu.take(choose.randint(0, 2 * MIB))
        except Timeout:
            gpu.finished = gpu.queued
            continue
        read_until = {old: work for old, work in read_until.items() if work > gpu.finished}
        for other in [*held, *read_until]:
            assert max(span.pointer, other.pointer) >= min(
                span.pointer + span.size, other.pointer + other.size
            )
        held.append(span)
        while len(held) > choose.randint(0, 30):
            gpu.queued += 1
            read_until[span := held.pop(choose.randrange(len(held)))] = gpu.queued
            del gpu.borrowers[span]
        assert gpu.arena.lent_bytes() == sum(span.size for span in held)


def test_full_arena_refuses_and_then_joins_what_comes_back():
    gpu = FakeGpu(16 * MIB)
    spans = [gpu.take(MIB) for _ in range(16)]
    with pytest.raises(TooLarge):
        gpu.take(1)
    for span in spans[::2] + spans[1::2]:
        del gpu.borrowers[span]
    assert gpu.take(16 * MIB).offset == 0
