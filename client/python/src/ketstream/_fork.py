"""Makes it safe to fork, as a DataLoader does for its workers, and to exit.

If a thread is waiting inside gRPC at a fork, the child aborts about one time in a hundred, even if
it never uses gRPC. So a fork first lets every call run to its end, and streams then go on with new
calls. The child inherits sockets and mappings too, and must leave them alone.

At exit, and in a child, a thread may have stopped while it held a lock that gRPC's destructors wait
for. So calls are cancelled before an exit, and neither an exit nor a child destroys a channel.

A child also hangs on a module that another thread was importing at the fork. So what a call would
import on first use is imported here, or else within `gate.briefly`.
"""

import atexit
import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol, TypeVar

import grpc._channel  # noqa: F401
import numpy.ma  # noqa: F401

from ketstream._threads import start_safely

# A server that doesn't answer holds up a fork no longer than this.
_PATIENCE_SECONDS = 5

T = TypeVar("T")


def immortal(container: T) -> T:
    """Gives it a reference too many, so that it and what it holds outlast the interpreter.

    An atexit handler couldn't do this job, since a client may be first used in a later handler.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(container))
    return container


_guarded: set[object] = immortal(set())


def guard(thing: object, owner: object) -> None:
    """Keeps one of gRPC's objects until `owner` is dropped by this process in its normal course."""
    _guarded.add(thing)
    when_dropped(owner, lambda: _guarded.discard(thing))


def when_dropped(owner: object, action: Callable[[], None]) -> Callable[[], object]:
    """The action runs at most once, and never in a child or at exit. The result runs it now."""
    process, is_finalizing = os.getpid(), sys.is_finalizing

    def here() -> None:
        if not is_finalizing() and os.getpid() == process:
            action()

    finalizer = weakref.finalize(owner, here)
    finalizer.atexit = False  # type: ignore[misc]
    return finalizer


def clean_up_when_dropped(owner: object, action: Callable[[], None]) -> None:
    """As `when_dropped`, but on a thread of its own, for an action that may wait or call gRPC."""

    def start() -> None:
        with suppress(RuntimeError):  # The interpreter is ending, which frees everything.
            gate.start(action)

    when_dropped(owner, start)


class Watcher(Protocol):
    def before_fork(self) -> None: ...


class Gate:
    def __init__(self) -> None:
        self._reset()

    def enter(self, user: object, wind_up: Callable[[], None], cancel: Callable[[], None]) -> None:
        """Neither function may wait, and each must lead to `leave`."""
        with self._lock:
            self._changed.wait_for(lambda: not self.forking)
            self._users[user] = wind_up, cancel

    def leave(self, user: object) -> None:
        with self._lock:
            self._users.pop(user, None)
            self._started.discard(user)
            self._changed.notify_all()

    def start(self, work: Callable[[], object], cancel: Callable[[], None] = lambda: None) -> None:
        """Runs `work` on a new thread, which a fork or an exit waits for. It takes no lock."""
        user = object()

        def run() -> None:
            try:
                self.enter(user, lambda: None, cancel)
                work()
            finally:
                self.leave(user)

        thread = threading.Thread(None, run, "ketstream-errand")
        try:
            self._started.add(user)
            start_safely(thread)
        except BaseException:
            self._started.discard(user)
            raise

    @contextmanager
    def briefly(self) -> Iterator[None]:
        """For work that ends by itself, and that a fork must not cut in two."""
        user = object()
        try:
            self.enter(user, lambda: None, lambda: None)
            yield
        finally:
            self.leave(user)

    def _close(self) -> None:
        with self._lock:
            self.forking.add(threading.get_ident())
            for watcher in list(self.watchers):
                watcher.before_fork()
            for wind_up, _ in self._users.values():
                wind_up()
            self._changed.wait_for(lambda: not self._users, _PATIENCE_SECONDS)

    def _exit(self) -> None:
        with self._lock:
            for _, cancel in self._users.values():
                cancel()
            self._changed.wait_for(lambda: not (self._users or self._started), _PATIENCE_SECONDS)

    def _open(self) -> None:
        with self._lock:
            self.forking.discard(threading.get_ident())
            self._changed.notify_all()

    def _reset(self) -> None:
        # Taking the lock itself is one step, where a Ctrl-C can come halfway into a Condition.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        # The threads that are about to fork. Ctrl-C in `_close` would put a count out of step.
        self.forking: set[int] = set()
        self._started: set[object] = set()
        self.watchers: weakref.WeakSet[Watcher] = weakref.WeakSet()
        self._users: dict[object, tuple[Callable[[], None], Callable[[], None]]] = {}


gate = Gate()
atexit.register(gate._exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=gate._close, after_in_parent=gate._open, after_in_child=gate._reset)
