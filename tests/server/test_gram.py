"""The Gram call, through a stock client."""

import os
import re
import signal

import grpc
import numpy as np
import pytest

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import LocalServer
from tests.support.tools import needs
from tests.support.wire import MIB, Call, Workspace, eventually


def outcome(call):
    """The next batch's tiles by their corners, or its error's message."""
    tiles = {}
    while (answer := call.receive())[0].HasField("tile"):
        tile = answer[0].tile
        tiles[tile.row, tile.column] = answer[1].reshape(tile.rows, tile.columns).round(9).tolist()
    return answer[0].error.message or tiles


def test_roles(server):
    reference, query = {"role": pb.ROLE_REFERENCE}, {"role": pb.ROLE_QUERY}
    steps = [
        ([[0]], 2, query, "has had no reference"),
        ([[0]], 2, {}, "role is reference, query or symmetric"),
        ([[0], [1]], 2, reference, {}),
        ([[1]], 2, query, {(0, 0): [[0, 1]]}),
        ([[1]], 3, query, "same encoding"),
        ([[1]], 2, {**query, "output": pb.Place()}, "has no workspace"),
        ([[2], [3]], 2, {"role": pb.ROLE_SYMMETRIC}, {(0, 0): [[1, 0], [0, 1]]}),
        ([[0]], 2, query, {(0, 0): [[1, 0]]}),
        ([[9]], 2, reference, "9 is not a basis index"),
        ([[0]], 2, query, "its reference, batch 8, failed"),
        ([[3]], 2, reference, {}),
        ([[3], [0]], 2, query, {(0, 0): [[1], [0]]}),
    ]
    with Call(server.tcp, "Gram") as call:
        for number, (rows, qubits, fields, _) in enumerate(steps):
            call.send(rows, "basis", qubits, id=number, **fields)
        for *_, expected in steps:
            assert (
                expected in outcome(call)
                if isinstance(expected, str)
                else outcome(call) == expected
            )
    with Call(server.tcp) as call:
        call.send([[0]], "basis", 2, **query)
        assert call.receive()[0].error.cause == "bad_framing"


def test_only_half_of_a_symmetric_matrix_is_sent(server):
    with Call(server.tcp, "Gram") as call:
        call.send(np.zeros((1030, 1)), "angle", 1, role=pb.ROLE_SYMMETRIC)
        assert sorted(outcome(call)) == [(0, 0), (0, 1024), (1024, 1024)]


def test_reader_that_stalls_holds_a_few_tiles_and_then_nothing(device):
    with (
        LocalServer(f"--devices={device}", "--stall_timeout=500ms") as server,
        Call(server.tcp, "Gram") as call,
    ):
        call.send(np.zeros((30_000, 1)), "angle", 1, role=pb.ROLE_SYMMETRIC)
        assert eventually(lambda: server.metric("errors_total", cause="stalled") == 1)
        assert server.metric("gram_entries_total") < 10 * MIB
        assert eventually(lambda: server.metric("memory_bytes", use="batches") == 0)


def test_batch_never_waits_for_a_references_memory():
    flags = ["--devices=cpu", "--host_memory=8MiB", "--batch_memory=8MiB"]
    with (
        LocalServer(*flags) as server,
        Call(server.tcp, "Gram") as holder,
        Call(server.tcp) as call,
    ):
        holder.send(np.ones((6, 1 << 17)), "amplitude", 17, role=pb.ROLE_REFERENCE)
        assert outcome(holder) == {}
        call.send([[1]], "basis", 18)
        error = call.receive()[0].error
        assert (error.cause, error.code) == (
            "out_of_memory",
            grpc.StatusCode.RESOURCE_EXHAUSTED.value[0],
        )
        assert "Gram references" in error.message


def test_accepted_matrix_is_finished_after_sigterm(device):
    with LocalServer(f"--devices={device}") as server, Call(server.tcp, "Gram") as call:
        call.send(np.zeros((5000, 1)), "angle", 1, role=pb.ROLE_SYMMETRIC)
        call.receive()
        server.process.terminate()
        replies = [call.receive()[0] for _ in range(15)]
        assert [each.HasField("tile") for each in replies] == [True] * 14 + [False]
        assert not replies[-1].HasField("error")
        assert server.process.wait() == 0


@pytest.mark.gpu
@pytest.mark.sanitizer
@needs("compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_gram_kernels_are_clean_under_compute_sanitizer(tool):
    # Racecheck crashes in cuBLAS's int8 kernels if a filter leaves them out.
    launcher = ["compute-sanitizer", f"--tool={tool}"]
    x = np.random.default_rng(0).normal(size=(37, 9))
    with LocalServer("--devices=0", launcher=launcher) as server:
        with Workspace(server.tcp) as workspace, ketstream.Client(server.tcp) as client:
            for encoding in ["amplitude", "angle", "qiskit-zz"]:
                for dtype in ["complex64", "complex128"]:
                    whole = client.gram(x, encoding, 9, dtype=dtype)
                    part = client.gram(x[:5], encoding, 9, dtype=dtype, against=x)
                    assert np.abs(part - whole[:5]).max() <= 5e-6
            wide = np.tile(x, 4) / 99
            for reps in [1, 2, 3, 4]:
                options = {"reps": reps, "entanglement": "linear"}
                assert client.gram(wide, "qiskit-zz", 36, **options)[0, 1] > 0
                assert (
                    client.expect(wide, "qiskit-zz", 36, observables="I + 0 X1 Z9", **options).min()
                    > 0.99
                )
            # These are enough for residues, and are checked in a region.
            many = np.random.default_rng(0).normal(size=(1501, 4000)).astype("f4").view("c8")
            with ketstream.Client(server.unix) as sharing:
                assert sharing.gram(many, "amplitude", 11, dtype="complex64").min() < 1e-6
        os.kill(workspace.opened.server_pid, signal.SIGTERM)
        assert server.process.wait() == 0
        assert re.search(r"SUMMARY: 0 (errors|hazards)", server.log()), server.log()
