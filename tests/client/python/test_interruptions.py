"""Timeouts, Ctrl-C and forks."""

import contextlib
import itertools
import signal
import socket
import subprocess
import sys
import textwrap

import pytest

import ketstream
from scripts.local_server import LocalServer
from tests.support.wire import eventually


@pytest.fixture(params=["tcp", "unix"])
def own(request):
    """A server for one test, and its address."""
    with LocalServer("--devices=cpu") as server:
        yield server, getattr(server, request.param)


@contextlib.contextmanager
def script(text, address):
    code = f"import ketstream\nclient = ketstream.Client({address!r})\n{textwrap.dedent(text)}"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-Wignore", "-c", code], text=True, **pipes) as program:
        try:
            yield program
        finally:
            program.kill()


def test_absent_or_silent_server_is_reported_with_its_address(tmp_path):
    with socket.socket() as refusing, socket.create_server(("127.0.0.1", 0)) as silent:
        refusing.bind(("127.0.0.1", 0))
        ports = [each.getsockname()[1] for each in (refusing, silent)]
        for address in [f"unix:{tmp_path}/absent", *[f"127.0.0.1:{port}" for port in ports]]:
            with pytest.raises(ketstream.Unavailable, match=address):
                ketstream.Client(address, connect_timeout=0.2).encode(1, "basis", 1)


def test_timeout_loses_no_batch(own):
    server, address = own
    with ketstream.Client(address) as client:
        stream = client.stream(range(4), "basis", 2, prefetch=1, timeout=1)
        assert next(stream).argmax() == 0
        with server.frozen():
            with pytest.raises(ketstream.Timeout, match=address):
                next(stream)
            with pytest.raises(TimeoutError):
                client.encode(1, "basis", 1, timeout=0.1)
            with pytest.raises(TimeoutError):
                client.describe(timeout=0.1)
        assert [states.argmax() for states in stream] == [1, 2, 3]


def test_leaving_a_loop_early_frees_the_stream_and_its_slots(own):
    server, address = own
    with ketstream.Client(address, shared_host_bytes=64 << 20) as client:
        for index in range(100):
            for states in client.stream(itertools.repeat(index), "basis", 14):
                assert states.argmax() == index
                break
        assert eventually(lambda: server.metric("streams") == 0)
        assert server.metric("workspaces") <= 1


@pytest.mark.parametrize("answering", [True, False])
def test_ctrl_c_ends_the_program(own, answering):
    server, address = own
    loop = """
        import itertools
        for number, _ in enumerate(client.stream(itertools.repeat(1), "basis", 16)):
            if number == 50:
                print(flush=True)
    """
    with script(loop, address) as program:
        program.stdout.readline()
        with contextlib.nullcontext() if answering else server.frozen():
            program.send_signal(signal.SIGINT)
            assert program.communicate()[1].endswith("KeyboardInterrupt\n")
    assert program.returncode == -signal.SIGINT
    assert eventually(lambda: server.metric("streams") + server.metric("workspaces") == 0)


def test_program_exits_with_a_stream_still_open(own):
    leave = """
        import itertools
        stream = client.stream(itertools.repeat(1), "basis", 12)
        for _ in range(50):
            next(stream)
    """
    for _ in range(5):
        with script(leave, own[1]) as program:
            assert program.communicate() == ("", "")
        assert program.returncode == 0


def test_forked_children_work_and_leave_the_parent_alone(own):
    forks = """
        import os, sys
        stream = client.stream(range(256), "basis", 8)
        for number in range(8):
            states = next(stream)
            ready, go = os.pipe()
            if not (child := os.fork()):
                os.read(ready, 1)
                assert states.argmax() == number * 32, "the parent reused the child's array"
                assert client.encode(number, "basis", 3).argmax() == number
                try:
                    next(stream)
                except ketstream.Error as error:
                    sys.exit(0 if "across a fork" in str(error) else 1)
            del states
            assert [next(stream).argmax() - number * 32 for _ in range(31)] == [*range(1, 32)]
            os.write(go, b".")
            assert os.waitpid(child, 0)[1] == 0
    """
    with script(forks, own[1]) as program:
        errors = program.communicate()[1]
    assert program.returncode == 0, errors


def test_interrupted_stream_ends_and_the_client_goes_on(own):
    def source():
        yield from [1] * 100
        raise KeyboardInterrupt

    server, address = own
    with ketstream.Client(address) as client:
        stream = client.stream(source(), "basis", 1)
        with pytest.raises(KeyboardInterrupt):
            list(stream)
        assert eventually(lambda: server.metric("streams") == 0)
        assert list(stream) == []
        assert client.encode(1, "basis", 1).argmax() == 1
