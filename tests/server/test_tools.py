"""The server as grpcurl and Prometheus see it."""

import json
import subprocess

import numpy as np
import pytest

import ketstream
from scripts.local_server import LocalServer
from tests.support.circuits import layers
from tests.support.tools import needs
from tests.support.wire import eventually


def grpcurl(server, method, request):
    command = ["grpcurl", "-plaintext", "-d", json.dumps(request), server.tcp, method]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


@needs("grpcurl")
def test_grpcurl_encodes_a_vector_by_reflection(server):
    request = {"encoding": {"name": "amplitude", "qubits": 1}, "rows": [{"real": [3, 4]}]}
    response = grpcurl(server, "ketstream.v1.Encoder/EncodeValues", request)
    assert response["states"] == [{"real": [0.6, 0.8], "imag": [0, 0]}]


@needs("grpcurl")
def test_grpcurl_sends_a_circuits_file_as_it_is(server):
    circuit = layers(2, 1)
    request = {
        "encoding": {"circuit": json.loads(circuit.to_json())},
        "rows": [{"real": [np.pi, 0]}],
        "weights": [1, 1, 0, 0],
    }
    (state,) = grpcurl(server, "ketstream.v1.Encoder/EncodeValues", request)["states"]
    assert state["real"] == pytest.approx([0, 0, 0, 1])


@needs("promtool")
def test_metrics_pass_promtool(server, client):
    client.encode([3, 4], "amplitude", 1)
    result = subprocess.run(
        ["promtool", "check", "metrics"], input=server.scrape(), capture_output=True, text=True
    )
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_metrics_count_exactly_what_was_sent(device):
    with LocalServer(f"--devices={device}") as server, ketstream.Client(server.tcp) as client:
        list(client.stream([np.ones((7, 5), np.float32)] * 3, "amplitude", 3, dtype="complex64"))
        client.encode(np.ones((2, 4)), "angle", 4)
        for name, rows in [("amplitude", [[1], [0]]), ('x"} 1\nketstream_injected{a="', [[1]])]:
            with pytest.raises(ketstream.InvalidInput):
                client.encode(rows, name, 1)

        engine = client.describe().devices[0].name
        for name, amplitude, angle in [
            ("encoded_vectors_total", 21, 2),
            ("encoded_batches_total", 3, 1),
            ("input_bytes_total", 21 * 5 * 4, 2 * 4 * 8),
            ("output_bytes_total", 21 * 8 * 8, 2 * 16 * 16),
        ]:
            assert server.metric(name, device=engine, encoding="amplitude") == amplitude
            assert server.metric(name) == amplitude + angle
        for stage in ["queue", "copy", "kernel", "batch"]:
            assert server.metric(f"{stage}_seconds_count", device=engine) == 4
        assert server.metric("errors_total", cause="zero_norm") == 1
        assert server.metric("errors_total", cause="bad_encoding") == 1
        assert eventually(lambda: server.metric("streams") == 0)
        assert server.metric("errors_total") == 2
        assert "injected" not in server.scrape()
