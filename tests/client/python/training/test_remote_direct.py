"""The short way to a server on this machine, when the server, the caller or the GPU misbehaves."""

import importlib
import os
import signal
import threading

import numpy as np
import pytest

import ketstream
from ketstream._deadline import Deadline
from ketstream._pipeline.direct import Signature
from ketstream._training.function import Function, gradient_of
from scripts.local_server import LocalServer
from tests.support.circuits import layers, weights_for
from tests.support.wire import eventually

torch = pytest.importorskip("torch")
kt = importlib.import_module("ketstream.torch")

CIRCUIT = layers(2, 1)
ROWS, WEIGHTS = np.random.default_rng(0).normal(size=(5, 2)), weights_for(CIRCUIT)


@pytest.fixture
def server():
    with LocalServer("--devices=cpu", "--keep_idle_memory=200ms") as running:
        yield running


@pytest.fixture
def near(server):
    with ketstream.Client(server.unix) as connected:
        yield connected


def step(client, scale=1, **options):
    x, w = (torch.tensor(each, requires_grad=True) for each in (scale * ROWS, WEIGHTS))
    values = kt.expect(client, x, CIRCUIT, observables=["Z0", "X1"], weights=w, **options)
    return [each.tolist() for each in (values, *torch.autograd.grad(values.sum(), (x, w)))]


def test_timeout_and_ctrl_c_end_a_wait_and_no_late_reply_is_taken(server, near):
    expected = step(near, timeout=30)
    with server.frozen(), pytest.raises(ketstream.Timeout, match=server.unix):
        step(near, 2, timeout=0.2)
    assert step(near) == expected
    interrupt = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    with server.frozen():
        interrupt.start()
        with pytest.raises(KeyboardInterrupt):
            step(near, 3)
    assert step(near) == expected


def test_close_ends_a_wait(server, near):
    step(near)
    with server.frozen():
        threading.Timer(0.2, near.close).start()
        with pytest.raises(ketstream.Error, match="the client is closed"):
            step(near)


def test_restarted_server_is_followed_with_its_limits(tmp_path):
    address = f"unix:{tmp_path}/socket"
    flags = "--devices=cpu", f"--listen=127.0.0.1:0,{address}"
    with ketstream.Client(address) as client:
        with LocalServer(*flags):
            expected = step(client)
        for limit in [100, 2]:
            with LocalServer(*flags, f"--max_rows={limit}"):
                for _ in range(2):
                    torch.testing.assert_close(step(client), expected)


def test_steps_share_one_doorbell_and_leave_no_region(server, near):
    expected = step(near)
    assert all(step(near) == expected for _ in range(20))
    assert server.metric("calls_total", kind="doorbell") == 1
    assert eventually(lambda: server.metric("memory_bytes", use="regions") == 0)
    assert step(near) == expected


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_and_its_parent_keep_their_own_results(near):
    def values(scale):
        x, w = torch.tensor(scale * ROWS), torch.tensor(WEIGHTS)
        return kt.expect(near, x, CIRCUIT, observables="Z0", weights=w).tolist()

    expected = {scale: values(scale) for scale in (1, 2)}
    if not (child := os.fork()):
        try:
            os._exit(any(values(2) != expected[2] for _ in range(200)))
        finally:
            os._exit(2)
    assert all(values(1) == expected[1] for _ in range(200))
    assert os.waitpid(child, 0)[1] == 0


def test_weights_too_many_for_a_doorbell_take_a_transport(client, near):
    circuit = layers(2, 2100)
    x, w = torch.tensor(ROWS), torch.tensor(weights_for(circuit))
    assert torch.equal(*(kt.encode(each, x, circuit, weights=w) for each in (near, client)))


def test_small_gpu_arrays_go_through_the_host_with_one_wait(server, monkeypatch):
    """The stand-in driver's GPU memory is host memory."""
    pytest.importorskip("cuda.bindings")
    from tests.support.mock_cuda import MockDriver

    driver = MockDriver(monkeypatch)
    weights, cotangents = WEIGHTS.astype(np.float32), np.cos(ROWS)
    outputs = np.full((1, 4), np.nan), np.full_like(ROWS, np.nan)
    with ketstream.Client(server.unix) as client:
        function = Function(client, "expect", CIRCUIT, None, 2, "f8", {"observables": ["Z0", "X1"]})
        (expected,) = function.gradient(function.template(weights), ROWS, cotangents, True, None)
        direct = client._ready("", Deadline(None, "")).direct(
            gradient_of(function.unweighted, 4, True),
            Signature(ROWS.shape, ROWS.dtype, 4, weights.dtype, 0, True, ""),
        )
        driver.calls.clear()
        inputs = ROWS.ctypes.data, cotangents.ctypes.data
        assert direct.run(weights.ctypes.data, inputs, tuple(a.ctypes.data for a in outputs), 0)
    assert all(map(np.array_equal, outputs, expected))
    names = [name for name, _ in driver.calls if not name.startswith("cuCtx")]
    assert names == ["cuMemcpyAsync"] * 3 + ["cuStreamSynchronize"] + ["cuMemcpyAsync"] * 2
