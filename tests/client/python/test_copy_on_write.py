"""Arrays in shared memory act as ordinary ones, when a source refills them or a process forks."""

import contextlib
import itertools
import signal
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest

import ketstream
from scripts.local_server import LocalServer

BATCHES, ROWS = 60, 300


def starts_of(pattern):
    """Where in one array each batch is written."""
    random = np.random.default_rng(0)
    return {
        "one buffer": [0] * BATCHES,
        "two buffers": np.arange(BATCHES) % 2 * ROWS,
        "ring of nine": np.arange(BATCHES) % 9 * ROWS,
        "sliding": np.arange(BATCHES) * 7,
        "random": random.integers(0, 20 * ROWS, BATCHES),
        "turns back late": [*range(0, 50 * ROWS, ROWS), *range(49 * ROWS, 39 * ROWS, -ROWS)],
    }[pattern]


def indices_of(number):
    return (np.arange(ROWS) + number) % 64


def refilling(array, starts):
    for number, start in enumerate(starts):
        array[start : start + ROWS, 0] = indices_of(number)
        yield array[start : start + ROWS]


def check(results):
    found = [np.asarray(states).argmax(1).tolist() for states in results]
    assert found == [indices_of(number).tolist() for number in range(BATCHES)]


@pytest.fixture
def shared(server):
    with ketstream.Client(server.unix) as connected:
        yield connected


@contextlib.contextmanager
def another_thread():
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("beside", [contextlib.nullcontext, another_thread])
@pytest.mark.parametrize(
    "pattern", ["one buffer", "two buffers", "ring of nine", "sliding", "random", "turns back late"]
)
def test_source_may_refill_its_buffers(shared, pattern, beside):
    starts = starts_of(pattern)
    array, ordinary = shared.empty((50 * ROWS, 1), "int64"), np.zeros((50 * ROWS, 1), "int64")
    array[:] = 0
    with beside():
        for _ in range(2):
            check(shared.stream(refilling(array, starts), "basis", 6))
    list(refilling(ordinary, starts))
    assert np.array_equal(array, ordinary)
    assert np.array_equal(shared.encode(array, "basis", 6).argmax(1), ordinary[:, 0])


def test_source_may_wipe_rows_that_it_has_yielded(shared):
    array = shared.empty((BATCHES, ROWS, 1), "int64")
    array[..., 0] = [indices_of(number) for number in range(BATCHES)]

    def wiping():
        for rows in array:
            yield rows
            rows[:] = 0

    check(shared.stream(wiping(), "basis", 6))
    assert not array.any()


def test_new_array_in_the_place_of_a_refilled_one_is_read_rightly(shared):
    def fresh_arrays():
        for number in range(BATCHES):
            array = shared.empty((ROWS, 1), "int64")
            array[:, 0] = indices_of(number)
            yield array
            array[:] = 0

    check(shared.stream(fresh_arrays(), "basis", 6, prefetch=3))


def test_loader_may_refill_its_buffer(shared):
    torch = pytest.importorskip("torch")
    from ketstream.torch import EncodedLoader

    batches = map(torch.from_numpy, refilling(shared.empty((ROWS, 1), "int64"), [0] * BATCHES))
    check(states.abs() for states in EncodedLoader(batches, shared, "basis", 6))


def test_refilled_batch_is_resent_as_it_was(tmp_path):
    flags = ["--devices=cpu", f"--listen=unix:{tmp_path}/grpc.sock"]
    with ketstream.Client(f"unix:{tmp_path}/grpc.sock") as client, contextlib.ExitStack() as stack:
        first = stack.enter_context(LocalServer(*flags))
        array = client.empty((BATCHES, ROWS, 1), "int64")
        array[..., 0] = [indices_of(number) for number in range(BATCHES)]

        def source():
            yield array[0]
            first.process.send_signal(signal.SIGSTOP)
            yield array[1]
            array[1] = 0
            first.process.kill()
            first.process.wait()
            stack.enter_context(LocalServer(*flags))
            yield from array[2:]

        with contextlib.closing(client.stream(source(), "basis", 6)) as stream:
            check(itertools.islice(stream, BATCHES))


def run(text, address):
    """In a program of its own, which has no thread but the client's."""
    start = f"import os, numpy as np, ketstream\nclient = ketstream.Client({address!r})\n"
    command = [sys.executable, "-Wignore", "-c", start + textwrap.dedent(text)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_array_that_a_source_wrote_to_is_read_in_place_again_afterwards(server):
    run(
        """
        array = client.empty((2048, 1), "int64")
        def source():
            for index in range(4):
                array[::3] = array[1::3] = array[2::3] = index
                yield array
        assert [each[-1].argmax() for each in client.stream(source(), "basis", 2)] == [0, 1, 2, 3]
        array[5] = 1
        threads, copied = client._host().threads, []
        threads.copy = lambda to, of, copy=threads.copy: copied.append(of.dtype) or copy(to, of)
        (states,) = client.stream(iter([array]), "basis", 2)
        assert states.argmax(1).tolist() == array[:, 0].tolist() == [3] * 5 + [1] + [3] * 2042
        assert np.int64 not in copied
        """,
        server.unix,
    )


@pytest.mark.parametrize("kind", ["result", "empty"])
def test_parent_and_child_never_see_each_others_changes(server, kind):
    run(
        f"""
        def make():
            if {kind!r} == "result":
                return next(client.stream([[1, 2]], "basis", 13))
            array = client.empty((2, 1 << 13), complex)
            array[:] = np.eye(2, 1 << 13, 1)
            return array

        for _ in range(3):
            changed, dropped = make(), make()
            original = changed.copy()
            (from_child, to_parent), (from_parent, to_child) = os.pipe(), os.pipe()
            if not (child := os.fork()):
                changed[0] = 5
                os.write(to_parent, b"."), os.read(from_parent, 1)
                kept = np.array_equal(changed[1], original[1]) and np.array_equal(dropped, original)
                even = np.allclose(client.encode(changed[:1], "amplitude"), 2**-6.5)
                os._exit(0 if kept and even else 1)
            os.read(from_child, 1)
            assert np.array_equal(changed, original), "the parent sees the child's change"
            changed[1] = 7
            assert np.allclose(client.encode(changed, "amplitude"), [original[0], [2**-6.5] * 8192])
            del dropped
            for _ in range(20):
                make()[:] = 9
            os.write(to_child, b".")
            assert os.waitpid(child, 0)[1] == 0, "the child sees the parent's change"
        """,
        server.unix,
    )
