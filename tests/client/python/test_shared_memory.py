"""Rows and states in host regions."""

import gc
import os

import numpy as np
import pytest

import ketstream
from scripts.local_server import LocalServer
from tests.support.wire import eventually, normalised


def in_region(array):
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if "memfd:" in line]
    return any(int(start, 16) <= array.ctypes.data < int(end, 16) for start, end in spans)


@pytest.mark.parametrize(
    ("transport", "options", "shared"),
    [
        ("unix", {}, True),
        ("unix", {"shared_memory": False}, False),
        ("unix", {"shared_host_bytes": 0}, False),
        ("tcp", {}, False),
        ("tcp", {"shared_memory": True, "copy_threads": 3}, True),
    ],
)
def test_every_route_gives_the_same_states(server, transport, options, shared):
    random = np.random.default_rng(0)
    batches = [random.normal(size=(random.integers(0, 900), 1024))[:, ::-1] for _ in range(12)]
    with ketstream.Client(getattr(server, transport), **options) as client:
        results = list(client.stream(batches, "amplitude", 10))
        whole = client.encode(np.concatenate(batches), "amplitude", 10)
    assert in_region(results[0]) == shared
    assert not in_region(whole)
    assert np.array_equal(np.concatenate(results), whole)
    assert np.abs(whole - normalised(np.concatenate(batches))).max() <= 1e-15


def test_kept_results_outgrow_the_regions_and_outlive_client_and_server(device):
    with LocalServer(f"--devices={device}") as server:
        with ketstream.Client(server.unix, shared_host_bytes=16 << 20) as client:
            views = [states[0] for states in client.stream(range(100), "basis", 16)]
        del client
        gc.collect()
    assert in_region(views[0])
    assert not in_region(views[-1])
    assert [np.flatnonzero(view).tolist() for view in views] == [[index] for index in range(100)]


def test_memory_is_flat_over_10000_batches_and_then_freed(device):
    with LocalServer(f"--devices={device}") as server, ketstream.Client(server.unix) as client:
        used = []
        for index, states in enumerate(client.stream(range(10_000), "basis", 14)):
            assert states[0, index] == 1
            if index in (1000, 9999):
                used.append(server.metric("memory_bytes", use="regions"))
        assert used[0] == used[1] > 0
        del states
        client.close()
        assert eventually(lambda: server.metric("memory_bytes", use="regions") == 0)


def test_client_goes_on_after_the_server_restarts(tmp_path):
    address = f"unix:{tmp_path}/grpc.sock"
    with ketstream.Client(address) as client:
        for index in range(2):
            with LocalServer("--devices=cpu", f"--listen=127.0.0.1:0,{address}"):
                assert client.encode(index, "basis", 1).argmax() == index


def test_host_results_go_inline_when_no_workspace_is_left():
    with (
        LocalServer("--devices=cpu", "--max_workspaces=1") as server,
        ketstream.Client(server.unix) as first,
        ketstream.Client(server.unix) as second,
    ):
        assert in_region(next(first.stream([1], "basis", 13)))
        assert next(second.stream([1], "basis", 1)).tolist() == [[0, 1]]
        with pytest.raises(ketstream.Error, match="max_workspaces"):
            ketstream.Client(server.unix, shared_memory=True).encode(1, "basis", 1)


def test_clients_leave_no_descriptors_or_threads(server):
    def held():
        gc.collect()
        return len(os.listdir("/proc/self/fd")) + len(os.listdir("/proc/self/task"))

    def use():
        for address in [server.unix, server.tcp]:
            with ketstream.Client(address) as client:
                next(client.stream([np.ones((300, 1024))] * 9, "amplitude", 10))

    use()
    before = held()
    for _ in range(30):
        use()
    assert eventually(lambda: held() <= before + 10)
    assert eventually(lambda: server.metric("workspaces") + server.metric("streams") == 0)


@pytest.mark.parametrize("prefetch", [1, 2, 5, 32, 200])
def test_batches_that_share_messages_keep_their_order_and_their_own_errors(server, prefetch):
    random = np.random.default_rng(prefetch)
    batches = [random.integers(0, 67, random.choice([0, 1, 1, 3])) for _ in range(600)]
    with ketstream.Client(server.unix) as client:
        stream = client.stream(batches, "basis", 6, prefetch=prefetch)
        for number, indices in enumerate(batches):
            if (indices < 64).all():
                assert np.array_equal(next(stream), np.eye(64)[indices])
                continue
            with pytest.raises(ketstream.InvalidInput, match=f"batch {number}: row"):
                next(stream)
        assert list(stream) == []


def test_batches_of_one_shape_keep_their_types_as_the_regions_run_out(server):
    random = np.random.default_rng(0)
    types = random.choice(["f4", "f8", ">f8", "i2", "c8"], 300, p=[0.05, 0.8, 0.05, 0.05, 0.05])
    batches = [random.integers(1, 99, (8, 4096)).astype(each) for each in types]
    with ketstream.Client(server.unix, shared_host_bytes=16 << 20) as client:
        results = list(client.stream(batches, "amplitude", 12))
    assert np.abs(np.concatenate(results) - normalised(np.concatenate(batches))).max() <= 1e-15
