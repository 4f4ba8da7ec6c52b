"""The server as a process: flags, start-up, health and shutdown."""

import socket
import subprocess

import grpc
import pytest

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import BIN, LocalServer, open_url
from tests.support.process import is_serving, start_up_error
from tests.support.wire import Call, eventually, method


def test_without_a_gpu_auto_falls_back_loudly():
    with LocalServer(environment={"CUDA_VISIBLE_DEVICES": ""}) as server:
        assert "NO GPU FOUND" in server.log()
        with ketstream.Client(server.unix) as client:
            assert [device.name for device in client.describe().devices] == ["cpu"]


@pytest.mark.parametrize(
    ("flag", "text"),
    [
        ("--devices=99", "can't use GPU 99"),
        ("--devices=gpu", 'not "gpu"'),
        ("--host_memory=lots", "expected a size"),
        ("--stream_batches=0", "--stream_batches"),
        ("--share_memory_with=all", "local or any"),
        ("--device_share=0", "--device_share"),
        ("--log_level=loud", "--log_level"),
        ("--log_format=xml", "text or json"),
        ("--socket_mode=rw", "three octal digits"),
        ("--max_connection_age=0", "--max_connection_age"),
        ("--listen=unix:", "names no socket"),
        ("--listen=unix://", "names no socket"),
        ("--health_listen=unix-abstract:", "names no socket"),
        ("--stream_window=1", "--stream_window"),
        ("--buffer_memory=1MiB", "at least twice"),
        ("extra", 'unexpected argument "extra"'),
    ],
)
def test_bad_flag_is_named(flag, text):
    assert text in start_up_error(flag)


def test_environment_sets_flags_and_the_command_line_wins():
    environment = {"KETSTREAM_MAX_ROWS": "5", "KETSTREAM_DEVICES": "99"}
    flags = ["--devices=cpu", "--stream_memory=1.5GiB"]
    with LocalServer(*flags, environment=environment) as server, ketstream.Client(server.tcp) as c:
        limits = c.describe().limits
    assert (limits.max_rows, limits.stream_bytes) == (5, 3 << 29)
    assert "KETSTREAM_MAX_ROWS" in start_up_error(KETSTREAM_MAX_ROWS="many")


@pytest.mark.parametrize("wildcard", ["0.0.0.0", "[::]"])
def test_metrics_on_a_wildcard_are_served_over_both_ip_versions(wildcard):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("needs IPv6")
    with LocalServer("--devices=cpu", f"--metrics_listen={wildcard}:0") as server:
        for host in ["127.0.0.1", "[::1]"]:
            with open_url(server.metrics_url.replace(wildcard, host)) as response:
                assert b"ketstream_" in response.read()


@pytest.mark.gpu
def test_device_share_lowers_the_budget():
    def budget(*flags):
        with LocalServer("--devices=0", *flags) as server, ketstream.Client(server.unix) as client:
            return client.describe().devices[0].batch_limit.device

    assert budget("--device_share=0.1") == pytest.approx(budget("--device_share=0.2") / 2)


def test_default_addresses_are_loopback():
    text = subprocess.run([BIN / "ketstream-server", "--help"], capture_output=True).stdout
    assert b"127.0.0.1:50051" in text
    assert b"127.0.0.1:9464" in text


def test_address_in_use_is_an_error_and_the_first_server_lives_on():
    with LocalServer("--devices=cpu") as server:
        metrics = server.metrics_url.split("/")[2]
        assert "can't listen" in start_up_error("--devices=cpu", f"--listen={server.tcp}")
        assert "another server" in start_up_error("--devices=cpu", f"--listen={server.unix}")
        assert "can't serve" in start_up_error("--devices=cpu", f"--metrics_listen={metrics}")
        assert is_serving(server.unix, b"ketstream.v1.Encoder")


def test_sockets_of_a_killed_server_are_taken_over():
    with LocalServer("--devices=cpu") as first:
        first.process.kill()
        first.process.wait()
        with LocalServer("--devices=cpu", f"--listen=127.0.0.1:0,{first.unix}"):
            assert is_serving(first.unix)


def test_sigterm_turns_health_off_finishes_accepted_batches_and_exits_0(device):
    with LocalServer(f"--devices={device}") as server, Call(server.tcp) as call:
        call.send([[5]], "basis", 22)
        assert eventually(lambda: server.metric("encoded_batches_total") == 1)
        assert is_serving(server.tcp)
        server.process.terminate()
        assert eventually(lambda: not is_serving(server.tcp))
        assert call.receive()[1].argmax() == 5
        with pytest.raises(grpc.RpcError, match="shutting down"):
            call.receive()
        assert server.process.wait() == 0


def test_describe(client):
    description = client.describe()
    encodings = {encoding.name: encoding for encoding in description.encodings}
    assert len(encodings) == 11
    assert list(encodings["qiskit-zz"].options) == ["reps", "alpha", "entanglement"]
    (engine,) = description.devices
    assert engine.uuid.startswith("GPU-") == (engine.name == "cuda:0") == (engine.budget.device > 0)


def test_plain_values(server):
    def encode(qubits, *rows):
        encoding = pb.Encoding(name="amplitude", qubits=qubits)
        with grpc.insecure_channel(server.tcp) as channel:
            return method(channel, "EncodeValues")(
                pb.EncodeValuesRequest(encoding=encoding, rows=rows)
            )

    assert list(encode(1, {"real": [3, 4]}, {"real": [3, 0], "imag": [0, 4]}).states) == [
        pb.Vector(real=[0.6, 0.8], imag=[0, 0]),
        pb.Vector(real=[0.6, 0], imag=[0, 0.8]),
    ]
    assert len(encode(17, {"real": [1]}).states[0].real) == 1 << 17
    for arguments, text in [
        ((1,), "no rows"),
        ((18, {"real": [1]}), "use Encode"),
        ((-3, {"real": [1]}), "1 to 30 qubits"),
        ((1, {"real": [1, 2]}, {"real": [1]}), "row 1 has 1 real"),
        ((1, {"real": [1, 2]}, {"real": [0, 0]}), "row 1: every value is zero"),
    ]:
        with pytest.raises(grpc.RpcError, match=text):
            encode(*arguments)


@pytest.mark.parametrize("state", ["closed", "unread"])
def test_no_state_of_the_log_pipe_stops_the_server_or_its_shutdown(state, tmp_path):
    address = f"unix:{tmp_path}/grpc.sock"
    flags = ["--devices=cpu", f"--listen={address}", "--metrics_listen=", "--log_level=debug"]
    with subprocess.Popen([BIN / "ketstream-server", *flags], stderr=subprocess.PIPE) as process:
        try:
            next(line for line in process.stderr if b"listening on" in line)
            if state == "closed":
                process.stderr.close()
            with ketstream.Client(address) as client:
                # Each failure is a line, and together they are more than a pipe holds.
                results = client.stream([-1] * 3000, "basis", 1, timeout=30)
                for _ in range(3000):
                    with pytest.raises(ketstream.InvalidInput):
                        next(results)
            process.terminate()
            assert process.wait(30) == 0
        finally:
            process.kill()


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
@pytest.mark.parametrize(
    ("flag", "ending"), [("listen", ""), ("listen", ".fd"), ("health_listen", "")]
)
def test_another_programs_socket_is_left_alone(tmp_path, kind, flag, ending):
    path = tmp_path / f"s{ending}"
    with socket.socket(socket.AF_UNIX, kind) as theirs:
        theirs.bind(str(path))
        if kind == socket.SOCK_STREAM:
            theirs.listen()
        before = path.stat().st_ino
        error = start_up_error("--devices=cpu", f"--{flag}=unix:{tmp_path}/s")
        assert f"another server is listening on {path}" in error
        assert path.stat().st_ino == before
