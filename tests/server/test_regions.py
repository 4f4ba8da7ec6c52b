"""Workspaces and their regions, through a stock client."""

import os
import threading

import grpc
import numpy as np
import pytest
from sklearn.datasets import load_digits

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import LocalServer
from tests.support.tools import needs
from tests.support.wire import MIB, Call, Workspace, between, error_of, eventually, normalised

HOST = pb.REGION_KIND_HOST_DESCRIPTOR
HANDLE = pb.REGION_KIND_DEVICE_IPC_HANDLE


def refusal(action, *arguments):
    with pytest.raises(grpc.RpcError) as failed:
        action(*arguments)
    return error_of(failed.value)


def check_digits_by_handle(server):
    from cuda.bindings import runtime

    def read(handle_bytes, like):
        handle = runtime.cudaIpcMemHandle_t()
        handle.reserved = handle_bytes
        status, pointer = runtime.cudaIpcOpenMemHandle(handle, 1)
        assert status == runtime.cudaError_t.cudaSuccess
        copy = np.full_like(like, np.nan)
        runtime.cudaMemcpy(copy, pointer, copy.nbytes, runtime.cudaMemcpyKind.cudaMemcpyDefault)
        runtime.cudaIpcCloseMemHandle(pointer)
        return copy

    digits = load_digits().data
    with ketstream.Client(server.tcp) as client:
        serialized = client.encode(digits, "amplitude", 6)
    assert np.abs(serialized - normalised(digits)).max() <= 1e-15
    for _ in range(2):  # The second region may well be the first one's memory.
        with (
            Workspace(server.tcp) as workspace,
            Call(server.tcp, workspace_id=workspace.id) as call,
        ):
            assert workspace.opened.server_pid != os.getpid()
            region = workspace.allocate(HANDLE, serialized.nbytes)
            assert not read(region.ipc_handle, serialized).any()
            call.send(digits, "amplitude", 6, output=pb.Place(region_id=region.region_id))
            assert call.receive()[0] == pb.Reply(device="cuda:0")
            assert np.array_equal(read(region.ipc_handle, serialized), serialized)
        assert eventually(lambda: server.metric("memory_bytes", use="regions") == 0)


@pytest.mark.gpu
def test_second_process_finds_the_digits_behind_the_ipc_handle():
    with LocalServer("--devices=0") as server:
        check_digits_by_handle(server)


@pytest.mark.gpu
@pytest.mark.sanitizer
@needs("compute-sanitizer")
def test_server_is_clean_under_compute_sanitizer():
    launcher = ["compute-sanitizer", "--leak-check=full", "--error-exitcode=9"]
    with LocalServer("--devices=0", launcher=launcher) as server:
        check_digits_by_handle(server)
        with (
            Workspace(server.tcp) as workspace,
            Call(server.tcp, workspace_id=workspace.id) as call,
        ):
            workspace.allocate(pb.REGION_KIND_DEVICE_DESCRIPTOR, MIB)
            region, _ = workspace.host_region()
            call.start(between(np.empty((2, 9)), "amplitude", 14, region))
            assert call.receive()[0].error.cause == "zero_norm"
            os.kill(workspace.opened.server_pid, 15)
        assert server.process.wait() == 0, server.log()
        assert "ERROR SUMMARY: 0 errors" in server.log()


def test_rows_and_states_pass_through_a_host_region(server):
    with Workspace(server.tcp) as workspace, Call(server.tcp, workspace_id=workspace.id) as call:
        region, memory = workspace.host_region(MIB + 1)
        assert memory.nbytes == 2 * MIB
        assert not memory.any()
        memory[1:3] = 3, 4
        call.start(between([[0, 0]], "amplitude", 1, region, 8))
        assert call.receive()[0].inline_bytes == 0
        assert list(memory[MIB // 8 :][:5]) == [0.6, 0, 0.8, 0, 0]


def test_places_outside_the_workspace_are_refused_and_touch_nothing(server):
    with (
        Workspace(server.tcp) as mine,
        Workspace(server.tcp) as theirs,
        Call(server.tcp, workspace_id=mine.id) as call,
        Call(server.tcp) as unattached,
    ):
        region, memory = mine.host_region()
        foreign, foreign_memory = theirs.host_region()
        for stream, batch, text in [
            (call, between([[0]], "basis", 1, foreign), f"has no region {foreign}"),
            (call, between([[0]], "basis", 1, region, 0, 2 * MIB - 16), "don't fit region"),
            (call, between([[0]], "basis", 1, region, 0, 2**64 - 16), "don't fit region"),
            (call, between([[0]], "basis", 1, region, 2 * MIB), "don't fit region"),
            (call, between([[0]], "basis", 1, region, 0, 8), "not a multiple of 16"),
            (call, between([[0]], "basis", 1, region, 4), "not a multiple of 8"),
            (unattached, between([[0]], "basis", 1, region), "has no workspace"),
        ]:
            stream.start(batch)
            error = stream.receive()[0].error
            assert error.cause == "bad_place"
            assert text in error.message
        assert not memory.any()
        assert not foreign_memory.any()


def test_token_works_once_and_the_file_is_sealed(server):
    with Workspace(server.tcp) as workspace, workspace.connect_for_descriptors():
        token = workspace.allocate(HOST, MIB).descriptor_token
        assert workspace.redeem("0" * 32) is None
        with open(workspace.redeem(token), "r+b") as file, pytest.raises(PermissionError):
            file.truncate(0)
        assert workspace.redeem(token) is None
        unredeemed = workspace.allocate(HOST, MIB).descriptor_token
        workspace.close()
        assert workspace.redeem(unredeemed) is None


def test_client_that_rewrites_its_input_harms_nobody_else(server, client):
    with Workspace(server.tcp) as workspace, Call(server.tcp, workspace_id=workspace.id) as call:
        region, memory = workspace.host_region()
        stop = threading.Event()

        def rewrite():
            while not stop.is_set():
                for value in [1, 1e18, np.nan, -5e9, 0]:
                    memory[:4096] = value

        rewriter = threading.Thread(target=rewrite)
        rewriter.start()
        try:
            for name, columns in [("basis", 1), ("amplitude", 64), ("iqp", 55)] * 30:
                call.start(between(np.empty((32, columns)), name, 10, region))
                assert call.receive()[0].error.code in (
                    0,
                    grpc.StatusCode.INVALID_ARGUMENT.value[0],
                )
                assert client.encode([3, 4], "amplitude", 1).tolist() == [[0.6, 0.8]]
        finally:
            stop.set()
            rewriter.join()
        assert not memory[(MIB + 32 * 16 * 1024) // 8 :].any()


def test_closing_ends_the_call_and_frees_the_regions_but_not_the_mapping(device):
    with (
        LocalServer(f"--devices={device}") as server,
        Workspace(server.tcp) as workspace,
        Call(server.tcp, workspace_id=workspace.id) as call,
    ):
        region, memory = workspace.host_region()
        call.start(between([[0]], "basis", 1, region))
        call.receive()
        workspace.close()
        assert list(workspace.call) == []
        call.start(between([[0]], "basis", 1, region))
        assert call.receive()[0].error.cause == "not_found"
        assert refusal(workspace.allocate, HOST, MIB).cause == "not_found"
        assert eventually(lambda: server.metric("memory_bytes", use="regions") == 0)
        assert memory[MIB // 8] == 1


def test_limits_on_workspaces_and_regions():
    flags = ["--devices=cpu", "--workspace_memory=8MiB", "--max_regions=2", "--max_workspaces=1"]
    with LocalServer(*flags) as server, Workspace(server.tcp) as workspace:
        assert "--max_workspaces" in refusal(Workspace, server.tcp).message
        assert refusal(workspace.allocate, HANDLE, MIB).cause == "cannot_share"
        assert refusal(workspace.allocate, HOST, 0).cause == "bad_place"
        for size in [64 * 16 << 30, 2**64 - 1]:
            error = refusal(workspace.allocate, HOST, size)
            assert (error.cause, error.bytes_needed, error.bytes_limit) == (
                "too_large",
                size,
                8 * MIB,
            )
        workspace.allocate(HOST, MIB)
        workspace.allocate(HOST, MIB)
        assert "--max_regions" in refusal(workspace.allocate, HOST, MIB).message
