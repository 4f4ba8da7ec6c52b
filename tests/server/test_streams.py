"""The Encode call, through a stock client."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import ROOT, LocalServer
from tests.support.wire import (
    MIB,
    Call,
    Workspace,
    between,
    error_of,
    eventually,
    header,
    normalised,
)


def test_state_of_24_qubits_goes_both_ways_with_default_limits(server):
    row = np.random.default_rng(1).normal(size=(1, 1 << 24))
    with Call(server.tcp) as call:
        call.send(row, "amplitude", 24)
        _, state = call.receive()
    assert np.linalg.norm(state - normalised(row)) <= 1e-10


def test_bad_batch_names_row_and_cause_and_the_stream_goes_on(server):
    with Call(server.tcp) as call:
        call.send([[3, 4], [1, np.nan]], "amplitude", 1, id=7, first_row=100)
        call.send([[3, 4]], "amplitude", 1, id=8)
        (bad, no_states), (good, state) = call.receive(), call.receive()
    assert bad.error == pb.Error(
        code=grpc.StatusCode.INVALID_ARGUMENT.value[0],
        message="batch 7: row 101, column 1: nan is not a finite number",
        cause="not_finite",
        row=101,
        column=1,
    )
    assert (len(no_states), good.batch_id, list(state)) == (0, 8, [0.6, 0.8])


def test_batch_that_can_never_fit_is_refused_before_its_rows_are_sent(server):
    with Call(server.tcp) as call:
        call.start(header(np.empty((64, 30)), "angle", 30))
        error = call.receive()[0].error
    assert error.cause == "too_large"
    assert error.bytes_needed >= 64 * 16 << 30 > error.bytes_limit
    assert f"needs {error.bytes_needed} bytes" in error.message


def test_many_streams_share_a_small_budget_by_waiting(device):
    def encode(seed):
        batches = np.random.default_rng(seed).normal(size=(10, 16, 4096))
        with Call(server.tcp) as call:
            for rows in batches:
                call.send(rows, "amplitude", 12)
            return max(np.abs(call.receive()[1] - normalised(x).ravel()).max() for x in batches)

    flags = [f"--devices={device}", "--host_memory=4MiB", "--device_memory=4MiB"]
    with LocalServer(*flags) as server, ThreadPoolExecutor(24) as pool:
        assert max(pool.map(encode, range(24))) <= 1e-14
        assert server.metric("memory_bytes", space="host") <= 4 * MIB
        assert server.metric("encoded_batches_total") == 240


def test_streams_go_to_the_least_loaded_engine_unless_they_name_one(device):
    def engine_of(call):
        call.send([[1]], "basis", 1)
        return call.receive()[0].device

    with LocalServer(f"--devices={device},{device}") as server, Call(server.tcp) as first:
        busy = engine_of(first)
        for _ in range(3):
            with Call(server.tcp) as other:
                assert {engine_of(other), busy} in [{"cpu", "cpu/2"}, {"cuda:0", "cuda:0/2"}]
            assert eventually(lambda: server.metric("streams") == 1)
        with Call(server.tcp, device=busy) as named:
            assert engine_of(named) == busy
        with Call(server.tcp, device="GPU-missing") as lost, pytest.raises(grpc.RpcError) as failed:
            lost.receive()
    assert failed.value.code() == grpc.StatusCode.NOT_FOUND
    assert busy in error_of(failed.value).message


def test_slow_reader_is_bounded_and_stalls_only_itself(device):
    with (
        LocalServer(f"--devices={device}", "--stream_memory=32MiB") as server,
        Call(server.tcp) as slow,
        Call(server.tcp) as other,
    ):
        for index in range(40):
            slow.send([[index]], "basis", 20)
        assert eventually(lambda: server.metric("encoded_batches_total") >= 1)
        for _ in range(50):
            other.send([[3, 4]], "amplitude", 1)
            assert list(other.receive()[1]) == [0.6, 0.8]
        assert server.metric("encoded_batches_total", encoding="basis") < 10
        assert server.metric("memory_bytes", space="host", use="batches") <= 64 * MIB
        assert [slow.receive()[1].argmax() for _ in range(40)] == list(range(40))


def test_stalled_streams_time_out_and_free_their_memory(device):
    with (
        LocalServer(f"--devices={device}", "--stall_timeout=300ms") as server,
        Call(server.tcp) as unread,
        Call(server.tcp) as unfinished,
    ):
        for index in range(40):
            unread.send([[index]], "basis", 20)
        unfinished.start(header(np.empty((1, 2)), "amplitude", 1), b"part")
        with pytest.raises(grpc.RpcError) as failed:
            unfinished.receive()
        assert error_of(failed.value).cause == "stalled"
        assert eventually(lambda: server.metric("errors_total", cause="stalled") == 2)
        assert eventually(lambda: server.metric("memory_bytes", use="batches") == 0)


VANISHING_CLIENT = """
import sys
from tests.support.wire import MIB, Call, Workspace, pb
workspace = Workspace(sys.argv[1])
workspace.allocate(pb.REGION_KIND_HOST_DESCRIPTOR, 4 * MIB)
call = Call(sys.argv[1], workspace_id=workspace.id)
for index in range(40):
    call.send([[index]], "basis", 20)
sys.stdin.read()
"""


def test_client_that_is_killed_leaves_nothing_allocated(device):
    with LocalServer(f"--devices={device}", "--keep_idle_memory=100ms") as server:
        command = [sys.executable, "-c", VANISHING_CLIENT, server.tcp]
        with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE) as client:
            assert eventually(lambda: server.metric("memory_bytes", use="batches") > 64 * MIB)
            assert server.metric("memory_bytes", use="regions") == 4 * MIB
            client.kill()
        for name in ["memory_bytes", "streams", "workspaces", "queue_depth", "memory_waiters"]:
            assert eventually(lambda name=name: server.metric(name) == 0), name


def test_streams_beyond_the_limit_are_refused():
    with LocalServer("--devices=cpu", "--max_streams=1") as server, Call(server.tcp):
        assert eventually(lambda: server.metric("streams") == 1)
        with Call(server.tcp) as second, pytest.raises(grpc.RpcError) as failed:
            second.receive()
    assert failed.value.code() == grpc.StatusCode.UNAVAILABLE
    assert "--max_streams" in failed.value.details()


def test_empty_messages_do_not_keep_an_unfinished_batch():
    with LocalServer("--devices=cpu", "--stall_timeout=500ms") as server, Call(server.tcp) as call:
        call.start(header([[0]], "basis", 1), b"\0")

        def is_ended():
            call.go_on(b"")
            return server.metric("errors_total", cause="stalled") == 1

        assert eventually(is_ended)


def test_reply_that_may_wait_goes_although_the_next_batch_never_ends(device):
    with (
        LocalServer(f"--devices={device}", "--stall_timeout=20s") as server,
        Workspace(server.tcp) as workspace,
        Call(server.tcp, workspace_id=workspace.id) as call,
    ):
        region, _ = workspace.host_region()
        quick = between([[0]], "basis", 1, region, reply_may_wait=True)
        for _ in range(20):
            call.tell(batches=[quick, header([[0]], "basis", 1)])
            assert not call.receive()[0].HasField("error")
            call.go_on(bytes(8))
            assert list(call.receive()[1]) == [1, 0]
