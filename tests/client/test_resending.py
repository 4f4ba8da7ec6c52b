"""Calls that a full server or a proxy cuts, in both clients."""

import contextlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import LocalServer
from tests.support.clients import LANGUAGES, client_in
from tests.support.relay import relay, server_that_fails

Code = grpc.StatusCode
# As gRPC words them.
CUT = Code.RESOURCE_EXHAUSTED, "Received RST_STREAM with error code 11"
RESETS = [
    (Code.INTERNAL, "Received RST_STREAM with error code 2"),
    (Code.UNKNOWN, "Stream removed"),
]
OVERSIZED = Code.RESOURCE_EXHAUSTED, "SERVER: Received message larger than max (9 vs. 8)"


@pytest.fixture(params=LANGUAGES)
def language(request):
    return request.param


def use(client):
    client.encode()
    client.gram()


@pytest.mark.parametrize("failure", [CUT, *RESETS], ids=["cut", "reset", "removed"])
@pytest.mark.parametrize("name", ["Describe", "Encode", "Gram"])
def test_call_that_is_cut_or_reset_is_made_again(language, name, failure):
    with (
        server_that_fails(name, 1, *failure) as (address, left),
        client_in(language, address) as client,
    ):
        use(client)
        assert not left


def test_first_description_is_asked_for_as_often_as_a_batch_is_sent(language):
    # gRPC itself makes each attempt twice.
    with (
        server_that_fails("Describe", 4, Code.UNAVAILABLE, "no backend") as (address, left),
        client_in(language, address) as client,
    ):
        use(client)
        assert not left


def test_absent_server_is_named_even_if_the_timeout_ends_the_retries(tmp_path):
    with pytest.raises(ketstream.Unavailable, match="no server is running"):
        ketstream.Client(f"unix:{tmp_path}/absent").encode(1, "basis", 1, timeout=2)


def test_stream_that_is_cut_keeps_its_order(language):
    with (
        server_that_fails("Encode", 4, *CUT) as (address, left),
        client_in(language, address) as client,
    ):
        client.take(100)
        assert not left


@pytest.mark.parametrize("name", ["Describe", "Encode", "Gram"])
def test_cuts_that_outlast_the_retries_name_the_flag(language, name):
    with (
        server_that_fails(name, 9, *CUT) as (address, _),
        client_in(language, address, retries=0) as client,
        pytest.raises(ketstream.Unavailable, match="--buffer_memory") as failed,
    ):
        use(client)
    assert failed.value.cause == "overloaded"


@pytest.mark.parametrize("name", ["Encode", "Gram"])
def test_message_that_is_too_large_is_not_sent_again(language, name):
    with (
        server_that_fails(name, 9, *OVERSIZED) as (address, left),
        client_in(language, address) as client,
        pytest.raises(ketstream.TooLarge, match="larger than max"),
    ):
        use(client)
    assert len(left) == 8


def test_later_description_is_asked_for_again_too():
    with (
        server_that_fails("Describe", 0, *CUT) as (address, left),
        ketstream.Client(address) as client,
    ):
        first = client.describe()
        left += ["Describe"] * 2
        assert client.describe().instance == first.instance
        assert not left


def test_refusal_is_not_hidden_by_a_server_too_full_to_describe_itself():
    refused = []

    def intercept(method, request, context):
        if method == "Encode":
            refused.append(method)
            context.abort(*OVERSIZED)
        if refused:
            context.abort(*CUT)
        return request

    with relay(intercept) as address, pytest.raises(ketstream.TooLarge, match="larger than max"):
        ketstream.Client(address).encode(1, "basis", 1)


@contextlib.contextmanager
def listener_that_closes(awaits_greeting):
    """Closes each connection: at once, as a full server does, or as one with other TLS does."""

    def close_each():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    if awaits_greeting:
                        connection.recv(1 << 16)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=close_each)
        thread.start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


@pytest.mark.parametrize(("awaits_greeting", "cause"), [(False, "overloaded"), (True, None)])
def test_only_a_server_that_closes_connections_unheard_is_full(language, awaits_greeting, cause):
    with (
        listener_that_closes(awaits_greeting) as address,
        client_in(language, address, retries=0) as client,
        pytest.raises(ketstream.Unavailable) as failed,
    ):
        client.encode()
    assert failed.value.cause == cause


@pytest.mark.long
@pytest.mark.native
def test_clients_that_overfill_the_servers_buffers_all_get_through(language, tmp_path):
    circuit = pb.Circuit(qubits=1, inputs=128, weight_shape=[1])
    ketstream.Circuit(circuit).save(file := tmp_path / "circuit.json")

    def send(_):
        with client_in(language, server.tcp, circuit=file, weights=1) as client:
            client.weighted(48 << 10)
        return True

    flags = ["--devices=cpu", "--host_memory=128MiB", "--buffer_memory=64MiB"]
    with LocalServer(*flags) as server, ThreadPoolExecutor(24) as pool:
        assert all(pool.map(send, range(24)))
