"""Work that would take minutes: it stops when told to, and holds nobody else up."""

import contextlib

import grpc
import numpy as np
import pytest

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import LocalServer
from tests.support.wire import Call, eventually

# With so many repetitions no test could wait for a row, so none of them has to assert a time.
REPS = 1_000_000


def long_work(call, qubits, rows=1, **fields):
    encoding = pb.Encoding(name="qiskit-zz", qubits=qubits, reps=REPS)
    batch = pb.Batch(encoding=encoding, rows=rows, columns=qubits, **fields)
    call.start(batch, np.ones((rows, qubits)).tobytes())


@pytest.fixture
def patient(device):
    with LocalServer(
        f"--devices={device}", f"--max_reps={REPS}", "--shutdown_grace=100ms"
    ) as server:
        yield server


def holds_a_batch(server):
    return server.metric("memory_bytes", use="batches") > 0


@pytest.mark.parametrize(
    ("name", "qubits", "rows"), [("Encode", 15, 64), ("Encode", 22, 1), ("Gram", 20, 4)]
)
def test_cancelled_work_stops_in_the_middle_of_a_row(patient, name, qubits, rows):
    with Call(patient.tcp, name) as call:
        long_work(call, qubits, rows, role=pb.ROLE_SYMMETRIC if name == "Gram" else None)
        assert eventually(lambda: holds_a_batch(patient) and not patient.metric("queue_depth"))
        call.responses.cancel()
        assert eventually(lambda: not holds_a_batch(patient))
    assert patient.metric("encoded_batches_total") == 0


def test_sigterm_ends_running_work_after_the_grace_period(patient):
    with Call(patient.tcp) as call:
        long_work(call, 22)
        assert eventually(lambda: holds_a_batch(patient))
        patient.process.terminate()
        assert patient.process.wait(60) == 0
        with pytest.raises(grpc.RpcError):
            call.receive()
    assert "without waiting" not in patient.log()


@pytest.mark.parametrize("qubits", [16, 21])
def test_small_and_large_batches_pass_work_that_fills_every_worker(patient, qubits):
    with contextlib.ExitStack() as stack, ketstream.Client(patient.tcp) as client:
        for _ in range(8):
            long_work(stack.enter_context(Call(patient.tcp)), qubits, 1 << (21 - qubits))
        assert eventually(lambda: patient.metric("queue_depth") >= 5)
        assert client.encode(1, "basis", 1, timeout=60).argmax() == 1
        assert client.encode(5, "basis", 22, timeout=60).argmax() == 5
        assert client.gram([0, 1], "basis", 1).tolist() == [[1, 0], [0, 1]]
        assert patient.metric("encoded_batches_total", encoding="qiskit-zz") == 0


def test_fault_in_a_late_step_names_its_own_row(server):
    rows = np.zeros((1 << 21, 1))
    rows[-2:] = np.nan
    with Call(server.tcp) as call:
        call.send(rows, "qiskit-z", 1, first_row=10)
        error = call.receive()[0].error
    assert (error.cause, error.row) == ("not_finite", len(rows) + 8)
    assert "nan is not a finite number" in error.message


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_gram_of_rows_that_take_several_steps_each(client, scale):
    rows = np.random.default_rng(0).uniform(size=(3, (1 << 20) + 5))
    padded = np.pad(rows, [(0, 0), (0, 1)], constant_values=0.5 * ((1 << 20) - 5) ** 0.5)
    unit = padded / np.linalg.norm(padded, axis=1, keepdims=True)
    matrix = client.gram(rows * scale, "amplitude", 21, pad_with=0.5 * scale)
    assert np.abs(matrix - (unit @ unit.T) ** 2).max() <= 1e-10
