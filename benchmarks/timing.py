"""How the benchmarks time a call, and a peer."""

import contextlib
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np

# A new process's malloc returns each large array to the system, and pays for its pages again. One
# that has run for a while doesn't, and these make it behave so from the start.
_KEEP_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(4 << 30)}


def alone(function, *arguments, **environment):
    """Runs a peer's timing in a new process, where it shares no caches, heap or threads with
    Ketstream's client or with another peer. Call this while no server is running."""
    with (
        mock.patch.dict(os.environ, _KEEP_HEAP | environment),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        return pool.submit(function, *arguments).result()


def in_turn(jobs, at_once=None):
    """For each function and its argument, the best seconds of the step that it makes, and that
    step's arrays. Each has a process of its own. They compile together, and are timed in turn."""
    spawn, jobs = multiprocessing.get_context("spawn"), list(jobs)
    at_once = at_once or len(os.sched_getaffinity(0))
    results = []
    for group in (jobs[at : at + at_once] for at in range(0, len(jobs), at_once)):
        with mock.patch.dict(os.environ, _KEEP_HEAP), contextlib.ExitStack() as stack:
            pools = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in group]
            for made in [pool.submit(_make, *job) for pool, job in zip(pools, group, strict=True)]:
                made.result()
            # Each round goes through all jobs, so that a busy spell spoils only one turn of each.
            rounds = [[pool.submit(_time).result() for pool in pools] for _ in range(6)]
            arrays = [pool.submit(_arrays).result() for pool in pools]
            results += zip(np.min(rounds, 0).tolist(), arrays, strict=True)
    return results


_steps = []


def _make(function, argument):
    _steps.append(function(argument))
    _steps[0]()


def _time():
    return best_seconds(_steps[0], 1, 0.05)


def _arrays():
    return [np.array(each.tolist()) for each in _steps[0]()]


def best_seconds(call, turns, turn_seconds=0):
    """The best of some turns, after one call to warm up. A turn is one call, or the median of those
    that fit in `turn_seconds`."""

    def turn():
        times, end = [], time.perf_counter() + turn_seconds
        while not times or time.perf_counter() < end:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    call()
    return min(turn() for _ in range(turns))
