"""Several users on one server: their shares, their streams, and what metrics and logs say."""

import contextlib
import re

import grpc
import numpy as np
import pytest

import ketstream
from scripts.local_server import LocalServer
from tests.server.test_fairness import REPS, long_work
from tests.support.wire import Call, error_of, eventually

ODD_NAME = 'Zoë "the\\first"} 1'


@pytest.fixture
def tokens(tmp_path):
    (tmp_path / "tokens").write_text("one\ntwo\n")
    return tmp_path / "tokens"


def server_for(tokens, *flags, device="cpu"):
    own = f"--token_file={tokens}", "--credentials_refresh=1s", f"--max_reps={REPS}"
    return LocalServer(f"--devices={device}", *own, *flags)


def busy(server, **labels):
    with contextlib.suppress(KeyError):
        return server.metric("busy_seconds_total", **labels)
    return 0


def answers(call):
    call.send(np.ones((1, 1)), "angle", 1)
    return not call.receive()[0].HasField("error")


@pytest.mark.native
def test_one_call_gets_as_much_as_another_users_twelve(tokens, device):
    users = "token-1", "token-2"
    with (
        server_for(tokens, "--cpu_threads=3", device=device) as server,
        contextlib.ExitStack() as calls,
    ):
        for token in ["one"] * 12 + ["two"]:
            long_work(calls.enter_context(Call(server.tcp, token=token)), 15)
        assert eventually(lambda: all(busy(server, user=each) for each in users))
        before = np.array([busy(server, user=each) for each in users])
        assert eventually(lambda: busy(server) > before.sum() + 2)
        many, single = np.array([busy(server, user=each) for each in users]) - before
        assert 0.4 < single / (many + single) < 0.6
        waits = [server.metric("queued_seconds_total", user=each) for each in users]
        assert waits[0] > 5 * waits[1]


def test_busy_time_grows_during_a_batch_and_stays_once_it_is_cancelled(tokens, device):
    with server_for(tokens, device=device) as server:
        with Call(server.tcp, token="two") as call:
            long_work(call, 15)
            assert eventually(lambda: busy(server, operation="states", user="token-2") > 0.1)
            call.responses.cancel()
        assert eventually(lambda: "cause=cancelled" in server.log())
        assert re.search(r'user="token-2" peer="ipv4:127.0.0.1:\d+" operation=states', server.log())
        with ketstream.Client(server.unix, token="one") as client:
            client.expect([[0.1]], "angle", 1, observables="Z0")
        assert busy(server, user="token-2") > 0.1
        assert busy(server, user="token-1") == busy(server, operation="expectations") > 0
        assert server.metric("encoded_batches_total") == 1


def test_gpus_utilisation_and_memory_are_those_of_the_card(tokens, device):
    with server_for(tokens, device=device) as server:
        if device == "cpu":
            assert "ketstream_gpu_" not in server.scrape()
            return
        with Call(server.tcp, token="one") as call:
            long_work(call, 22)
            assert eventually(lambda: server.metric("gpu_utilization_ratio", device="cuda:0") > 0.5)
            assert server.metric("gpu_utilization_ratio") <= 1
            used, total = (server.metric(f"gpu_memory_{each}_bytes") for each in ("used", "total"))
            assert server.metric("memory_bytes", space="device") < used < total
            assert server.metric("memory_budget_bytes", space="device") < total


def test_user_alone_has_every_stream_and_gives_half_to_another(tokens):
    with server_for(tokens, "--max_streams=4") as server, contextlib.ExitStack() as stack:

        def opened(token):
            call = stack.enter_context(Call(server.tcp, token=token))
            assert answers(call)
            return call

        first = [opened("one") for _ in range(4)]
        second = [opened("two") for _ in range(2)]
        for call in first[2:]:
            with pytest.raises(grpc.RpcError, match="to a user who had fewer"):
                call.receive()
        assert eventually(lambda: server.metric("streams") == 4)
        for token in ("one", "two"):
            with pytest.raises(grpc.RpcError) as refusal:
                opened(token)
            assert error_of(refusal.value).cause == "too_many_calls"
        assert all(map(answers, first[:2] + second))
        assert re.search(r'user="token-2" .* operation=Encode cause=too_many_calls', server.log())


def test_users_take_turns_for_memory(tokens):
    flags = "--host_memory=48MiB", "--batch_memory=48MiB"
    # Each batch takes all of the memory that is free, and holds it until its call ends.
    with server_for(tokens, *flags) as server, contextlib.ExitStack() as stack:
        calls = []
        for token in ["one"] * 5 + ["two"]:
            calls.append(stack.enter_context(Call(server.tcp, token=token)))
            long_work(calls[-1], 21)
            assert eventually(
                lambda: busy(server) and server.metric("memory_waiters") == len(calls) - 1
            )
        for call, waiters in zip(calls[:2], [4, 3], strict=True):
            call.responses.cancel()
            assert eventually(lambda left=waiters: server.metric("memory_waiters") == left)
        assert eventually(lambda: busy(server, user="token-2"))


def test_removing_a_token_ends_its_streams_and_their_work(tokens):
    with (
        server_for(tokens) as server,
        Call(server.tcp, token="one") as kept,
        Call(server.tcp, token="two") as silent,
        Call(server.tcp, token="two") as working,
    ):
        assert all(map(answers, [kept, silent, working]))
        long_work(working, 15)
        tokens.write_text("one\n")
        assert eventually(lambda: server.metric("streams") == 1)
        for call in (silent, working):
            with pytest.raises(grpc.RpcError) as refusal:
                call.receive()
            assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED
        assert answers(kept)
        assert eventually(lambda: not server.metric("memory_bytes", use="batches"))


def test_removing_a_token_frees_its_workspaces(tokens):
    with server_for(tokens) as server:
        clients = [ketstream.Client(server.unix, token=each) for each in ("one", "two")]
        arrays = [client.empty((1 << 20, 1)) for client in clients]
        held = server.metric("memory_bytes", use="regions")
        tokens.write_text("one\n")
        assert eventually(lambda: server.metric("workspaces") == 1)
        assert eventually(lambda: server.metric("memory_bytes", use="regions") == held / 2)
        arrays[1][:] = 1  # Its owner can still use the mapping.


def test_workspace_outlasts_its_first_token_once_it_is_used_with_another(tokens, tmp_path):
    own = tmp_path / "own"
    own.write_text("two\n")
    with server_for(tokens) as server:
        clients = [ketstream.Client(server.unix, token="two")]
        clients.append(ketstream.Client(server.unix, token_file=own))
        arrays = [client.empty((1 << 20, 1)) for client in clients]
        own.write_text("one\n")
        arrays.append(clients[1].empty((1 << 20, 1)))
        tokens.write_text("one\n")
        assert eventually(lambda: server.metric("workspaces") < 2)
        calls = server.metric("calls_total", kind="workspace")
        assert clients[1].encode([[0]], "basis", 1).tolist() == [[1, 0]]
        assert server.metric("calls_total", kind="workspace") == calls


def use(server, token):
    with Call(server.tcp, token=token) as call:
        assert answers(call)


def test_name_stays_text_in_a_label_and_in_the_log(tokens):
    tokens.write_bytes(f"one\t {ODD_NAME} \r\n".encode() + b"two a\x1b\xff\n")
    with server_for(tokens) as server:
        for token, label in [("one", ODD_NAME), ("two", r"a\x1b\xff")]:
            use(server, token)
            assert busy(server, user=label) > 0
        with pytest.raises(ketstream.InvalidInput):
            ketstream.Client(server.tcp, token="two").encode([0], "amplitude", 1)
        assert eventually(lambda: r'user="a\x1b\xff"' in server.log())


def test_number_of_users_labels_is_bounded(tokens):
    tokens.write_text("".join(f"secret{number} user{number}\n" for number in range(260)))
    with server_for(tokens) as server:
        for number in range(260):
            use(server, f"secret{number}")
        names = set(re.findall(r'user="(\w+)"', server.scrape()))
        assert names == {"other", *(f"user{number}" for number in range(256))}


def test_flood_of_refusals_is_logged_at_a_bounded_rate_and_hides_nothing_else(tokens):
    with server_for(tokens) as server:
        stranger = ketstream.Client(server.tcp, token="wrong-secret", retries=0)

        def is_summarised():
            for _ in range(50):
                with pytest.raises(ketstream.Unauthenticated):
                    stranger.describe()
            return "left_out=" in server.log()

        assert eventually(is_summarised)
        with pytest.raises(ketstream.InvalidInput):
            ketstream.Client(server.tcp, token="one").encode([0], "amplitude", 1)
        assert eventually(lambda: "operation=states cause=zero_norm" in server.log())
        lines = re.findall(r'user="" peer="ipv4\S+ operation=Describe cause=unauth', server.log())
        assert 0 < len(lines) < server.metric("errors_total", cause="unauthenticated")
        assert "wrong-secret" not in server.log()
