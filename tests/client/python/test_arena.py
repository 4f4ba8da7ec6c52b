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
        self.borrowers, self.sizes = {}, {}
        self.regions = self.queued = self.finished = 0
        self.arena = Arena(self.add_region, self.release, self.fence, 16 * MIB)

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

    def release(self, region):
        self.budget += self.sizes.pop(region)

    def add_region(self, size, _):
        if size > self.budget:
            raise TooLarge("over budget")
        self.budget -= size
        self.regions += 1
        self.sizes[self.regions] = size
        return Span(self.regions, 0, size, self.regions << 40)


@pytest.mark.parametrize("seed", range(5))
def test_no_span_is_reused_while_held_or_read_by_queued_work(seed):
    choose, gpu = random.Random(seed), FakeGpu(256 * MIB)
    held, read_until = [], {}
    for _ in range(3000):
        if choose.random() < 0.02:
            gpu.finished = choose.randint(gpu.finished, gpu.queued)
        if choose.random() < 0.2:
            gpu.arena.trim()
            needed = [*held, *(old for old, work in read_until.items() if work > gpu.finished)]
            assert {span.region for span in needed} <= gpu.sizes.keys()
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
    assert gpu.regions > len(gpu.sizes)


@pytest.mark.parametrize("seed", range(5))
def test_written_off_spans_are_never_reused_and_go_with_their_regions(seed):
    choose, gpu = random.Random(seed), FakeGpu(256 * MIB)
    held, dead = [], []
    for _ in range(1500):
        held.append(span := gpu.take(choose.randint(0, 2 * MIB)))
        for other in dead:
            assert max(span.pointer, other.pointer) >= min(
                span.pointer + span.size, other.pointer + other.size
            )
        while len(held) > choose.randint(0, 10):
            span = held.pop(choose.randrange(len(held)))
            if choose.random() < 0.3:
                gpu.arena.write_off(span)
                dead.append(span)
            del gpu.borrowers[span]
        assert {span.region for span in held} <= gpu.sizes.keys()
    assert sum(span.size for span in dead) > 256 * MIB


def test_full_arena_refuses_and_then_joins_what_comes_back():
    gpu = FakeGpu(16 * MIB)
    spans = [gpu.take(MIB) for _ in range(16)]
    with pytest.raises(TooLarge):
        gpu.take(1)
    for span in spans[::2] + spans[1::2]:
        del gpu.borrowers[span]
    assert gpu.take(16 * MIB).offset == 0


def test_free_regions_that_are_too_small_make_way():
    gpu = FakeGpu(40 * MIB)
    del gpu.borrowers[gpu.take(MIB)]
    assert gpu.take(32 * MIB).size == 32 * MIB


def test_small_spans_leave_a_large_region_free_to_go():
    gpu = FakeGpu(512 * MIB)
    for size in [125 * MIB, *[64] * 5]:
        span = gpu.take(size)
        gpu.arena.trim()
        del gpu.borrowers[span]
    assert list(gpu.sizes.values()) == [16 * MIB]


def test_small_span_takes_a_large_region_if_there_is_no_other():
    gpu = FakeGpu(128 * MIB)
    del gpu.borrowers[gpu.take(128 * MIB)]
    assert [gpu.take(size).region for size in (64 * MIB, 64)] == [1, 1]
