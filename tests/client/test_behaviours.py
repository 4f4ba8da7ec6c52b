"""What both clients must do alike, over TCP and over a Unix socket.

The tests that take `hosted` are those that need no network, and run against "local" too.

test_replicas.py has the same for failing over.
"""

import contextlib
import functools
import itertools
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import LocalServer
from tests.support.circuits import layers
from tests.support.clients import LANGUAGES, EmbeddedClient, client_in
from tests.support.ports import free_port
from tests.support.relay import mock_server, relay, server_that_fails
from tests.support.wire import MIB, Call, Workspace, eventually, method


@pytest.fixture(params=LANGUAGES)
def language(request):
    return request.param


@pytest.fixture(params=["tcp", "unix"])
def address(request, tmp_path_factory):
    """One that successive servers can have."""
    if request.param == "tcp":
        return f"127.0.0.1:{free_port()}"
    return f"unix:{tmp_path_factory.mktemp('s')}/grpc.sock"


@pytest.fixture
def serve(address):
    return functools.partial(LocalServer, "--devices=cpu", f"--listen={address}")


@pytest.fixture
def connect(language, address):
    return functools.partial(client_in, language, address)


@pytest.fixture(params=[*map(" ".join, itertools.product(LANGUAGES, ["tcp", "unix"])), "local"])
def hosted(request):
    """Takes a host's flags and a client's options. Gives the client, and a test of idleness."""
    with contextlib.ExitStack() as stack:

        def start(*flags, **options):
            if request.param == "local":
                client = stack.enter_context(contextlib.closing(EmbeddedClient(flags, **options)))
                return client, client.is_idle
            language, route = request.param.split()
            server = stack.enter_context(LocalServer(*flags))
            client = stack.enter_context(client_in(language, getattr(server, route), **options))
            return client, lambda: server.metric("streams") == 0

        yield start


def place_for(device):
    return "cpu" if device == "cpu" else "cuda"


def use(client):
    client.encode()
    client.gram()


def test_calls_are_kept_and_an_idle_one_holds_nothing_and_delays_no_shutdown(
    serve, connect, address
):
    with serve("--shutdown_grace=1h", "--max_streams=2") as server, connect(retries=0) as client:
        for _ in range(100):
            use(client)
        for gauge, labels in [("streams", {}), ("memory_bytes", {"use": "references"})]:
            assert eventually(
                lambda gauge=gauge, labels=labels: server.metric(gauge, **labels) == 0
            )
        assert server.metric("calls_total") - server.metric("workspaces") == 2
        assert server.metric("calls_total", kind="doorbell") == ("unix" in address)
        assert server.metric("errors_total") == 0
        server.process.terminate()
        assert server.process.wait() == 0


def test_server_that_keeps_few_calls_or_none_serves_all_the_same(serve, connect):
    for most in [0, 1]:
        with serve(f"--max_idle_calls={most}") as server, connect(retries=0) as client:
            for _ in range(30):
                use(client)
            assert server.metric("errors_total") == 0


def test_clients_that_come_and_go_count_as_no_errors(serve, connect):
    with serve() as server:
        for _ in range(20):
            with connect() as client:
                use(client)
        assert eventually(lambda: server.metric("streams") + server.metric("workspaces") == 0)
        assert server.metric("errors_total") == 0


def test_kept_calls_outlive_their_connections(serve, connect):
    with serve("--max_connection_age=100ms") as server, connect() as client:
        assert eventually(lambda: use(client) or server.metric("calls_total") > 8)
        client.take(100)
        assert server.metric("errors_total") == 0


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_restart_between_calls_needs_no_retry_and_its_limits_hold(serve, connect, ending):
    with connect(retries=0) as client:
        for flags in [[], ["--max_rows=1000"], ["--max_rows=7"]]:
            with serve(*flags) as server:
                client.encode(3000)
                client.gram(3000)
                assert server.metric("encoded_vectors_total") == 3000 + 3000 + 2
                getattr(server.process, ending)()
                server.process.wait()


def test_limits_that_changed_unnoticed_are_read_again(serve, connect):
    # A client that keeps no call has nothing to show it the restart.
    with connect(retries=0) as client:
        for rows, action in [(9000, client.encode), (1000, client.encode), (7, client.gram)]:
            with serve("--max_idle_calls=0", f"--max_rows={rows}") as server:
                assert eventually(lambda: succeeds(client.encode))
                action(3000)
                server.process.terminate()
                server.process.wait()


def succeeds(action):
    with contextlib.suppress(ketstream.Unavailable):
        action()
        return True
    return False


def test_stream_survives_restarts_but_not_a_server_that_stays_away(serve, connect, address, device):
    serve = functools.partial(serve, f"--devices={device}")
    # Enough for a GPU's server to start.
    options = {"device": place_for(device), "retries": 3 if device == "cpu" else 9}
    with connect(**options) as client:
        for _ in range(3):
            with serve() as server:
                client.take(300)
                assert (server.metric("workspaces") == 1) == ("unix" in address or device != "cpu")
        with pytest.raises(ketstream.Unavailable):
            client.take(300)
        with serve():
            assert eventually(lambda: succeeds(lambda: client.take(100)))


def test_large_input_survives_a_restart_halfway(serve, connect, device):
    serve = functools.partial(serve, f"--devices={device}", "--max_rows=1")
    with (
        serve() as first,
        connect(device=place_for(device), retries=9) as client,
        ThreadPoolExecutor() as pool,
    ):
        encoded = pool.submit(client.encode, 6000)
        assert eventually(lambda: first.metric("encoded_batches_total") > 0)
        first.process.kill()
        first.process.wait()
        with serve() as second:
            encoded.result()
            assert second.metric("encoded_batches_total") > 0


def test_input_is_split_to_the_hosts_limits_and_errors_keep_its_rows(hosted, device):
    flags = [f"--devices={device}", "--max_rows=100", "--batch_memory=1MiB"]
    client, _ = hosted(*flags, device=place_for(device))
    for action in [client.encode, client.gram]:
        action(0)
        action(1001)
        action(300, qubits=12)
        with pytest.raises(ketstream.InvalidInput, match="row 777, column 0: -1") as refused:
            action(1001, bad=777)
        assert refused.value.cause == "bad_basis_value"
        action()


def test_streams_keep_their_order_between_other_calls_and_stop_when_dropped(hosted, device):
    client, is_idle = hosted(f"--devices={device}", device=place_for(device))
    for _ in range(5):
        client.take(70)
        use(client)
        client.take(70)
        client.drop()
    assert eventually(is_idle)


def test_host_stops_work_that_timed_out_or_refuses_work_too_large_and_goes_on(
    hosted, device, tmp_path
):
    # With fewer layers than qubits, a light cone would make the call quick.
    layers(20, 24).save(file := tmp_path / "circuit.json")
    client, is_idle = hosted(f"--devices={device}", circuit=file, weights=960)
    client.weighted(0)
    with pytest.raises(ketstream.Timeout):
        client.weighted(50_000, timeout=0.3)
    assert eventually(is_idle)
    client.weighted(1)
    with pytest.raises(ketstream.TooLarge) as refused:
        client.encode(1 << 16, qubits=30)
    assert refused.value.cause == "too_large"
    use(client)


def test_timeouts_lose_nothing(serve, connect, address):
    with serve() as server, connect() as client:
        use(client)
        client.take(1, timeout=1)
        with server.frozen():
            for action in [client.encode, client.gram] * 2:
                with pytest.raises(ketstream.Timeout, match=address):
                    action(timeout=0.1)
            with pytest.raises(ketstream.Timeout, match=address):
                client.take(100, timeout=1)
        client.take(100, timeout=1)
        use(client)


@pytest.mark.parametrize("weights", [960, 9600], ids=["small header", "header past a packet"])
def test_timeout_stops_the_batch_and_its_memory_comes_back(
    serve, connect, device, weights, tmp_path
):
    layers(20, weights // 40).save(file := tmp_path / "circuit.json")
    with (
        serve(f"--devices={device}", "--keep_idle_memory=200ms") as server,
        connect(circuit=file, weights=weights) as client,
    ):
        client.weighted(0)
        with pytest.raises(ketstream.Timeout):
            client.weighted(50_000, timeout=0.3)
        assert eventually(lambda: server.metric("streams") == 0)
        assert server.metric("encoded_vectors_total") == 0
        assert eventually(lambda: server.metric("memory_bytes", use="regions") == 0)
        client.encode()
        assert server.metric("calls_total", kind="workspace") <= 1


def test_timeout_covers_opening_a_workspace(language):
    with LocalServer("--devices=cpu") as server, client_in(language, server.unix) as client:
        client.gram()
        with server.frozen(), pytest.raises(ketstream.Timeout):
            client.encode(timeout=0.2)
        client.encode()


@pytest.mark.long
def test_server_that_falls_silent_is_given_up(language):
    with (
        LocalServer("--devices=cpu") as server,
        client_in(language, server.unix, retries=0) as client,
    ):
        client.encode()
        with server.frozen(), pytest.raises(ketstream.Unavailable):
            client.encode()
        client.encode()


def test_idle_regions_are_given_back_and_taken_again(language, device):
    with (
        LocalServer(f"--devices={device}", "--keep_idle_memory=200ms") as server,
        client_in(language, server.unix, device=place_for(device)) as client,
    ):
        for _ in range(2):
            client.encode(2000, 12)
            assert eventually(
                lambda: client.encode() or server.metric("memory_bytes", use="regions") <= 66 * MIB
            )
            assert eventually(
                lambda: server.metric("memory_bytes", use="regions", space="host") == 0
            )
        assert server.metric("calls_total", kind="workspace") == 1


def test_small_calls_do_not_keep_the_region_of_a_large_one(language):
    with (
        LocalServer("--devices=cpu", "--keep_idle_memory=1s") as server,
        client_in(language, server.unix) as client,
    ):
        for _ in range(2):
            held = client.encode(1, 23) or server.metric("memory_bytes", use="regions")
            assert held >= 128 * MIB
            assert eventually(
                lambda: client.encode() or server.metric("memory_bytes", use="regions") < 16 * MIB
            )


def test_dropped_streams_give_their_slots_back(language, device):
    with (
        LocalServer(f"--devices={device}") as server,
        client_in(language, server.unix, device=place_for(device)) as client,
    ):
        # Each drop leaves up to 2 MiB of slots in flight.
        for _ in range(100):
            client.take(40)
            client.drop()
        assert eventually(lambda: server.metric("streams") == 0)
        assert server.metric("memory_bytes", use="regions", space="host") <= 8 * MIB
        assert server.metric("memory_bytes", use="regions", space="device") <= 64 * MIB
        assert server.metric("calls_total", kind="workspace") == 1


def test_kept_calls_follow_a_change_of_token(serve, connect, address, tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    for file in [ours, theirs]:
        file.write_text("old\n")

    def is_known(token):
        with contextlib.suppress(ketstream.Unauthenticated):
            return ketstream.Client(address, token=token).describe()

    flags = [f"--token_file={theirs}", "--credentials_refresh=1s"]
    with serve(*flags), connect(token_file=ours, retries=0) as client:
        use(client)
        for file in [ours, theirs]:
            file.write_text("new\n")
        assert eventually(lambda: is_known("new"))
        use(client)
        theirs.write_text("newest\n")
        assert eventually(lambda: is_known("newest"))
        for action in [client.encode, client.gram]:
            with pytest.raises(ketstream.Unauthenticated):
                action()


def test_refusals_name_their_cause_and_the_client_goes_on(serve, connect, address):
    with serve("--max_streams=1", "--batch_memory=1MiB") as server, connect(retries=0) as client:
        with pytest.raises(ketstream.TooLarge, match=r"--batch_memory|allocate") as refused:
            client.encode(1 << 16, qubits=30)
        assert refused.value.cause == "too_large"
        for action in [client.encode, client.gram]:
            assert eventually(lambda action=action: succeeds(action))
            assert eventually(lambda: server.metric("streams") == 0)
            with Call(address):
                assert eventually(lambda: server.metric("streams") == 1)
                with pytest.raises(ketstream.Unavailable, match="--max_streams"):
                    action()
            assert eventually(lambda: server.metric("streams") == 0)


def test_regions_are_used_again_once_the_server_has_room(language):
    flags = ["--devices=cpu", "--host_memory=64MiB"]
    with LocalServer(*flags) as server, client_in(language, server.unix) as client:
        regions = functools.partial(server.metric, "memory_bytes", use="regions")
        with Workspace(server.unix) as other:
            other.allocate(pb.REGION_KIND_HOST_DESCRIPTOR, 32 * MIB)
            for _ in range(30):
                client.encode(qubits=10)
        assert eventually(lambda: regions() == 0)
        assert eventually(lambda: client.encode(qubits=10) or regions() > 0)


def test_device_without_descriptors_is_served_another_way(language, device):
    options = {"program": "ketstream-failing-server", "environment": {"WITHOUT_DESCRIPTORS": "1"}}
    with (
        LocalServer(f"--devices={device}", **options) as server,
        client_in(language, server.unix, device=place_for(device)) as client,
    ):
        client.take(100)
        assert server.metric("memory_bytes", use="regions", space="host") == 0


def test_loopback_goes_past_a_proxy(language, monkeypatch):
    with socket.socket() as proxy, LocalServer("--devices=cpu") as server:
        proxy.bind(("127.0.0.1", 0))  # It refuses every connection.
        for name in [each for each in os.environ if each.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "localhost")
        with client_in(language, server.tcp) as client:
            use(client)


def test_reply_to_another_batch_is_an_error(language):
    def answer(requests, _):
        for request in requests:
            for batch in request.batches:
                yield pb.EncodeResponse(replies=[pb.Reply(batch_id=batch.id + 1)])

    with LocalServer("--devices=cpu") as real, grpc.insecure_channel(real.tcp) as channel:
        description = method(channel, "Describe")(pb.DescribeRequest())
    codecs = pb.EncodeRequest.FromString, pb.EncodeResponse.SerializeToString
    handlers = dict.fromkeys(
        ["Encode", "Gram"], grpc.stream_stream_rpc_method_handler(answer, *codecs)
    )
    handlers["Describe"] = grpc.unary_unary_rpc_method_handler(
        lambda *_: description.SerializeToString()
    )
    with mock_server(handlers) as address, client_in(language, address) as client:
        for action in [client.encode, client.gram]:
            with pytest.raises(ketstream.Error, match="replies don't match"):
                action()


def test_server_from_before_circuits_and_expectations_is_refused_as_too_old(language):
    with LocalServer("--devices=cpu") as real, grpc.insecure_channel(real.tcp) as channel:
        description = method(channel, "Describe")(pb.DescribeRequest())
    description.limits.ClearField("max_pauli_terms")
    describe = grpc.unary_unary_rpc_method_handler(lambda *_: description.SerializeToString())
    with mock_server({"Describe": describe}) as address, client_in(language, address) as client:
        for action in [client.encode, client.gram]:
            with pytest.raises(ketstream.Error, match=r"too old.*Upgrade the server") as refused:
                action()
            assert refused.value.cause == "old_server"


def test_large_header_shares_its_message_with_nothing(language, tmp_path):
    """So it passes no limit on a message that it doesn't pass by itself."""
    seen = []

    def note(raw):
        seen.append(pb.EncodeRequest.FromString(raw))
        return raw

    circuit = pb.Circuit(qubits=1, inputs=1, weight_shape=[100_000])
    ketstream.Circuit(circuit).save(file := tmp_path / "circuit.json")
    with (
        relay(lambda name, sent, _: map(note, sent) if name == "Encode" else sent) as address,
        client_in(language, address, circuit=file, weights=100_000) as client,
    ):
        client.weighted(200_000)
    assert sum(len(each.data) for each in seen) == 200_000 * 8
    assert {(len(each.batches), len(each.data)) for each in seen if each.batches} == {(1, 0)}


@pytest.mark.parametrize("name", ["Describe", "Encode", "Gram"])
def test_call_that_the_server_cancels_is_made_again(language, name):
    with server_that_fails(name, 1) as (address, left), client_in(language, address) as client:
        use(client)
        assert not left


@pytest.mark.parametrize("name", ["Encode", "Gram"])
def test_server_that_keeps_cancelling_is_unavailable(language, name):
    with (
        server_that_fails(name, 9) as (address, left),
        client_in(language, address, retries=1) as client,
        pytest.raises(ketstream.Unavailable),
    ):
        use(client)
    assert len(left) == 7
