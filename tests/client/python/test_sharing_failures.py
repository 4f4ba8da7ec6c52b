"""Finalisers, and ways of sharing that fail: planted failures, and a mock of the CUDA driver."""

import gc
import mmap
import socket
import sys
import threading

import numpy as np
import pytest

import ketstream
from scripts.local_server import LocalServer
from tests.support.wire import eventually, normalised

ROWS = np.random.default_rng(0).normal(size=(600, 64))
STATES = normalised(ROWS)


@pytest.fixture
def server():
    with LocalServer("--devices=cpu", "--keep_idle_memory=200ms", "--max_rows=250") as running:
        yield running


@pytest.fixture
def driver(monkeypatch):
    pytest.importorskip("cuda.bindings")
    from tests.support.mock_cuda import MockDriver

    before = set(threading.enumerate())
    yield MockDriver(monkeypatch)

    def workspaces_have_closed():
        gc.collect()
        names = {each.name for each in set(threading.enumerate()) - before}
        return not names & {"ketstream-errand", "ketstream-regions"}

    # What is left must go while the mock is in place, or the real driver would get its handles.
    assert eventually(workspaces_have_closed)


def regions(server):
    return server.metric("memory_bytes", use="regions")


@pytest.mark.parametrize("failing", [(), ("cuMemFree", "cuCtxSynchronize", "cuMemUnmap")])
def test_finalisers_leave_the_gpu_to_other_threads_and_never_raise(
    server, driver, monkeypatch, failing
):
    raised = []
    monkeypatch.setattr(sys, "unraisablehook", raised.append)
    monkeypatch.setattr(threading, "excepthook", raised.append)
    client = ketstream.Client(server.unix)
    stream = client.stream(range(8), "basis", 3, device="cuda")
    states = [next(stream), next(stream)][1]
    assert states.numpy().argmax() == 1
    driver.calls.clear()
    driver.failing.update(failing)
    stream.close()
    client.close()
    del client, stream, states
    gc.collect()
    assert eventually(lambda: server.metric("workspaces") == 0)
    names = [name for name, _ in driver.calls]
    assert threading.current_thread() not in {thread for _, thread in driver.calls}
    assert not {"cuCtxSynchronize", "cuCtxRecordEvent"} & set(names)
    steps = ["cuThreadExchangeStreamCaptureMode", "cuMemFree", "cuMemUnmap"]
    assert sorted(steps, key=names.index) == steps
    assert raised == []


def test_gpu_arrays_that_are_dropped_after_the_last_call_give_their_region_back(server, driver):
    with ketstream.Client(server.unix) as client:
        states = client.encode(ROWS, "amplitude", device="cuda")
        assert np.allclose(states.numpy(), STATES)
        driver.calls.clear()
        del states
        assert eventually(lambda: regions(server) == 0)
        names = [name for name, _ in driver.calls]
        assert names.index("cuMemFree") < names.index("cuMemUnmap")
        assert "cuCtxRecordEvent" not in names


@pytest.mark.parametrize("transport", ["unix", "tcp"])
@pytest.mark.parametrize("failing", ["cuMemImportFromShareableHandle", "cuMemSetAccess"])
def test_gpu_arrays_go_through_the_host_if_they_cannot_be_mapped(
    server, driver, caplog, transport, failing
):
    driver.failing.add(failing)
    matrix = (STATES @ STATES.T) ** 2
    with ketstream.Client(getattr(server, transport)) as client:
        on_gpu = client.encode(ROWS, "amplitude", device="cuda")
        assert (on_gpu.device, "through the host" in caplog.text) == ("cuda:0", True)
        for rows in [ROWS, on_gpu]:
            found = client.encode(rows, "amplitude", device="cuda")
            assert np.allclose(found.numpy(), STATES)
            found = client.stream([rows[:9], rows[9:20]], "amplitude", device="cuda")
            assert np.allclose(np.concatenate([each.numpy() for each in found]), STATES[:20])
            found = client.gram(rows[:200], "amplitude", device="cuda")
            assert np.allclose(found.numpy(), matrix[:200, :200])
            found = client.gram(rows, "amplitude", against=rows[:99], device="cuda")
            assert np.allclose(found.numpy(), matrix[:, :99])
            (found,) = client.gram_stream([rows[:5]], "amplitude", against=ROWS[:7], device="cuda")
            assert np.allclose(found.numpy(), matrix[:5, :7])
        # The adapters for PyTorch and JAX ask this, and then move their arrays themselves.
        deadline = ketstream._deadline.Deadline(None, "")
        assert not client._host().shares_gpu(0, "", deadline)
        assert eventually(lambda: regions(server) == 0)


def refuse(*_):
    raise OSError("the operation is not supported")


@pytest.mark.parametrize(
    ("module", "name", "stand_in"),
    [(mmap, "mmap", refuse), (socket, "recv_fds", lambda *_: (b"", []))],
    ids=["no mapping", "no descriptor"],
)
def test_batches_go_inline_if_host_regions_cannot_be_mapped(
    server, monkeypatch, module, name, stand_in
):
    monkeypatch.setattr(module, name, stand_in)
    with ketstream.Client(server.unix, retries=0) as client:
        rows = client.empty(ROWS.shape)
        rows[:] = ROWS
        assert np.allclose(client.encode(rows, "amplitude"), STATES)
        assert np.allclose(
            client.gram(rows[:200], "amplitude"), (STATES @ STATES.T)[:200, :200] ** 2
        )
        assert eventually(lambda: regions(server) == 0)


def test_batches_take_grpc_if_a_doorbell_cannot_be_had(monkeypatch):
    with LocalServer("--devices=cpu") as server, ketstream.Client(server.unix, retries=0) as client:
        client.gram(ROWS, "amplitude")  # It leaves a region, and takes no doorbell.
        monkeypatch.setattr(socket, "recv_fds", lambda *_: (b"", []))
        assert np.allclose(client.encode(ROWS[:3], "amplitude"), STATES[:3])
        assert server.metric("calls_total", kind="doorbell") <= 1
