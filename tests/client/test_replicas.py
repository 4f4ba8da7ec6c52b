"""Several servers behind one name, which come and go under a stream."""

import itertools
import threading

import pytest

import ketstream
from scripts.local_server import LocalServer
from tests.support.clients import LANGUAGES, client_in
from tests.support.replicas import Replicas
from tests.support.wire import eventually


def encodes(server, take):
    """Whether the server gets some of the stream that goes on meanwhile."""
    before = server.metric("encoded_batches_total")
    return eventually(lambda: take(100) or server.metric("encoded_batches_total") > before + 20)


@pytest.mark.parametrize("language", LANGUAGES)
def test_every_batch_arrives_once_and_in_order_as_replicas_die_and_join(device, language):
    flags = [f"--devices={device}", "--device_memory=1GiB", "--max_connection_age=500ms"]
    with Replicas(3, *flags) as replicas, client_in(language, replicas.name) as client:
        take = client.take
        killed, stopped, last = replicas.servers
        assert all(encodes(server, take) for server in [last, stopped, killed])
        # Frozen first, so that it certainly dies with batches unanswered.
        with killed.frozen():
            threading.Timer(0.3, killed.process.kill).start()
            take(2000)
        assert killed.process.wait() < 0

        assert encodes(stopped, take)
        stopped.process.terminate()
        take(2000)
        assert stopped.process.wait() == 0

        assert encodes(replicas.add(), take)
        last.process.kill()
        take(2000)


@pytest.mark.parametrize("language", LANGUAGES)
def test_batch_that_kills_servers_is_resent_only_as_often_as_allowed(language):
    with Replicas(4, "--devices=cpu", program="ketstream-failing-server") as replicas:
        with client_in(language, replicas.name, retries=1) as client:
            client.encode()
            with pytest.raises(ketstream.Unavailable):
                client.encode(13)
            alive = lambda: sum(each.process.poll() is None for each in replicas.servers)  # noqa: E731
            assert eventually(lambda: alive() == 2)
            client.encode()
        assert alive() == 2


def test_workspace_outlives_its_connection_and_its_views_outlive_the_server(device):
    place = "cpu" if device == "cpu" else "cuda"
    with (
        LocalServer(f"--devices={device}", "--max_connection_age=100ms") as server,
        ketstream.Client(server.unix, shared_memory=True) as client,
    ):
        stream = client.stream(itertools.cycle(range(256)), "basis", 8, device=place)
        views = [next(stream) for _ in range(256)]
        regions = server.metric("memory_bytes", use="regions")
        for _ in range(300):
            next(stream)
            client.encode(1, "basis", 1, device=place)
        assert server.metric("errors_total") == 0
        assert server.metric("memory_bytes", use="regions") >= regions > 0
        server.process.kill()
        with pytest.raises(ketstream.Unavailable):
            list(stream)
    on_host = [view if place == "cpu" else view.numpy() for view in views]
    assert [each.argmax() for each in on_host] == list(range(256))
