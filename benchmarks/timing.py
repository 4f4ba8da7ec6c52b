"""How the benchmarks time a call, and a peer."""

import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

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
