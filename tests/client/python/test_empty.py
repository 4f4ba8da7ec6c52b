"""Client.empty, whose arrays the server reads where they lie."""

import os
from unittest import mock

import numpy as np
import pytest

import ketstream
from scripts.local_server import LocalServer
from tests.support.wire import MIB, eventually, normalised


def on_host(states):
    return states if isinstance(states, np.ndarray) else states.numpy()


def is_read_in_place(client, rows, device="cpu", source=iter):
    """Whether a stream copies none of the rows, and yet gives their states."""
    threads = client._host().threads
    with mock.patch.object(threads, "copy", wraps=threads.copy) as copy:
        found = list(client.stream(source([rows] * 3), "amplitude", 10, device=device))
    rows = np.asarray(rows)
    for states in found:
        assert np.allclose(on_host(states)[:, : rows.shape[1]], normalised(rows), atol=1e-6)
    return not any(np.shares_memory(call.args[1], rows) for call in copy.call_args_list)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "complex64", "complex128"])
def test_any_run_of_rows_is_read_in_place(device, dtype):
    place = "cpu" if device == "cpu" else "cuda"
    with LocalServer(f"--devices={device}") as server, ketstream.Client(server.unix) as client:
        x = client.empty((50, 3), dtype)
        assert (type(x), x.shape, x.dtype) == (np.ndarray, (50, 3), dtype)
        x[:] = np.arange(150).reshape(50, 3) + 1
        for source in [list, iter, iter, list]:
            for rows in [x, x[1:2], x[7:], x.reshape(-1)[1:11].reshape(2, 5)]:
                assert is_read_in_place(client, rows, place, source)
            for rows in [x[::2], x[:, :2], x.copy()]:
                assert not is_read_in_place(client, rows, place, source)
        assert server.metric("workspaces") == 1


def test_results_equal_those_of_ordinary_rows(server, device):
    random = np.random.default_rng(0)
    with ketstream.Client(server.unix) as client:
        x = client.empty((3001, 783))
        x[:] = random.normal(size=x.shape)
        cuts = [0, *np.sort(random.integers(0, 3001, 40)), 3001]
        for place in ["cpu"] if device == "cpu" else ["cpu", "cuda"]:
            whole = on_host(client.encode(x, "amplitude", 10, device=place))
            assert np.abs(whole[:, :783] - normalised(x)).max() <= 1e-15
            parts = client.stream(np.split(x, cuts[1:-1]), "amplitude", 10, device=place)
            assert np.array_equal(np.concatenate([on_host(each) for each in parts]), whole)
        assert np.allclose(
            client.gram(x[:5], "amplitude", 10), np.abs(whole[:5] @ whole[:5].T) ** 2
        )


def test_tensor_over_the_array_is_read_in_place():
    torch = pytest.importorskip("torch")
    with LocalServer("--devices=cpu") as server, ketstream.Client(server.unix) as client:
        assert is_read_in_place(client, torch.from_numpy(client.empty((9, 2))).fill_(1)[3:])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_array_stays_in_place_after_a_fork_and_a_timeout():
    with LocalServer("--devices=cpu") as server, ketstream.Client(server.unix) as client:
        x = client.empty((4, 2))
        x[:] = 1
        client.encode(x, "amplitude", 1)
        if not (child := os.fork()):
            os._exit(0)
        os.waitpid(child, 0)
        with server.frozen(), pytest.raises(ketstream.Timeout):
            client.encode(x, "amplitude", 1, timeout=0.05)
        assert is_read_in_place(client, x)


def test_array_outlives_its_server_and_its_client(tmp_path):
    address = f"unix:{tmp_path}/grpc.sock"
    with ketstream.Client(address) as client:
        with LocalServer("--devices=cpu", f"--listen={address}"):
            x = client.empty((1, 2))
            x[:] = 3, 4
        with LocalServer("--devices=cpu", f"--listen={address}"):
            assert client.encode(x, "amplitude", 1).tolist() == [[0.6, 0.8]]
    del client
    assert x.tolist() == [[3, 4]]


def test_memory_is_reused_limited_and_freed():
    with LocalServer("--devices=cpu", "--workspace_memory=96MiB") as server:
        regions = lambda: server.metric("memory_bytes", use="regions")  # noqa: E731
        with ketstream.Client(server.unix) as client:
            for _ in range(10):
                client.empty(8 * MIB)[:] = 1
            assert regions() == 64 * MIB
            with pytest.raises(ketstream.TooLarge, match="--workspace_memory"):
                client.empty(16 * MIB)
            with pytest.raises(ketstream.TooLarge, match="shared_host_bytes"):
                client.empty(1 << 40)
        assert eventually(lambda: regions() == 0)


def test_matrices_that_time_out_hold_no_memory_while_an_array_lives():
    rows = np.random.default_rng(0).normal(size=(1400, 16))
    with LocalServer("--devices=cpu") as server, ketstream.Client(server.unix) as client:
        regions = lambda: server.metric("memory_bytes", use="regions")  # noqa: E731
        x = client.empty((4, 2))
        for _ in range(8):
            with pytest.raises(ketstream.Timeout):
                client.gram(rows, "qiskit-zz", timeout=0.15)
            assert eventually(lambda: server.metric("streams") == 0)
        # Each matrix has a slot of 15 MiB.
        assert 0 < regions() <= 48 * MIB
        assert server.metric("calls_total", kind="workspace") == 1
        del x


@pytest.mark.filterwarnings("ignore:.*fork")
def test_fork_in_each_epoch_leaks_no_memory():
    with LocalServer("--devices=cpu") as server, ketstream.Client(server.unix) as client:
        x = client.empty((4, 1), "int64")
        x[:] = 1
        for _ in range(30):
            scratch = client.empty(MIB // 2)
            (states,) = client.stream([x], "basis", 16)  # Both have 4 MiB.
            if not (child := os.fork()):
                os._exit(0)
            os.waitpid(child, 0)
        assert states.argmax(1).tolist() == [1] * 4
        assert server.metric("memory_bytes", use="regions") <= 48 * MIB
        del scratch


def test_client_that_shares_nothing_gives_an_ordinary_array(client):
    assert client.empty((2, 3), "float32").flags.owndata
    for shape, dtype in [((-1, 2), float), (2.5, float), (3, "uint8"), (3, "nothing")]:
        with pytest.raises(ketstream.InvalidInput):
            client.empty(shape, dtype)
