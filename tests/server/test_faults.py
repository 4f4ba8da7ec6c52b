"""Clients that vanish at each stage, memory that is gone, and a device that fails."""

import contextlib
import itertools
import re
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import ROOT, LocalServer
from tests.support.process import is_serving
from tests.support.wire import MIB, Call, error_of, eventually, header

CLIENT = """
import sys
import numpy as np
from tests.support.wire import MIB, Call, header, pb
call = Call(sys.argv[1], sys.argv[2])
exec(sys.argv[3])
sys.stdin.readline()
call.responses.cancel()
sys.stdin.readline()
"""
# What the client does, and the metric that shows that it has got that far.
STAGES = {
    "sending rows": (
        "Encode",
        "call.start(header(np.empty((8, 1)), 'basis', 18), b'part')",
        ("memory_bytes", {"use": "batches"}),
    ),
    "waiting for memory": (
        "Encode",
        "for _ in range(40): call.send([[1]], 'basis', 21)",
        ("memory_waiters", {}),
    ),
    "being computed": (
        "Gram",
        "call.send(np.ones((20_000, 12)), 'qiskit-zz', 12, role=pb.ROLE_SYMMETRIC)",
        ("gram_entries_total", {}),
    ),
    "reading a reply": (
        "Encode",
        "call.send([[1]], 'basis', 22); next(call.responses)",
        ("encoded_batches_total", {}),
    ),
    "holding a reference": (
        "Gram",
        "call.send([[1]], 'basis', 9, role=pb.ROLE_REFERENCE); call.receive()",
        ("memory_bytes", {"use": "references"}),
    ),
}


@pytest.mark.parametrize("ending", ["killed", "cancelled", "stalled"])
@pytest.mark.parametrize("stage", STAGES)
def test_client_that_stops_leaves_nothing_behind(device, stage, ending):
    name, action, (metric, labels) = STAGES[stage]
    flags = ["--host_memory=192MiB", "--stream_memory=1GiB", "--keep_idle_memory=50ms"]
    if ending == "stalled":
        # Long enough to reach the stage first, though pinning memory is slow on a loaded machine.
        flags += ["--stall_timeout=5s", "--reference_timeout=1s"]
    with LocalServer(f"--devices={device}", *flags) as server:
        command = [sys.executable, "-c", CLIENT, server.tcp, name, action]
        with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, bufsize=0) as client:
            try:
                assert eventually(lambda: server.metric(metric, **labels) > 0)
                if ending == "cancelled":
                    client.stdin.write(b"\n")
                else:
                    client.send_signal(signal.SIGKILL if ending == "killed" else signal.SIGSTOP)
                for gauge in ["streams", "memory_bytes", "queue_depth", "memory_waiters"]:
                    assert eventually(lambda gauge=gauge: server.metric(gauge) == 0), gauge
            finally:
                client.kill()
        assert server.metric("errors_total", cause="stalled") == (ending == "stalled")
        assert ketstream.Client(server.tcp).encode(5, "basis", 21).argmax() == 5


def test_client_sends_its_reference_again_after_the_server_has_dropped_it():
    with LocalServer("--devices=cpu", "--reference_timeout=100ms") as server:
        stream = ketstream.Client(server.tcp).gram_stream([0, 1], "basis", 1, against=1, prefetch=1)
        assert next(stream) == 0
        assert eventually(lambda: server.metric("streams") == 0)
        assert next(stream) == 1


def test_sigterm_under_load_answers_every_accepted_batch(device):
    def load(seed):
        """The batches that were answered, all of them rightly, before the stream was ended."""
        with Call(server.tcp) as call:
            for number in itertools.count():
                call.send([[(seed + number) % 4096]], "basis", 12)
                try:
                    if number >= 8:
                        assert call.receive()[1].argmax() == (seed + number - 8) % 4096
                except grpc.RpcError:
                    break
            assert "shutting down" in call.responses.details()
            return number - 8

    flags = [f"--devices={device}", "--health_listen=127.0.0.1:0"]
    with LocalServer(*flags) as server, Call(server.tcp) as last, ThreadPoolExecutor(8) as pool:
        health = re.findall(r"health on (\S+)", server.log())[0]
        # Until its rows are in, this batch keeps the server and its metrics there.
        last.start(header([[0]], "basis", 1), b"\0")
        assert eventually(lambda: server.metric("memory_bytes", use="batches") > 0)
        answered = pool.map(load, range(8))
        assert eventually(lambda: server.metric("streams") == 9)
        assert eventually(lambda: server.metric("encoded_batches_total") > 500)
        server.process.terminate()
        assert sum(answered) == server.metric("encoded_batches_total")
        assert not is_serving(health)
        assert not is_serving(server.tcp)
        last.go_on(b"\0" * 7)
        assert list(last.receive()[1]) == [1, 0]
        assert server.process.wait() == 0


def test_sigterm_gives_up_on_a_stuck_client_after_the_grace_period():
    with LocalServer("--devices=cpu", "--shutdown_grace=200ms") as server, Call(server.tcp) as call:
        call.send([[1]], "basis", 23)
        assert eventually(lambda: server.metric("encoded_batches_total") == 1)
        server.process.terminate()
        assert server.process.wait() == 0


@contextlib.contextmanager
def memory_taken(device, server):
    """Leaves the server under 256 MiB more, whatever its budget says."""
    if device == "cpu":
        unlimited = resource.RLIM_INFINITY
        limit = server.status("VmSize") + 200 * MIB
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (limit, unlimited))
        yield
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (unlimited, unlimited))
        return
    torch = pytest.importorskip("torch")
    taken = torch.empty(torch.cuda.mem_get_info()[0] - 200 * MIB, dtype=torch.uint8, device="cuda")
    yield
    del taken
    torch.cuda.empty_cache()


@pytest.mark.native
def test_memory_taken_by_another_process_fails_only_the_batches_that_need_it(device):
    with LocalServer(f"--devices={device}") as server, ketstream.Client(server.tcp) as client:
        assert client.encode(3, "basis", 2).argmax() == 3
        with memory_taken(device, server):
            with pytest.raises(ketstream.TooLarge, match="has less than that free") as refused:
                client.encode(3, "basis", 24)
            assert refused.value.cause == "out_of_memory"
            assert client.encode(3, "basis", 2).argmax() == 3
        assert client.encode(3, "basis", 24).argmax() == 3


@pytest.mark.parametrize("name", ["Encode", "Gram"])
def test_fatal_device_error_fails_pending_batches_and_ends_the_process(device, name):
    role = {"role": pb.ROLE_SYMMETRIC} if name == "Gram" else {}
    with (
        LocalServer(f"--devices={device}", program="ketstream-failing-server") as server,
        Call(server.tcp, name) as pending,
        Call(server.tcp, name) as fatal,
    ):
        pending.start(header([[0]], "basis", 1, **role), b"\0")
        assert eventually(lambda: server.metric("memory_bytes", use="batches") > 0)
        fatal.send(np.zeros((13, 1)), "basis", 1, **role)
        assert fatal.receive()[0].error.cause == "unavailable"
        assert eventually(lambda: not is_serving(server.tcp))
        pending.go_on(b"\0" * 7)
        assert pending.receive()[0].error.code == grpc.StatusCode.UNAVAILABLE.value[0]
        assert server.process.wait() == 1
        assert server.log().count("a GPU has failed") == 1


@pytest.mark.parametrize(
    ("name", "message", "cause"),
    [
        ("Encode", b"\x12\x00" * 2 * MIB, "too_large"),
        ("Gram", b"\x12\x00" * 2 * MIB, "too_large"),
        ("EncodeValues", b"\x12\x00" * 3 * MIB, "too_large"),
        ("Encode", b"\x12\x05a", "bad_framing"),
        ("EncodeValues", b"\x12\x05a", "bad_framing"),
    ],
    ids=["headers", "gram headers", "rows", "cut short", "values cut short"],
)
def test_message_that_would_swell_or_is_garbled_is_refused(server, name, message, cause):
    with grpc.insecure_channel(server.tcp) as channel, pytest.raises(grpc.RpcError) as failed:
        next(channel.unary_stream(f"/ketstream.v1.Encoder/{name}")(message))
    assert error_of(failed.value).cause == cause


def test_sigterm_ends_a_server_whose_device_hangs():
    flags = ["--devices=cpu", "--shutdown_grace=0"]
    with (
        LocalServer(*flags, program="ketstream-failing-server") as server,
        Call(server.tcp) as call,
    ):
        call.send(np.zeros((15, 1)), "basis", 1)
        assert eventually(lambda: "hanging" in server.log())
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert "without waiting" in server.log()


@pytest.mark.long
def test_pings_find_a_frozen_client():
    """Its stream holds no memory. The wait is shorter than gRPC's default for a ping."""
    with LocalServer("--devices=cpu") as server:
        action = "call.send([[1]], 'basis', 1); call.receive()"
        command = [sys.executable, "-c", CLIENT, server.tcp, "Encode", action]
        with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE) as client:
            try:
                assert eventually(lambda: server.metric("encoded_batches_total") == 1)
                time.sleep(1)  # For the pings that measure the connection.
                client.send_signal(signal.SIGSTOP)
                assert eventually(lambda: server.metric("streams") == 0)
            finally:
                client.kill()


@pytest.mark.parametrize("name", ["encode", "gram"])
def test_launch_that_is_refused_fails_only_its_batch(device, name):
    with (
        LocalServer(f"--devices={device}", program="ketstream-failing-server") as server,
        ketstream.Client(server.tcp) as client,
    ):
        with pytest.raises(ketstream.Error, match="kernel launch") as refused:
            getattr(client, name)(np.zeros(14), "basis", 1)
        assert refused.value.cause == "internal"
        assert getattr(client, name)([0, 1], "basis", 1).tolist() == [[1, 0], [0, 1]]
        assert is_serving(server.tcp)


@pytest.mark.parametrize(("gpus", "engines"), [("ogg", 2), ("oo", 1)])
def test_auto_leaves_out_a_gpu_that_cannot_be_used(gpus, engines):
    options = {"program": "ketstream-failing-server", "environment": {"PRETEND_GPUS": gpus}}
    with LocalServer("--host_memory=1GiB", **options) as server:
        devices = ketstream.Client(server.tcp).describe().devices
        assert [device.budget.host for device in devices] == [1024 * MIB // engines] * engines
        assert "leaving out GPU 0: it is too old" in server.log()
        assert ("NO GPU FOUND" in server.log()) == ("g" not in gpus)
