"""Both clients, over a network link that goes silent for a while."""

import contextlib
import itertools
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import ketstream
from scripts.local_server import LocalServer
from tests.support.clients import LANGUAGES, client_in
from tests.support.wire import budget_held, eventually


@contextlib.contextmanager
def link_to(target):
    """Gives an address, and an event. While that is clear, no byte passes in either direction."""
    is_up, (host, port) = threading.Event(), target.split(":")
    is_up.set()

    def carry(source, sink):
        with contextlib.suppress(OSError), source:
            while (data := source.recv(1 << 16)) and is_up.wait():
                sink.sendall(data)
            is_up.wait()
            sink.shutdown(socket.SHUT_RDWR)

    def accept():
        with contextlib.suppress(OSError):
            while near := listener.accept()[0]:
                far = socket.create_connection((host, port))
                for ends in [(near, far), (far, near)]:
                    threading.Thread(target=carry, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}", is_up
        finally:
            is_up.set()
            listener.shutdown(socket.SHUT_RDWR)


def outcomes_of_a_drop(seconds, cases):
    """For each language, method and timeout, the error of a call that the drop has interrupted."""

    def call(language, method, timeout):
        with client_in(language, address) as client:
            getattr(client, method)(qubits=18, timeout=timeout)

    flags = "--devices=cpu", "--host_memory=64MiB", "--stall_timeout=10m"
    with (
        LocalServer(*flags) as server,
        ThreadPoolExecutor(len(cases)) as pool,
        link_to(server.tcp) as (address, is_up),
    ):
        with budget_held(server, 64):
            calls = [pool.submit(call, *each) for each in cases]
            assert eventually(lambda: server.metric("memory_waiters") == len(cases))
            is_up.clear()
        time.sleep(seconds)
        is_up.set()
        return [each.exception() for each in calls]


def test_minute_of_silence_loses_nothing_within_the_timeout():
    cases = list(itertools.product(LANGUAGES, ["encode", "gram"], [None, 200, 45]))
    for (*_, timeout), error in zip(cases, outcomes_of_a_drop(60, cases), strict=True):
        assert isinstance(error, ketstream.Timeout) if timeout == 45 else error is None


@pytest.mark.long
def test_longer_silence_ends_only_the_calls_that_have_no_timeout():
    cases = list(itertools.product(LANGUAGES, ["gram"], [None, 280]))
    for (*_, timeout), error in zip(cases, outcomes_of_a_drop(170, cases), strict=True):
        assert error is None if timeout else isinstance(error, ketstream.Unavailable)
