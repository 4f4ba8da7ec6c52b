"""The process's size while many streams send the largest messages, and afterwards."""

import contextlib

import grpc
import numpy as np
import pytest

import ketstream
from scripts.local_server import LocalServer
from tests.support.wire import MIB, Call, budget_held, eventually, header

# A sanitizer has an allocator of its own.
pytestmark = pytest.mark.native
ROWS = np.ones((15 << 10, 128))
STREAMS = 24


@contextlib.contextmanager
def flooded(*flags):
    """Each stream sends three batches of 15 MiB, at a server whose budget two others hold."""
    flags = ["--devices=cpu", "--host_memory=128MiB", "--keep_idle_memory=100ms", *flags]
    with LocalServer(*flags) as server, contextlib.ExitStack() as stack:
        blockers = stack.enter_context(budget_held(server, 128))
        calls = [stack.enter_context(Call(server.tcp)) for _ in range(STREAMS)]
        data = ROWS.tobytes()
        for call in calls * 3:
            call.start(header(ROWS, "amplitude", 7), data)
        yield server, blockers, calls


def has_stopped_growing(server):
    sizes = []

    def is_level():
        sizes.append(server.status("VmRSS"))
        return len(sizes) > 100 and sizes[-1] - sizes[-100] < MIB

    return eventually(is_level)


def answers(server):
    with contextlib.suppress(ketstream.Unavailable):
        return ketstream.Client(server.tcp).describe()


def test_waiting_streams_take_what_sizing_says_and_give_it_back():
    with flooded() as (server, _, calls):
        assert eventually(lambda: server.metric("memory_waiters") == STREAMS)
        assert has_stopped_growing(server)
        assert server.status("VmHWM") <= (100 + STREAMS * (16 + 2 * 4)) * MIB
        for call in calls:
            call.responses.cancel()
        assert eventually(lambda: server.status("VmRSS") <= 128 * MIB)


def test_calls_beyond_the_buffers_limit_are_cut_and_the_server_goes_on():
    with flooded("--buffer_memory=64MiB") as (server, blockers, calls):
        assert eventually(lambda: any(call.responses.done() for call in calls))
        assert has_stopped_growing(server)
        # The blockers are cut too, and then the calls that are left use the host's budget.
        assert server.status("VmHWM") <= (100 + 128 + 64) * MIB
        codes = {call.responses.code() for call in calls if call.responses.done()}
        assert codes <= {grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.RESOURCE_EXHAUSTED}
        for call in calls + blockers:
            call.responses.cancel()
        assert eventually(lambda: server.metric("streams") == 0)
        # gRPC takes a few seconds to trust that the pressure is over.
        assert eventually(lambda: answers(server))
        assert ketstream.Client(server.tcp).encode(ROWS, "amplitude", 7).shape == ROWS.shape
