"""Timeouts, Ctrl-C, forks and exits."""

import contextlib
import itertools
import signal
import socket
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ketstream
from scripts.local_server import LocalServer
from tests.support.tools import background
from tests.support.wire import budget_held, eventually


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


def test_leaving_a_loop_early_frees_the_stream_and_its_slots():
    with LocalServer("--devices=cpu") as server, ketstream.Client(server.unix) as client:
        # If slots leaked, these would take 25 MiB or more.
        for index in range(100):
            for states in client.stream(itertools.repeat(index), "basis", 14, prefetch=8):
                assert states.argmax() == index
                break
        assert eventually(lambda: server.metric("streams") == 0)
        assert server.metric("calls_total", kind="workspace") == 1
        assert server.metric("memory_bytes", use="regions") <= 16 << 20


def test_no_call_gets_the_states_of_one_that_was_interrupted(own):
    """An alarm raises KeyboardInterrupt at seeded times, and so at any line of the client."""
    storm = """
        import random, signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        choose = random.Random(0)
        client.encode(0, "basis", 10), client.gram(0, "basis", 10)
        for number in range(1500):
            index = number % 1024
            try:
                signal.setitimer(signal.ITIMER_REAL, choose.uniform(1e-5, 1.5e-3))
                found = [client.encode(index, "basis", 10).argmax()]
                found += [each.argmax() for each in client.stream([index] * 3, "basis", 10)]
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                found = [client.encode(index, "basis", 10, timeout=30).argmax()]
            assert set(found) == {index}, (index, found)
    """
    with script(storm, own[1]) as program:
        errors = program.communicate()[1]
    assert program.returncode == 0, errors


@pytest.mark.parametrize("nth", [0, 1])
def test_interrupt_as_a_lock_is_taken_leaves_it_free(server, nth):
    """Python raises for a signal as a built-in function returns, as this hook does."""
    taken = itertools.count()

    def hook(frame, event, function):
        guards = frame.f_code.co_name == "run_locked"
        if guards and event == "c_return" and function.__name__ == "acquire" and next(taken) == nth:
            raise KeyboardInterrupt

    with ketstream.Client(server.unix) as client, ThreadPoolExecutor() as others:
        sys.setprofile(hook)
        try:
            with pytest.raises(KeyboardInterrupt):
                client.encode(1, "basis", 1)
        finally:
            sys.setprofile(None)
        assert others.submit(client.encode, 1, "basis", 1, timeout=10).result().argmax() == 1


@pytest.mark.parametrize("transport", ["tcp", "unix"])
def test_callers_thread_never_runs_grpcs_code(server, transport):
    """Ctrl-C comes to the main thread, and within grpcio it can leave a lock held for good."""
    entered = set()

    def hook(frame, event, _):
        if event == "call" and frame.f_globals.get("__name__", "").startswith("grpc"):
            entered.add(frame.f_code.co_name)

    sys.setprofile(hook)
    try:
        with ketstream.Client(getattr(server, transport)) as client:
            client.describe()
            client.empty(5)
            assert client.encode(1, "basis", 1).argmax() == 1
            assert client.gram(np.ones((600, 1)), "angle", 1).min() > 0.99
    finally:
        sys.setprofile(None)
    # A dropped channel's destructor, and what that calls, take no lock that a live one has.
    assert entered - {"__del__", "_unsubscribe_all"} == set()


def test_interrupts_in_a_clients_first_call_leave_it_usable(own):
    storm = """
        import random, signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        choose = random.Random(0)
        for index in range(100):
            with ketstream.Client(client._settings.address) as new:
                try:
                    signal.setitimer(signal.ITIMER_REAL, choose.uniform(1e-5, 6e-3))
                    new.encode(index, "basis", 7)
                    signal.setitimer(signal.ITIMER_REAL, 0)
                except KeyboardInterrupt:
                    pass
                assert new.encode(index, "basis", 7, timeout=30).argmax() == index
    """
    with script(storm, own[1]) as program:
        errors = program.communicate(timeout=120)[1]
    assert program.returncode == 0, errors
    assert eventually(lambda: own[0].metric("workspaces") == 0)


def test_first_calls_import_nothing_that_a_fork_could_leave_half_imported(own):
    calls = """
        import sys, numpy as np
        before = set(sys.modules)
        client.encode([[1, 2]], "amplitude"), client.gram(np.ones((600, 1), "i2"), "angle")
        client.expect([1.0], "angle", observables="Z0"), client.empty(3)
        list(client.stream(iter([1]), "basis", 1))
        print(sorted(set(sys.modules) - before))
    """
    with script(calls, own[1]) as program:
        assert program.communicate() == ("[]\n", "")


def test_region_that_comes_after_its_caller_has_left_is_given_back():
    with LocalServer("--devices=cpu") as server, ketstream.Client(server.unix) as client:
        client.encode(1, "basis", 1)
        before = server.metric("memory_bytes", use="regions")
        with server.frozen(), pytest.raises(ketstream.Timeout):
            client.empty(1 << 22, timeout=0.1)
        kept = client.empty(1 << 21)
        regions = lambda: server.metric("memory_bytes", use="regions")  # noqa: E731
        assert eventually(lambda: regions() == before + kept.nbytes)


def test_closing_from_another_thread_ends_a_wait(own):
    server, address = own
    with ketstream.Client(address) as client:
        client.encode(1, "basis", 1)
        with server.frozen():
            threading.Timer(0.2, client.close).start()
            with pytest.raises(ketstream.Error, match="closed"):
                client.encode(1, "basis", 1)


WORK = """
    def work():
        import numpy as np, ketstream
        own = ketstream.Client(ADDRESS, copy_threads=3)
        assert own.encode(np.ones((600, 1024)), "amplitude", 10).shape == (600, 1024)
        assert own.gram(np.ones((600, 1)), "angle", 1).min() > 0.99
        global kept
        rows = np.ones((600, 1))
        kept = own, own.gram_stream(itertools.repeat(rows), "angle", 1, against=rows)
        next(kept[1])
        print("done")
"""


@pytest.mark.parametrize(
    "start",
    [
        "work()",
        "import ketstream; main = threading.main_thread();"
        "threading.Thread(target=lambda: main.join() or work()).start()",
        "atexit.register(work); import ketstream",
        "atexit.register(work)",
    ],
    ids=["gram stream left open", "after the main thread", "at exit", "imported at exit"],
)
def test_client_works_until_the_program_has_ended(own, start):
    code = (
        f"import atexit, itertools, threading\nADDRESS = {own[1]!r}{textwrap.dedent(WORK)}{start}"
    )
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "done\n", "")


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


def test_call_that_an_exit_cancels_is_not_made_again():
    leave = """
        import atexit, sys, threading
        def work():
            try:
                ketstream.Client(sys.argv[1]).encode([1], "basis", 18)
            except ketstream.Error as error:
                print(error.cause)
        thread = threading.Thread(target=work, daemon=True)
        atexit.register(thread.join)  # It runs after the client's own handler.
        import ketstream
        thread.start()
        input()
    """
    with LocalServer("--devices=cpu", "--host_memory=128MiB") as server, budget_held(server, 128):
        command = [sys.executable, "-c", textwrap.dedent(leave), server.tcp]
        pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
        with background(*command, text=True, **pipes) as program:
            assert eventually(lambda: server.metric("memory_waiters") == 1)
            assert program.communicate("\n", timeout=60)[0] == "cancelled\n"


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


def test_forks_between_calls_leave_each_process_its_own(own):
    forks = """
        import os, sys
        def use(index):
            assert client.encode(index, "basis", 5).argmax() == index
            assert client.gram([index], "basis", 5, against=range(32)).argmax() == index
        for number in range(8):
            use(number)
            child = os.fork()
            for _ in range(50):
                use(number + (8 if child else 16))
            if not child:
                sys.exit()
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
