"""How the benchmarks time a call, and a peer."""

import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor


def alone(function, *arguments):
    """Runs a peer's timing in a new process, where it shares no caches, heap or threads with
    Ketstream's client or with another peer. Call this while no server is running."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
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
