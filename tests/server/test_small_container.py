"""A server with default flags, under a real memory limit and many large callers."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import LocalServer
from tests.support.circuits import layers, weights_for
from tests.support.control_group import memory_limit
from tests.support.wire import MIB, Call, eventually, header, normalised

pytestmark = pytest.mark.native

CALLERS = 40
ROWS = np.random.default_rng(0).uniform(size=(2048, 4096))


@pytest.fixture(params=[512, 1024])
def small(request, device):
    if device != "cpu" and request.param < 1024:
        pytest.skip("CUDA's own memory leaves too little of 512 MiB")
    with (
        memory_limit(request.param * MIB) as launcher,
        LocalServer(f"--devices={device}", launcher=launcher) as server,
    ):
        yield server
        assert server.process.poll() is None, "the server was killed"


def serves(server):
    with contextlib.suppress(ketstream.Unavailable), ketstream.Client(server.tcp) as client:
        return client.encode([3, 4], "amplitude").tolist() == [[0.6, 0.8]]


def outcomes_of(call, count):
    """Each caller's check of its result, or its error if that names the budget to raise."""

    def attempt(number):
        try:
            return call(number)
        except (ketstream.TooLarge, ketstream.Unavailable) as error:
            return re.search(r"--\w+_memory", str(error))[0]

    with ThreadPoolExecutor(count) as pool:
        return set(pool.map(attempt, range(count)))


@pytest.mark.parametrize("route", ["tcp", pytest.param("unix", marks=pytest.mark.long)])
def test_forty_callers_of_64_mib_get_their_results_or_a_clear_error(small, route):
    signs = np.tile(np.float32([1, -1]), 2048)
    expected = normalised(ROWS) ** 2 @ signs

    def call(number):
        with ketstream.Client(getattr(small, route)) as client:
            if number % 8:
                found = client.expect(ROWS, "amplitude", observables="Z0")[:, 0]
            else:
                found = client.encode(ROWS, "amplitude", dtype="complex64").real ** 2 @ signs
        return np.allclose(found, expected, 0, 1e-5)

    assert outcomes_of(call, CALLERS) - {"--buffer_memory"} == {True}


def test_streams_that_send_the_largest_messages_and_read_nothing_are_cut(small):
    rows = np.ones((15 << 10, 128))
    with contextlib.ExitStack() as stack:
        calls = [stack.enter_context(Call(small.tcp)) for _ in range(CALLERS)]
        for call in calls * 3:
            call.start(header(rows, "amplitude", 7), rows.tobytes())
        assert eventually(lambda: any(call.responses.done() for call in calls))
        for call in calls:
            call.responses.cancel()
    assert eventually(lambda: serves(small))


def test_largest_circuits_beside_large_rows_run_or_are_refused_by_name(small):
    matrix = pb.Vector(real=np.linalg.qr(np.random.default_rng(0).normal(size=(4, 4)))[0].ravel())
    gates = [pb.Gate(kind="matrix", qubits=[k % 5, 5 + k % 7], matrix=matrix) for k in range(35)]
    circuits = [
        ketstream.Circuit(pb.Circuit(qubits=12, inputs=12, gates=gates * count))
        for count in (300, 1000, 2000, 5000)
    ]
    circuits += [layers(12, 300 + k) for k in range(12)]

    def call(number):
        with ketstream.Client(small.tcp) as client:
            if number >= len(circuits):
                return len(client.expect(ROWS, "amplitude", observables="Z0")) == len(ROWS)
            circuit = circuits[number]
            state = client.encode(ROWS[:1, :12], circuit, weights=weights_for(circuit))
            return np.isclose(np.linalg.norm(state), 1)

    outcomes = outcomes_of(call, len(circuits) + 8)
    assert outcomes - {"--buffer_memory", "--circuit_memory"} == {True, "--compile_memory"}
