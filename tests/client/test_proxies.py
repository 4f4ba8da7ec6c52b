"""Both clients behind real proxies that have their default settings."""

import contextlib
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import LocalServer
from tests.support.clients import LANGUAGES, client_in
from tests.support.proxies import NAMES, PROXIES, proxy
from tests.support.tools import needs
from tests.support.wire import budget_held, eventually

# Past the longest of the proxies' timeouts.
LONG_SECONDS = 66


@pytest.fixture
def server():
    with LocalServer("--devices=cpu") as running:
        yield running


def circuit_with(folder, inputs):
    ketstream.Circuit(pb.Circuit(qubits=1, inputs=inputs, weight_shape=[1])).save(folder / "c.json")
    return {"circuit": folder / "c.json", "weights": 1}


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("name", PROXIES)
def test_small_calls_and_large_uploads_all_run_once(server, name, language, tmp_path):
    options = circuit_with(tmp_path, 64)
    with (
        proxy(name, server.tcp) as address,
        client_in(language, address, retries=0, **options) as client,
    ):
        for _ in range(100):
            client.weighted(64)  # 32 KiB.
        client.weighted(10_000)
        assert server.metric("encoded_vectors_total") == 16_400
        for _ in range(40):
            client.gram(4096)
        client.gram(300_000)
        assert server.metric("gram_entries_total") == 2 * (40 * 4096 + 300_000)
    assert server.metric("errors_total") == 0


@needs("nginx")
def test_matrices_and_gradients_past_nginxs_limit_are_cut_to_fit(server):
    rng = np.random.default_rng(0)
    rows, others = rng.normal(size=(700, 256)), rng.normal(size=(600, 256))
    cotangents = rng.normal(size=(700, 256)) + 0j
    with proxy("nginx", server.tcp) as address:
        behind, direct = (ketstream.Client(each, retries=0) for each in (address, server.tcp))
        for call in [
            lambda client: client.gram(rows, "amplitude"),
            lambda client: client.gram(rows, "amplitude", against=others),
            lambda client: client.gradient(rows, "amplitude", cotangents).rows,
            lambda client: np.vstack(list(client.stream(np.split(rows, 7), "amplitude"))),
        ]:
            np.testing.assert_allclose(call(behind), call(direct), rtol=0, atol=1e-12)


@needs("nginx")
@pytest.mark.parametrize("language", LANGUAGES)
def test_row_past_nginxs_limit_names_the_setting_that_lets_it_through(server, language, tmp_path):
    options = circuit_with(tmp_path, 200_000)
    with proxy("nginx", server.tcp) as address, client_in(language, address, **options) as client:
        with pytest.raises(ketstream.TooLarge, match="client_max_body_size 0"):
            client.weighted(1)
        client.encode()
    with (
        proxy("nginx", server.tcp, "client_max_body_size 0;") as address,
        client_in(language, address, **options) as client,
    ):
        before = server.metric("calls_total")
        for _ in range(3):
            client.weighted(1)
        assert server.metric("calls_total") == before + 1


@needs(*NAMES)
def test_long_streams_and_silent_calls_outlast_the_proxies_timeouts(server):
    """The silent calls wait for memory, which looks the same as computing and takes no core."""

    def stream(language, address):
        with client_in(language, address, retries=0) as client:
            while time.monotonic() < end:
                client.take(1)
                time.sleep(0.2)

    def wait(language, address):
        with client_in(language, address, retries=0) as client:
            client.encode(qubits=18)
            return time.monotonic()

    flags = "--devices=cpu", "--host_memory=64MiB", "--stall_timeout=10m"
    with LocalServer(*flags) as full, contextlib.ExitStack() as stack:
        proxies = [
            [stack.enter_context(proxy(name, each.tcp)) for name in NAMES]
            for each in (server, full)
        ]
        pool = stack.enter_context(ThreadPoolExecutor(12))
        with budget_held(full, 64):
            end = time.monotonic() + 600
            streams, waits = (
                [pool.submit(work, *each) for each in itertools.product(LANGUAGES, addresses)]
                for work, addresses in zip((stream, wait), proxies, strict=True)
            )
            try:
                assert eventually(lambda: full.metric("memory_waiters") == len(waits))
                calls = full.metric("calls_total")
                time.sleep(LONG_SECONDS)
            finally:
                end = time.monotonic()
        assert all(each.result() > end for each in waits)
        assert not any(each.result() for each in streams)
        assert full.metric("calls_total") == calls


@needs("traefik")
@pytest.mark.long
@pytest.mark.parametrize("language", LANGUAGES)
def test_call_that_a_shorter_timeout_cuts_names_the_setting(language):
    shorter = "--entrypoints.grpc.transport.respondingTimeouts.readTimeout=16s"
    with (
        LocalServer("--devices=cpu", "--host_memory=64MiB") as full,
        proxy("traefik", full.tcp, shorter) as address,
        budget_held(full, 64),
        client_in(language, address, retries=0) as client,
        pytest.raises(ketstream.Unavailable, match=r"respondingTimeouts\.readTimeout"),
    ):
        client.encode(qubits=18)
