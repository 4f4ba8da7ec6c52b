"""Regions and references last as long as clients like, and must not starve batches."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import LocalServer
from tests.support.wire import MIB, Call, Workspace, budget_held, error_of, eventually, header

REFERENCE = {"role": pb.ROLE_REFERENCE}


def mebibytes_of_rows(count):
    return np.ones((count, 1 << 17)), "amplitude", 17


def outcome(call):
    """The cause of the next batch's error, which is empty if it has none."""
    while (reply := call.receive()[0]).HasField("tile"):
        pass
    return reply.error.cause


def test_regions_and_references_leave_room_for_batches(device):
    with (
        LocalServer(f"--devices={device}", "--host_memory=64MiB") as server,
        contextlib.ExitStack() as stack,
    ):
        client = stack.enter_context(ketstream.Client(server.tcp))
        stack.enter_context(Workspace(server.tcp)).host_region(32 * MIB)
        with pytest.raises(grpc.RpcError) as refused:
            stack.enter_context(Workspace(server.tcp)).host_region()
        assert error_of(refused.value).cause == "out_of_memory"
        # Beside regions alone, the largest batch fits, and so does a reference.
        assert client.encode(1, "basis", 20).argmax() == 1
        assert client.gram([1], "basis", 1, against=[0, 1]).tolist() == [[0, 1]]

        causes = []
        for _ in range(5):
            call = stack.enter_context(Call(server.tcp, "Gram"))
            call.send(*mebibytes_of_rows(7), **REFERENCE)
            causes.append(outcome(call))
        assert causes == ["", ""] + ["out_of_memory"] * 3
        assert client.encode(1, "basis", 19).argmax() == 1


def test_what_can_never_fit_is_not_called_busy():
    flags = ["--devices=cpu", "--host_memory=16MiB", "--batch_memory=16MiB"]
    with LocalServer(*flags) as server, Call(server.tcp, "Gram") as call:
        call.send(*mebibytes_of_rows(14), **REFERENCE)
        error = call.receive()[0].error
        assert (error.cause, error.bytes_limit) == ("too_large", 12 * MIB)


def test_references_that_waited_together_do_not_both_keep_their_states():
    flags = ["--devices=cpu", "--host_memory=64MiB"]
    with LocalServer(*flags) as server, contextlib.ExitStack() as stack:
        calls = [stack.enter_context(Call(server.tcp, "Gram")) for _ in range(2)]
        blockers = stack.enter_context(budget_held(server, 64))
        for call in calls:
            call.send(np.ones((23, 16)), "qiskit-zz", 16, **REFERENCE)
        assert eventually(lambda: server.metric("memory_waiters") == 2)
        for blocker in blockers:
            blocker.responses.cancel()
        assert [outcome(call) for call in calls] == ["", ""]
        assert server.metric("memory_bytes", use="references") // MIB == 24


def test_reference_waits_for_the_one_that_it_replaces():
    flags = ["--devices=cpu", "--host_memory=64MiB", "--batch_memory=48MiB"]
    with LocalServer(*flags) as server, Call(server.tcp, "Gram") as call:
        rows = np.ones((40 << 10, 128)), "angle", 128
        # The query's tiles aren't read yet, so it has the first reference when the second comes.
        call.send(*rows, **REFERENCE)
        call.send(np.ones((256, 128)), *rows[1:], role=pb.ROLE_QUERY)
        call.send(*rows, **REFERENCE)
        assert eventually(lambda: server.metric("memory_waiters") == 1)
        assert [outcome(call) for _ in range(3)] == ["", "", ""]


def test_released_region_is_freed_after_its_batches_and_makes_room(device):
    flags = [f"--devices={device}", "--max_regions=1", "--workspace_memory=2MiB"]
    with (
        LocalServer(*flags) as server,
        Workspace(server.tcp) as workspace,
        Workspace(server.tcp) as other,
        Call(server.tcp, workspace_id=workspace.id) as call,
    ):
        region = workspace.allocate(pb.REGION_KIND_HOST_DESCRIPTOR, 1)
        batch = header([[0]], "basis", 1, output=pb.Place(region_id=region.region_id))
        call.start(batch, b"\0")
        assert eventually(lambda: server.metric("memory_bytes", use="batches") > 0)
        with pytest.raises(grpc.RpcError, match="has no region"):
            other.release(region.region_id)
        workspace.release(region.region_id)
        assert workspace.redeem(region.descriptor_token) is None
        assert server.metric("memory_bytes", use="regions") == 2 * MIB
        call.go_on(bytes(7))
        call.start(batch, bytes(8))
        assert [outcome(call), outcome(call)] == ["", "bad_place"]
        assert eventually(lambda: server.metric("memory_bytes", use="regions") == 0)
        workspace.host_region()


def stream_and_keep_nothing(client, count=40, **options):
    rows = np.arange(64)
    for states in client.stream([rows] * count, "basis", 16, **options):
        assert states.shape == (64, 1 << 16)


def test_sixteen_default_clients_share_a_small_server_and_then_hold_nothing(device):
    flags = [f"--devices={device}", "--host_memory=4GiB", "--keep_idle_memory=1s"]
    with LocalServer(*flags) as server, ThreadPoolExecutor(16) as pool:
        clients = [ketstream.Client(server.unix) for _ in range(16)]
        list(pool.map(stream_and_keep_nothing, clients, [8] * 16))
        assert server.metric("encoded_batches_total") == 16 * 8
        assert ketstream.Client(server.tcp).encode(1, "basis", 1).argmax() == 1
        assert eventually(lambda: server.metric("memory_bytes") == 0)
        assert server.metric("workspaces") == 16
        stream_and_keep_nothing(clients[0], 2)


def test_client_takes_little_more_than_it_has_in_flight():
    with LocalServer("--devices=cpu") as server, ketstream.Client(server.unix) as client:
        stream_and_keep_nothing(client, 12, prefetch=4)
        # Four in flight, and the one that the loop holds.
        assert server.metric("memory_bytes", use="regions") <= 5 * 64 * MIB * 1.25


def test_results_of_closed_clients_keep_no_more_than_their_own_regions():
    with LocalServer("--devices=cpu", "--keep_idle_memory=200ms") as server:
        kept = []
        for qubits in [1, 1, 1, 16]:
            with ketstream.Client(server.unix) as client:
                kept += client.stream([1], "basis", qubits)
                stream_and_keep_nothing(client, 2)
        del client
        assert eventually(lambda: server.metric("memory_bytes", use="regions") == 2 * MIB)
        assert [states.argmax() for states in kept] == [1] * 4
