"""The server's traces, as a real OpenTelemetry collector passes them on."""

import contextlib
import gzip
import http.server
import socket
import threading

import numpy as np
import pytest

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import ROOT, LocalServer
from tests.server.test_fairness import REPS, long_work
from tests.support.circuits import layers, weights_for
from tests.support.clients import client_in
from tests.support.ports import free_port
from tests.support.tools import background, needs
from tests.support.wire import Call, eventually

sdk = pytest.importorskip("opentelemetry.sdk.trace")
otlp = pytest.importorskip("opentelemetry.proto.collector.trace.v1.trace_service_pb2")
ENVIRONMENT = ROOT / ".pixi/envs/collector"
ROTEL = ENVIRONMENT / "lib/python3.12/site-packages/rotel/rotel-agent"
pytestmark = needs(str(ROTEL))

TRACER = sdk.TracerProvider().get_tracer("the caller")
TRACE, PARENT = "ab" * 16, "cd" * 8


def attributes(owner):
    return {
        each.key: getattr(each.value, each.value.WhichOneof("value")) for each in owner.attributes
    }


class Collector(http.server.ThreadingHTTPServer):
    """It is where the collector exports to."""

    def __init__(self):
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(own):
                body = gzip.decompress(own.rfile.read(int(own.headers["content-length"])))
                for each in otlp.ExportTraceServiceRequest.FromString(body).resource_spans:
                    self.resource = attributes(each.resource)
                    self.spans += [span for scope in each.scope_spans for span in scope.spans]
                own.send_response(200)
                own.send_header("content-length", "0")
                own.end_headers()

        super().__init__(("127.0.0.1", 0), Handler)
        self.spans, self.resource, self.port = [], {}, free_port()

    def server(self, *flags, **variables):
        own = {
            "EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.port}",
            "BSP_SCHEDULE_DELAY": "20ms",
        }
        environment = {f"OTEL_{name}": value for name, value in (own | variables).items()}
        return LocalServer(*flags, environment=environment)

    def batch(self, operation):
        """The span of the only such batch, and its children by their names."""
        name = f"ketstream.{operation}"
        (whole,) = eventually(lambda: [each for each in self.spans if each.name == name])
        return whole, {
            each.name: each for each in self.spans if each.parent_span_id == whole.span_id
        }


def is_listening(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@pytest.fixture
def collector():
    with Collector() as sink:
        threading.Thread(target=sink.serve_forever, args=[0.01]).start()
        flags = [
            f"--otlp-grpc-endpoint=127.0.0.1:{sink.port}",
            f"--otlp-http-endpoint=127.0.0.1:{free_port()}",
            f"--otlp-exporter-endpoint=http://127.0.0.1:{sink.server_port}",
            "--otlp-exporter-protocol=http",
            "--disable-batching",
        ]
        try:
            with background(ROTEL, "start", *flags, env={"LD_LIBRARY_PATH": ENVIRONMENT / "lib"}):
                assert eventually(lambda: is_listening(sink.port))
                yield sink
        finally:
            sink.shutdown()


@pytest.mark.parametrize("route", ["tcp", "unix"])
def test_each_batch_is_a_child_of_its_callers_span(collector, device, route):
    circuit, rows = layers(3), np.ones((5, 3))
    with collector.server(f"--devices={device}") as server:
        client, callers = ketstream.Client(getattr(server, route)), {}
        for operation, call in [
            ("states", client.encode),
            ("probabilities", client.probabilities),
            ("gram", client.gram),
        ]:
            with TRACER.start_as_current_span(operation) as span:
                call(rows, circuit, weights=weights_for(circuit))
            callers[operation] = span.get_span_context()
        for operation, caller in callers.items():
            whole, parts = collector.batch(operation)
            assert int.from_bytes(whole.trace_id) == caller.trace_id
            assert int.from_bytes(whole.parent_span_id) == caller.span_id
            assert (whole.kind, whole.status.code) == (whole.SPAN_KIND_SERVER, 0)
            assert attributes(whole)["ketstream.rows"] == 5
            assert attributes(whole)["user.name"] == "anonymous"
            order = ["compile"] * (operation == "states") + ["queue", "device"]
            assert set(parts) == set(order)
            ends = [
                (parts[each].start_time_unix_nano, parts[each].end_time_unix_nano) for each in order
            ]
            times = [whole.start_time_unix_nano, *np.ravel(ends), whole.end_time_unix_nano]
            assert np.diff(np.array(times, np.int64) // 1000).min() >= -1
            assert attributes(parts["device"])["ketstream.busy_seconds"] > 0
        assert collector.resource["service.name"] == "ketstream"


def test_cpp_client_passes_on_its_traceparent(collector):
    with (
        collector.server("--devices=cpu") as server,
        client_in("c++", server.tcp, traceparent=f"00-{TRACE}-{PARENT}-01") as client,
    ):
        client.encode()
        client.gram()
        assert eventually(lambda: len(collector.spans) == 9)
    assert {each.trace_id.hex() for each in collector.spans} == {TRACE}


def test_calls_metadata_is_the_parent_and_failures_say_their_cause(collector):
    flags = "--devices=cpu", f"--max_reps={REPS}"
    with collector.server(*flags, SERVICE_NAME="lab", RESOURCE_ATTRIBUTES="room=7") as server:
        with Call(server.tcp, traceparent=f"00-{TRACE}-{PARENT}-01") as call:
            long_work(call, 15)
            assert eventually(lambda: "ketstream_busy_seconds_total{" in server.scrape())
            assert eventually(lambda: server.metric("busy_seconds_total") > 0.1)
            call.responses.cancel()
        whole, parts = collector.batch("states")
        assert (whole.trace_id.hex(), whole.parent_span_id.hex()) == (TRACE, PARENT)
        assert attributes(whole)["error.type"] == "cancelled"
        assert attributes(parts["device"])["ketstream.steps"] > 1
        with Call(server.tcp) as call:
            call.send(
                [[1.0]], "no such", 1, role=pb.ROLE_PROBABILITIES, traceparent="\x1b nonsense"
            )
            assert call.receive()[0].error.cause == "bad_encoding"
        whole, parts = collector.batch("probabilities")
        assert (whole.parent_span_id, parts) == (b"", {})
        assert whole.status.code == whole.status.STATUS_CODE_ERROR
        assert "no such" in whole.status.message
    assert (collector.resource["service.name"], collector.resource["room"]) == ("lab", "7")


@pytest.mark.parametrize(
    ("variables", "count", "said"),
    [
        ({"BSP_SCHEDULE_DELAY": "1h"}, 2, "traces go to"),
        ({"TRACES_SAMPLER": "parentbased_always_off"}, 1, "traces go to"),
        ({"TRACES_SAMPLER": "traceidratio", "TRACES_SAMPLER_ARG": "0"}, 0, "traces go to"),
        ({"SDK_DISABLED": "TRUE"}, 0, None),
        ({"TRACES_EXPORTER": "none"}, 0, None),
        ({"EXPORTER_OTLP_ENDPOINT": ""}, 0, None),
        ({"EXPORTER_OTLP_PROTOCOL": "http/protobuf"}, 0, "OTEL_EXPORTER_OTLP_PROTOCOL grpc"),
        ({"TRACES_SAMPLER": "often"}, 0, "traces are off: OTEL_TRACES_SAMPLER"),
    ],
)
def test_standard_variables_decide_what_a_stopping_server_has_sent(
    collector, variables, count, said
):
    with collector.server("--devices=cpu", **variables) as server:
        client = ketstream.Client(server.tcp)
        client.encode(1, "basis", 1)
        with TRACER.start_as_current_span("sampled"):
            client.encode(1, "basis", 1)
        server.process.terminate()
        assert server.process.wait() == 0
        assert said in server.log() if said else "traces" not in server.log()
    # A later export shows that the earlier ones have had time to arrive.
    with collector.server("--devices=cpu") as server:
        ketstream.Client(server.tcp).probabilities(1, "basis", 1)
        collector.batch("probabilities")
    assert eventually(
        lambda: sum(each.name == "ketstream.states" for each in collector.spans) == count
    )


def test_absent_collector_costs_one_line_of_the_log(collector):
    absent = f"http://127.0.0.1:{free_port()}"
    with collector.server("--devices=cpu", EXPORTER_OTLP_ENDPOINT=absent) as server:
        client = ketstream.Client(server.unix)
        for _ in range(3000):
            assert client.encode(1, "basis", 1).tolist() == [[0, 1]]
        assert eventually(lambda: "traces: " in server.log())
        server.process.terminate()
        assert server.process.wait() == 0
        assert server.log().count("traces: ") <= 2
