"""Threads that copy arrays, which NumPy does without the interpreter's lock.

They are no ThreadPoolExecutor, which takes several times as long to hand out a task, and refuses
all work once the main thread has ended.
"""

import _thread
import os
import queue
import threading
import weakref
from collections.abc import Callable

import numpy as np

from ketstream._types import Array

# A thread takes about as long to wake as this takes to copy.
_MIN_PIECE_BYTES = 512 << 10
# A transpose is several times quicker in pieces that stay in the cache.
_BAND, _STRIP = 128, 512


def in_bands(target: Array, source: Array) -> None:
    for start in range(0, len(source), _BAND):
        target[start : start + _BAND] = source[start : start + _BAND]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def start_safely(thread: threading.Thread) -> None:
    """Starts it as a daemon, in one step. Thread.start has several, and Ctrl-C breaks them."""
    thread.daemon = True
    _thread.start_new_thread(thread.start, ())


class Task:
    def __init__(self, work: Callable[..., object], arguments: tuple[object, ...]) -> None:
        self.done = False
        self._work, self._arguments = work, arguments
        self._error: Exception | None = None
        self._latch = threading.Lock()
        self._latch.acquire()

    def run(self) -> None:
        try:
            self._work(*self._arguments)
        except Exception as error:
            self._error = error
        self._arguments, self.done = (), True
        self._latch.release()

    def wait(self) -> None:
        """Only once."""
        self._latch.acquire()
        if self._error:
            raise self._error


def _serve(tasks: queue.SimpleQueue[Task | None]) -> None:
    while task := tasks.get():
        task.run()
    tasks.put(None)


class Threads:
    def __init__(self, count: int | None) -> None:
        """`count` includes the caller's. The others start when they are first needed."""
        self._count = count or min(max(cores() // 2, 1), 8)
        self._unstarted = max(self._count - 1, 1)
        self._tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        weakref.finalize(self, self._tasks.put, None).atexit = False  # type: ignore[misc]

    def start(self, work: Callable[..., object], *arguments: object) -> Task:
        if self._unstarted > 0:
            start_safely(threading.Thread(None, _serve, "ketstream-copier", [self._tasks]))
            self._unstarted -= 1
        self._tasks.put(task := Task(work, arguments))
        return task

    def copy(self, target: Array, source: Array) -> Array:
        """Converts type, strides and byte order in the same pass. Returns `target`."""
        pieces = target.nbytes // _MIN_PIECE_BYTES
        if pieces < 2 or (pieces := min(pieces, self._count)) < 2:
            target[...] = source
            return target
        to, of = (target, source) if len(target) >= pieces else (target.T, source.T)
        step = -(-len(to) // pieces)
        tasks = [
            self.start(np.copyto, to[start : start + step], of[start : start + step], "unsafe")
            for start in range(step, len(to), step)
        ]
        to[:step] = of[:step]
        for task in tasks:
            task.wait()
        return target

    def place(self, source: Array, target: Array, mirror: Array | None) -> None:
        """Copies to `target`, and the transpose to any `mirror`."""
        strips = [slice(at, at + _STRIP) for at in range(0, source.shape[1], _STRIP)]
        tasks = [
            self.start(in_bands, mirror[strip].T, source[:, strip])
            for strip in strips
            if mirror is not None
        ]
        self.copy(target, source)
        for task in tasks:
            task.wait()
