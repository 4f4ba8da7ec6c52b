"""The doorbell, through a plain socket."""

import contextlib
import itertools
import os
import socket

import grpc
import numpy as np
import pytest

from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import LocalServer
from tests.support.wire import MIB, Call, Workspace, between, error_of, eventually, header


@contextlib.contextmanager
def ready(*flags, token=None, size=2 * MIB, **options):
    """A server, a workspace, the header of a batch that encodes index 0, and the region."""
    with LocalServer(*flags, **options) as server, Workspace(server.unix, token=token) as workspace:
        region, memory = workspace.host_region(size)
        yield server, workspace, between([[0]], "basis", 1, region), memory


def fill(doorbell, batch):
    """Sends the batch until the server has stopped reading. Returns how often."""
    doorbell.settimeout(0.5)
    with contextlib.suppress(TimeoutError):
        for count in itertools.count():  # noqa: B007
            doorbell.ring(batch)
    doorbell.settimeout(None)
    return count


def test_batches_are_answered_in_order_and_a_bad_one_fails_alone(device):
    random = np.random.default_rng(0)
    indices = random.integers(0, 5, 2000)
    with ready(f"--devices={device}") as (server, workspace, batch, memory):
        memory[:4000:2], memory[MIB // 8 :] = indices, np.nan
        region = batch.input.region_id
        batches = [
            between([[0]], "basis", 2, region, 16 * i, MIB + 64 * i, id=i) for i in range(2000)
        ]
        with workspace.doorbell() as doorbell:
            replies, received = doorbell.replies(), []
            while start := batches[len(received) :][: random.integers(1, 150)]:
                doorbell.ring(*start, then_idle=random.random() < 0.5)
                received += itertools.islice(replies, len(start))
        good = indices < 4
        assert [reply.batch_id for reply in received] == list(range(2000))
        assert [not reply.HasField("error") for reply in received] == good.tolist()
        states = memory[MIB // 8 :].view(complex)[:8000].reshape(2000, 4)
        assert np.array_equal(states[good], np.eye(4)[indices[good]])
        assert eventually(lambda: server.metric("streams") == 0)
        assert server.metric("encoded_batches_total") == good.sum()
        assert server.metric("errors_total") == (~good).sum()


@pytest.mark.parametrize(
    ("packet", "cause"),
    [
        (b"\x12\x05a", "bad_framing"),
        (b"\x12\x00" * 40_000, "too_large"),
        (pb.EncodeRequest(data=b"rows").SerializeToString(), "bad_framing"),
        (pb.EncodeRequest(route=pb.Route(device="cpu")).SerializeToString(), "bad_framing"),
        (pb.EncodeRequest(batches=[header([[0]], "basis", 1)]).SerializeToString(), "bad_framing"),
    ],
    ids=["garbled", "oversized", "data", "route", "no places"],
)
def test_bad_packet_ends_only_its_doorbell_after_the_batches_before_it(packet, cause):
    with (
        ready("--devices=cpu") as (server, workspace, batch, _),
        workspace.doorbell() as doorbell,
        workspace.doorbell() as other,
    ):
        with server.frozen():
            doorbell.ring(batch)
            doorbell.send(packet)
            doorbell.ring(batch)
        answer, last = doorbell.responses()
        assert (list(answer.replies), last.end.cause) == ([pb.Reply(device="cpu")], cause)
        other.ring(batch)
        assert next(other.replies()) == pb.Reply(device="cpu")
        assert server.metric("errors_total") == server.metric("errors_total", cause=cause) == 1


def test_longest_errors_fit_a_packet():
    with ready("--devices=cpu", "--stream_batches=1000") as (_, workspace, batch, _):
        failing = pb.Batch(id=2**64 - 1, input=batch.input, output=batch.output)
        failing.encoding.name = "\x01" * 100
        with workspace.doorbell() as doorbell:
            doorbell.ring(*[failing] * 400)
            causes = [each.error.cause for each in itertools.islice(doorbell.replies(), 400)]
    assert causes == ["bad_encoding"] * 400


def test_doorbell_is_a_stream_until_it_is_idle_and_goes_with_its_workspace():
    with ready("--devices=cpu", "--max_streams=1") as (server, workspace, batch, _):
        descriptors = lambda: len(os.listdir(f"/proc/{server.process.pid}/fd"))  # noqa: E731
        before = descriptors()
        with workspace.doorbell() as idle:
            with pytest.raises(grpc.RpcError) as refused:
                workspace.doorbell()
            assert error_of(refused.value).cause == "too_many_calls"
            idle.ring(batch, then_idle=True)
            next(idle.replies())
            assert eventually(lambda: server.metric("streams") == 0)
            unredeemed = workspace.ask_for_doorbell()
            workspace.close()
            assert workspace.redeem(unredeemed) is None
            assert eventually(lambda: descriptors() <= before + 1)
            idle.ring(batch)
            assert [each.end.cause for each in idle.responses()] == ["not_found"]
        assert eventually(lambda: descriptors() <= before)


def test_doorbell_does_not_outlast_its_token(tmp_path):
    tokens = tmp_path / "tokens"
    tokens.write_text("old\n")
    flags = ["--devices=cpu", f"--token_file={tokens}", "--credentials_refresh=1s"]
    with ready(*flags, token="old") as (_, workspace, batch, _), workspace.doorbell() as doorbell:
        tokens.write_text("new\n")
        causes = set()

        def is_refused():
            if not causes:
                doorbell.ring(batch, then_idle=True)
                causes.update({next(doorbell.responses()).end.cause} - {""})
            return causes

        assert eventually(is_refused) == {"unauthenticated"}


def test_client_that_reads_late_loses_nothing_and_one_that_never_does_is_ended():
    with ready("--devices=cpu") as (_, workspace, batch, _), workspace.doorbell() as late:
        count = fill(late, batch)
        assert list(itertools.islice(late.replies(), count)) == [pb.Reply(device="cpu")] * count
    with (
        ready("--devices=cpu", "--stall_timeout=2s") as (server, workspace, batch, _),
        workspace.doorbell() as never,
    ):
        with contextlib.suppress(BrokenPipeError):
            fill(never, batch)
        assert eventually(lambda: server.metric("errors_total", cause="stalled") == 1)
        assert eventually(lambda: server.metric("streams") == 0)


def test_hanging_up_cancels_and_the_socket_closes_once_the_places_are_out_of_use(device):
    with (
        ready(f"--devices={device}", size=18 * MIB) as (server, workspace, batch, memory),
        workspace.doorbell() as doorbell,
    ):
        slow = between(np.empty((1, 20)), "qiskit-zz", 20, batch.input.region_id)
        slow.encoding.reps = 10 if device == "cpu" else 100
        doorbell.ring(*[slow] * 600)
        next(doorbell.replies())
        doorbell.shutdown(socket.SHUT_WR)
        assert list(doorbell.responses())[-1].end.cause == "cancelled"
        memory[:] = 7
        assert eventually(lambda: server.metric("streams") + server.metric("queue_depth") == 0)
        assert (memory == 7).all()
        assert server.metric("encoded_batches_total") < 600


def test_sigterm_answers_what_was_accepted_and_waits_for_no_doorbell(device):
    with (
        ready(f"--devices={device}", "--shutdown_grace=1h") as (server, workspace, batch, _),
        workspace.doorbell() as busy,
        workspace.doorbell() as idle,
        Call(server.tcp) as last,
    ):
        # Until its rows are in, this batch keeps the server and its metrics there.
        last.start(header([[0]], "basis", 1), b"\0")
        assert eventually(lambda: server.metric("memory_bytes", use="batches") > 0)
        idle.ring(batch, then_idle=True)
        next(idle.replies())
        busy.ring(*[batch] * 1000)
        server.process.terminate()
        *answers, end = busy.responses()
        assert end.end.cause == "unavailable"
        assert list(idle.responses()) == [pb.EncodeResponse(end=pb.Error())]
        assert sum(len(each.replies) for each in answers) + 1 == server.metric(
            "encoded_batches_total"
        )
        last.go_on(b"\0" * 7)
        assert server.process.wait() == 0


def test_sigterm_gives_up_on_a_doorbell_that_is_not_read():
    with (
        ready("--devices=cpu", "--shutdown_grace=200ms") as (server, workspace, batch, _),
        workspace.doorbell() as doorbell,
    ):
        fill(doorbell, batch)
        server.process.terminate()
        assert server.process.wait() == 0


def test_fatal_device_error_fails_the_batch_and_ends_the_doorbell(device):
    with (
        ready(f"--devices={device}", program="ketstream-failing-server") as running,
        running[1].doorbell() as doorbell,
    ):
        server, _, batch, _ = running
        batch.rows = 13
        doorbell.ring(batch)
        answer, last = doorbell.responses()
        assert answer.replies[0].error.cause == last.end.cause == "unavailable"
        assert server.process.wait() == 1
