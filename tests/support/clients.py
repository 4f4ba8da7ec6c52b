"""Each client library behind one interface, so that one suite holds both to the same behaviour.

Every method checks its results, and raises the Python client's errors.
"""

import contextlib
import itertools
import multiprocessing
import os
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import ketstream
from scripts.local_server import BIN

LANGUAGES = ["python", "c++"]
FOREVER = None


def client_in(language, address, **options):
    """A context manager. `options` are Client's, and `device` for the states.

    `weighted` needs `circuit`, which is a file, and the number of its `weights`.
    """
    kind = PythonClient if language == "python" else CppClient
    return contextlib.closing(kind(address, **options))


class EmbeddedClient:
    """A PythonClient of "local", in a process of its own that has the flags in its environment."""

    def __init__(self, flags, **options):
        pairs = (flag.removeprefix("--").split("=") for flag in flags)
        variables = {f"KETSTREAM_{name.upper()}": value for name, value in pairs}
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._process.submit(_open_here, variables, options).result()

    def __getattr__(self, name):
        return lambda *arguments, **options: self._process.submit(
            _call_here, name, arguments, options
        ).result()

    def is_idle(self):
        before = self._process.submit(time.process_time).result()
        time.sleep(0.2)
        return self._process.submit(time.process_time).result() - before < 0.05

    def close(self):
        self._process.shutdown()


_here = []


def _open_here(variables, options):
    os.environ.update(variables)
    _here.append(PythonClient("local", **options))


def _call_here(name, arguments, options):
    getattr(_here[0], name)(*arguments, **options)


def _indices(count, qubits, bad):
    return np.where(np.arange(count) == bad, -1, (np.arange(count) * 7 + 1) % (1 << qubits))


def _check(states, indices):
    states = states if isinstance(states, np.ndarray) else states.numpy()
    rows, columns = states.nonzero()
    assert (rows.tolist(), columns.tolist()) == (list(range(len(indices))), list(indices))


class PythonClient:
    def __init__(self, address, device="cpu", circuit=None, weights=0, **options):
        self._client = ketstream.Client(address, **options)
        self._circuit, self._weights = circuit and ketstream.Circuit.load(circuit), weights
        self._device = device
        self._stream = None

    def encode(self, count=1, qubits=2, bad=-1, timeout=FOREVER):
        """Encodes so many basis indices, of which row `bad` is none."""
        indices = _indices(count, qubits, bad)
        options = {"device": self._device, "timeout": timeout}
        _check(self._client.encode(indices, "basis", qubits, **options), indices)

    def gram(self, count=1, qubits=2, bad=-1, timeout=FOREVER):
        """The matrix of such rows against two others."""
        indices = _indices(count, qubits, bad)
        matrix = self._client.gram(indices, "basis", qubits, against=[0, 1], timeout=timeout)
        assert np.array_equal(matrix, indices[:, None] == [0, 1])

    def weighted(self, count=1, timeout=FOREVER):
        """Measures Z0 with zeros for the circuit's rows and weights, which must then do nothing."""
        rows = np.zeros((count, self._circuit.inputs))
        options = {"weights": np.zeros(self._weights), "observables": "Z0", "timeout": timeout}
        assert np.allclose(self._client.expect(rows, self._circuit, **options), 1)

    def take(self, count, timeout=FOREVER):
        """Takes so many results of an endless stream, and one of an endless Gram stream.

        Batches stay in flight between calls. `timeout` must be the same for each.
        """
        if self._stream is None:
            numbers, self._taken = itertools.cycle(range(1 << 12)), 0
            options = {"device": self._device, "timeout": timeout}
            self._stream = self._client.stream(numbers, "basis", 12, **options)
            pairs = itertools.repeat([0, 1])
            self._gram = self._client.gram_stream(pairs, "basis", 1, against=[0, 1], prefetch=1)
        for _ in range(count):
            try:
                states = next(self._stream)
            except ketstream.Error as error:
                self._taken += not isinstance(error, ketstream.Timeout)
                raise
            _check(states, [self._taken % (1 << 12)])
            self._taken += 1
        assert next(self._gram).tolist() == [[1, 0], [0, 1]]

    def drop(self):
        """Drops both streams."""
        self._stream.close()
        self._gram.close()
        self._stream = None

    def close(self):
        self._client.close()


_ERRORS = {
    "DEADLINE_EXCEEDED": ketstream.Timeout,
    "INVALID_ARGUMENT": ketstream.InvalidInput,
    "RESOURCE_EXHAUSTED": ketstream.TooLarge,
    "UNAUTHENTICATED": ketstream.Unauthenticated,
    "UNAVAILABLE": ketstream.Unavailable,
    "FAILED_PRECONDITION": ketstream.Error,
    "INTERNAL": ketstream.Error,
}


class CppClient:
    def __init__(self, address, **options):
        words = [f"{name}={value}" for name, value in options.items()]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [BIN / "ketstream-driven-client", address, *words]
        self._program = subprocess.Popen(command, text=True, **pipes)

    def encode(self, count=1, qubits=2, bad=-1, timeout=FOREVER):
        self._run("encode", count, qubits, bad, timeout)

    def gram(self, count=1, qubits=2, bad=-1, timeout=FOREVER):
        self._run("gram", count, qubits, bad, timeout)

    def weighted(self, count=1, timeout=FOREVER):
        self._run("weighted", count, 0, 0, timeout)

    def take(self, count, timeout=FOREVER):
        self._run("take", count, 0, 0, timeout)

    def drop(self):
        self._run("drop", 0, 0, 0, 0)

    def close(self):
        try:
            self._program.communicate(timeout=60)
        finally:
            self._program.kill()
        assert self._program.returncode == 0, self._program.returncode

    def _run(self, *words):
        # The driver takes a negative timeout for none.
        print(
            *(-1 if each is FOREVER else each for each in words),
            file=self._program.stdin,
            flush=True,
        )
        code, cause, message = self._program.stdout.readline().rstrip("\n").split("\t")
        if code in _ERRORS:
            raise _ERRORS[code](message, cause=cause or None)
        assert code == "OK", message
