"""Calls that a stock client keeps between uses."""

import grpc
import pytest

from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import LocalServer
from tests.support.wire import Call, error_of, eventually, header


def use(call, index=1):
    """Encodes one row and leaves the call idle. Returns the engine that ran it."""
    call.send([[index]], "basis", 2)
    call.tell(then_idle=True)
    reply, state = call.receive()
    assert state.argmax() == index
    return reply.device


def refusal(call):
    with pytest.raises(grpc.RpcError) as failed:
        use(call)
    return error_of(failed.value).cause


def test_idle_call_is_no_load_and_is_admitted_and_routed_afresh():
    flags = ["--devices=cpu,cpu", "--max_streams=1"]
    with LocalServer(*flags) as server, Call(server.tcp, device="cpu") as kept:
        assert use(kept) == "cpu"
        kept.tell(route=pb.Route(device="cpu/2"))
        assert use(kept, 2) == "cpu/2"
        assert eventually(lambda: server.metric("streams") == 0)
        with Call(server.tcp):
            assert eventually(lambda: server.metric("streams") == 1)
            assert refusal(kept) == "too_many_calls"


def test_idle_call_holds_no_reference_and_no_unfinished_batch(device):
    with LocalServer(f"--devices={device}") as server, Call(server.tcp, "Gram") as call:
        call.send([[1]], "basis", 2, role=pb.ROLE_REFERENCE)
        call.receive()
        assert server.metric("memory_bytes", use="references") > 0
        call.start(header([[1]], "basis", 2, role=pb.ROLE_QUERY), b"part")
        call.tell(then_idle=True)
        assert "only 4 were sent" in call.receive()[0].error.message
        for use in ["references", "batches"]:
            assert eventually(lambda use=use: server.metric("memory_bytes", use=use) == 0)
        call.send([[1]], "basis", 2, role=pb.ROLE_QUERY)
        assert "has had no reference" in call.receive()[0].error.message


def test_idle_call_ends_with_ok_beyond_the_limit_and_at_shutdown():
    flags = ["--devices=cpu", "--max_idle_calls=1", "--shutdown_grace=1h"]
    with LocalServer(*flags) as server, Call(server.tcp) as first:
        use(first)
        assert eventually(lambda: server.metric("streams") == 0)
        with Call(server.tcp) as second:
            use(second)
            assert list(second.responses) == []
        assert server.metric("errors_total") == 0
        server.process.terminate()
        assert list(first.responses) == []
        assert server.process.wait() == 0


def test_idle_call_does_not_outlast_its_token(tmp_path):
    tokens = tmp_path / "tokens"
    tokens.write_text("old\n")
    flags = ["--devices=cpu", f"--token_file={tokens}", "--credentials_refresh=1s"]
    with LocalServer(*flags) as server, Call(server.tcp, token="old") as kept:
        use(kept)
        tokens.write_text("new\n")

        def has_changed():
            with Call(server.tcp, token="new") as call:
                try:
                    return use(call)
                except grpc.RpcError:
                    return False

        assert eventually(has_changed)
        assert refusal(kept) == "unauthenticated"


def test_cancelling_is_an_error_only_with_a_batch_unanswered():
    with LocalServer("--devices=cpu") as server:
        for unanswered in [0, 1]:
            with Call(server.tcp) as call:
                call.send([[1]], "basis", 1)
                call.receive()
                if unanswered:
                    call.start(header([[1]], "basis", 1))
                    assert eventually(lambda: server.metric("memory_bytes", use="batches") > 0)
                call.responses.cancel()
                assert eventually(lambda: server.metric("streams") == 0)
            assert server.metric("errors_total") == unanswered
