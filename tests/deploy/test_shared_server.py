"""A research group on one server behind a proxy, for minutes, as its operator would see it."""

import contextlib
import itertools
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import ketstream
from scripts.local_server import LocalServer
from tests.support.circuits import layers, layers_states, weights_for
from tests.support.ports import free_port
from tests.support.prometheus import prometheus
from tests.support.proxies import NAMES, PROXIES, proxy
from tests.support.tools import needs
from tests.support.wire import eventually

pytestmark = [pytest.mark.long, pytest.mark.checkout]

QUBITS = 14
CIRCUIT = layers(QUBITS)
WEIGHTS = weights_for(CIRCUIT)
# Every batch draws its rows from these, so that each result can be checked quickly.
ROWS = np.random.default_rng(0).normal(size=(16, QUBITS))
STATES = layers_states(ROWS, WEIGHTS)
# Fewer measured qubits would need no state vector, and too little time to fill a user's share.
MEASURED = range(8)
PROBABILITIES = (abs(STATES) ** 2).reshape(len(ROWS), 2 ** len(MEASURED), -1).sum(2)
MATRIX = abs(STATES @ STATES.conj().T) ** 2
WINDOW = 20


def draws(count, stop):
    rng = np.random.default_rng()
    while not stop.is_set():
        yield rng.integers(len(ROWS), size=count)


def sweeps(client, stop):
    """Twelve threads of separate calls."""

    def repeat(_):
        for own in draws(64, stop):
            found = client.probabilities(ROWS[own], CIRCUIT, of=MEASURED, weights=WEIGHTS)
            np.testing.assert_allclose(found, PROBABILITIES[own], atol=1e-12)

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(repeat, range(12)))


def kernels(client, stop):
    """One large matrix after another."""
    for own in draws(512, stop):
        found = client.gram(ROWS[own], CIRCUIT, weights=WEIGHTS)
        np.testing.assert_allclose(found, MATRIX[np.ix_(own, own)], atol=1e-12)


def streams(client, stop):
    """One stream that never ends, of rows' similarities to the same few."""
    sent, checked = itertools.tee(draws(64, stop))
    batches = (ROWS[own] for own in sent)
    results = client.gram_stream(batches, CIRCUIT, against=ROWS, weights=WEIGHTS, prefetch=4)
    for found, own in zip(results, checked, strict=True):
        np.testing.assert_allclose(found, MATRIX[own], atol=1e-12)


HABITS = {"Ada": sweeps, "Grace": kernels, "Emmy": streams}


def work(user, address, stop):
    with ketstream.Client(address, token=f"token-of-{user}", retries=5) as client:
        HABITS[user](client, stop)


@needs("prometheus")
@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", PROXIES)
def test_three_users_share_evenly_through_a_restart_and_a_removed_token(name, tmp_path):
    def allow(*users):
        (tmp_path / "tokens").write_text("".join(f"token-of-{each} {each}\n" for each in users))

    def assert_even_shares(*users):
        time.sleep(WINDOW + 5)
        found = query(f"sum by (user) (rate(ketstream_busy_seconds_total[{WINDOW}s])) > 0")
        rates = {each["metric"]["user"]: float(each["value"][1]) for each in found}
        assert not any(running[user].done() and running[user].result() for user in users)
        assert rates == pytest.approx(dict.fromkeys(users, 1 / len(users)), abs=0.08)

    allow(*HABITS)
    listen = f"127.0.0.1:{free_port()}"
    flags = [
        f"--listen={listen}",
        f"--metrics_listen=127.0.0.1:{free_port()}",
        f"--token_file={tmp_path}/tokens",
        "--credentials_refresh=1s",
        "--devices=cpu",
    ]
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(LocalServer(*flags))
        address = stack.enter_context(proxy(name, listen))
        query = stack.enter_context(prometheus(tmp_path, [first]))
        stop = stack.enter_context(spawn.Manager()).Event()
        pool = stack.enter_context(ProcessPoolExecutor(len(HABITS), spawn))
        stack.callback(stop.set)
        running = {user: pool.submit(work, user, address, stop) for user in HABITS}
        assert eventually(lambda: len(query("sum by (user) (ketstream_busy_seconds_total)")) == 3)
        time.sleep(45)  # With the window, this passes the proxies' timeouts.
        assert_even_shares(*HABITS)

        first.process.terminate()
        assert first.process.wait() == 0
        second = stack.enter_context(LocalServer(*flags))
        assert_even_shares(*HABITS)

        allow("Grace", "Emmy")
        assert isinstance(running["Ada"].exception(60), ketstream.Unauthenticated)
        assert_even_shares("Grace", "Emmy")
        stop.set()
        assert [running[user].result() for user in ("Grace", "Emmy")] == [None, None]
        assert "cause=unauthenticated" in second.log()
        assert "token-of" not in first.log() + second.log()


@needs(*NAMES)
@pytest.mark.timeout(900)
def test_calls_that_compute_silently_for_minutes_run_once():
    """The calls get more repetitions until they take that long."""
    rows = np.zeros((1, 16))
    with (
        LocalServer("--devices=cpu", "--max_reps=10000000") as server,
        contextlib.ExitStack() as stack,
    ):
        addresses = [stack.enter_context(proxy(name, server.tcp)) for name in NAMES]
        pool = stack.enter_context(ThreadPoolExecutor(len(NAMES)))

        def seconds_of(reps):
            def call(address):
                client = ketstream.Client(address, retries=0)
                return client.expect(rows, "pennylane-iqp", observables="Z0", reps=reps)

            start = time.monotonic()
            # With these rows, a repetition is H on each qubit.
            np.testing.assert_allclose(list(pool.map(call, addresses)), 1, atol=1e-6)
            return time.monotonic() - start

        rounds, reps, seconds = 1, 4000, seconds_of(4000)
        while seconds < 120:
            reps = 2 * int(reps * min(70 / seconds, 100))
            rounds, seconds = rounds + 1, seconds_of(reps)
        assert server.metric("encoded_batches_total") == rounds * len(NAMES)
        assert server.metric("errors_total") == 0
